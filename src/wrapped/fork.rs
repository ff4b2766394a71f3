//! Starts a child process that goes on running this program's code.
#![allow(unsafe_code)]

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rustix::process::Pid;

/// Runs `child` in a new process, which then exits. The caller must be its process's only thread.
///
/// `kept` is for the parent alone: the child drops it first, and the parent gets it back.
pub(super) fn fork<T>(kept: T, child: impl FnOnce()) -> io::Result<(Pid, T)> {
    // SAFETY: the wrapper never starts a thread, so no lock is held by a thread that the child
    // lacks, and the child may run any code.
    let pid = unsafe { libc::fork() };
    if pid < 0 {
        return Err(io::Error::last_os_error());
    }
    if let Some(pid) = Pid::from_raw(pid) {
        return Ok((pid, kept));
    }
    drop(kept);
    // A panic must not unwind into the parent's code.
    let has_panicked = catch_unwind(AssertUnwindSafe(child)).is_err();
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(has_panicked.into()) }
}
