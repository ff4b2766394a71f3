//! The GPU's thermal zone and the board's power monitors, which are not part of the GPU's device.

use xpulse_model::Missing;

use crate::Root;
use crate::hardware::sysfs::Folder;
use crate::root::parse;

/// What a thermal zone reads while its part of the chip is powered off, in millidegrees.
const POWERED_OFF: i32 = -256_000;

/// An INA3221 measures three rails. Its further channels are shunt voltages and sums.
const INA3221_CHANNELS: [u32; 3] = [1, 2, 3];

#[derive(Default, PartialEq)]
pub(super) struct Sensors {
    thermal_zone: Option<Folder>,
    /// Thor has a rail that feeds only the GPU.
    pub(super) gpu_rail: Rail,
    /// On Orin, the GPU's rail also feeds the CPU or the rest of the chip.
    pub(super) shared_rail: Rail,
    pub(super) input_rail: Rail,
}

#[derive(Default, PartialEq)]
pub(super) enum Rail {
    #[default]
    Absent,
    Ina3221 {
        hwmon: Folder,
        channel: u32,
    },
    Ina238 {
        hwmon: Folder,
    },
}

impl Sensors {
    pub(super) fn find(root: &Root) -> Self {
        let mut sensors = Self { thermal_zone: find_thermal_zone(root), ..Self::default() };
        for (_, hwmon) in Folder(root.join("/sys/class/hwmon")).numbered("hwmon") {
            match hwmon.text("name").as_deref() {
                Ok("ina3221") => sensors.add_ina3221(&hwmon),
                // Thor's measures the input. A carrier board may add others, with other labels.
                Ok("ina238") => {
                    if matches!(
                        hwmon.text("label").as_deref(),
                        Ok("VIN") | Err(Missing::Unsupported)
                    ) {
                        sensors.input_rail = Rail::Ina238 { hwmon };
                    }
                }
                _ => {}
            }
        }
        sensors
    }

    fn add_ina3221(&mut self, hwmon: &Folder) {
        for channel in INA3221_CHANNELS {
            let rail = match hwmon.text(&format!("in{channel}_label")).as_deref() {
                Ok("VDD_GPU") => &mut self.gpu_rail,
                Ok("VDD_GPU_SOC" | "VDD_CPU_GPU_CV") => &mut self.shared_rail,
                Ok("VDD_IN" | "VIN") => &mut self.input_rail,
                _ => continue,
            };
            *rail = Rail::Ina3221 { hwmon: hwmon.clone(), channel };
        }
    }

    pub(super) fn has_thermal_zone(&self) -> bool {
        self.thermal_zone.is_some()
    }

    pub(super) fn temperature(&self) -> Result<f64, Missing> {
        celsius(self.thermal_zone.as_ref().ok_or(Missing::Unsupported)?, "temp")
    }

    /// The passive trip points are left out, because some of them only warn of a hot surface.
    pub(super) fn shutdown_temperature(&self) -> Result<f64, Missing> {
        let zone = self.thermal_zone.as_ref().ok_or(Missing::Unsupported)?;
        let mut kinds = (0..).map_while(|trip| zone.text(&format!("trip_point_{trip}_type")).ok());
        let trip = kinds.position(|kind| kind == "critical").ok_or(Missing::Unsupported)?;
        celsius(zone, &format!("trip_point_{trip}_temp"))
    }
}

impl Rail {
    pub(super) fn watts(&self) -> Result<f64, Missing> {
        match self {
            Self::Absent => Err(Missing::Unsupported),
            Self::Ina3221 { hwmon, channel } => {
                let volts = hwmon.scaled(&format!("in{channel}_input"), 1e3)?;
                let amperes = hwmon.scaled(&format!("curr{channel}_input"), 1e3)?;
                Ok((volts * amperes * 1e3).round() / 1e3)
            }
            Self::Ina238 { hwmon } => hwmon.scaled("power1_input", 1e6),
        }
    }
}

/// The zone is `gpu-thermal` since JetPack 6, and was `GPU-therm` before.
fn find_thermal_zone(root: &Root) -> Option<Folder> {
    let zones = Folder(root.join("/sys/class/thermal")).numbered("thermal_zone");
    let is_of_gpu = |zone: &Folder| {
        zone.text("type").is_ok_and(|kind| kind.to_lowercase().starts_with("gpu-therm"))
    };
    zones.into_iter().map(|(_, zone)| zone).find(is_of_gpu)
}

fn celsius(zone: &Folder, file: &str) -> Result<f64, Missing> {
    match parse::<i32>(Some(&zone.text(file)?))? {
        POWERED_OFF => Err(Missing::Asleep),
        millidegrees => Ok(f64::from(millidegrees) / 1e3),
    }
}
