//! Everything that is known about one device. Its row remains when a worker ends or the device disappears.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use xpulse_model::{
    Accelerator, DeviceMetric, Event, LinkMetric, Metric, Missing, MonoTime, PciePath,
    ProcessMetric, Record, Source, State, Value, human,
};

use super::Timing;
use super::store::{Rows, Store, TableStore, goes_stale};
use super::supplement::DeviceSnapshot;
use crate::ipc::RawEvent;
use crate::ipc::{DeviceError, Identity, Update};
use crate::ipc::{Pods, describe_pod};
use crate::options::DeviceNames;

/// A device counts as unresponsive only if a poll has waited this long. After Ctrl-Z, or
/// after a much longer interval, its last answer is old although nothing is wrong with it.
const MIN_WAIT: Duration = Duration::from_millis(1900);

pub(super) struct DeviceRow {
    pub(super) worker: &'static str,
    pub(super) index: u64,
    pub(super) id: Arc<str>,
    pub(super) identity: Identity,
    /// The position of the row that this one supplements, if another worker lists the same device.
    pub(super) primary: Option<usize>,
    /// When the oldest unanswered poll was sent.
    asked: Option<MonoTime>,
    answered: Option<MonoTime>,
    error: Option<DeviceError>,
    /// Whether it has ever been read.
    pub(super) was_read: bool,
    /// Whether everything has been read once.
    pub(super) is_fully_read: bool,
    pub(super) is_slow_poll_late: bool,
    /// When its library's single thread last finished the samples of any device.
    pub(super) held_up_until: Option<MonoTime>,
    shown: Option<(State, Timestamp)>,
    readings: Store<DeviceMetric>,
    tables: TableStore,
    processes: Rows<ProcessMetric>,
    processes_complete: bool,
    peers: Vec<(Arc<str>, PciePath)>,
    /// The events that have not been in a sample yet.
    pub(super) events: Vec<Event>,
}

impl DeviceRow {
    pub(super) fn new(
        worker: &'static str,
        index: u64,
        identity: Identity,
        asked: MonoTime,
    ) -> Self {
        let mut row = Self {
            worker,
            index,
            id: Arc::default(),
            identity: identity.clone(),
            primary: None,
            asked: Some(asked),
            answered: None,
            error: None,
            was_read: false,
            is_fully_read: false,
            is_slow_poll_late: false,
            held_up_until: None,
            shown: None,
            readings: Store::default(),
            tables: TableStore::default(),
            processes: Rows::default(),
            processes_complete: false,
            peers: Vec::new(),
            events: Vec::new(),
        };
        row.learn(identity);
        row
    }

    /// Adds to the identity. What was known stays known.
    pub(super) fn learn(&mut self, identity: Identity) {
        let known = &mut self.identity;
        if identity.uuid.is_some() {
            *known = Identity { pci: identity.pci.or(known.pci.take()), ..identity };
        } else {
            known.pci = known.pci.take().or(identity.pci);
            known.vendor_index = known.vendor_index.or(identity.vendor_index);
        }
        self.id = known.uuid.clone().or(known.pci.clone()).unwrap_or_else(|| {
            format!("{}-{}", known.driver, known.vendor_index.map_or(self.index, u64::from)).into()
        });
        self.store_identity(self.answered.or(self.asked).unwrap_or_default());
        self.claim_processes();
    }

    /// Makes this row a supplement of another, whose index and id it takes.
    pub(super) fn link_to(&mut self, primary: usize, index: u64, id: Arc<str>) {
        self.primary = Some(primary);
        self.index = index;
        self.id = id;
        self.store_identity(self.answered.or(self.asked).unwrap_or_default());
        self.claim_processes();
    }

    pub(super) fn names(&self) -> DeviceNames<'_> {
        DeviceNames { index: Some(self.index), id: &self.id, pci: self.identity.pci.as_deref() }
    }

    pub(super) fn ask(&mut self, now: MonoTime) {
        self.asked.get_or_insert(now);
    }

    pub(super) fn is_asked(&self) -> bool {
        self.asked.is_some()
    }

    /// Notes the end of a poll's samples, or why there are none.
    pub(super) fn answer(&mut self, error: Option<DeviceError>, at: MonoTime) {
        self.was_read |= error.is_none();
        (self.asked, self.answered, self.error) = (None, Some(at), error);
    }

    pub(super) fn apply(&mut self, update: Update, expires: MonoTime) {
        match update {
            Update::Device(metric, reading) => self.readings.put(metric, reading, expires),
            Update::Events(events) => {
                for event in events.0 {
                    self.events.push(self.event(event));
                }
            }
            Update::Table(rows) => self.tables.put(rows, expires),
            Update::LinkTraffic(traffic) => {
                for (link, [sent, received]) in
                    self.tables.renew::<LinkMetric>(expires).iter_mut().zip(traffic)
                {
                    (link[LinkMetric::TxBytes], link[LinkMetric::RxBytes]) = (sent, received);
                }
            }
            Update::Processes { rows, complete } => {
                (self.processes, self.processes_complete) = (Rows::new(rows, expires), complete);
                self.claim_processes();
            }
            Update::NoProcessList => self.processes = Rows::default(),
            Update::Peers(peers) => {
                let known = peers.into_iter().filter_map(|(id, path)| Some((id, path.ok()?)));
                self.peers = known.collect();
            }
            _ => {}
        }
    }

    pub(super) fn event(&self, event: RawEvent) -> Event {
        let title = format!("{} {}", self.identity.class.to_uppercase(), self.index);
        event.into_event(&title, Some(self.id.clone()))
    }

    pub(super) fn name_pods(&mut self, pods: &Pods) {
        let now = self.answered.unwrap_or_default();
        self.processes.edit().iter_mut().for_each(|row| describe_pod(pods, row, now));
    }

    pub(super) fn is_lost(&self) -> bool {
        self.error.as_ref().is_some_and(|error| error.state == State::Lost)
    }

    /// Whether a one-shot command should go on waiting for this device.
    pub(super) fn may_still_answer(&self, timing: &Timing) -> bool {
        match self.error(timing) {
            Some(error) => error.state == State::Starting,
            None => true,
        }
    }

    pub(super) fn path_to(&self, other: &Self) -> Option<PciePath> {
        self.peers.iter().find(|peer| peer.0 == other.id).map(|peer| peer.1)
    }

    fn error(&self, timing: &Timing) -> Option<DeviceError> {
        let waited = self.asked.map_or(Duration::ZERO, |asked| timing.now.since(asked));
        let waits_for_executor =
            self.held_up_until.is_some_and(|at| timing.now.since(at) <= timing.limit);
        let silence = match self.answered {
            None if timing.first_answer_is_late(waited) && !waits_for_executor => {
                timing.first_answer
            }
            None => {
                return Some(DeviceError::new(State::Starting, "The device has not answered yet."));
            }
            Some(_) if self.error.as_ref().is_some_and(|known| known.state.is_fault()) => {
                return self.error.clone();
            }
            // Waking up, or starting over, takes as long as a first answer does.
            Some(_) if self.error.is_some() && !timing.first_answer_is_late(waited) => {
                return self.error.clone();
            }
            Some(_) if waits_for_executor => return self.error.clone(),
            Some(at) if timing.now.since(at) > timing.limit && waited > MIN_WAIT => timing.limit,
            Some(_) => return self.error.clone(),
        };
        let detail = format!("A driver call has not returned for over {}.", human::span(silence));
        Some(DeviceError::new(State::Unresponsive, detail))
    }

    /// The device and its processes as of now.
    pub(super) fn current(&mut self, timing: &Timing) -> DeviceSnapshot {
        let Timing { now, wall, .. } = *timing;
        let error = self.error(timing);
        let state = error.as_ref().map_or(State::Ok, |error| error.state);
        let (_, state_since) = *self.shown.insert(match self.shown {
            Some(shown) if shown.0 == state => shown,
            _ => (state, wall),
        });
        let unreported = match state.absence() {
            _ if self.is_fully_read => Missing::Unsupported,
            Some(absence) => absence,
            None if self.is_slow_poll_late => Missing::TimedOut,
            None => Missing::WarmingUp,
        };
        let mut device = Accelerator {
            unavailability: error.as_ref().and_then(|error| error.unavailability),
            state_detail: error.map(|error| error.detail),
            ..Accelerator::new(state, state_since, self.readings.current(now, unreported))
        };
        let mut processes = None;
        if let Some(absence) = state.absence() {
            device.readings.withhold(absence, goes_stale);
        } else {
            device.sample_time = self.answered.and_then(|at| wall.checked_sub(now.since(at)).ok());
            self.tables.fill(&mut device, now);
            if now <= self.processes.expires {
                (device.processes_listed, device.processes_complete) =
                    (true, self.processes_complete);
                processes = Some(self.processes.rows.clone());
            }
        }
        self.write_model(&mut device.readings, now);
        DeviceSnapshot { device, processes }
    }

    /// The source of what xpulse itself decides about the device.
    fn own_source(&self) -> Source {
        if self.identity.source == Source::Simulated { Source::Simulated } else { Source::Derived }
    }

    fn store_identity(&mut self, at: MonoTime) {
        let (own, identity) = (self.own_source(), &self.identity);
        let (source, text) = (identity.source, |text: &Arc<str>| Value::from(text.clone()));
        for (metric, value, source) in [
            (
                DeviceMetric::Id,
                Some(text(&self.id)),
                identity.uuid.as_ref().map_or(own, |_| source),
            ),
            (DeviceMetric::Index, Some(self.index.into()), own),
            (DeviceMetric::VendorIndex, identity.vendor_index.map(Value::from), source),
            (DeviceMetric::Vendor, Some(text(&identity.vendor)), source),
            (DeviceMetric::Class, Some(text(&identity.class)), source),
            (DeviceMetric::PciBusId, identity.pci.as_ref().map(text), source),
        ] {
            if let Some(value) = value {
                self.readings.put(
                    metric,
                    metric.spec().check(Ok(value), source, at),
                    MonoTime(u64::MAX),
                );
            }
        }
    }

    fn claim_processes(&mut self) {
        let (source, at) = (self.own_source(), self.answered.unwrap_or_default());
        for process in self.processes.edit() {
            process.set(ProcessMetric::DeviceId, Ok(self.id.clone()), source, at);
        }
    }

    /// Fills in from sysfs what its driver has not reported.
    fn write_model(&self, record: &mut Record<DeviceMetric>, now: MonoTime) {
        let model = &self.identity.model;
        for (metric, text) in [
            (DeviceMetric::Name, &model.name),
            (DeviceMetric::PciDeviceId, &model.device_id),
            (DeviceMetric::KernelDriver, &model.kernel_driver),
        ] {
            if let Some(text) = text.as_ref().filter(|_| record[metric].is_err()) {
                record.set(metric, Ok(text.clone()), Source::Sysfs, now);
            }
        }
    }
}
