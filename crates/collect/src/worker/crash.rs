//! Ends the worker at once when a vendor's library crashes or xpulse panics.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::io::Write;

use crate::ipc::crash_exit_code;

pub(super) fn install_handlers() {
    extern "C" fn on_crash(_signal: c_int) {
        exit_now(crash_exit_code());
    }

    // A thread that merely unwound would leave its device silent for good.
    std::panic::set_hook(Box::new(|panic| {
        _ = writeln!(std::io::stderr(), "{panic}");
        exit_now(crash_exit_code())
    }));
    for signal in [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT] {
        // SAFETY: the handler reads a plain thread-local and calls `_exit`, which is
        // async-signal-safe.
        unsafe { libc::signal(signal, on_crash as extern "C" fn(c_int) as libc::sighandler_t) };
        // The monitor of `xpulse run` starts its workers with every signal blocked, and the kernel
        // calls no handler for a blocked signal.
        // SAFETY: `sigset_t` is plain data that is empty when zeroed, and the pointers are valid.
        unsafe {
            let mut only = std::mem::zeroed();
            libc::sigaddset(&mut only, signal);
            libc::sigprocmask(libc::SIG_UNBLOCK, &only, std::ptr::null_mut());
        }
    }
}

/// Ends the process without running the exit handlers of a vendor's library, which may hang.
pub(super) fn exit_now(code: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(code) }
}

/// A reload that goes to every process of the agent's service must not look like a crash. A worker
/// still ends with its supervisor, because their socket closes.
pub(super) fn ignore_sighup() {
    // SAFETY: ignoring a signal installs no handler, and `signal` has no other preconditions.
    unsafe { libc::signal(libc::SIGHUP, libc::SIG_IGN) };
}
