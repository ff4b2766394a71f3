//! The two duties of reading one device.
//!
//! The foreground takes the samples and decides the device's state. The background does everything
//! slower, and only when the foreground has just seen the device answer.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::thread;

use parking_lot::Mutex;

use super::Shared;
use super::duty::{self, Duty, Staff};
use super::schedule::{Schedule, Side};
use crate::clock;
use crate::driver::Device;
use crate::driver::{Batch, Outcome, Priority, SerialExecutor};
use crate::ipc::{DeviceError, Identity, PollKind, PollRequest, Report, Slot};

struct Lane {
    slot: Slot,
    shared: Arc<Shared>,
    executor: Option<SerialExecutor>,
    _alive: mpsc::Sender<()>,
}

/// A device while it is open. Opening it again starts a new schedule.
struct Opened<D: Device> {
    handle: Arc<D::Handle>,
    schedule: Mutex<Schedule>,
}

type Survey<D> = (Arc<PollRequest>, Arc<Opened<D>>);

struct Attached<D> {
    device: D,
    /// What the supervisor last heard of it.
    announced: Option<Identity>,
}

/// The lane is dropped last, as that says that the device has been closed.
struct Foreground<D: Device> {
    occupant: Attached<D>,
    opened: Option<Arc<Opened<D>>>,
    background: Arc<Duty<Survey<D>>>,
    lane: Arc<Lane>,
}

pub(super) fn start<D: Device>(
    slot: Slot,
    device: D,
    shared: &Arc<Shared>,
    alive: &mpsc::Sender<()>,
) -> Arc<Duty<Arc<PollRequest>>> {
    let lane = Arc::new(Lane {
        slot,
        shared: shared.clone(),
        executor: device.executor(),
        _alive: alive.clone(),
    });
    let same = lane.clone();
    let background = Duty::new(duty::any_of(&shared.crew), Some(slot), move |(round, opened)| {
        same.run(&opened, Side::Background, &round);
        same.finish(&opened, &round);
    });
    let staff =
        device.executor().map_or_else(|| duty::any_of(&shared.crew), |it| at_desk(it, shared));
    let mut occupant = Attached { device, announced: None };
    lane.announce(&mut occupant);
    let mut foreground = Foreground { occupant, opened: None, background, lane };
    Duty::new(staff, Some(slot), move |round| foreground.serve(round))
}

/// Samples are nearly all library calls, so no other thread is woken to wait for them.
fn at_desk(executor: SerialExecutor, shared: &Shared) -> Staff {
    let outbox = shared.outbox.clone();
    Arc::new(move |job| {
        let outbox = outbox.clone();
        executor.add(Priority::Next, move || {
            job();
            outbox.flush();
        });
    })
}

impl<D: Device> Foreground<D> {
    fn serve(&mut self, round: Arc<PollRequest>) {
        let Self { occupant, opened, background, lane } = self;
        let (slot, outbox) = (lane.slot, &lane.shared.outbox);
        if round.skip.contains(&slot) || lane.shared.is_dismissed.load(Relaxed) {
            return;
        }
        if round.pass == PollKind::Identify {
            drop(occupant.device.attend());
            lane.announce(occupant);
            return outbox.push(&Report::Identified { slot, round: round.number });
        }
        let started = clock::now();
        let sampled = lane.sample(occupant, opened.take(), &round);
        let (at, trouble) = (clock::now(), sampled.as_ref().err().cloned());
        let (took, held_up_others) = (at.since(started), lane.executor.is_some());
        outbox.push(&Report::Sampled {
            slot,
            round: round.number,
            at,
            took,
            trouble,
            held_up_others,
        });
        *opened = sampled.ok();
        match opened {
            Some(open) if open.schedule.lock().due(Side::Background, &round).is_empty() => {
                lane.finish(open, &round);
            }
            Some(open) => background.request((round, open.clone())),
            None => {}
        }
    }
}

impl Lane {
    fn announce<D: Device>(&self, occupant: &mut Attached<D>) {
        occupant.announced = occupant.device.identity();
        self.shared.outbox.push(&Report::Attached(self.slot, occupant.announced.clone()));
    }

    fn sample<D: Device>(
        self: &Arc<Self>,
        occupant: &mut Attached<D>,
        previous: Option<Arc<Opened<D>>>,
        round: &Arc<PollRequest>,
    ) -> Result<Arc<Opened<D>>, DeviceError> {
        // A device may name itself and then fail.
        let handle = occupant.device.attend().inspect_err(|_| {
            if occupant.device.identity() != occupant.announced {
                self.announce(occupant);
            }
        })?;
        let opened = match previous {
            Some(opened) if Arc::ptr_eq(&opened.handle, &handle) => opened,
            _ => {
                self.announce(occupant);
                let plans = D::PROBES.iter().map(|probe| probe.plan);
                let schedule = Mutex::new(Schedule::new(plans, self.shared.tiers));
                Arc::new(Opened { handle, schedule })
            }
        };
        self.run(&opened, Side::Foreground, round);
        let failure = opened.schedule.lock().failure();
        failure.and_then(|reason| occupant.device.give_up(reason)).map_or(Ok(opened), Err)
    }

    fn run<D: Device>(
        self: &Arc<Self>,
        opened: &Arc<Opened<D>>,
        side: Side,
        round: &Arc<PollRequest>,
    ) {
        let due = opened.schedule.lock().due(side, round);
        let desk_for = |probe: usize| {
            self.executor
                .as_ref()
                .filter(|_| side == Side::Background && !D::PROBES[probe].skips_executor)
        };
        let go_together = |a: &(usize, _), b: &(usize, _)| {
            side == Side::Foreground || desk_for(a.0).and(desk_for(b.0)).is_some()
        };
        for group in due.chunk_by(go_together) {
            let not_before = group.iter().map(|due| due.1).max().unwrap_or_default();
            thread::sleep(not_before.since(clock::now()));
            let mut probes = group.iter().map(|due| due.0);
            let may_go_on = match desk_for(group[0].0) {
                None => probes.all(|probe| self.probe(opened, side, probe, round)),
                Some(executor) => {
                    let (lane, opened, round) = (self.clone(), opened.clone(), round.clone());
                    let mut probes = Vec::from_iter(probes).into_iter();
                    executor.run_steps(move || match probes.next() {
                        Some(probe) => (!lane.probe(&opened, side, probe, &round)).then_some(false),
                        None => Some(true),
                    })
                }
            };
            if !may_go_on {
                return;
            }
        }
    }

    /// Returns whether it is worth going on.
    fn probe<D: Device>(
        &self,
        opened: &Opened<D>,
        side: Side,
        probe: usize,
        round: &PollRequest,
    ) -> bool {
        if self.shared.is_dismissed.load(Relaxed) {
            return false;
        }
        let started = clock::now();
        let mut batch = Batch::new(D::SOURCE, started, round.pass != PollKind::WithoutRates);
        (D::PROBES[probe].read)(&opened.handle, &mut batch);

        let mut schedule = opened.schedule.lock();
        let expires = schedule.record(probe, round, started, clock::now(), batch.outcome);
        if batch.reconfigured {
            schedule.forget();
        }
        drop(schedule);
        self.shared.outbox.push(&Report::Readings {
            slot: self.slot,
            are_samples: side == Side::Foreground,
            expires,
            updates: batch.updates,
        });
        // Each further call to a lost device could wait out a firmware timeout.
        batch.outcome != Outcome::Lost
    }

    fn finish<D: Device>(&self, opened: &Opened<D>, round: &PollRequest) {
        let slow_calls = opened.schedule.lock().slow_calls();
        let report = Report::Finished { slot: self.slot, round: round.number, slow_calls };
        self.shared.outbox.push(&report);
    }
}
