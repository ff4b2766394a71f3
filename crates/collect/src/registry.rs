//! The list of workers, and the drivers that each of them runs.

use xpulse_model::catalog::{VendorDescription, Vendors};

use crate::attribution::kubernetes;
use crate::driver::{Context, Driver};
use crate::drivers::{ascend, demo, gaudi, kernel, nvml};
use crate::host;

/// What runs in one worker.
pub(crate) struct WorkerSpec {
    pub(crate) name: &'static str,
    /// Its drivers, by the names that `--drivers` accepts.
    pub(crate) drivers: &'static [&'static str],
    vendors: &'static [VendorDescription],
    create: fn(Context) -> Box<dyn Driver>,
}

/// The workers of real hardware, in the order in which their devices are numbered.
#[rustfmt::skip]
pub(crate) const HARDWARE: &[WorkerSpec] = &[
    WorkerSpec { name: "nvml", drivers: &["nvml"], vendors: &[nvml::sources::DESCRIPTION], create: nvml::create },
    WorkerSpec { name: "gaudi", drivers: &["gaudi"], vendors: &[gaudi::sources::DESCRIPTION], create: gaudi::create },
    WorkerSpec { name: "ascend", drivers: &["ascend"], vendors: &[ascend::sources::DESCRIPTION], create: ascend::create },
    WorkerSpec { name: "kernel", drivers: kernel::NAMES, vendors: kernel::VENDORS, create: kernel::create },
];
pub(crate) const HOST: &WorkerSpec =
    &WorkerSpec { name: "host", drivers: &["host", "kmsg"], vendors: &[], create: host::create };
pub(crate) const KUBERNETES: &WorkerSpec = &WorkerSpec {
    name: "kubernetes",
    drivers: &["kubernetes"],
    vendors: &[],
    create: kubernetes::create,
};
pub(crate) const DEMO: &WorkerSpec =
    &WorkerSpec { name: "demo", drivers: &["demo"], vendors: &[], create: demo::create };

/// The description of every vendor that has a driver.
pub fn vendors() -> Vendors {
    HARDWARE.iter().flat_map(|worker| worker.vendors).collect()
}

/// The names that `--drivers` accepts.
pub fn driver_names() -> impl Iterator<Item = &'static str> {
    HARDWARE.iter().flat_map(|program| program.drivers).copied()
}

pub(crate) fn create(name: &str, context: Context) -> Option<Box<dyn Driver>> {
    let program =
        HARDWARE.iter().chain([HOST, KUBERNETES, DEMO]).find(|program| program.name == name)?;
    Some((program.create)(context))
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_metric_says_where_it_comes_from() {
        let vendors = super::vendors();
        for entry in xpulse_model::catalog::entries() {
            assert!(vendors.offer(entry), "{} has no origin", entry.name());
        }
    }
}
