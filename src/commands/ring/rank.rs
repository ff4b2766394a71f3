//! What goes on between a command and the ring.

use std::iter;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use xpulse_ring::{Event, Farewell, FaultKind, Ring};

use super::fault_printer::{FaultPrinter, is_fatal};
use super::member::{Input, spawn};
use super::{OnFault, RunFlags, say};
use crate::failure::Failure;
use crate::wrapped::{self, Ending, Job};

const ENDING_SIGNALS: [i32; 4] = [libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGQUIT];
/// For the rest of a node to be reported, and for a launcher's signal to reach this process too.
const SETTLING: Duration = Duration::from_millis(100);
/// A failure later than this after a signal is the command's own.
const DISMISSAL_LASTS: Duration = Duration::from_secs(600);
/// How long a command that has ended waits for the ring to form, so that the others hear of it.
const FORMING_LIMIT: Duration = Duration::from_secs(5);
/// For the other ranks of a suspended job to say that they are running again.
const RESUMING: Duration = Duration::from_secs(1);
const KILL_AFTER: Duration = Duration::from_secs(10);

pub(super) struct Rank<'a> {
    flags: &'a RunFlags,
    inputs: Receiver<Input>,
    ring: Option<Arc<Ring>>,
    is_forming: bool,
    news: FaultPrinter,
    look_at: Option<Instant>,
    /// Since when the job has had a fatal fault without a break.
    doomed_since: Option<Instant>,
    /// When the command was stopped, and when to say so.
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
            news: FaultPrinter::default(),
            look_at: None,
            doomed_since: None,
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
                self.take_input(self.look_at.into_iter().chain(halt_at).min())
            {
                return ending;
            }
            let now = Instant::now();
            if self.look_at.take_if(|time| now >= *time).is_some() {
                self.look(command, now);
            }
            self.halt_if_due(now);
        }
    }

    /// None if the time is up first. Otherwise, how the command ended if that was the input.
    fn take_input(&mut self, until: Option<Instant>) -> Option<Option<Ending>> {
        let wait =
            until.map_or(Duration::MAX, |until| until.saturating_duration_since(Instant::now()));
        let (input, now) = (self.inputs.recv_timeout(wait).ok()?, Instant::now());
        match input {
            Input::Formed(formed) => {
                let warn = |error: &Failure| {
                    say(format_args!("{error}. The command runs without the ring"))
                };
                (self.ring, self.is_forming) = (formed.inspect_err(warn).ok(), false);
            }
            Input::Ring(Event::Warning(warning)) => say(warning),
            Input::Ring(_) if self.is_suspended => {}
            Input::Ring(_) => self.look_at = iter::chain(self.look_at, [now + SETTLING]).min(),
            Input::RingStopped => self.ring = None,
            Input::Command(wrapped::Event::Signalled(signal)) => {
                self.signalled_at =
                    ENDING_SIGNALS.contains(&signal).then_some(now).or(self.signalled_at);
            }
            Input::Command(event @ (wrapped::Event::Stopped | wrapped::Event::Suspended)) => {
                if event == wrapped::Event::Suspended {
                    (self.is_suspended, self.look_at, self.doomed_since) = (true, None, None);
                }
                self.stopped = Some((now, Some(now + self.flags.lost_after)));
            }
            // Being woken to be ended does not take back the cause of that.
            Input::Command(wrapped::Event::Continued) if self.terminator.is_some() => {}
            Input::Command(wrapped::Event::Continued) => {
                self.stopped = None;
                if self.is_suspended {
                    self.look_at = Some(now + RESUMING);
                }
                self.ring.iter().for_each(|ring| ring.resume());
            }
            Input::Command(wrapped::Event::Ended(ending)) => return Some(Some(ending)),
        }
        Some(None)
    }

    fn halt_if_due(&mut self, now: Instant) {
        let (Some(ring), Some((since, due))) = (&self.ring, &mut self.stopped) else { return };
        match due.take_if(|due| now >= *due) {
            // This process was stopped too, and has yet to hear whether the command goes on.
            Some(time) if now > time + Duration::from_secs(1) => *due = Some(now + SETTLING * 5),
            Some(_) => ring.halt("its command is stopped", *since),
            None => {}
        }
    }

    fn is_dismissed(&self) -> bool {
        self.terminator.is_some()
            || self.signalled_at.is_some_and(|at| at.elapsed() < DISMISSAL_LASTS)
    }

    fn look(&mut self, command: Job, now: Instant) {
        self.is_suspended = false;
        let Some(ring) = &self.ring else { return };
        let status = ring.status();
        self.news.tell(&status, ring.uid(), self.is_dismissed());
        let is_doomed = status.faults.iter().any(is_fatal);
        self.doomed_since = self.doomed_since.or(Some(now)).filter(|_| is_doomed);
        // A command that its launcher is ending may be saving its work.
        let may_end = self.flags.on_fault == OnFault::Terminate && !self.is_dismissed();
        let Some(since) = self.doomed_since.filter(|_| may_end) else { return };
        let has_failed =
            status.faults.iter().any(|it| it.kind == FaultKind::Exited && !it.is_consequence);
        if has_failed || now >= since + self.flags.terminate_after {
            say(format_args!("[{}] ending the command", ring.uid()));
            self.terminator = spawn("terminator", move || command.terminate(KILL_AFTER)).ok();
        } else {
            self.look_at = Some(since + self.flags.terminate_after);
        }
    }

    pub(super) fn leave(mut self, status: u8, how: String) {
        let ended = Instant::now();
        // Slurm signals every process of a step, and the command's turn may have come first.
        let may_be_signal = ENDING_SIGNALS.iter().any(|it| Ending::Killed(*it).status() == status);
        while may_be_signal
            && !self.is_dismissed()
            && self.take_input(Some(ended + SETTLING)).is_some()
        {}
        while self.is_forming && !self.is_dismissed() {
            if self.take_input(Some(ended + FORMING_LIMIT)).is_none() {
                break;
            }
        }
        if let Some(ring) = &self.ring {
            ring.leave(match status {
                0 => Farewell::Done,
                _ if self.is_dismissed() => Farewell::Dismissed(format!("{how} when told to end")),
                _ => Farewell::Failed(how),
            });
            self.news.tell(&ring.status(), ring.uid(), self.is_dismissed());
        }
        self.terminator.map(JoinHandle::join);
    }
}
