//! A PCIe link and its errors, from sysfs. Reading a link wakes a device that is powered off.

use xpulse_model::DeviceMetric::{self, *};
use xpulse_model::Missing;

use super::sysfs::Folder;
use crate::worker::Batch;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) struct PcieLink {
    pub(crate) generation: u64,
    pub(crate) lanes: u64,
}

impl PcieLink {
    pub(crate) fn new(gigatransfers: f64, lanes: u64) -> Result<Self, Missing> {
        let generation = (1..)
            .zip([2.5, 5.0, 8.0, 16.0, 32.0, 64.0, 128.0])
            .find(|known| known.1 == gigatransfers);
        generation.map(|(generation, _)| Self { generation, lanes }).ok_or(Missing::Invalid)
    }

    /// `which` is `current` or `max`.
    pub(crate) fn of(device: &Folder, which: &str) -> Result<Self, Missing> {
        let speed = device.text(&format!("{which}_link_speed"))?;
        // An integrated GPU says "Unknown".
        let speed = speed
            .split(' ')
            .next()
            .and_then(|speed| speed.parse().ok())
            .ok_or(Missing::Unsupported)?;
        Self::new(speed, device.number(&format!("{which}_link_width"))?)
    }

    /// The best that the port above a device can do. A virtual machine's ports are made up.
    pub(crate) fn of_port(device: &Folder) -> Result<Self, Missing> {
        let port = device.child("..");
        match port.text("vendor")?.as_str() {
            "0x1b36" | "0x15ad" => Err(Missing::Unsupported),
            _ => Self::of(&port, "max"),
        }
    }
}

pub(crate) fn report(
    link: Result<PcieLink, Missing>,
    [generation, lanes]: [DeviceMetric; 2],
    batch: &mut Batch,
) {
    batch.set(generation, link.map(|link| link.generation));
    batch.set(lanes, link.map(|link| link.lanes));
}

/// `own` is the best that the card can do, whatever its slot.
pub(crate) fn report_limits(own: Result<PcieLink, Missing>, device: &Folder, batch: &mut Batch) {
    let port = own.and_then(|_| PcieLink::of_port(device));
    batch.set(PcieDeviceMaxGen, own.map(|own| own.generation));
    batch.set(PcieMaxGen, own.and_then(|own| Ok(own.generation.min(port?.generation))));
    batch
        .set(PcieMaxWidth, own.map(|own| port.map_or(own.lanes, |port| own.lanes.min(port.lanes))));
}

pub(crate) fn errors(device: &Folder, batch: &mut Batch) {
    for (metric, file, total) in [
        (PcieCorrectable, "aer_dev_correctable", "TOTAL_ERR_COR"),
        (PcieNonfatal, "aer_dev_nonfatal", "TOTAL_ERR_NONFATAL"),
        (PcieFatal, "aer_dev_fatal", "TOTAL_ERR_FATAL"),
    ] {
        batch.set(metric, device.text(file).and_then(|text| Folder::entry(&text, total)));
    }
}
