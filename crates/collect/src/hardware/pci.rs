//! PCI devices as sysfs describes them. Nothing here wakes a sleeping device.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use xpulse_model::{Missing, Source, State, Unavailability};

use crate::Root;
use crate::ipc::{DeviceError, Identity, PciDevice, PciInfo};
use crate::root::{link_name, list, read_number, read_text};

const DEVICES: &str = "/sys/bus/pci/devices";

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PciCard {
    pub(crate) address: Arc<str>,
    pub(crate) folder: PathBuf,
}

impl PciCard {
    pub(crate) fn at(root: &Root, address: Arc<str>) -> Self {
        Self { folder: root.join(DEVICES).join(&*address), address }
    }

    /// The base class, which is the first byte of the class code.
    pub(crate) fn class(&self) -> Option<u32> {
        hex(&self.folder, "class").map(|class| class >> 16)
    }

    /// The kernel driver that the card is bound to.
    pub(crate) fn driver(&self) -> Option<String> {
        link_name(self.folder.join("driver"))
    }
}

impl PciDevice {
    /// `identity` provides the driver, vendor and class. The rest comes from the card.
    pub(crate) fn of(card: &PciCard, identity: Identity, model: PciInfo) -> Self {
        let obstacle = model
            .kernel_driver
            .as_deref()
            .filter(|&driver| matches!(driver, "vfio-pci" | "pci-stub"))
            .map(|driver| {
                let detail = format!(
                    "The card is bound to {driver} for a virtual machine. Run xpulse in that machine."
                );
                DeviceError::new(State::Inaccessible, detail).because(Unavailability::OtherDriver)
            });
        let if_unlisted = card.driver().is_none().then_some(Unavailability::NoDriver);
        let identity =
            Identity { pci: Some(card.address.clone()), model, source: Source::Sysfs, ..identity };
        Self { identity, obstacle, if_unlisted, remark: None }
    }
}

pub(crate) fn numa_node(device: &Path) -> Result<u32, Missing> {
    // The kernel writes -1 where there is none.
    read_number::<i32>(device.join("numa_node"))?.try_into().or(Err(Missing::Unsupported))
}

/// The PCI vendor id and device id.
pub(crate) fn id_of(device: &Path) -> Option<(u16, u16)> {
    let number = |file| hex(device, file)?.try_into().ok();
    number("vendor").zip(number("device"))
}

fn hex(device: &Path, file: &str) -> Option<u32> {
    u32::from_str_radix(read_text(device.join(file)).ok()?.strip_prefix("0x")?, 16).ok()
}

/// One vendor's devices, in the order of their addresses.
pub(crate) fn cards(root: &Root, vendor: u32) -> Vec<PciCard> {
    let cards =
        list(root.join(DEVICES)).into_iter().map(|address| PciCard::at(root, address.into()));
    cards.filter(|card| hex(&card.folder, "vendor") == Some(vendor)).collect()
}
