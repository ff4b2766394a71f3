//! What the detectors of events have in common.

use std::collections::BTreeMap;

use jiff::Timestamp;
use xpulse_model::{Accelerator, Event, EventKind, Severity, Snapshot, Source};

/// An event that does not have its time, device and source yet.
pub(super) struct Change {
    pub(super) kind: EventKind,
    pub(super) severity: Severity,
    pub(super) message: String,
    pub(super) attrs: BTreeMap<String, String>,
}

impl Change {
    pub(super) fn new(kind: EventKind, severity: Severity, message: String) -> Self {
        Self { kind, severity, message, attrs: BTreeMap::new() }
    }

    pub(super) fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.attrs.insert(name.into(), value.to_string());
        self
    }

    pub(super) fn into_event(
        self,
        device: Option<&Accelerator>,
        time: Timestamp,
        source: Source,
    ) -> Event {
        let Self { kind, severity, message, attrs } = self;
        let device_id = device.map(|device| device.id().into());
        Event { time, kind, severity, device_id, message, source, attrs }
    }
}

pub(super) fn same_device_in<'a>(
    device: &Accelerator,
    before: &'a Snapshot,
) -> Option<&'a Accelerator> {
    before.accelerators.iter().find(|earlier| earlier.index() == device.index())
}
