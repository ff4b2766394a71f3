//! The drivers, and what one has to provide. All of this runs in a worker process.

mod demo;
mod nvml;
pub(crate) mod pci;
mod sleep;

use std::sync::Arc;

use xpulse_model::{Missing, Source};

pub use self::demo::demo_scenarios;
use crate::protocol::{Identity, Trouble, Verdict};
use crate::worker::{Lanes, Probe};
use crate::{Root, Tiers, host};

type Create = fn(Context) -> Box<dyn Driver>;

/// The drivers of real hardware, in the order in which their devices are numbered.
const DRIVERS: &[(&str, Create)] = &[("nvml", nvml::create)];

pub(crate) const HOST: &str = "host";
pub(crate) const DEMO: &str = "demo";

/// The names that `--drivers` accepts.
pub fn driver_names() -> impl Iterator<Item = &'static str> {
    DRIVERS.iter().map(|&(name, _)| name)
}

pub(crate) fn create(name: &str, context: Context) -> Option<Box<dyn Driver>> {
    let others: [(&str, Create); 2] = [(HOST, host::create), (DEMO, demo::create)];
    DRIVERS.iter().chain(&others).find(|driver| driver.0 == name).map(|driver| driver.1(context))
}

#[derive(Clone)]
pub(crate) struct Context {
    pub(crate) root: Root,
    /// False under `--root`, unless `--drivers` names the driver.
    pub(crate) may_load_library: bool,
    pub(crate) scenario: Option<String>,
    pub(crate) tiers: Tiers,
}

pub(crate) trait Driver: Send {
    /// Adds the devices that it has not added yet, and says in a few words how it reads them.
    /// Runs at the start and then on the slow tier. Any other verdict ends the worker.
    fn scan(&mut self, lanes: &mut Lanes) -> Result<String, Verdict>;
}

pub(crate) trait Device: Send + 'static {
    /// What the probes need in order to read the device.
    type Handle: Send + Sync + 'static;

    /// The source of readings that name no other.
    const SOURCE: Source;

    /// Within a round they run in this order, the fast ones on one thread and the rest on another.
    const PROBES: &'static [Probe<Self::Handle>];

    /// `None` for the host.
    fn identity(&self) -> Option<Identity>;

    /// Runs before each round. Returns the same handle for as long as the device stays open.
    fn attend(&mut self) -> Result<Arc<Self::Handle>, Trouble>;

    /// Runs when a sample says that the device is lost, or when none can be read. Returns the
    /// device's state, or `None` if it should still count as ok.
    fn give_up(&mut self, _reason: Missing) -> Option<Trouble> {
        None
    }
}
