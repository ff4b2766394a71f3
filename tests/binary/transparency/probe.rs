//! A job that writes down each signal that it receives. The system tests use it too.
//!
//! A shell cannot be that job, because its traps merge the copies of a signal. So the test program
//! starts itself again, and becomes the job before the test harness can start any thread.
#![allow(unsafe_code, dead_code)]

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::{env, mem, ptr};

use xpulse_testkit::eventually;

/// The test program is the job when its arguments are this word and the path of a log.
const ARGUMENT: &str = "--be-signal-probe";
/// The last real-time signal, with this value, makes the job exit.
const EXIT_VALUE: usize = 999;

// SAFETY: the function ignores the arguments that the C library passes, and cannot unwind.
#[unsafe(link_section = ".init_array")]
#[used]
static ENTRY: extern "C" fn() = become_probe_if_asked;

extern "C" fn become_probe_if_asked() {
    let line = fs::read_to_string("/proc/self/cmdline").unwrap_or_default();
    let [_, ARGUMENT, log, ""] = line.split('\0').collect::<Vec<_>>()[..] else { return };
    // SAFETY: both structures are plain data, and each call gets a valid pointer to them.
    let (all, mut info) = unsafe {
        let mut all = mem::zeroed();
        libc::sigfillset(&mut all);
        libc::sigprocmask(libc::SIG_BLOCK, &all, ptr::null_mut());
        // A test that fails must not leave its job behind for ever.
        libc::alarm(600);
        (all, mem::zeroed::<libc::siginfo_t>())
    };
    let mut log = File::create(log).unwrap();
    log.write_all(format!("{}\n", std::process::id()).as_bytes()).unwrap();
    loop {
        // SAFETY: the pointers are valid, and the value is read only as an integer.
        let (signal, value) =
            unsafe { (libc::sigwaitinfo(&all, &mut info), info.si_value().sival_ptr.addr()) };
        let value = if info.si_code == libc::SI_QUEUE { value } else { 0 };
        if value == EXIT_VALUE || signal == libc::SIGALRM && info.si_code == libc::SI_KERNEL {
            std::process::exit(0);
        }
        if signal > 0 {
            log.write_all(format!("{signal} {value}\n").as_bytes()).unwrap();
        }
    }
}

/// `process` is negative for a process group. A process that has just ended is no error.
pub(crate) fn send(process: i32, signal: i32) {
    // SAFETY: `kill` takes only integers.
    unsafe { libc::kill(process, signal) };
}

pub(crate) fn send_with_value(process: i32, signal: i32, value: usize) {
    let value = libc::sigval { sival_ptr: ptr::without_provenance_mut(value) };
    // SAFETY: the kernel copies the value, and does not follow it as a pointer.
    assert_eq!(unsafe { libc::sigqueue(process, signal, value) }, 0);
}

/// Signals are forwarded in order, so a second copy of an earlier signal arrives before this one.
pub(crate) fn ask_to_exit(process: i32) {
    send_with_value(process, libc::SIGRTMAX(), EXIT_VALUE);
}

/// The test's view of the job.
pub(crate) struct Probe {
    log: PathBuf,
}

impl Probe {
    pub(crate) fn new(log: PathBuf) -> Self {
        Self { log }
    }

    pub(crate) fn words(&self) -> [String; 3] {
        let text = |path: &Path| path.display().to_string();
        [text(&env::current_exe().unwrap()), ARGUMENT.into(), text(&self.log)]
    }

    /// Waits until the job is ready for signals.
    #[track_caller]
    pub(crate) fn pid(&self) -> i32 {
        eventually("the job to start", || self.lines().first()?.parse().ok())
    }

    /// The number and the attached value of each signal, in numerical order.
    pub(crate) fn received(&self) -> Vec<(i32, usize)> {
        let parse = |line: &String| {
            let (signal, value) = line.split_once(' ')?;
            Some((signal.parse().ok()?, value.parse().ok()?))
        };
        let mut received: Vec<_> = self.lines().iter().filter_map(parse).collect();
        received.sort();
        received
    }

    #[track_caller]
    pub(crate) fn wait_for(&self, signal: i32) {
        eventually(&format!("signal {signal} in {}", self.log.display()), || {
            self.received().iter().any(|it| it.0 == signal).then_some(())
        });
    }

    fn lines(&self) -> Vec<String> {
        let text = fs::read_to_string(&self.log).unwrap_or_default();
        text.split_inclusive('\n').filter_map(|it| Some(it.strip_suffix('\n')?.into())).collect()
    }
}
