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

/// A running process. Its start time tells it from a later one with the same pid.
struct Process {
    pid: u32,
    parent: u32,
    started: u64,
}

impl Process {
    fn read(pid: u32) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
        let (parent, started) = (fields.get(1)?.parse().ok()?, fields.get(19)?.parse().ok()?);
        // A main thread that has ended shows as a zombie while the other threads run.
        let has_ended = fields[0] == "Z" && fields[17] == "1";
        (!has_ended).then_some(Self { pid, parent, started })
    }

    fn is_running(&self) -> bool {
        Self::read(self.pid).is_some_and(|now| now.started == self.started)
    }

    fn signal(&self, signal: Signal) {
        if let Some(pid) = Pid::from_raw(self.pid.cast_signed()).filter(|_| self.is_running()) {
            _ = process::kill_process(pid, signal);
        }
    }
}

fn add_descendants(family: &mut Vec<Process>) {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let strangers = pids.filter(|pid| family.iter().all(|member| member.pid != *pid));
    let mut others: Vec<_> = strangers.filter_map(Process::read).collect();
    let mut next = 0;
    while let Some(parent) = family.get(next).map(|member| member.pid) {
        family.extend(others.extract_if(.., |other| other.parent == parent));
        next += 1;
    }
}
