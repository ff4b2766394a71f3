//! The interface that a driver implements.

mod batch;
mod executor;
mod probe;

use std::sync::Arc;

use xpulse_model::{Missing, Source};

pub(crate) use self::batch::{Batch, Outcome};
pub(crate) use self::executor::{Priority, SerialExecutor};
pub(crate) use self::probe::{Plan, Probe, Tier};
use crate::ipc::{DcgmSetup, DeviceError, DriverError, DriverStatus, Identity};
pub(crate) use crate::worker::{DeviceSink, StatusReporter};
use crate::{Root, Tiers};

/// A library that claims more devices than any machine has would start as many threads.
pub(crate) const MAX_DEVICES: u32 = 256;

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
    pub(crate) fn check_library(&self, whose: &str, driver: &str) -> Result<(), DriverStatus> {
        let problem = || {
            DriverError::new(
                format!("{whose} library is not loaded under --root."),
                format!("Add --drivers {driver} to load it."),
            )
        };
        if self.may_load_library { Ok(()) } else { Err(DriverStatus::Absent(problem())) }
    }
}

pub(crate) trait Driver: Send {
    /// Adds the devices that it has not added yet, and says in a few words how it reads them.
    /// Runs at the start and then on the slow tier. Any other verdict ends the worker. It should
    /// call [`DeviceSink::expect`] before anything slow, as later drivers number their devices by that.
    fn scan(&mut self, devices: &mut DeviceSink) -> Result<String, DriverStatus>;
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
    fn executor(&self) -> Option<SerialExecutor> {
        None
    }

    /// Runs before each round. Returns the same handle for as long as the device stays open.
    fn attend(&mut self) -> Result<Arc<Self::Handle>, DeviceError>;

    /// Runs when a sample says that the device is lost, or when none can be read. Returns the
    /// device's state, or `None` if it should still count as ok.
    fn give_up(&mut self, _reason: Missing) -> Option<DeviceError> {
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
