//! How a device that the kernel describes is opened, and found again after it was unplugged.

use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use xpulse_model::DeviceMetric::NumaNode;
use xpulse_model::{Missing, Source};

use super::clients::Clients;
use super::discover::{self, KernelNode};
use super::unbound;
use crate::clock;
use crate::driver::{Availability, Context, Device};
use crate::driver::{Batch, Probe};
use crate::hardware::pci;
use crate::hardware::sleep::SleepGuard;
use crate::hardware::sysfs::Hwmon;
use crate::ipc::{DeviceError, Identity};
use crate::process::holders::{Node, Scanner};

/// What one family of devices adds to [`CommonState`].
pub(super) trait Hardware: Send + Sync + Sized + 'static {
    const PROBES: &'static [Probe<Self>];

    fn open(common: CommonState) -> Self;

    fn common(&self) -> &CommonState;
}

pub(super) struct CommonState {
    pub(super) context: Context,
    pub(super) found: KernelNode,
    pub(super) hwmon: Hwmon,
    pub(super) clients: Mutex<Clients>,
    pub(super) is_busy: AtomicBool,
}

impl CommonState {
    pub(super) fn note_load(&self, percent: Result<f64, Missing>) {
        self.is_busy.store(percent.is_ok_and(|percent| percent >= 2.0), Relaxed);
    }

    pub(super) fn inventory(&self, batch: &mut Batch) {
        batch.set(NumaNode, pci::numa_node(&self.found.device.0));
    }
}

pub(super) struct KernelDevice<H> {
    context: Context,
    scanner: Arc<Scanner>,
    found: KernelNode,
    identity: Identity,
    guard: SleepGuard,
    is_gone: bool,
    hardware: PhantomData<H>,
}

impl<H> KernelDevice<H> {
    pub(super) fn new(
        found: KernelNode,
        identity: Identity,
        context: &Context,
        scanner: &Arc<Scanner>,
    ) -> Self {
        let guard = SleepGuard::new(&found.device.0);
        Self {
            context: context.clone(),
            scanner: scanner.clone(),
            found,
            identity,
            guard,
            is_gone: false,
            hardware: PhantomData,
        }
    }

    /// A device that comes back may have other nodes, and other sensors' folders.
    fn locate(&mut self, is_open: bool) -> Availability {
        let entry = match (&self.found.card, self.found.nodes.first()) {
            (Some(card), _) => card.0.clone(),
            (_, Some(Node::Accel(minor))) => {
                self.context.root.join(format!("/sys/class/accel/accel{minor}"))
            }
            (_, Some(Node::Drm(minor))) => {
                self.context.root.join(format!("/sys/class/drm/renderD{minor}"))
            }
            _ => Default::default(),
        };
        if entry.exists() && self.found.device.0.exists() && !self.is_gone {
            return Availability::Ready;
        }
        let again =
            discover::all(&self.context.root).into_iter().find(|it| it.is_same_device(&self.found));
        self.is_gone = again.is_none();
        match again {
            None => Availability::Closed(
                unbound::obstacle(&self.context.root, &self.identity).unwrap_or_else(|| {
                    DeviceError::gone(
                        "The kernel no longer lists it: it was unplugged, or has failed.",
                    )
                }),
            ),
            Some(found) if found.nodes != self.found.nodes || !is_open => {
                self.guard = SleepGuard::new(&found.device.0);
                self.found = found;
                Availability::Changed
            }
            Some(_) => Availability::Ready,
        }
    }
}

impl<H: Hardware> Device for KernelDevice<H> {
    type Handle = H;

    const SOURCE: Source = Source::Sysfs;
    const PROBES: &'static [Probe<H>] = H::PROBES;

    fn identity(&self) -> Option<Identity> {
        Some(self.identity.clone())
    }

    fn check(&mut self, handle: Option<&H>) -> Availability {
        let is_idle = handle.map(H::common).is_some_and(|common| {
            !common.is_busy.load(Relaxed)
                && common.clients.try_lock().is_some_and(|clients| clients.are_idle())
        });
        match self.locate(handle.is_some()) {
            gone @ Availability::Closed(_) => gone,
            present => self
                .guard
                .permit(is_idle, clock::now())
                .map_or_else(Availability::Closed, |()| present),
        }
    }

    fn open(&mut self) -> Result<Arc<H>, DeviceError> {
        Ok(Arc::new(H::open(CommonState {
            context: self.context.clone(),
            found: self.found.clone(),
            hwmon: Hwmon::of(&self.found.device),
            clients: Mutex::new(Clients::new(&self.context.root, &self.scanner, &self.found)),
            is_busy: false.into(),
        })))
    }
}
