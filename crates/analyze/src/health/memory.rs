//! What the health rules need in a later run, and cannot get from the kernel log or the history.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use xpulse_model::{Accelerator, DeviceMetric, Event, EventKind, Severity, Xid};

use super::occurrence::LastOccurrence;

/// The links and ports that were seen to work, and the resets that were inferred.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RememberedHealth {
    pub(super) devices: BTreeMap<String, RememberedDevice>,
    pub(super) active_ports: BTreeSet<String>,
    /// The last critical fault and reset of each kind. The kernel log may overwrite them, and a
    /// command that runs once keeps no history.
    pub(super) events: Vec<Event>,
    /// The acknowledgement after which `active_ports` was started again.
    pub(super) acknowledged: LastOccurrence,
}

const MAX_EVENTS: usize = 256;

impl RememberedHealth {
    pub(super) fn note_event(&mut self, event: &Event) {
        let is_critical = |it: &Event| it.severity == Severity::Critical;
        // A reset matters only if there is a fault for it to end.
        let ends_faults =
            event.kind == EventKind::GpuReset || event.code() == Some(Xid::RECOVERY_ACTION_CHANGED);
        if !(is_critical(event) || ends_faults && self.events.iter().any(is_critical)) {
            return;
        }
        let is_alike = |it: &Event| {
            (it.kind, it.severity, it.source, &it.device_id)
                == (event.kind, event.severity, event.source, &event.device_id)
                && ["code", "fault", "stage", "address", "driver"]
                    .iter()
                    .all(|&key| it.attr(key) == event.attr(key))
        };
        let mut copy = event.clone();
        // The log and the history give the count, and this copy must not add to it.
        copy.attrs.insert("count".into(), "0".into());
        match self.events.iter().position(is_alike) {
            Some(position)
                if LastOccurrence::of(event)
                    .is_after(LastOccurrence::of(&self.events[position])) =>
            {
                self.events[position] = copy;
            }
            None if self.events.len() < MAX_EVENTS => self.events.push(copy),
            _ => {}
        }
    }

    /// Drops what a reboot makes meaningless. Only the best PCIe link of each card is left.
    pub fn after_reboot(self) -> Self {
        let keep = |(key, it): (String, RememberedDevice)| {
            (key, RememberedDevice { best_pcie: it.best_pcie, ..RememberedDevice::default() })
        };
        Self { devices: self.devices.into_iter().map(keep).collect(), ..Self::default() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct RememberedDevice {
    pub(super) inferred_reset: LastOccurrence,
    /// The energy counter at a time when the device had a fault. A lower value proves a reset since.
    pub(super) energy_at_fault: Option<(f64, LastOccurrence)>,
    pub(super) links_up: BTreeSet<u64>,
    /// The card's PCI id, if it has been read at this address on the bus.
    pub(super) worked_as: Option<String>,
    pub(super) best_pcie: BestPcie,
    /// The acknowledgement after which `links_up` and `best_pcie` were started again.
    pub(super) acknowledged: LastOccurrence,
}

/// The best link that one card has had in one slot.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct BestPcie {
    pub(super) id: String,
    /// Tells cards apart whose id is only their address.
    pub(super) pci_id: String,
    pub(super) lanes: u64,
    pub(super) generation: u64,
}

/// The faults that an operator has declared to be over. They hold for one boot.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Acknowledgements {
    pub(super) node: LastOccurrence,
    pub(super) devices: BTreeMap<String, LastOccurrence>,
}

impl Acknowledgements {
    /// Covers everything up to `time`, or up to `log_position` for the lines of the kernel log.
    pub(crate) fn new<'a>(
        devices: impl IntoIterator<Item = &'a Accelerator>,
        includes_node: bool,
        time: Timestamp,
        log_position: Option<u64>,
    ) -> Self {
        let occurrence = LastOccurrence::new(time, log_position);
        Self {
            node: if includes_node { occurrence } else { LastOccurrence::default() },
            devices: devices.into_iter().map(|it| (key_of(it).into(), occurrence)).collect(),
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.node.merge(other.node);
        for (key, occurrence) in other.devices {
            self.devices.entry(key).or_default().merge(occurrence);
        }
    }
}

/// The PCI address is the key, because it stays known when a driver cannot report the UUID.
pub(super) fn key_of(device: &Accelerator) -> &str {
    device.readings.text(DeviceMetric::PciBusId).unwrap_or(device.id())
}
