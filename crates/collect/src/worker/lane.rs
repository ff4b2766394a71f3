//! The two threads that read one device.
//!
//! The foreground thread takes the samples and decides the device's state. The background thread
//! does everything slower, and only when the foreground has just seen the device answer.

use std::sync::{Arc, mpsc};
use std::thread;

use parking_lot::Mutex;
use xpulse_model::State;

use super::batch::{Batch, Outcome};
use super::mailbox::Mailbox;
use super::schedule::{Schedule, Side};
use super::{Desk, Shared, Turn, crash};
use crate::clock;
use crate::drivers::Device;
use crate::protocol::{Pass, Report, Round, Slot, Trouble};

struct Lane<D: Device> {
    slot: Slot,
    shared: Arc<Shared>,
    desk: Option<Desk>,
    background: Mailbox<(Arc<Round>, Arc<Opened<D>>)>,
}

/// A device while it is open. Opening it again starts a new schedule.
struct Opened<D: Device> {
    handle: Arc<D::Handle>,
    schedule: Mutex<Schedule>,
}

pub(super) fn start<D: Device>(
    slot: Slot,
    device: D,
    shared: &Arc<Shared>,
    alive: &mpsc::Sender<()>,
) {
    shared.outbox.push(&Report::Occupant(slot, device.identity()));
    let rounds = shared.audience.lock().join();
    let lane = Arc::new(Lane {
        slot,
        shared: shared.clone(),
        desk: device.desk(),
        background: Mailbox::default(),
    });
    let spawn = |name: &str, work: Box<dyn FnOnce() + Send>| {
        let alive = alive.clone();
        thread::Builder::new().name(format!("{name}-{slot}")).spawn(move || {
            crash::attribute_to(slot);
            work();
            drop(alive);
        })
    };

    let (foreground, background) = (lane.clone(), lane);
    let started = spawn("sample", Box::new(move || foreground.sample_all(device, &rounds)))
        .and_then(|_| spawn("survey", Box::new(move || background.survey_all())));
    if let Err(error) = started {
        let detail = format!("No thread could be started for it: {error}. Raise ulimit -u.");
        let trouble = Some(Trouble::new(State::Inaccessible, detail));
        let (at, took) = (clock::now(), std::time::Duration::ZERO);
        shared.outbox.send(&Report::Sampled { slot, round: 1, at, took, trouble });
    }
}

impl<D: Device> Lane<D> {
    fn sample_all(self: &Arc<Self>, mut device: D, rounds: &Mailbox<Arc<Round>>) {
        let mut opened = None;
        while let Some(round) = rounds.take() {
            if round.skip.contains(&self.slot) {
                continue;
            }
            if round.pass == Pass::Identify {
                drop(device.attend());
                self.shared.outbox.push(&Report::Occupant(self.slot, device.identity()));
                self.shared
                    .outbox
                    .send(&Report::Identified { slot: self.slot, round: round.number });
                continue;
            }
            let started = clock::now();
            let sampled = self.sample(&mut device, opened.take(), &round);
            let at = clock::now();
            let report = Report::Sampled {
                slot: self.slot,
                round: round.number,
                at,
                took: at.since(started),
                trouble: sampled.as_ref().err().cloned(),
            };
            opened = sampled.ok();
            match &opened {
                Some(open) if open.schedule.lock().due(Side::Background, &round).is_empty() => {
                    self.shared.outbox.push(&report);
                    self.finish(open, &round);
                }
                Some(open) => {
                    self.shared.outbox.send(&report);
                    self.background.post((round, open.clone()));
                }
                None => self.shared.outbox.send(&report),
            }
        }
        self.background.close();
    }

    fn sample(
        self: &Arc<Self>,
        device: &mut D,
        previous: Option<Arc<Opened<D>>>,
        round: &Arc<Round>,
    ) -> Result<Arc<Opened<D>>, Trouble> {
        let known = device.identity();
        // A device may name itself and then fail.
        let handle = device.attend().inspect_err(|_| {
            if device.identity() != known {
                self.shared.outbox.push(&Report::Occupant(self.slot, device.identity()));
            }
        })?;
        let opened = match previous {
            Some(opened) if Arc::ptr_eq(&opened.handle, &handle) => opened,
            _ => {
                self.shared.outbox.push(&Report::Occupant(self.slot, device.identity()));
                let plans = D::PROBES.iter().map(|probe| probe.plan);
                let schedule = Mutex::new(Schedule::new(plans, self.shared.tiers));
                Arc::new(Opened { handle, schedule })
            }
        };
        self.run(&opened, Side::Foreground, round);
        let failure = opened.schedule.lock().failure();
        failure.and_then(|reason| device.give_up(reason)).map_or(Ok(opened), Err)
    }

    fn survey_all(self: &Arc<Self>) {
        while let Some((round, opened)) = self.background.take() {
            self.run(&opened, Side::Background, &round);
            self.finish(&opened, &round);
        }
    }

    fn run(self: &Arc<Self>, opened: &Arc<Opened<D>>, side: Side, round: &Arc<Round>) {
        let due = opened.schedule.lock().due(side, round);
        let is_apart = |probe: usize| D::PROBES[probe].is_apart;
        // Samples go to the library's thread together, and slow calls one by one.
        for group in due.chunk_by(|a, b| side == Side::Foreground && is_apart(a.0) == is_apart(b.0))
        {
            let not_before = group.iter().map(|due| due.1).max().unwrap_or_default();
            thread::sleep(not_before.since(clock::now()));
            let probes: Vec<_> = group.iter().map(|due| due.0).collect();
            let (lane, opened, round) = (self.clone(), opened.clone(), round.clone());
            let desk = self.desk.as_ref().filter(|_| !is_apart(probes[0]));
            // What the job holds comes back, since dropping a handle may need the desk.
            let job =
                move || (probes.iter().all(|&probe| lane.probe(&opened, probe, &round)), opened);
            let turn = if side == Side::Foreground { Turn::Next } else { Turn::Last };
            let (may_go_on, _) = match desk {
                Some(desk) => desk.run(turn, job),
                None => job(),
            };
            if !may_go_on {
                return;
            }
        }
    }

    /// Returns whether it is worth going on.
    fn probe(&self, opened: &Opened<D>, probe: usize, round: &Round) -> bool {
        if self.background.is_closed() {
            return false;
        }
        let (started, mut batch) =
            (clock::now(), Batch::new(D::SOURCE, round.pass != Pass::WithoutRates));
        (D::PROBES[probe].read)(&opened.handle, &mut batch);

        let mut schedule = opened.schedule.lock();
        let expires = schedule.record(probe, round, started, clock::now(), batch.outcome);
        if batch.reconfigured {
            schedule.forget();
        }
        drop(schedule);
        self.shared.outbox.push(&Report::Readings {
            slot: self.slot,
            expires,
            updates: batch.updates,
        });
        // Each further call to a lost device could wait out a firmware timeout.
        batch.outcome != Outcome::Lost
    }

    fn finish(&self, opened: &Opened<D>, round: &Round) {
        let slow_calls = opened.schedule.lock().slow_calls();
        let report = Report::Finished { slot: self.slot, round: round.number, slow_calls };
        self.shared.outbox.send(&report);
    }
}
