//! Read GPUs and other accelerators from a Rust program, with the analysis that the `xpulse` command
//! shows: readings, processes, jobs, health and findings.
//!
//! ```
//! use xpulse::{DeviceMetric, Monitor};
//!
//! fn main() -> Result<(), xpulse::Error> {
//!     xpulse::run_worker_if_requested();
//!
//!     // Without `demo`, the monitor reads the devices of this machine.
//!     let monitor = Monitor::builder().demo("training").build()?;
//!     let snapshot = monitor.snapshot()?;
//!     for device in &snapshot.accelerators {
//!         match device.readings.number(DeviceMetric::Power) {
//!             Ok(watts) => println!("{} draws {watts} W.", device.title()),
//!             Err(reason) => println!("{} has no power reading: {reason}.", device.title()),
//!         }
//!     }
//! #   assert!(!snapshot.accelerators.is_empty());
//!     Ok(())
//! }
//! ```
//!
//! [`Monitor::snapshots`] gives a snapshot each interval, and [`Monitor::history`] gives the past. The
//! same calls work on a recording ([`MonitorBuilder::replay`]) and on another node
//! ([`MonitorBuilder::remote`]).
//!
//! # Worker processes
//!
//! A vendor's library can hang or crash, so xpulse calls it in a worker process and never in yours. To
//! read this machine, choose how those processes start:
//!
//! - Call [`run_worker_if_requested`] on the first line of `main`. Your own executable is then the
//!   worker.
//! - Or name an installed `xpulse` executable with [`MonitorBuilder::worker_program`].
//!
//! If you do neither, [`MonitorBuilder::build`] returns [`Error::NoWorkerProgram`].
//!
//! # Missing values
//!
//! A value that could not be read is never zero. It is an `Err` with the reason, a [`Missing`].
//!
//! # Features and logging
//!
//! The default feature `cli` builds the `xpulse` command. Set `default-features = false` to leave out
//! its argument parser and screen.
//!
//! The library prints nothing and installs no signal handler. It reports what it does through
//! [`tracing`](https://docs.rs/tracing).
//!
//! # Stability
//!
//! The JSON form of a [`Snapshot`], which `serde` produces, follows the command's compatibility
//! promise. The Rust API may change between minor versions.
#![warn(missing_docs)]

pub use jiff::Timestamp;
pub use xpulse_model::history::HistoryRange;
pub use xpulse_model::{
    Accelerator, DeviceMetric, Event, EventKind, Finding, HealthStatus, HostMetric, Missing,
    Process, ProcessMetric, Severity, Snapshot, State,
};
pub use xpulse_monitor::{
    Control, Error, HistoryError, Monitor, MonitorBuilder, Snapshots, run_worker_if_requested,
};
