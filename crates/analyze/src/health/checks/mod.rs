//! The inputs of the health rules, and the checks that produce their evidence.

mod counters;
mod fabric;
mod logged;
pub(super) mod node;
mod pcie;
mod thermal;

use std::collections::BTreeMap;

use jiff::Timestamp;
use xpulse_model::{Accelerator, DeviceMetric, Missing, Snapshot, State};

pub(crate) use self::fabric::uses_switches;
pub(crate) use self::thermal::clock_cost;
use super::device_state::DeviceState;
use super::memory::{RememberedDevice, RememberedHealth, key_of};
use super::node_state::NodeState;

/// The evidence if the rule applies, `None` if it does not, and an error if the check lacked data.
pub(super) type Verdict = Result<Option<String>, Missing>;

/// What is known of the node.
#[derive(Clone, Copy)]
pub(super) struct NodeFacts<'a> {
    pub(super) snapshot: &'a Snapshot,
    pub(super) state: &'a NodeState,
    /// Keyed by device index.
    pub(super) device_states: &'a BTreeMap<u64, DeviceState>,
    pub(super) memory: &'a RememberedHealth,
    pub(super) sees_log: bool,
}

impl<'a> NodeFacts<'a> {
    pub(super) fn devices(self) -> impl Iterator<Item = DeviceFacts<'a>> {
        self.snapshot.accelerators.iter().filter_map(move |device| {
            Some(DeviceFacts {
                device,
                state: self.device_states.get(&device.index())?,
                memory: self.memory.devices.get(key_of(device))?,
                node: self,
                now: self.snapshot.time,
            })
        })
    }
}

/// What is known of one device.
#[derive(Clone, Copy)]
pub(super) struct DeviceFacts<'a> {
    pub(super) device: &'a Accelerator,
    pub(super) state: &'a DeviceState,
    memory: &'a RememberedDevice,
    node: NodeFacts<'a>,
    pub(super) now: Timestamp,
}

impl<'a> DeviceFacts<'a> {
    fn number(&self, metric: DeviceMetric) -> Result<f64, Missing> {
        self.device.readings.number(metric)
    }

    fn text(&self, metric: DeviceMetric) -> Result<&'a str, Missing> {
        self.device.readings.text(metric)
    }

    /// The other devices of the same model. A card without a driver may have only its PCI id.
    fn peers(&self) -> impl Iterator<Item = DeviceFacts<'a>> + use<'a> {
        let own = *self;
        self.node.devices().filter(move |other| {
            let agrees = |metric| Some(own.text(metric).ok()? == other.text(metric).ok()?);
            let both_run = [own, *other].iter().all(|it| it.device.state == State::Ok);
            let is_like = agrees(DeviceMetric::Name)
                .filter(|_| both_run)
                .or(agrees(DeviceMetric::PciDeviceId));
            is_like == Some(true) && other.device.index() != own.device.index()
        })
    }
}

/// Returns the first value. If both are absent, it prefers a reason other than `Unsupported`.
fn either<T>(first: Result<T, Missing>, second: Result<T, Missing>) -> Result<T, Missing> {
    match second {
        Err(Missing::Unsupported) => first,
        _ => first.or(second),
    }
}

/// A count with its noun, such as `1 lane` or `4 lanes`.
fn counted(count: f64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1.0 { "" } else { "s" })
}
