//! Reads accelerators and the host, in worker processes that may hang or crash.
//!
//! [`Supervisor`] runs in the main process and only ever talks to sockets. [`run_worker`] is the
//! other end. This package is internal to xpulse and its API changes without notice.

mod capture;
mod clock;
mod drivers;
mod errand;
mod happening;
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
pub use options::{Options, Selection, Tiers};
pub use process::{SignalError, own_user, send_signal};
pub use root::Root;
pub use supervisor::{Remote, Supervisor};
pub use worker::{WORKER_ARGUMENT, run_worker};

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
