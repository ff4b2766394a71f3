//! A command that runs under xpulse as it would on its own: same streams, signals and exit status.

use std::fmt;
use std::fs;
use std::io;
use std::process::Command;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{self, Pid, Signal, WaitOptions};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use crate::family::{Process, add_descendants};

const PASSED_ON: [Signal; 7] = [
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::TERM,
    Signal::USR1,
    Signal::USR2,
    Signal::ALARM,
];
/// The `si_code` of a signal that a terminal raised.
const SI_KERNEL: i32 = 0x80;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Event {
    /// xpulse got this signal, and so has the command: from xpulse, or from their terminal.
    Signalled(Signal),
    Stopped,
    Continued,
    /// A signal that arrives later is still reported.
    Ended(Ending),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Exited(u8),
    Killed(i32),
}

impl Ending {
    /// What a shell would put in `$?`.
    pub(crate) fn status(self) -> u8 {
        match self {
            Self::Exited(status) => status,
            Self::Killed(signal) => 128 | signal as u8,
        }
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Exited(status) => write!(f, "exited with status {status}"),
            Self::Killed(signal) => match signal_hook::low_level::signal_name(signal) {
                Some(name) => write!(f, "was killed by {name}"),
                None => write!(f, "was killed by signal {signal}"),
            },
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot run {program}: {cause}")]
pub(crate) struct CannotStart {
    program: String,
    cause: io::Error,
}

impl CannotStart {
    pub(crate) fn new(command: &Command, cause: io::Error) -> Self {
        Self { program: command.get_program().to_string_lossy().into_owned(), cause }
    }

    /// What a shell would put in `$?`.
    pub(crate) fn status(&self) -> u8 {
        if self.cause.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
    }
}

#[derive(Clone)]
pub(crate) struct Wrapped {
    pid: Pid,
    /// Held while reaping and while signalling, so that no signal goes to a reused pid.
    is_reaped: Arc<Mutex<bool>>,
}

impl Wrapped {
    /// Starts the command. `notify` is called from a thread that sleeps until something happens.
    ///
    /// From here on, the signals that are passed on no longer end xpulse itself.
    pub(crate) fn start(
        mut command: Command,
        mut notify: impl FnMut(Event) + Send + 'static,
    ) -> Result<Self, CannotStart> {
        // A handler would undo `nohup`: the command inherits "ignore", but not a handler.
        let ignored = ignored_signals();
        let caught = PASSED_ON.into_iter().filter(|it| ignored >> (it.as_raw() - 1) & 1 == 0);
        let caught = caught.chain([Signal::CHILD]).map(Signal::as_raw);
        let started = SignalsInfo::<WithRawSiginfo>::new(caught)
            .and_then(|signals| Ok((signals, Pid::from_child(&command.spawn()?))));
        let (mut signals, pid) = started.map_err(|cause| CannotStart::new(&command, cause))?;
        let wrapped = Self { pid, is_reaped: Arc::default() };
        let watched = wrapped.clone();
        let watch = move || {
            for info in signals.forever() {
                match PASSED_ON.into_iter().find(|it| it.as_raw() == info.si_signo) {
                    Some(signal) => {
                        notify(Event::Signalled(signal));
                        if !watched.got_it_from_the_terminal(signal, info.si_code) {
                            watched.signal(signal);
                        }
                    }
                    None => std::iter::from_fn(|| watched.next_change()).for_each(&mut notify),
                }
            }
        };
        if let Err(cause) = thread::Builder::new().name("wrapped".into()).spawn(watch) {
            wrapped.signal(Signal::KILL);
            return Err(CannotStart::new(&command, cause));
        }
        Ok(wrapped)
    }

    pub(crate) fn pid(&self) -> u32 {
        self.pid.as_raw_pid().unsigned_abs()
    }

    /// Asks the command and its descendants to end, and kills those that outlast `grace`. Blocks
    /// until then.
    pub(crate) fn terminate(&self, grace: Duration) {
        let mut family: Vec<_> = {
            let is_reaped = self.is_reaped.lock().unwrap_or_else(PoisonError::into_inner);
            Process::read(self.pid()).filter(|_| !*is_reaped).into_iter().collect()
        };
        add_descendants(&mut family);
        for signal in [Signal::TERM, Signal::CONT] {
            family.iter().for_each(|member| member.signal(signal));
        }
        let start = Instant::now();
        while !family.is_empty() && start.elapsed() < grace {
            thread::sleep(Duration::from_millis(20));
            family.retain(Process::is_running);
        }
        add_descendants(&mut family);
        family.iter().for_each(|member| member.signal(Signal::KILL));
    }

    fn signal(&self, signal: Signal) {
        let is_reaped = self.is_reaped.lock().unwrap_or_else(PoisonError::into_inner);
        if !*is_reaped {
            _ = process::kill_process(self.pid, signal);
        }
    }

    /// A terminal signals its whole foreground group, but a hang-up only the session's leader.
    fn got_it_from_the_terminal(&self, signal: Signal, code: i32) -> bool {
        let leads_session = || process::getsid(None) == Ok(process::getpid());
        let reaches_group = match signal {
            Signal::INT | Signal::QUIT => true,
            Signal::HUP => !leads_session(),
            _ => false,
        };
        code == SI_KERNEL
            && reaches_group
            && process::getpgid(Some(self.pid)) == Ok(process::getpgrp())
    }

    fn next_change(&self) -> Option<Event> {
        let mut is_reaped = self.is_reaped.lock().unwrap_or_else(PoisonError::into_inner);
        if *is_reaped {
            return None;
        }
        let options = WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED;
        let (_, status) = process::waitpid(Some(self.pid), options).ok()??;
        let ending = match (status.exit_status(), status.terminating_signal()) {
            (Some(status), _) => Ending::Exited(status as u8),
            (_, Some(signal)) => Ending::Killed(signal),
            _ if status.stopped() => return Some(Event::Stopped),
            _ => return Some(Event::Continued),
        };
        *is_reaped = true;
        Some(Event::Ended(ending))
    }
}

/// A mask in which bit 0 is signal 1.
fn ignored_signals() -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).unwrap_or(0)
}
