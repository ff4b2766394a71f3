//! PCI devices as sysfs describes them. Nothing here wakes a sleeping device.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use xpulse_model::{Missing, Source, State, Unavailability};

use crate::Root;
use crate::protocol::{Expected, Identity, Model, Trouble};
use crate::root::{link_name, list, read_number, read_text};

const DEVICES: &str = "/sys/bus/pci/devices";

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Card {
    pub(crate) address: Arc<str>,
    pub(crate) folder: PathBuf,
}

impl Card {
    pub(crate) fn at(root: &Root, address: Arc<str>) -> Self {
        Self { folder: root.join(DEVICES).join(&*address), address }
    }

    /// The base class.
    pub(crate) fn class(&self) -> Option<u32> {
        hex(&self.folder, "class").map(|class| class >> 16)
    }

    /// The kernel driver that the card is bound to.
    pub(crate) fn driver(&self) -> Option<String> {
        link_name(self.folder.join("driver"))
    }
}

impl Expected {
    /// `identity` says whose card it is.
    pub(crate) fn of(card: &Card, identity: Identity, model: Model) -> Self {
        let obstacle = model
            .kernel_driver
            .as_deref()
            .filter(|&driver| matches!(driver, "vfio-pci" | "pci-stub"))
            .map(|driver| {
                let detail = format!(
                    "It is bound to {driver} for a virtual machine. Run xpulse in that machine."
                );
                Trouble::new(State::Inaccessible, detail).because(Unavailability::OtherDriver)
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

/// The vendor's and the device's number.
pub(crate) fn id_of(device: &Path) -> Option<(u16, u16)> {
    let number = |file| hex(device, file)?.try_into().ok();
    number("vendor").zip(number("device"))
}

fn hex(device: &Path, file: &str) -> Option<u32> {
    u32::from_str_radix(read_text(device.join(file)).ok()?.strip_prefix("0x")?, 16).ok()
}

/// One vendor's devices, in the order of their addresses.
pub(crate) fn cards(root: &Root, vendor: u32) -> Vec<Card> {
    let cards = list(root.join(DEVICES)).into_iter().map(|address| Card::at(root, address.into()));
    cards.filter(|card| hex(&card.folder, "vendor") == Some(vendor)).collect()
}

/// Writes an address as the kernel does. NVML gives eight digits of domain and upper case; lspci
/// leaves the domain out.
pub(crate) fn normalize(address: &str) -> Option<String> {
    let (path, function) = address.split_once('.')?;
    let hex = |digits: &str| u32::from_str_radix(digits, 16).ok();
    let (domain, bus, device) = match path.split(':').collect::<Vec<_>>()[..] {
        [bus, device] => (0, hex(bus)?, hex(device)?),
        [domain, bus, device] => (hex(domain)?, hex(bus)?, hex(device)?),
        _ => return None,
    };
    let function = hex(function)?;
    (bus <= 0xff && device <= 0x1f && function <= 7)
        .then(|| format!("{domain:04x}:{bus:02x}:{device:02x}.{function}"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn all_ones_is_no_address() {
        assert_eq!(normalize("FFFFFFFF:FF:FF.0"), None);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn every_spelling_gives_the_kernels(domain: u16, bus: u8, device in 0u8..32, f in 0u8..8) {
            let kernel = format!("{domain:04x}:{bus:02x}:{device:02x}.{f}");
            let nvml = format!("{domain:08X}:{bus:02X}:{device:02X}.{f}");
            prop_assert_eq!(normalize(&nvml), Some(kernel.clone()));
            prop_assert_eq!(normalize(&kernel), Some(kernel));
        }

        #[test]
        fn normalizing_twice_changes_nothing(text in "[0-9a-fA-F:.+é]{0,14}") {
            let once = normalize(&text);
            prop_assert_eq!(once.as_deref().and_then(normalize), once);
        }
    }
}
