//! What changed between two snapshots.

use std::collections::{BTreeMap, HashSet};

use xpulse_model::{
    Accelerator, Collector, CollectorStatus, DeviceMetric, Event, EventKind, Severity, Snapshot,
    Source, State,
};

/// Remembers open faults, so that each is reported once however its symptoms vary.
#[derive(Default)]
pub(crate) struct Watcher {
    faulty_devices: HashSet<u64>,
    faulty_collectors: HashSet<&'static str>,
    /// Whether the devices that were there from the start have all been listed.
    settled: bool,
}

struct Change {
    kind: EventKind,
    severity: Severity,
    message: String,
    attr: Option<(&'static str, String)>,
}

impl Change {
    fn new(kind: EventKind, severity: Severity, message: String) -> Self {
        Self { kind, severity, message, attr: None }
    }

    fn with(self, name: &'static str, value: impl ToString) -> Self {
        Self { attr: Some((name, value.to_string())), ..self }
    }
}

impl Watcher {
    pub(crate) fn compare(
        &mut self,
        now: &Snapshot,
        before: &Snapshot,
        source: Source,
    ) -> Vec<Event> {
        let event = |change: Change, device: Option<&Accelerator>| Event {
            time: now.time,
            kind: change.kind,
            severity: change.severity,
            device_id: device.map(|device| device.id().into()),
            message: change.message,
            source,
            attrs: BTreeMap::from_iter(change.attr),
        };
        let mut events = Vec::new();
        for collector in &now.collectors {
            let earlier = before.collectors.iter().find(|earlier| earlier.name == collector.name);
            let changes = self.collector_changes(collector, earlier);
            events.extend(changes.into_iter().map(|change| event(change, None)));
        }
        for device in &now.accelerators {
            let earlier =
                before.accelerators.iter().find(|earlier| earlier.index() == device.index());
            let changes = self.device_changes(device, earlier);
            events.extend(changes.into_iter().map(|change| event(change, Some(device))));
        }
        self.settled |= now.collectors.iter().all(|c| c.status != CollectorStatus::Starting)
            && now.accelerators.iter().all(|device| device.state != State::Starting);
        events
    }

    fn device_changes(
        &mut self,
        device: &Accelerator,
        earlier: Option<&Accelerator>,
    ) -> Vec<Change> {
        let mut changes = Vec::new();
        let info = |kind, what: &str| {
            Change::new(kind, Severity::Info, format!("{} {what}", device.title()))
        };
        match earlier {
            None if self.settled => changes.push(info(EventKind::GpuDiscovered, "has appeared.")),
            Some(earlier) if earlier.id() != device.id() => {
                let change =
                    info(EventKind::IdChanged, &format!("is now known as {}.", device.id()));
                changes.push(change.with("previous_id", earlier.id()));
            }
            _ => {}
        }
        let energy = |device: &Accelerator| device.readings.number(DeviceMetric::Energy).ok();
        if energy(device).zip(earlier.and_then(energy)).is_some_and(|(now, before)| now < before) {
            let change = info(EventKind::GpuReset, "was probably reset: its energy counter fell.");
            changes.push(Change { severity: Severity::Warning, ..change });
        }
        if device.state.is_fault() && self.faulty_devices.insert(device.index()) {
            let detail = device.state_detail.as_deref().unwrap_or_default();
            let change = info(EventKind::GpuUnavailable, &format!("is {}. {detail}", device.state));
            changes.push(Change {
                severity: Severity::Critical,
                ..change.with("state", device.state)
            });
        } else if device.state == State::Ok && self.faulty_devices.remove(&device.index()) {
            changes.push(info(EventKind::GpuRecovered, "answers again."));
        }
        changes
    }

    fn collector_changes(
        &mut self,
        collector: &Collector,
        earlier: Option<&Collector>,
    ) -> Vec<Change> {
        let Collector { name, status, crashes, .. } = *collector;
        let mut changes = Vec::new();
        // A worker can crash and be back between two snapshots.
        let crashed = crashes > earlier.map_or(0, |earlier| earlier.crashes);
        if (crashed || status.is_fault()) && self.faulty_collectors.insert(name) {
            let message = match &collector.cure {
                Some(cure) if status.is_fault() => format!("{name}: {} {cure}", collector.message),
                _ => format!("The {name} worker crashed."),
            };
            changes.push(Change::new(EventKind::CollectorFailed, Severity::Warning, message));
        }
        if status == CollectorStatus::Ok && !crashed && self.faulty_collectors.remove(name) {
            let message = format!("The {name} collector works again.");
            changes.push(Change::new(EventKind::CollectorRecovered, Severity::Info, message));
        }
        changes.into_iter().map(|change| change.with("collector", name)).collect()
    }
}
