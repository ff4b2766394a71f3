//! Shows a device that two workers list as one device.
//!
//! Each worker keeps its own row, so that each hangs, crashes and restarts independently. The two
//! rows share an index and an id, and are merged for each snapshot. The primary row is that of the
//! worker which the other one supplements.

use xpulse_model::catalog::Kind;
use xpulse_model::{
    Accelerator, DeviceMetric, Metric, Missing, ProcessMetric, State, Table, Unavailability,
};

/// A row as of one snapshot.
pub(super) struct DeviceSnapshot {
    pub(super) device: Accelerator,
    pub(super) processes: Option<Table<ProcessMetric>>,
}

/// One row provides the state and its readings, and the other fills in the gaps.
pub(super) fn merge(primary: DeviceSnapshot, supplement: DeviceSnapshot) -> DeviceSnapshot {
    let (mut base, other) = if supplement_decides(&primary.device, &supplement.device) {
        (supplement, primary)
    } else {
        (primary, supplement)
    };
    let absence = base.device.state.absence();
    // A row that its driver cannot open has the same reason for every metric, which says nothing
    // about whether the device has that metric.
    let has_useful_reasons = other.device.state != State::Inaccessible;
    for &metric in DeviceMetric::ALL {
        let offered = &other.device.readings[metric];
        let replacement = match (&base.device.readings[metric], offered, absence) {
            // A device that is not ok has no samples, whichever worker could still read them.
            (Err(_), Ok(_), Some(absence)) if metric.spec().kind != Kind::Info => Err(absence),
            (Err(_), Ok(_), _) => offered.clone(),
            (Err(Missing::Unsupported), Err(_), _) if has_useful_reasons => offered.clone(),
            _ => continue,
        };
        base.device.readings[metric] = replacement;
    }
    if absence.is_none() && !base.device.processes_listed {
        base.device.processes_listed = other.device.processes_listed;
        base.device.processes_complete = other.device.processes_complete;
        base.processes = other.processes;
    }
    base
}

/// A fault that either worker sees is never hidden. Otherwise the supplement stands in for as long
/// as the primary worker cannot open the device.
fn supplement_decides(primary: &Accelerator, supplement: &Accelerator) -> bool {
    if primary.state.is_fault() || primary.unavailability == Some(Unavailability::DriverBroken) {
        return false;
    }
    let is_unopened = matches!(primary.state, State::Starting | State::Inaccessible);
    supplement.state.is_fault() || is_unopened && supplement.state == State::Ok
}
