//! A worker's devices together, and how its driver hands them over.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};

use super::duty::Duty;
use super::{Shared, lane};
use crate::drivers::{Device, Driver};
use crate::protocol::{Expected, Report, Round, Slot, Verdict};

/// The driver is dropped first, and so has shut down when the main thread hears that all has ended.
pub(super) struct Discovery {
    driver: Box<dyn Driver>,
    lanes: Lanes,
}

impl Discovery {
    pub(super) fn new(
        driver: Box<dyn Driver>,
        shared: Arc<Shared>,
        alive: mpsc::Sender<()>,
    ) -> Self {
        Self { driver, lanes: Lanes { shared, next_slot: 0, alive } }
    }

    pub(super) fn scan(&mut self) {
        let verdict = self.driver.scan(&mut self.lanes).map_or_else(|it| it, Verdict::Working);
        self.lanes.shared.outbox.push(&Report::Verdict(verdict));
    }
}

/// The lanes that hear of each round.
#[derive(Default)]
pub(super) struct Audience {
    lanes: Vec<Arc<Duty<Arc<Round>>>>,
    latest: Option<Arc<Round>>,
}

impl Audience {
    fn join(&mut self, lane: Arc<Duty<Arc<Round>>>) {
        self.latest.iter().for_each(|round| lane.request(round.clone()));
        self.lanes.push(lane);
    }

    pub(super) fn dismiss(&mut self) {
        self.lanes.drain(..).for_each(Duty::retire);
    }

    pub(super) fn broadcast(&mut self, round: Arc<Round>) {
        self.lanes.iter().for_each(|lane| lane.request(round.clone()));
        self.latest = Some(round);
    }
}

/// Where a driver hands over the devices that it finds.
pub(crate) struct Lanes {
    shared: Arc<Shared>,
    next_slot: Slot,
    alive: mpsc::Sender<()>,
}

impl Lanes {
    pub(crate) fn expect(&self, cards: Vec<Expected>) {
        self.shared.outbox.send(&Report::Expected(cards));
    }

    pub(crate) fn report_on(&self, driver: &str, verdict: Verdict) {
        self.shared.outbox.push(&Report::DriverVerdict(driver.into(), verdict));
    }

    pub(crate) fn reporter(&self) -> Reporter {
        Reporter(self.shared.clone())
    }

    /// Starts reading a device, for as long as the worker lives.
    pub(crate) fn add(&mut self, device: impl Device) {
        let lane = lane::start(self.next_slot, device, &self.shared, &self.alive);
        let mut audience = self.shared.audience.lock();
        if !self.shared.is_dismissed.load(Relaxed) {
            audience.join(lane);
        }
        self.next_slot += 1;
    }

    pub(crate) fn len(&self) -> u32 {
        self.next_slot
    }
}

/// Tells how a source is doing, between scans.
pub(crate) struct Reporter(Arc<Shared>);

impl Reporter {
    pub(crate) fn tell(&self, source: &str, verdict: Verdict) {
        self.0.outbox.send(&Report::DriverVerdict(source.into(), verdict));
    }
}
