//! What the registry knows about a worker without starting it.

use xpulse_model::catalog::VendorDescription;

use super::{Context, Driver};
use crate::Root;

/// What runs in one worker process.
pub(crate) struct WorkerSpec {
    pub(crate) name: &'static str,
    /// Its drivers, by the names that `--drivers` accepts.
    pub(crate) drivers: &'static [&'static str],
    pub(crate) create: fn(Context) -> Box<dyn Driver>,
    pub(crate) vendors: &'static [VendorDescription],
    /// Whether this machine can have its devices. If not, the worker is started only when
    /// `--drivers` names it. This runs once, in the main process, so it may read only files that
    /// no device can block.
    pub(crate) suits_machine: fn(&Root) -> bool,
    /// Another worker that may list the same devices. Each such device is then shown once, and
    /// this worker's readings fill in what the other lacks.
    pub(crate) supplements: Option<&'static str>,
}

impl WorkerSpec {
    pub(crate) const fn new(
        name: &'static str,
        drivers: &'static [&'static str],
        create: fn(Context) -> Box<dyn Driver>,
    ) -> Self {
        Self { name, drivers, create, vendors: &[], suits_machine: |_| true, supplements: None }
    }
}
