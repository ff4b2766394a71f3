//! AMD GPUs under the amdgpu and radeon drivers, with no ROCm library.

mod dpm;
mod health;
pub(super) mod kfd;
pub(crate) mod metrics;
mod processes;
mod samples;
mod throttle;

use std::fs;

use parking_lot::Mutex;
use xpulse_model::DeviceMetric::*;
use xpulse_model::Missing;

use self::kfd::KfdNode;
use self::metrics::{Field, Table};
use super::slot::{Common, Hardware};
use crate::drivers::Fallback;
use crate::drivers::pcie::{self, PcieLink};
use crate::drivers::sysfs::Folder;
use crate::worker::Tier::{Fast, Inventory, Normal, Slow};
use crate::worker::{Batch, Probe};

/// Older chips have one sensor without a label, and MI300 has only the hotspot's.
const CHIP_SENSORS: &[&str] = &["edge", "", "junction"];

pub(super) struct Amd {
    common: Common,
    /// The outermost port of the PCIe switch that Navi and later cards have on board.
    slot_port: Option<Folder>,
    table: Mutex<Result<Table, Missing>>,
    residencies: Mutex<Vec<Option<u64>>>,
    kfd_nodes: Mutex<Vec<KfdNode>>,
}

impl Hardware for Amd {
    // pcie_bw blocks for a second, and reading xgmi_error clears it. Neither is touched.
    const PROBES: &'static [Probe<Self>] = &[
        Probe::new(Fast, "gpu_metrics", samples::table).counter(),
        Probe::new(Fast, "utilization", samples::utilization),
        Probe::new(Fast, "memory", samples::memory),
        Probe::new(Fast, "temperature", samples::temperature),
        Probe::new(Fast, "power", samples::power),
        Probe::new(Fast, "clocks", samples::clocks),
        Probe::new(Fast, "fan", |it, batch| it.common.hwmon.report_fan(batch)),
        Probe::new(Fast, "processes", processes::read).counter(),
        Probe::new(Inventory, "inventory", Self::inventory),
        Probe::new(Normal, "PCIe link", Self::pcie_link),
        Probe::new(Normal, "partitions", processes::partitions),
        Probe::new(Slow, "partition mode", processes::partition_mode),
        Probe::new(Slow, "PCIe errors", health::pcie_errors),
        Probe::new(Slow, "RAS", health::ras).counter(),
        Probe::new(Slow, "retired pages", health::retired_pages),
    ];

    fn open(common: Common) -> Self {
        let device = fs::canonicalize(&common.found.device.0).unwrap_or_default();
        let above = device.ancestors().skip(1).map(|folder| Folder(folder.into()));
        let slot_port =
            above.take_while(|port| port.text("vendor").as_deref() == Ok("0x1002")).last();
        let kfd_nodes = Mutex::new(processes::own_nodes(&common));
        Self {
            common,
            slot_port,
            table: Mutex::new(Err(Missing::WarmingUp)),
            residencies: Mutex::default(),
            kfd_nodes,
        }
    }

    fn common(&self) -> &Common {
        &self.common
    }
}

impl Amd {
    fn device(&self) -> &Folder {
        &self.common.found.device
    }

    fn with_table<T>(&self, read: impl FnOnce(&Table) -> Result<T, Missing>) -> Result<T, Missing> {
        read(self.table.lock().as_ref().map_err(|&reason| reason)?)
    }

    /// sysfs has normalized what it offers, so the table only fills in for it.
    fn or_table(&self, from_sysfs: Result<f64, Missing>, field: Field) -> Result<f64, Missing> {
        from_sysfs.or_if_unsupported(|| self.with_table(|table| table.number(field)))
    }

    fn is_apu(&self) -> bool {
        let has_northbridge = || self.common.hwmon.folder.child("in1_input").0.exists();
        self.with_table(|table| Ok(table.is_of_an_apu())).unwrap_or_else(|_| has_northbridge())
    }

    /// The GPU's own link files may describe the hop inside the card, so they come last.
    fn pcie_link(&self, batch: &mut Batch) {
        let by_table = || {
            self.with_table(|it| {
                PcieLink::new(it.number(Field::PcieSpeed)? / 10.0, it.integer(Field::PcieLanes)?)
            })
        };
        let link = match &self.slot_port {
            Some(port) => PcieLink::of(port, "current"),
            None => (dpm::link(self.device()).and_then(|levels| levels.current()))
                .or_else(|_| by_table())
                .or_else(|_| PcieLink::of(self.device(), "current")),
        };
        pcie::report(link, [PcieGen, PcieWidth], batch);
    }

    fn inventory(&self, batch: &mut Batch) {
        let (device, hwmon) = (self.device(), &self.common.hwmon);
        self.common.inventory(batch);
        // Consumer cards have these files, and leave them empty.
        let text = |file| {
            device
                .text(file)
                .map_err(|why| if why == Missing::Invalid { Missing::Unsupported } else { why })
        };
        batch.set(Serial, text("serial_number"));
        batch.set(PartNumber, text("product_number"));
        batch.set(Firmware, text("vbios_version"));
        batch.set(MemoryShared, Ok(self.is_apu()));
        batch.set(MemorySize, device.number("mem_info_vram_total"));
        batch.set(PowerLimitDefault, hwmon.watts(&["power1_cap_default"]));
        batch.set(PowerLimitMin, hwmon.watts(&["power1_cap_min"]));
        batch.set(PowerLimitMax, hwmon.watts(&["power1_cap_max"]));
        batch.set(TempSlowdown, hwmon.celsius(CHIP_SENSORS, "crit"));
        batch.set(TempShutdown, hwmon.celsius(CHIP_SENSORS, "emergency"));
        batch.set(HotspotTempMax, hwmon.celsius(&["junction"], "crit"));
        batch.set(MemoryTempMax, hwmon.celsius(&["mem"], "crit"));
        for (metric, file) in [(ClockCoreMax, "pp_dpm_sclk"), (ClockMemMax, "pp_dpm_mclk")] {
            batch.set(metric, dpm::clock(device, file).and_then(|levels| levels.highest()));
        }
        pcie::report(
            dpm::link(device).and_then(|levels| levels.highest()),
            [PcieMaxGen, PcieMaxWidth],
            batch,
        );
        let own = PcieLink::of(self.slot_port.as_ref().unwrap_or(device), "max");
        batch.set(PcieDeviceMaxGen, own.map(|link| link.generation));
    }
}
