//! The list of workers, and the drivers that each of them runs.

use crate::attribution::kubernetes;
use crate::driver::{Context, Driver};
use crate::drivers::{ascend, demo, gaudi, kernel, nvml};
use crate::host;

/// What runs in one worker.
pub(crate) struct WorkerSpec {
    pub(crate) name: &'static str,
    /// Its drivers, by the names that `--drivers` accepts.
    pub(crate) drivers: &'static [&'static str],
    create: fn(Context) -> Box<dyn Driver>,
}

/// Those of real hardware, in the order in which their devices are numbered.
pub(crate) const HARDWARE: &[WorkerSpec] = &[
    WorkerSpec { name: "nvml", drivers: &["nvml"], create: nvml::create },
    WorkerSpec { name: "gaudi", drivers: &["gaudi"], create: gaudi::create },
    WorkerSpec { name: "ascend", drivers: &["ascend"], create: ascend::create },
    WorkerSpec { name: "kernel", drivers: kernel::NAMES, create: kernel::create },
];
pub(crate) const HOST: &WorkerSpec =
    &WorkerSpec { name: "host", drivers: &["host", "kmsg"], create: host::create };
pub(crate) const KUBERNETES: &WorkerSpec =
    &WorkerSpec { name: "kubernetes", drivers: &["kubernetes"], create: kubernetes::create };
pub(crate) const DEMO: &WorkerSpec =
    &WorkerSpec { name: "demo", drivers: &["demo"], create: demo::create };

/// The names that `--drivers` accepts.
pub fn driver_names() -> impl Iterator<Item = &'static str> {
    HARDWARE.iter().flat_map(|program| program.drivers).copied()
}

pub(crate) fn create(name: &str, context: Context) -> Option<Box<dyn Driver>> {
    let program =
        HARDWARE.iter().chain([HOST, KUBERNETES, DEMO]).find(|program| program.name == name)?;
    Some((program.create)(context))
}
