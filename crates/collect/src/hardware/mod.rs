//! Helpers that several drivers share: PCI, sysfs, power states, C libraries and counters.

pub(crate) mod counter_delta;
pub(crate) mod ffi;
pub(crate) mod pci;
pub(crate) mod pci_names;
pub(crate) mod pcie;
pub(crate) mod sentinel;
pub(crate) mod sleep;
pub(crate) mod sysfs;
