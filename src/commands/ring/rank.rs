//! Reports the state of a wrapped command to the ring, and acts on the ring's faults.

use std::iter;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use xpulse_ring::{Event, Farewell, FaultKind, Ring};

use super::fault_printer::{FaultPrinter, is_fatal};
use super::input::{Input, spawn};
use super::{OnFault, RunFlags, say};
use crate::failure::Failure;
use crate::wrapped::{self, Ending, Job};

const TERMINATION_SIGNALS: [i32; 4] = [libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGQUIT];
/// A short wait, in which the other faults of a node arrive and a launcher's signal reaches this process.
const SETTLE_TIME: Duration = Duration::from_millis(100);
/// A command that fails within this time of a termination signal counts as told to end, not as failed.
const TERMINATION_WINDOW: Duration = Duration::from_secs(600);
/// How long a command that has ended waits for the ring to form, so that the others hear of it.
const FORMING_TIMEOUT: Duration = Duration::from_secs(5);
/// How long the other ranks of a suspended job get to report that they are running again.
const RESUME_TIME: Duration = Duration::from_secs(1);
const KILL_AFTER: Duration = Duration::from_secs(10);

pub(super) struct Rank<'a> {
    flags: &'a RunFlags,
    inputs: Receiver<Input>,
    ring: Option<Arc<Ring>>,
    is_forming: bool,
    printer: FaultPrinter,
    /// When to look at the status of the ring next.
    review_at: Option<Instant>,
    /// Since when the job has had a fatal fault without a break.
    fatal_since: Option<Instant>,
    /// When the command was stopped, and when to report that to the ring.
    stopped: Option<(Instant, Option<Instant>)>,
    /// Ctrl-Z suspends all ranks on purpose, so a suspended rank neither prints faults nor acts on them.
    is_suspended: bool,
    signalled_at: Option<Instant>,
    terminator: Option<JoinHandle<()>>,
}

impl<'a> Rank<'a> {
    pub(super) fn new(flags: &'a RunFlags, inputs: Receiver<Input>) -> Self {
        Self {
            flags,
            inputs,
            ring: None,
            is_forming: true,
            printer: FaultPrinter::default(),
            review_at: None,
            fatal_since: None,
            stopped: None,
            is_suspended: false,
            signalled_at: None,
            terminator: None,
        }
    }

    pub(super) fn supervise(&mut self, command: Job) -> Ending {
        loop {
            let halt_at = self.stopped.and_then(|(_, due)| due).filter(|_| self.ring.is_some());
            if let Some(Some(ending)) =
                self.take_input(self.review_at.into_iter().chain(halt_at).min())
            {
                return ending;
            }
            let now = Instant::now();
            if self.review_at.take_if(|time| now >= *time).is_some() {
                self.review_status(command, now);
            }
            self.report_stop_if_due(now);
        }
    }

    /// Handles one input. Returns `None` on a timeout, and `Some(Some(_))` if the command has ended.
    fn take_input(&mut self, until: Option<Instant>) -> Option<Option<Ending>> {
        let wait =
            until.map_or(Duration::MAX, |until| until.saturating_duration_since(Instant::now()));
        let input = self.inputs.recv_timeout(wait).ok()?;
        let now = Instant::now();
        match input {
            Input::Formed(formed) => {
                let warn = |error: &Failure| {
                    say(format_args!("{error}. The command runs without the ring"))
                };
                self.ring = formed.inspect_err(warn).ok();
                self.is_forming = false;
            }
            Input::Ring(Event::Warning(warning)) => say(warning),
            Input::Ring(_) if self.is_suspended => {}
            Input::Ring(_) => {
                self.review_at = iter::chain(self.review_at, [now + SETTLE_TIME]).min()
            }
            Input::RingStopped => self.ring = None,
            Input::Command(wrapped::Event::Signalled(signal)) => {
                self.signalled_at =
                    TERMINATION_SIGNALS.contains(&signal).then_some(now).or(self.signalled_at);
            }
            Input::Command(event @ (wrapped::Event::Stopped | wrapped::Event::Suspended)) => {
                if event == wrapped::Event::Suspended {
                    self.is_suspended = true;
                    self.review_at = None;
                    self.fatal_since = None;
                }
                self.stopped = Some((now, Some(now + self.flags.lost_after)));
            }
            // Terminating a stopped command sends SIGCONT, which must not clear the fault.
            Input::Command(wrapped::Event::Continued) if self.terminator.is_some() => {}
            Input::Command(wrapped::Event::Continued) => {
                self.stopped = None;
                if self.is_suspended {
                    self.review_at = Some(now + RESUME_TIME);
                }
                self.ring.iter().for_each(|ring| ring.resume());
            }
            Input::Command(wrapped::Event::Ended(ending)) => return Some(Some(ending)),
        }
        Some(None)
    }

    fn report_stop_if_due(&mut self, now: Instant) {
        let (Some(ring), Some((since, due))) = (&self.ring, &mut self.stopped) else { return };
        match due.take_if(|due| now >= *due) {
            // This process was stopped too, and has yet to hear whether the command goes on.
            Some(time) if now > time + Duration::from_secs(1) => *due = Some(now + SETTLE_TIME * 5),
            Some(_) => ring.halt("its command is stopped", *since),
            None => {}
        }
    }

    fn was_told_to_end(&self) -> bool {
        self.terminator.is_some()
            || self.signalled_at.is_some_and(|at| at.elapsed() < TERMINATION_WINDOW)
    }

    fn review_status(&mut self, command: Job, now: Instant) {
        self.is_suspended = false;
        let Some(ring) = &self.ring else { return };
        let status = ring.status();
        self.printer.print_changes(&status, ring.uid(), self.was_told_to_end());
        let has_fatal_fault = status.faults.iter().any(is_fatal);
        self.fatal_since = self.fatal_since.or(Some(now)).filter(|_| has_fatal_fault);
        // A command that its launcher is ending may be saving its work.
        let may_end = self.flags.on_fault == OnFault::Terminate && !self.was_told_to_end();
        let Some(since) = self.fatal_since.filter(|_| may_end) else { return };
        let has_failed =
            status.faults.iter().any(|it| it.kind == FaultKind::Exited && !it.is_consequence);
        if has_failed || now >= since + self.flags.terminate_after {
            say(format_args!("[{}] ending the command", ring.uid()));
            self.terminator = spawn("terminator", move || command.terminate(KILL_AFTER))
                .inspect_err(|error| tracing::warn!("The command cannot be ended: {error}"))
                .ok();
        } else {
            self.review_at = Some(since + self.flags.terminate_after);
        }
    }

    pub(super) fn leave(mut self, status: u8, how: String) {
        let ended = Instant::now();
        // Slurm signals every process of a step, and may have reached the command before this one.
        let may_be_signal =
            TERMINATION_SIGNALS.iter().any(|it| Ending::Killed(*it).status() == status);
        while may_be_signal
            && !self.was_told_to_end()
            && self.take_input(Some(ended + SETTLE_TIME)).is_some()
        {}
        while self.is_forming && !self.was_told_to_end() {
            if self.take_input(Some(ended + FORMING_TIMEOUT)).is_none() {
                break;
            }
        }
        if let Some(ring) = &self.ring {
            ring.leave(match status {
                0 => Farewell::Done,
                _ if self.was_told_to_end() => {
                    Farewell::Dismissed(format!("{how} when told to end"))
                }
                _ => Farewell::Failed(how),
            });
            self.printer.print_changes(&ring.status(), ring.uid(), self.was_told_to_end());
        }
        self.terminator.map(JoinHandle::join);
    }
}
