//! AMD and Intel devices that are on the PCI bus, but that no driver offers to programs.
//!
//! Such a device has failed to start, has no driver installed, or belongs to a virtual machine.

use xpulse_model::Source;

use super::discover::Family;
use crate::Root;
use crate::hardware::pci::{self, PciCard};
use crate::hardware::pci_names::PciNames;
use crate::hardware::sysfs::Folder;
use crate::ipc::{DeviceError, Identity, PciDevice, PciInfo};
use crate::root::link_name;

const AMD: u32 = 0x1002;
const INTEL: u32 = 0x8086;
const DISPLAY_CLASS: u32 = 0x03;
const ACCELERATOR_CLASS: u32 = 0x12;

/// The Rage XL, Radeon 7000 and ES1000, which draw the console of older servers.
const ATI_SERVER_GRAPHICS: [u16; 4] = [0x4752, 0x5159, 0x515e, 0x5969];

/// Intel's other devices of the accelerator class are FPGAs and the like, which xpulse never reads.
const INTEL_NPUS: [u16; 6] = [0x643e, 0x7d1d, 0xad1d, 0xb03e, 0xd71d, 0xfd3e];

/// The first two drivers reserve a device for a virtual machine. A device that is bound to one of
/// the others and has no DRM node failed to start, or was left in a recovery mode.
const DRIVERS: [&str; 7] = ["vfio-pci", "pci-stub", "amdgpu", "radeon", "i915", "xe", "intel_vpu"];

/// `is_listed` tells whether the device at a PCI address has been found through its driver.
pub(super) fn all(
    root: &Root,
    names: &mut PciNames,
    is_listed: impl Fn(&str) -> bool,
) -> Vec<PciDevice> {
    let cards = [AMD, INTEL].into_iter().flat_map(|vendor| pci::cards(root, vendor));
    cards
        .filter(|card| !is_listed(&card.address))
        .filter_map(|it| as_pci_device(root, &it, names))
        .collect()
}

/// Explains why a device can no longer be read, if it has been passed to a virtual machine.
pub(super) fn obstacle(root: &Root, identity: &Identity) -> Option<DeviceError> {
    let card = PciCard::at(root, identity.pci.clone()?);
    let model = PciInfo { kernel_driver: card.driver().map(Into::into), ..PciInfo::default() };
    PciDevice::of(&card, identity.clone(), model).obstacle
}

fn as_pci_device(root: &Root, card: &PciCard, names: &mut PciNames) -> Option<PciDevice> {
    let identity = identify(card)?;
    let is_expected = match card.driver() {
        Some(driver) => DRIVERS.contains(&driver.as_str()),
        None => !is_virtual_function(card) && !is_second_head(root, card),
    };
    is_expected.then(|| PciDevice::of(card, identity, names.of_card(root, card)))
}

fn identify(card: &PciCard) -> Option<Identity> {
    let class = card.class().filter(|class| [DISPLAY_CLASS, ACCELERATOR_CLASS].contains(class))?;
    let (vendor, device) = pci::id_of(&card.folder)?;
    let (family, vendor, kind) = match (u32::from(vendor), class) {
        (AMD, _) if !ATI_SERVER_GRAPHICS.contains(&device) => (Family::Amd, "amd", "gpu"),
        (INTEL, DISPLAY_CLASS) => (Family::Intel, "intel", "gpu"),
        (INTEL, _) if INTEL_NPUS.contains(&device) => (Family::Other, "intel", "npu"),
        _ => return None,
    };
    Some(Identity {
        driver: family.name().into(),
        vendor: vendor.into(),
        class: kind.into(),
        uuid: None,
        pci: None,
        vendor_index: None,
        model: PciInfo::default(),
        source: Source::Sysfs,
    })
}

/// The host makes virtual functions ahead of time, and they have no driver until they are assigned.
fn is_virtual_function(card: &PciCard) -> bool {
    link_name(card.folder.join("physfn")).is_some()
}

/// Old GPUs show their second display output as function 1, which never gets a driver.
fn is_second_head(root: &Root, card: &PciCard) -> bool {
    let has_class = |card: &PciCard, class| {
        Folder(card.folder.clone()).text("class").is_ok_and(|text| text.starts_with(class))
    };
    card.address.strip_suffix(".1").is_some_and(|slot| {
        let first = PciCard::at(root, format!("{slot}.0").into());
        has_class(card, "0x0380") && has_class(&first, "0x0300")
    })
}
