//! A worker's devices together, and how its driver hands them over.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};

use super::duty::Duty;
use super::{Shared, lane};
use crate::driver::{Device, Driver};
use crate::ipc::{DriverStatus, PciDevice, PollRequest, Report, Slot};

/// The driver is dropped first, and so has shut down when the main thread hears that all has ended.
pub(super) struct Discovery {
    driver: Box<dyn Driver>,
    devices: DeviceSink,
}

impl Discovery {
    pub(super) fn new(
        driver: Box<dyn Driver>,
        shared: Arc<Shared>,
        alive: mpsc::Sender<()>,
    ) -> Self {
        Self { driver, devices: DeviceSink { shared, next_slot: 0, alive } }
    }

    pub(super) fn scan(&mut self) {
        let status =
            self.driver.scan(&mut self.devices).map_or_else(|it| it, DriverStatus::Working);
        self.devices.shared.outbox.push(&Report::WorkerStatus(status));
    }
}

/// The lanes that hear of each round.
#[derive(Default)]
pub(super) struct Audience {
    devices: Vec<Arc<Duty<Arc<PollRequest>>>>,
    latest: Option<Arc<PollRequest>>,
}

impl Audience {
    fn join(&mut self, lane: Arc<Duty<Arc<PollRequest>>>) {
        self.latest.iter().for_each(|round| lane.request(round.clone()));
        self.devices.push(lane);
    }

    pub(super) fn dismiss(&mut self) {
        self.devices.drain(..).for_each(Duty::retire);
    }

    pub(super) fn broadcast(&mut self, round: Arc<PollRequest>) {
        self.devices.iter().for_each(|lane| lane.request(round.clone()));
        self.latest = Some(round);
    }
}

/// Where a driver hands over the devices that it finds.
pub(crate) struct DeviceSink {
    shared: Arc<Shared>,
    next_slot: Slot,
    alive: mpsc::Sender<()>,
}

impl DeviceSink {
    pub(crate) fn expect(&self, cards: Vec<PciDevice>) {
        self.shared.outbox.send(&Report::PciDevice(cards));
    }

    pub(crate) fn report_on(&self, driver: &str, status: DriverStatus) {
        self.shared.outbox.push(&Report::DriverStatus(driver.into(), status));
    }

    pub(crate) fn reporter(&self) -> StatusReporter {
        StatusReporter(self.shared.clone())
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
pub(crate) struct StatusReporter(Arc<Shared>);

impl StatusReporter {
    pub(crate) fn tell(&self, source: &str, status: DriverStatus) {
        self.0.outbox.send(&Report::DriverStatus(source.into(), status));
    }
}
