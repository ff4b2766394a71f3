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
use super::{Shared, crash};
use crate::clock;
use crate::drivers::Device;
use crate::protocol::{Pass, Report, Round, Slot, Trouble};

struct Lane<D: Device> {
    slot: Slot,
    shared: Arc<Shared>,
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
    let lane = Arc::new(Lane { slot, shared: shared.clone(), background: Mailbox::default() });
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
    fn sample_all(&self, mut device: D, rounds: &Mailbox<Arc<Round>>) {
        let mut opened = None;
        while let Some(round) = rounds.take() {
            if round.skip.contains(&self.slot) {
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
        &self,
        device: &mut D,
        previous: Option<Arc<Opened<D>>>,
        round: &Round,
    ) -> Result<Arc<Opened<D>>, Trouble> {
        let handle = device.attend()?;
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

    fn survey_all(&self) {
        while let Some((round, opened)) = self.background.take() {
            self.run(&opened, Side::Background, &round);
            self.finish(&opened, &round);
        }
    }

    fn run(&self, opened: &Opened<D>, side: Side, round: &Round) {
        let due = opened.schedule.lock().due(side, round);
        for (probe, not_before) in due {
            if self.background.is_closed() {
                return;
            }
            let mut started = clock::now();
            if not_before > started {
                thread::sleep(not_before.since(started));
                started = clock::now();
            }
            let mut batch = Batch::new(D::SOURCE, round.pass != Pass::WithoutRates);
            (D::PROBES[probe].read)(&opened.handle, &mut batch);

            let mut schedule = opened.schedule.lock();
            let expires = schedule.record(probe, round, started, clock::now(), batch.outcome);
            if batch.reconfigured {
                schedule.forget();
            }
            drop(schedule);
            let updates = batch.updates;
            self.shared.outbox.push(&Report::Readings { slot: self.slot, expires, updates });
            if batch.outcome == Outcome::Lost {
                // Each further call could wait out a firmware timeout.
                return;
            }
        }
    }

    fn finish(&self, opened: &Opened<D>, round: &Round) {
        let slow_calls = opened.schedule.lock().slow_calls();
        let report = Report::Finished { slot: self.slot, round: round.number, slow_calls };
        self.shared.outbox.send(&report);
    }
}
