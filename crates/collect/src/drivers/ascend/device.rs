//! How an Ascend chip is addressed and opened.

use std::sync::Arc;

use xpulse_model::{Missing, Source};

use super::dcmi::{Dcmi, ask};
use super::probes::{Handle, PROBES};
use crate::Root;
use crate::driver::{Context, Device};
use crate::driver::{Priority, Probe, SerialExecutor};
use crate::hardware::ffi::Padded;
use crate::ipc::{DeviceError, Identity};

/// How the library addresses a chip.
#[derive(Clone, Copy)]
pub(super) struct Chip {
    pub(super) dcmi: &'static Dcmi,
    pub(super) card: i32,
    pub(super) number: i32,
    pub(super) is_alone: bool,
    pub(super) logical_id: Option<u32>,
}

impl Chip {
    pub(super) fn new(dcmi: &'static Dcmi, card: i32, number: i32, is_alone: bool) -> Self {
        let logical_id = ask(dcmi.dcmi_get_device_logic_id, |get, out| get(out, card, number));
        Self {
            dcmi,
            card,
            number,
            is_alone,
            logical_id: logical_id.ok().and_then(|id| id.try_into().ok()),
        }
    }

    pub(super) fn get<T: Default>(
        self,
        function: Option<extern "C" fn(i32, i32, &mut Padded<T>) -> i32>,
    ) -> Result<T, Missing> {
        ask(function, |get, out| get(self.card, self.number, out))
    }

    pub(super) fn keyed<T: Default>(
        self,
        function: Option<extern "C" fn(i32, i32, u32, &mut Padded<T>) -> i32>,
        key: u32,
    ) -> Result<T, Missing> {
        ask(function, |get, out| get(self.card, self.number, key, out))
    }

    /// The id of the die, as Huawei's tools print it, and the PCI address.
    fn names(self) -> (Option<String>, Option<String>) {
        const VDIE: u32 = 1;
        let die = self
            .keyed(self.dcmi.dcmi_get_device_die_v2, VDIE)
            .ok()
            .filter(|die| ![[0; 5], [u32::MAX; 5]].contains(die));
        let address = self
            .get(self.dcmi.dcmi_get_device_pcie_info_v2)
            .ok()
            .map(|info| info.address)
            .filter(|&address| address != [0; 4]);
        (
            die.map(|words| words.map(|word| format!("{word:08X}")).join("-")),
            address.and_then(|[domain, bus, slot, function]| {
                crate::pci_address::normalize(&format!("{domain:x}:{bus:x}:{slot:x}.{function:x}"))
            }),
        )
    }
}

pub(super) struct AscendDevice {
    chip: Chip,
    executor: SerialExecutor,
    root: Root,
    identity: Identity,
}

impl AscendDevice {
    pub(super) fn new(
        chip: Chip,
        position: u32,
        executor: &SerialExecutor,
        context: &Context,
    ) -> Self {
        let identity = Identity {
            vendor_index: Some(chip.logical_id.unwrap_or(position)),
            ..super::identity()
        };
        Self { chip, executor: executor.clone(), root: context.root.clone(), identity }
    }
}

impl Device for AscendDevice {
    type Handle = Handle;

    const SOURCE: Source = Source::Dcmi;
    const PROBES: &'static [Probe<Handle>] = PROBES;

    fn identity(&self) -> Option<Identity> {
        Some(self.identity.clone())
    }

    fn executor(&self) -> Option<SerialExecutor> {
        Some(self.executor.clone())
    }

    fn open(&mut self) -> Result<Arc<Handle>, DeviceError> {
        let chip = self.chip;
        let (die, address) = self.executor.run(Priority::Sample, move || chip.names());
        let address = address.map(Arc::<str>::from).or(self.identity.pci.take());
        self.identity.uuid = die.map(Into::into).or(self.identity.uuid.take());
        // The chips of a 310P card share one address, which then names only the first.
        self.identity.pci =
            address.clone().filter(|_| chip.number == 0 || self.identity.uuid.is_some());
        Ok(Arc::new(Handle::new(chip, &self.root, address)))
    }

    fn explain_failure(&mut self, _: &Handle, reason: Missing) -> Option<DeviceError> {
        Some(DeviceError::of_failed_call(reason))
    }
}
