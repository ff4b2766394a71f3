//! One GPU's life: opened, lost, let go and opened again.

use std::sync::Arc;

use xpulse_model::{Missing, MonoTime, Source, State};

use super::Nvml;
use super::library::{Code, Session};
use super::probes::{Handle, PROBES};
use crate::clock;
use crate::driver::Device;
use crate::driver::Probe;
use crate::drivers::retry::failing;
use crate::hardware::pci::PciCard;
use crate::hardware::sleep::SleepGuard;
use crate::ipc::{DeviceError, Identity};

pub(super) struct NvmlDevice {
    nvml: Arc<Nvml>,
    identity: Identity,
    /// The index to open it by, until the GPU has confirmed its address. Indices can shift.
    index: Option<u32>,
    guard: Option<SleepGuard>,
    session: Option<Arc<Session>>,
    handle: Option<Arc<Handle>>,
    /// Why it could not be read, and when that was.
    failure: Option<(DeviceError, MonoTime)>,
}

impl NvmlDevice {
    pub(super) fn by_address(nvml: &Arc<Nvml>, card: PciCard) -> Self {
        Self::new(nvml, None, Some(card))
    }

    pub(super) fn by_index(
        nvml: &Arc<Nvml>,
        index: u32,
        card: Option<PciCard>,
        session: Arc<Session>,
    ) -> Self {
        Self { session: Some(session), ..Self::new(nvml, Some(index), card) }
    }

    fn new(nvml: &Arc<Nvml>, index: Option<u32>, card: Option<PciCard>) -> Self {
        Self {
            nvml: nvml.clone(),
            identity: super::identity(card.as_ref(), index),
            index,
            guard: card.map(|card| SleepGuard::new(&card.folder)),
            session: None,
            handle: None,
            failure: None,
        }
    }

    fn open(&mut self) -> Result<Arc<Handle>, DeviceError> {
        let unusable = |code| self.nvml.explain(code).as_device_error(State::Inaccessible);
        let session = self.session.insert(self.nvml.session().map_err(unusable)?);
        let gpu = match (self.index, &self.identity.pci) {
            (Some(index), _) => session.gpu_by_index(index),
            (None, address) => session.gpu_by_address(address.as_deref().unwrap_or_default()),
        };
        let gpu = gpu.map_err(|code| self.trouble(code))?;
        let uuid = match gpu.text(|nvml| &nvml.nvmlDeviceGetUUID) {
            Err(reason @ (Missing::Lost | Missing::Error)) => {
                return Err(self.explain_failure(reason, |code| gpu.has_returned(code)));
            }
            uuid => uuid.ok().map(Arc::from),
        };
        let address = gpu.pci().and_then(|pci| pci.address()).ok().map(Arc::from);
        if address.is_some() && self.nvml.library.nvmlDeviceGetHandleByPciBusId_v2.is_ok() {
            self.index = None;
        }
        self.identity = Identity {
            uuid,
            pci: address.or(self.identity.pci.take()),
            vendor_index: gpu
                .get(|nvml| &nvml.nvmlDeviceGetIndex)
                .ok()
                .or(self.identity.vendor_index),
            source: Source::Nvml,
            ..self.identity.clone()
        };
        Ok(Arc::new(Handle::new(gpu, &self.nvml, &self.identity)))
    }

    /// Two return codes call for other advice than the usual.
    fn explain_failure(&self, reason: Missing, has_returned: impl Fn(Code) -> bool) -> DeviceError {
        let telling = [Code::INSUFFICIENT_POWER, Code::RESET_REQUIRED];
        let code =
            telling.into_iter().find(|&it| has_returned(it) && !has_returned(Code::GPU_IS_LOST));
        code.map_or_else(|| failing(reason), |code| self.trouble(code))
    }

    fn trouble(&self, code: Code) -> DeviceError {
        let was_read = self.identity.uuid.is_some();
        match code {
            Code::RESET_REQUIRED => DeviceError::new(
                State::Lost,
                "Its driver says that it needs a reset (nvidia-smi -r).",
            ),
            Code::INSUFFICIENT_POWER => DeviceError::new(
                State::Lost,
                "Its power cables are not all attached. Power the host off, and check them.",
            ),
            Code::NOT_FOUND | Code::INVALID_ARGUMENT if was_read || self.index.is_some() => {
                DeviceError::gone("Its driver no longer lists it. Look in dmesg.")
            }
            Code::NOT_FOUND => failing(Missing::Denied),
            _ => failing(code.into()),
        }
    }
}

impl Device for NvmlDevice {
    type Handle = Handle;

    const SOURCE: Source = Source::Nvml;
    const PROBES: &'static [Probe<Handle>] = PROBES;

    fn identity(&self) -> Option<Identity> {
        Some(self.identity.clone())
    }

    fn attend(&mut self) -> Result<Arc<Handle>, DeviceError> {
        let now = clock::now();
        let idle = self.handle.as_ref().is_some_and(|handle| handle.is_idle());
        if let Some(Err(rest)) = self.guard.as_mut().map(|guard| guard.permit(idle, now)) {
            (self.handle, self.session, self.failure) = (None, None, None);
            return Err(rest);
        }
        if let Some(handle) = &self.handle {
            return Ok(handle.clone());
        }
        match &self.failure {
            Some((trouble, at)) if now.since(*at) < self.nvml.context.tiers.normal => {
                Err(trouble.clone())
            }
            _ => {
                let opened = self.open();
                self.failure = opened.as_ref().err().map(|trouble| (trouble.clone(), clock::now()));
                self.handle = opened.as_ref().ok().cloned();
                opened
            }
        }
    }

    fn give_up(&mut self, reason: Missing) -> Option<DeviceError> {
        let handle = self.handle.take();
        let has_returned = |code| handle.as_ref().is_some_and(|it| it.has_returned(code));
        let trouble = self.explain_failure(reason, has_returned);
        self.failure = Some((trouble.clone(), clock::now()));
        Some(trouble)
    }
}
