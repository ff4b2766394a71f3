//! Tells the supervisor, through the exit code, whose call crashed the worker.
//!
//! The supervisor then leaves that device out for a while, so that the others can still be read.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::c_int;

use crate::protocol::Slot;

/// A crash outside any device's call. The codes above it stand for slots 0, 1, and so on.
const UNATTRIBUTED: i32 = 64;

thread_local! {
    // Constant and without a destructor, so a signal handler can read it.
    static EXIT_CODE: Cell<i32> = const { Cell::new(UNATTRIBUTED) };
}

/// Makes a crash of the calling thread count against `slot`, or against none.
pub(super) fn attribute_to(slot: Option<Slot>) {
    let code = |slot| u8::try_from(i64::from(slot) + i64::from(UNATTRIBUTED) + 1).ok();
    EXIT_CODE.set(slot.and_then(code).map_or(UNATTRIBUTED, i32::from));
}

/// Whom a crash counts against, for a thread that works on another's behalf.
#[derive(Clone, Copy)]
pub(super) struct Blame(i32);

impl Blame {
    pub(super) fn current() -> Self {
        Self(EXIT_CODE.get())
    }

    pub(super) fn assume(self) {
        EXIT_CODE.set(self.0);
    }
}

pub(crate) fn blamed_slot(exit_code: i32) -> Option<Slot> {
    (exit_code - UNATTRIBUTED - 1).try_into().ok()
}

pub(super) fn install_handlers() {
    extern "C" fn on_crash(_signal: c_int) {
        exit_now(EXIT_CODE.get());
    }

    // A thread that merely unwound would leave its device silent for good.
    std::panic::set_hook(Box::new(|_| exit_now(EXIT_CODE.get())));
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
