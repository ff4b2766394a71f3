//! The drivers, and what one has to provide. All of this runs in a worker process.

mod ascend;
mod demo;
mod foreign;
pub(crate) mod gaudi;
mod growth;
pub(crate) mod kernel;
pub(crate) mod nvml;
pub(crate) mod pci;
mod pci_names;
mod pcie;
mod retry;
mod sleep;
mod sysfs;
mod vet;

use std::sync::Arc;

use xpulse_model::{Missing, Source};

pub use self::demo::demo_scenarios;
use self::retry::Retry;
use crate::owners::kubernetes;
use crate::protocol::{DcgmSetup, Identity, Problem, Trouble, Verdict};
use crate::worker::{Desk, Lanes, Probe};
use crate::{Root, Tiers, host};

/// A library that claims more than any machine has would start as many threads.
const MOST_DEVICES: u32 = 256;

/// What runs in one worker.
pub(crate) struct Program {
    pub(crate) name: &'static str,
    /// Its drivers, by the names that `--drivers` accepts.
    pub(crate) drivers: &'static [&'static str],
    create: fn(Context) -> Box<dyn Driver>,
}

/// Those of real hardware, in the order in which their devices are numbered.
pub(crate) const HARDWARE: &[Program] = &[
    Program { name: "nvml", drivers: &["nvml"], create: nvml::create },
    Program { name: "gaudi", drivers: &["gaudi"], create: gaudi::create },
    Program { name: "ascend", drivers: &["ascend"], create: ascend::create },
    Program { name: "kernel", drivers: kernel::NAMES, create: kernel::create },
];
pub(crate) const HOST: &Program =
    &Program { name: "host", drivers: &["host", "kmsg"], create: host::create };
pub(crate) const KUBERNETES: &Program =
    &Program { name: "kubernetes", drivers: &["kubernetes"], create: kubernetes::create };
pub(crate) const DEMO: &Program =
    &Program { name: "demo", drivers: &["demo"], create: demo::create };

/// The names that `--drivers` accepts.
pub fn driver_names() -> impl Iterator<Item = &'static str> {
    HARDWARE.iter().flat_map(|program| program.drivers).copied()
}

pub(crate) fn create(name: &str, context: Context) -> Option<Box<dyn Driver>> {
    let program =
        HARDWARE.iter().chain([HOST, KUBERNETES, DEMO]).find(|program| program.name == name)?;
    Some((program.create)(context))
}

#[derive(Clone)]
pub(crate) struct Context {
    pub(crate) root: Root,
    /// Those of the worker's drivers that are wanted.
    pub(crate) drivers: Vec<String>,
    /// False under `--root`, unless `--drivers` names the driver.
    pub(crate) may_load_library: bool,
    pub(crate) scenario: Option<String>,
    pub(crate) tiers: Tiers,
    pub(crate) dcgm: Option<DcgmSetup>,
}

impl Context {
    fn check_library(&self, whose: &str, driver: &str) -> Result<(), Verdict> {
        let problem = || {
            Problem::new(
                format!("{whose} library is not loaded under --root."),
                format!("Add --drivers {driver} to load it."),
            )
        };
        if self.may_load_library { Ok(()) } else { Err(Verdict::Absent(problem())) }
    }
}

pub(crate) trait Driver: Send {
    /// Adds the devices that it has not added yet, and says in a few words how it reads them.
    /// Runs at the start and then on the slow tier. Any other verdict ends the worker. It should
    /// call [`Lanes::expect`] before anything slow, as later drivers number their devices by that.
    fn scan(&mut self, lanes: &mut Lanes) -> Result<String, Verdict>;
}

pub(crate) trait Device: Send + 'static {
    /// What the probes need in order to read the device.
    type Handle: Send + Sync + 'static;

    /// The source of readings that name no other.
    const SOURCE: Source;

    /// Within a round they run in this order, the fast ones first. A slow one that is stuck
    /// does not hold up the next round's fast ones.
    const PROBES: &'static [Probe<Self::Handle>];

    /// `None` for the host.
    fn identity(&self) -> Option<Identity>;

    /// The thread that attends to it and runs its probes, but for those marked as apart.
    fn desk(&self) -> Option<Desk> {
        None
    }

    /// Runs before each round. Returns the same handle for as long as the device stays open.
    fn attend(&mut self) -> Result<Arc<Self::Handle>, Trouble>;

    /// Runs when a sample says that the device is lost, or when none can be read. Returns the
    /// device's state, or `None` if it should still count as ok.
    fn give_up(&mut self, _reason: Missing) -> Option<Trouble> {
        None
    }
}

/// Asks another source where the first does not exist.
pub(crate) trait Fallback: Sized {
    fn or_if_unsupported(self, other: impl FnOnce() -> Self) -> Self;
}

impl<T> Fallback for Result<T, Missing> {
    fn or_if_unsupported(self, other: impl FnOnce() -> Self) -> Self {
        if matches!(self, Err(Missing::Unsupported)) { other() } else { self }
    }
}
