//! Decides which program runs as a worker process.

use std::io;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};

static CAN_BE_WORKER: AtomicBool = AtomicBool::new(false);

/// Lets this program serve as its own worker process. Call it on the first line of `main`.
///
/// A monitor calls drivers in worker processes, which it starts by running this program again with a
/// special argument. In such a process, this function does the worker's job and never returns. In any
/// other process it returns at once.
pub fn run_worker_if_requested() {
    if std::env::args_os().nth(1).is_some_and(|first| first == xpulse_collect::WORKER_ARGUMENT) {
        xpulse_collect::run_worker();
    }
    CAN_BE_WORKER.store(true, Ordering::Relaxed);
}

/// Without this check, each worker would run the embedding program's `main`, and start more workers.
pub(crate) fn can_be_worker() -> bool {
    CAN_BE_WORKER.load(Ordering::Relaxed)
}

/// The messages between a monitor and its workers change from release to release.
pub(crate) fn check_version(program: &Path) -> io::Result<()> {
    let expected = concat!("xpulse ", env!("CARGO_PKG_VERSION"));
    let output = Command::new(program).arg("--version").stdin(Stdio::null()).output()?;
    if output.stdout.trim_ascii() != expected.as_bytes() {
        return Err(io::Error::other(format!("it is not {expected}")));
    }
    Ok(())
}
