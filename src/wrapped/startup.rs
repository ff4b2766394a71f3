//! The state in which the caller started this process, before Rust's runtime and xpulse changed it.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::OnceLock;
use std::{mem, ptr};

/// The signals whose disposition this process changes. All others are inherited untouched.
const CHANGED_SIGNALS: [c_int; 3] = [libc::SIGPIPE, libc::SIGXFSZ, libc::SIGCHLD];

struct InheritedState {
    blocked: libc::sigset_t,
    dispositions: [libc::sighandler_t; CHANGED_SIGNALS.len()],
    /// Whether each standard stream was closed.
    was_closed: [bool; 3],
    /// The addresses of the bytes that `ps` shows as the command line.
    command_line: std::ops::Range<usize>,
}

static STARTUP: OnceLock<InheritedState> = OnceLock::new();

// Before `main`, Rust's runtime ignores SIGPIPE and opens /dev/null for any closed standard stream.
// SAFETY: glibc calls each function in this section with the arguments of `main`.
#[unsafe(link_section = ".init_array")]
#[used]
static RECORD: unsafe extern "C" fn(c_int, *const *const c_char) = record;

/// # Safety
///
/// `arguments` must point to `count` strings.
unsafe extern "C" fn record(count: c_int, arguments: *const *const c_char) {
    // SAFETY: the signal structures are plain data, and with a null pointer for the new value these
    // calls only read. The caller vouches for the arguments.
    let startup = unsafe {
        let mut blocked = mem::zeroed();
        libc::sigprocmask(libc::SIG_BLOCK, ptr::null(), &mut blocked);
        let dispositions = CHANGED_SIGNALS.map(|signal| {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut action);
            action.sa_sigaction
        });
        let was_closed = [0, 1, 2].map(|stream| libc::fcntl(stream, libc::F_GETFD) < 0);
        let command_line = match std::slice::from_raw_parts(arguments, count as usize) {
            [first, .., last] => {
                first.expose_provenance()..last.addr() + CStr::from_ptr(*last).count_bytes()
            }
            _ => 0..0,
        };
        InheritedState { blocked, dispositions, was_closed, command_line }
    };
    _ = STARTUP.set(startup);
}

/// Keeps a warning from killing xpulse when standard error is a file that `ulimit -f` lets grow no
/// further. The job gets the original disposition back.
pub(crate) fn ignore_file_size_signal() {
    // SAFETY: this sets no handler.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
}

/// Makes the command start with the signal mask, the dispositions and the streams that xpulse got.
pub(super) fn restore_for(command: &mut Command) {
    let Some(startup) = STARTUP.get() else { return };
    let restore = move || {
        // SAFETY: each disposition is "default" or "ignore", as no handler survives `exec`. The
        // descriptors that are closed are the runtime's /dev/null, which nothing owns.
        unsafe {
            for (signal, disposition) in CHANGED_SIGNALS.into_iter().zip(startup.dispositions) {
                // Ignoring a signal discards a pending one, which a failed warning may have raised.
                libc::signal(signal, libc::SIG_IGN);
                libc::signal(signal, disposition);
            }
            for (stream, _) in (0..).zip(startup.was_closed).filter(|(_, was_closed)| *was_closed) {
                libc::close(stream);
            }
            libc::sigprocmask(libc::SIG_SETMASK, &startup.blocked, ptr::null_mut());
        }
        Ok(())
    };
    // SAFETY: the closure makes only calls that are async-signal-safe.
    unsafe { command.pre_exec(restore) };
}

/// Overwrites the command line that `ps` and `pkill -f` see, as far as there is room. This process
/// must have no other thread, and `std::env::args` is meaningless afterwards.
pub(super) fn replace_command_line(new: &[u8]) {
    let Some(area) = STARTUP.get().map(|it| &it.command_line).filter(|it| !it.is_empty()) else {
        return;
    };
    let start = ptr::with_exposed_provenance_mut::<u8>(area.start);
    // SAFETY: the kernel puts the arguments next to each other in writable memory that lasts as long
    // as the process. No reference into it is held, and the last string keeps its terminator.
    let bytes = unsafe { std::slice::from_raw_parts_mut(start, area.len()) };
    let length = new.len().min(bytes.len());
    bytes.fill(0);
    bytes[..length].copy_from_slice(&new[..length]);
}
