//! Reads accelerators and the host, in worker processes that may hang or crash.
//!
//! [`Supervisor`] runs in the main process and only ever talks to sockets. [`run_worker`] is the
//! other end. This package is internal to xpulse and its API changes without notice.

mod capture;
mod clock;
mod crew;
mod drivers;
mod errand;
mod happening;
mod heap;
mod host;
mod options;
mod owners;
mod process;
mod protocol;
mod root;
mod supervisor;
mod worker;

pub use capture::{Seen, Sighting};
pub use drivers::{demo_scenarios, driver_names};
pub use heap::share_heap;
pub use options::{Options, Selection, Tiers};
pub use process::{SignalError, own_user, send_signal, user_name};
pub use root::Root;
pub use supervisor::{Remote, Supervisor, node};
pub use worker::{WORKER_ARGUMENT, run_worker};

/// Each parser by its name, for `scripts/fuzz`.
#[cfg(fuzzing)]
pub const PARSERS: &[(&str, fn(&[u8]))] = &[
    ("cgroup", owners::cgroup::fuzz),
    ("dcgmi", drivers::nvml::dcgm::fuzz),
    ("fdinfo", drivers::kernel::clients::fdinfo::fuzz),
    ("gpu_metrics", drivers::kernel::amdgpu::metrics::fuzz),
    ("kernel_log", host::kernel_log::fuzz),
    ("sensors", drivers::gaudi::sensors::fuzz),
];

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
