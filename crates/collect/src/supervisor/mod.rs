//! Runs the workers, paces their rounds and assembles snapshots.
//!
//! The supervisor reads sockets and nothing else, so no device can make it wait.

mod child;
mod device;
mod registry;
mod remote;
mod restart;
mod setup;
mod store;
mod worker;

use std::io;
use std::time::Duration;

use jiff::Timestamp;
use rustix::event::{PollFd, PollFlags, poll};
use xpulse_model::{Moment, Node, Snapshot};

use self::registry::Registry;
pub use self::remote::Remote;
use self::remote::Wishes;
pub use self::setup::node;
use self::setup::setup;
use self::worker::Worker;
use crate::drivers::{DEMO, HARDWARE, HOST, KUBERNETES};
use crate::protocol::{Pass, Round};
use crate::worker::answer_limit;
use crate::{Options, Sighting, clock};

/// How long a snapshot waits for a round's slower work, and the pause between looks at late samples.
const GATHERING: Duration = Duration::from_millis(40);

/// The longest that a snapshot is held back for a device that is late.
const LONGEST_DELAY: Duration = Duration::from_millis(400);

/// While a one-shot command waits for one device, the others are read this often to stay fresh.
const KEEP_FRESH: Duration = Duration::from_millis(1500);

/// What a recount may take beyond its window once the command's own time is up.
const LAST_CHANCE: Duration = Duration::from_millis(500);

/// How long workers wait for an earlier one to count its devices, before they number theirs.
const COUNTING: Duration = Duration::from_millis(300);

/// The time, and the limits that depend on it.
#[derive(Clone, Copy)]
struct Timing {
    now: Moment,
    wall: Timestamp,
    /// How long a device that has answered before may stay silent.
    limit: Duration,
    first_answer: Duration,
    /// Whether a one-shot command's time is up, whenever each wait began.
    out_of_time: bool,
}

impl Timing {
    fn first_answer_is_late(&self, waited: Duration) -> bool {
        self.out_of_time || waited >= self.first_answer
    }
}

/// What ends a wait early, besides a crash, a chore and the remote control.
#[derive(Clone, Copy, PartialEq)]
enum Wake {
    OnReport,
    OnTime,
}

/// Dropping it shuts the workers down, which takes at most a third of a second.
pub struct Supervisor {
    options: Options,
    node: Node,
    workers: Vec<Worker>,
    registry: Registry,
    round: Round,
    /// When the current round was due, from which the next is reckoned so that none drifts.
    beat: Moment,
    started: Moment,
    remote: Remote,
    /// Whether [`Self::read_all`] stopped waiting for something.
    gave_up: bool,
    out_of_time: bool,
    /// When every wait must end, whatever is still to come.
    end: Moment,
    buffer: Box<[u8]>,
}

impl Supervisor {
    pub fn new(options: Options) -> io::Result<Self> {
        let programs: Vec<_> = if options.demo.is_some() {
            vec![DEMO]
        } else {
            HARDWARE.iter().chain([HOST, KUBERNETES]).collect()
        };
        let worker = |program| Some(Worker::new(program, setup(program, &options)?));
        let interval = options.interval;
        Ok(Self {
            node: node(&options),
            workers: programs.into_iter().filter_map(worker).collect(),
            registry: Registry::default(),
            round: Round {
                number: 0,
                at: clock::now(),
                interval,
                pass: Pass::Ordinary,
                skip: vec![],
            },
            beat: clock::now(),
            started: clock::now(),
            remote: Remote::new(interval)?,
            gave_up: false,
            out_of_time: false,
            end: Moment(u64::MAX),
            buffer: vec![0; 32 << 10].into(),
            options,
        })
    }

    pub fn remote(&self) -> Remote {
        self.remote.clone()
    }

    pub fn interval(&self) -> Duration {
        self.round.interval
    }

    pub fn is_stopped(&self) -> bool {
        self.remote.wishes().stop
    }

    /// Cuts every later wait short, so that none lasts past `time` from the start.
    pub fn end_by(&mut self, time: Duration) {
        self.end = self.started + time;
    }

    /// Reads everything once, and waits for it for at most `patience`. With `rates` false, the
    /// calls that measure a rate by waiting are left out.
    pub fn read_all(&mut self, rates: bool, patience: Duration) -> Snapshot {
        let mut deadline = clock::now() + patience;
        if self.first_pass() == Pass::Identify {
            self.begin_round(Pass::Identify);
            self.await_work(deadline);
            deadline = deadline.max(clock::now() + LAST_CHANCE);
        }
        self.begin_round(if rates { Pass::Ordinary } else { Pass::WithoutRates });
        self.gave_up = !self.await_work(deadline);
        self.out_of_time = self.gave_up && patience >= self.options.first_answer;
        self.snapshot()
    }

    /// Reads the counters again, `window` after the reading that [`Self::read_all`] made.
    pub fn recount(&mut self, window: Duration) -> Snapshot {
        // Each worker tops this up to the full window since it read the counter in question.
        let start = self.round.at + window;
        while clock::now() < start && !self.is_stopped() {
            self.pump(start, Wake::OnTime);
        }
        let spare = if self.gave_up { LAST_CHANCE } else { self.options.first_answer };
        self.begin_round(Pass::Recount(window));
        self.await_work(self.round.at + window + spare);
        self.snapshot()
    }

    /// What the workers have read, in order, if [`Options::capture`] asked them to note it.
    pub fn take_sightings(&mut self) -> Vec<Sighting> {
        std::mem::take(&mut self.registry.sightings)
    }

    /// Waits for the next interval, and returns its snapshot.
    pub fn next_interval(&mut self) -> Snapshot {
        while self.await_beat(Wake::OnTime) {}
        self.sample()
    }

    /// Like [`Self::next_interval`], but while workers are starting it also returns what they have
    /// reported so far.
    pub fn next_change(&mut self) -> Snapshot {
        if self.round.number == 0 {
            self.begin_round(self.first_pass());
            return self.snapshot();
        }
        if self.round.pass == Pass::Identify {
            self.await_work(self.round.at + KEEP_FRESH);
            return self.sample();
        }
        let wake = if self.is_settled() { Wake::OnTime } else { Wake::OnReport };
        while self.await_beat(wake) {
            if wake == Wake::OnReport {
                self.pump(clock::now() + GATHERING / 4, Wake::OnTime);
                return self.snapshot();
            }
        }
        self.sample()
    }

    /// Whether every device has been found and read once, or given up on.
    pub fn is_settled(&self) -> bool {
        !self.owes_work(1)
    }

    /// Devices that `--devices` leaves out are asked for their names, and for nothing else.
    fn first_pass(&self) -> Pass {
        let must_choose = self.round.number == 0 && !self.options.devices.0.is_empty();
        if must_choose { Pass::Identify } else { Pass::Ordinary }
    }

    /// Waits until the next round is due. Returns true if something came first.
    fn await_beat(&mut self, wake: Wake) -> bool {
        loop {
            let Wishes { interval, stop } = self.remote.wishes();
            if stop || clock::now() >= self.beat + interval {
                return false;
            }
            if self.pump(self.beat + interval, wake) {
                return true;
            }
        }
    }

    fn sample(&mut self) -> Snapshot {
        if !self.is_stopped() {
            self.begin_round(Pass::Ordinary);
            let Round { number, at, interval, .. } = self.round;
            let step = GATHERING.min(interval / 4);
            self.gather(at + step);
            let deadline = at + LONGEST_DELAY.min(interval / 2);
            while clock::now() < deadline && !self.is_stopped() && self.owes_samples(number) {
                self.pump(deadline.min(clock::now() + step), Wake::OnTime);
            }
        }
        self.snapshot()
    }

    /// Waits for all of the round's work, at most until `until`. A quick worker answers in one piece,
    /// which is cheapest to take while the caches are warm. A slow one's many are taken together.
    fn gather(&mut self, until: Moment) {
        for _ in 0..self.workers.iter().filter_map(Worker::socket).count() {
            self.pump(until, Wake::OnReport);
            if !self.owes_work(self.round.number) || clock::now() >= until || self.is_stopped() {
                return;
            }
        }
        self.pump(until, Wake::OnTime);
    }

    /// Returns whether all of the current round's work was done in time.
    fn await_work(&mut self, deadline: Moment) -> bool {
        let (number, deadline) = (self.round.number, deadline.min(self.end));
        while self.owes_work(number) {
            let now = clock::now();
            if now >= deadline || self.is_stopped() {
                return false;
            }
            if now >= self.round.at + KEEP_FRESH {
                self.begin_round(match self.round.pass {
                    Pass::Recount(_) => Pass::Ordinary,
                    pass => pass,
                });
            }
            self.pump(deadline.min(now + GATHERING), Wake::OnReport);
        }
        true
    }

    fn owes_work(&self, round: u64) -> bool {
        let timing = self.timing();
        self.workers.iter().any(|worker| worker.owes_work(round, &self.registry, &timing))
    }

    fn owes_samples(&self, round: u64) -> bool {
        let timing = self.timing();
        self.workers.iter().any(|worker| worker.owes_samples(round, &self.registry, &timing))
    }

    fn begin_round(&mut self, pass: Pass) {
        let (at, interval) = (clock::now(), self.remote.wishes().interval);
        let due = self.beat + interval;
        self.beat = if at >= due && at < due + interval / 2 { due } else { at };
        self.round = Round { number: self.round.number + 1, at, interval, pass, skip: vec![] };
        crate::heap::tidy(self.round.number);
        let unwanted = self.unwanted_rows();
        for worker in &mut self.workers {
            worker.do_chores(&mut self.registry, at);
            worker.ask(&self.round, &mut self.registry, &unwanted);
        }
    }

    /// The devices that `--devices` leaves out, once it is clear which those are.
    fn unwanted_rows(&self) -> Vec<usize> {
        let selection = &self.options.devices;
        let names = self.registry.devices.iter().map(|row| row.names());
        if selection.unmatched_among(names.clone()).is_some() {
            return Vec::new();
        }
        names
            .enumerate()
            .filter(|&(_, names)| !selection.takes_named(names))
            .map(|(row, _)| row)
            .collect()
    }

    /// Waits at most until `until`, and then takes in what has come. Returns whether anything had.
    fn pump(&mut self, until: Moment, wake: Wake) -> bool {
        let now = clock::now();
        let chores = self.workers.iter().filter_map(|worker| worker.next_chore(now));
        let heard = self.heard(now);
        let counted = (heard < self.workers.len()).then_some(self.started + COUNTING);
        let timeout = chores.chain(counted).fold(until, Moment::min).since(now).try_into().ok();
        // A hang-up is reported whatever is asked for.
        let interest = if wake == Wake::OnReport { PollFlags::IN } else { PollFlags::empty() };
        let sockets = self.workers[..heard].iter().filter_map(Worker::socket);
        let mut watched: Vec<_> = sockets.map(|socket| PollFd::new(socket, interest)).collect();
        watched.push(PollFd::from_borrowed_fd(self.remote.bell(), PollFlags::IN));
        _ = poll(&mut watched, timeout.as_ref());
        if watched.last().is_some_and(|bell| !bell.revents().is_empty()) {
            _ = rustix::io::read(self.remote.bell(), &mut [0; 8]);
        }

        let now = clock::now();
        let mut any = false;
        for position in 0..self.workers.len() {
            if position < self.heard(now) {
                any |= self.workers[position].receive(&mut self.registry, &mut self.buffer, now);
            }
        }
        let unwanted = self.unwanted_rows();
        for worker in &mut self.workers {
            if worker.do_chores(&mut self.registry, now) {
                worker.ask(&Round { at: now, ..self.round.clone() }, &mut self.registry, &unwanted);
            }
            worker.spurn(&unwanted);
        }
        any
    }

    /// How many workers are listened to. Devices get the same indices in every run because each
    /// worker's reports wait until those before it have counted theirs.
    fn heard(&self, now: Moment) -> usize {
        let counting = self.workers.iter().position(|worker| !worker.is_counted());
        counting.filter(|_| now < self.started + COUNTING).map_or(self.workers.len(), |at| at + 1)
    }

    fn timing(&self) -> Timing {
        Timing {
            now: clock::now(),
            wall: Timestamp::now(),
            limit: answer_limit(self.round.interval),
            first_answer: self.options.first_answer,
            out_of_time: self.out_of_time,
        }
    }

    fn snapshot(&mut self) -> Snapshot {
        let timing = self.timing();
        self.workers.iter_mut().for_each(|worker| worker.review(&mut self.registry, &timing));
        let all_are_listed = self.out_of_time || self.is_settled();
        Snapshot {
            node: self.node.clone(),
            collectors: self.workers.iter().flat_map(|worker| worker.collectors(&timing)).collect(),
            ..self.registry.snapshot(&timing, all_are_listed)
        }
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        let now = clock::now();
        let mut all: Vec<_> = self.workers.iter_mut().map(|worker| worker.dismiss(now)).collect();
        // One that outlives SIGKILL is left to init: it holds no stream of ours.
        while all.iter().any(restart::Departed::is_pending) {
            std::thread::sleep(Duration::from_micros(500));
            all.iter_mut().for_each(|departed| _ = departed.reap(clock::now()));
        }
    }
}
