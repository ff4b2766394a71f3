//! A PCIe link and its errors, from sysfs. Reading a link wakes a device that is powered off.

use xpulse_model::DeviceMetric::{self, *};
use xpulse_model::Missing;

use super::pci;
use super::sysfs::Folder;
use crate::driver::Batch;

/// The vendors whose PCI bridges exist only in virtual machines: Microsoft, VMware, Parallels,
/// Google, Red Hat (twice), Amazon, Xen and VirtualBox.
const HYPERVISOR_VENDORS: [&str; 9] =
    ["0x1414", "0x15ad", "0x1ab8", "0x1ae0", "0x1af4", "0x1b36", "0x1d0f", "0x5853", "0x80ee"];

/// Old chips that hypervisors emulate: the host bridges of the 440FX, Q35 and 440BX chipsets and
/// of Cloud Hypervisor, and QEMU's Intel root port and Texas Instruments switch.
const EMULATED_BRIDGES: [(u16, u16); 8] = [
    (0x8086, 0x1237),
    (0x8086, 0x29c0),
    (0x8086, 0x7190),
    (0x8086, 0x7192),
    (0x8086, 0x0d57),
    (0x8086, 0x3420),
    (0x104c, 0x8232),
    (0x104c, 0x8233),
];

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

    /// The highest speed and width of the port above a device. A virtual machine's ports are
    /// emulated, and say nothing about the slot that the card is really in.
    pub(crate) fn of_port(device: &Folder) -> Result<Self, Missing> {
        let is_pci_device = |folder: &Folder| folder.text("vendor").is_ok();
        let ports: Vec<_> = device.ancestors().into_iter().take_while(is_pci_device).collect();
        let port = ports.first().ok_or(Missing::Unsupported)?;
        // A hypervisor can give its ports the ids of real switches, but its host bridge is still
        // emulated.
        let host_bridge =
            device.sysfs_root().map(|sys| sys.child("devices/pci0000:00/0000:00:00.0"));
        if ports.iter().chain(&host_bridge).any(is_emulated) {
            return Err(Missing::Unsupported);
        }
        let link = Self::of(port, "max")?;
        // The kernel writes 0 or 255 for a width that it does not know.
        if (1..=32).contains(&link.lanes) { Ok(link) } else { Err(Missing::Unsupported) }
    }

    fn limited_by(self, other: Self) -> Self {
        Self {
            generation: self.generation.min(other.generation),
            lanes: self.lanes.min(other.lanes),
        }
    }
}

fn is_emulated(bridge: &Folder) -> bool {
    bridge.text("vendor").is_ok_and(|vendor| HYPERVISOR_VENDORS.contains(&vendor.as_str()))
        || pci::id_of(&bridge.0).is_some_and(|id| EMULATED_BRIDGES.contains(&id))
}

/// The two ports above a device, the nearer first. On a card with a PCIe switch of its own, these
/// are the switch's ports, and only the further one is linked to the slot.
pub(crate) fn two_ports_above(device: &Folder) -> Option<[Folder; 2]> {
    device.ancestors().first_chunk().cloned()
}

/// What limits a card's link.
pub(crate) struct Limits {
    /// The highest speed and width of the card itself, in any slot.
    pub(crate) card: Result<PcieLink, Missing>,
    pub(crate) slot: Result<PcieLink, Missing>,
    /// The highest speed and width that the driver will use, if it reports them. These already take
    /// the slot into account.
    pub(crate) driver: Option<PcieLink>,
}

impl Limits {
    pub(crate) fn report(self, batch: &mut Batch) {
        let Self { card, slot, driver } = self;
        let known = [card.ok(), slot.ok(), driver].into_iter().flatten();
        let best = driver.map_or(card, Ok).map(|first| known.fold(first, PcieLink::limited_by));
        // Cards often sit in slots of an older generation, so the highest generation is reported
        // only if the slot's limit is known.
        let best_in_slot = best.and_then(|best| driver.map_or(slot, Ok).map(|_| best));
        batch.set(PcieDeviceMaxGen, card.map(|link| link.generation));
        batch.set(PcieSlotWidth, slot.map(|link| link.lanes));
        batch.set(PcieMaxGen, best_in_slot.map(|link| link.generation));
        batch.set(PcieMaxWidth, best.map(|link| link.lanes));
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

/// `own` is the highest speed and width of the card itself, in any slot.
pub(crate) fn report_limits(own: Result<PcieLink, Missing>, device: &Folder, batch: &mut Batch) {
    let slot = own.and_then(|_| PcieLink::of_port(device));
    Limits { card: own, slot, driver: None }.report(batch);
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
