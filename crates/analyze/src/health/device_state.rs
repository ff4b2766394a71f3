//! What the health rules remember about a device between readings. Its size is bounded.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use xpulse_model::catalog::DeviceFamily;
use xpulse_model::{
    Accelerator, DeviceMetric, LinkMetric, Metric, Missing, Severity, State, Unavailability,
};

use super::error_rates::ErrorRates;
use super::fault_log::FaultLog;
use super::memory::{BestPcie, RememberedDevice};
use super::occurrence::LastOccurrence;
use super::outages::Outages;

/// A driver that wants a reset says so well within this time.
const RECOVERY_ACTION_DELAY: SignedDuration = SignedDuration::from_mins(10);

/// No powered device draws less than this share of its power limit. An idle H100 draws about 10%.
const LOWEST_POWER_SHARE: f64 = 0.01;
const LOWEST_POWER_W: f64 = 2.0;

/// The counters without which nothing is known of a device's memory.
const MEMORY_COUNTERS: [DeviceMetric; 6] = [
    DeviceMetric::EccCorrectedVolatile,
    DeviceMetric::EccUncorrectedVolatile,
    DeviceMetric::RasUncorrected,
    DeviceMetric::RemapFailure,
    DeviceMetric::RemapPending,
    DeviceMetric::RetiredPending,
];

/// Whether a condition holds, and since when.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum ConditionState {
    #[default]
    NotYetSeen,
    No,
    /// The condition held at the first reading, so it may have begun at any earlier time.
    FromTheStart(Timestamp),
    Since(Timestamp),
}

impl ConditionState {
    fn update(&mut self, holds: bool, now: Timestamp) {
        *self = match (*self, holds) {
            (_, false) => Self::No,
            (Self::NotYetSeen, true) => Self::FromTheStart(now),
            (Self::No, true) => Self::Since(now),
            // The earlier time lies in the future if the clock was set back.
            (Self::FromTheStart(since), true) => Self::FromTheStart(since.min(now)),
            (Self::Since(since), true) => Self::Since(since.min(now)),
        };
    }
}

#[derive(Default)]
pub(super) struct DeviceState {
    /// The id under which the device's stored events were looked up.
    pub(super) restored_for_id: String,
    pub(super) faults: FaultLog,
    pub(super) rates: ErrorRates,
    pub(super) link_outages: Outages<u64>,
    pub(super) previous_util: f64,
    pub(super) counters_late_since: Option<Timestamp>,
    pub(super) counters_failing: ConditionState,
    pub(super) awaiting_fabric: ConditionState,
    pub(super) last_awaited_fabric: Option<Timestamp>,
    /// The latest evidence for each rule that applies, with the time at which it was seen.
    pub(super) evidence: BTreeMap<&'static str, (String, Timestamp)>,
}

/// Whether a driver has started the device, even if only another job or container can use it.
pub(super) fn has_started(device: &Accelerator) -> bool {
    match device.unavailability {
        Some(Unavailability::Hidden | Unavailability::OtherDriver) => true,
        Some(_) => false,
        None => device.state != State::Inaccessible,
    }
}

/// The first error counter whose call fails.
pub(super) fn failing_counter(device: &Accelerator) -> Option<DeviceMetric> {
    DeviceMetric::ALL.iter().copied().find(|&metric| match device.readings[metric] {
        Err(Missing::Error) => MEMORY_COUNTERS.contains(&metric),
        Err(Missing::Lost) => metric.spec().key.starts_with("health_counters."),
        _ => false,
    })
}

impl DeviceState {
    pub(super) fn update(
        &mut self,
        device: &Accelerator,
        memory: &mut RememberedDevice,
        now: Timestamp,
    ) {
        if self.faults.acknowledged.is_after(memory.acknowledged) {
            memory.acknowledged = self.faults.acknowledged;
            self.evidence.clear();
            (memory.links_up, memory.best_pcie) = Default::default();
        }
        self.counters_late_since =
            device.has_late_counters().then(|| self.counters_late_since.unwrap_or(now).min(now));
        self.rates.update(device);
        if device.state != State::Ok {
            return;
        }
        let is_unread = |&it: &DeviceMetric| matches!(device.readings[it], Err(Missing::WarmingUp));
        if !MEMORY_COUNTERS.iter().any(is_unread) {
            self.counters_failing.update(failing_counter(device).is_some(), now);
        }
        if let Ok(state) = device.readings.text(DeviceMetric::FabricState) {
            let is_waiting = ["not_started", "in_progress"].contains(&state);
            self.awaiting_fabric.update(is_waiting, now);
            self.last_awaited_fabric = is_waiting.then_some(now).or(self.last_awaited_fabric);
        }
        // Only sysfs names the kernel driver, so this shows that the bus can be seen from here.
        if memory.worked_as.is_none() && device.readings[DeviceMetric::KernelDriver].is_ok() {
            memory.worked_as = device.readings.text(DeviceMetric::PciDeviceId).ok().map(Into::into);
        }
        self.note_links(device, memory, now);
        note_pcie(device, &mut memory.best_pcie);
    }

    fn note_links(&mut self, device: &Accelerator, memory: &mut RememberedDevice, now: Timestamp) {
        for link in device.links.iter().filter(|it| it[LinkMetric::State].is_ok()) {
            let Ok(index) = link.integer(LinkMetric::Index) else { continue };
            self.link_outages.note(index, link.is_up(), now);
            if link.is_up() {
                memory.links_up.insert(index);
            }
        }
    }

    /// NVIDIA's driver logs nothing when a GPU is reset, so a reset has to be inferred.
    ///
    /// `switch_fault` is the last open fault of an NVSwitch, and `present` stands for this moment.
    pub(super) fn infer_reset(
        &mut self,
        device: &Accelerator,
        memory: &mut RememberedDevice,
        switch_fault: LastOccurrence,
        present: LastOccurrence,
    ) {
        self.faults.reset.merge(memory.inferred_reset);
        let mut open: Vec<_> = self
            .faults
            .open(true)
            .filter(|it| it.severity > Severity::Info)
            .map(|it| it.last)
            .collect();
        open.extend(Some(switch_fault).filter(|it| it.is_after(self.faults.reset)));
        let (Some(now), false) = (present.time(), open.is_empty()) else {
            memory.energy_at_fault = None;
            return;
        };

        let energy = energy_since_reset(device);
        let by_fall = memory.energy_at_fault.take_if(|noted| energy.is_some_and(|it| it < noted.0));
        let candidates = [
            by_fall.map(|noted| noted.1),
            energy.and_then(|joules| earliest_start_of_counter(device, joules, now)),
            self.withdrawn_request(device, now),
        ];
        for reset in candidates.into_iter().flatten() {
            // Only a reset that ends a fault is kept, so that the memory seldom changes.
            if open.iter().any(|fault| !fault.is_after(reset)) {
                memory.inferred_reset.merge(reset);
                self.faults.reset.merge(reset);
            }
        }
        open.retain(|fault| fault.is_after(self.faults.reset));
        let is_noted = |fault: &LastOccurrence| {
            memory.energy_at_fault.is_some_and(|noted| !fault.is_after(noted.1))
        };
        if let Some(joules) = energy.filter(|_| !open.iter().all(is_noted)) {
            memory.energy_at_fault = Some((joules, present));
        }
    }

    /// A driver that logged a request for a reset, and now asks for nothing, has had that reset.
    fn withdrawn_request(&self, device: &Accelerator, now: Timestamp) -> Option<LastOccurrence> {
        let request = self.faults.request_for_reset()?;
        let asks_for_nothing = device.readings.text(DeviceMetric::RecoveryAction) == Ok("none");
        (asks_for_nothing && request.age(now) > RECOVERY_ACTION_DELAY).then_some(request.last)
    }
}

/// The energy counter, if only a reset can make it fall. The counters of AMD and Intel GPUs also
/// wrap around.
pub(crate) fn energy_since_reset(device: &Accelerator) -> Option<f64> {
    let wraps = [DeviceFamily::Amd, DeviceFamily::Intel].contains(&DeviceFamily::of(device));
    device.readings.number(DeviceMetric::Energy).ok().filter(|_| !wraps)
}

/// Even an idle device uses `joules` within a certain time, so its counter was reset no longer ago
/// than that.
fn earliest_start_of_counter(
    device: &Accelerator,
    joules: f64,
    now: Timestamp,
) -> Option<LastOccurrence> {
    let limit = device.readings.number(DeviceMetric::PowerLimitDefault);
    let lowest_power = limit.map_or(LOWEST_POWER_W, |watts| watts * LOWEST_POWER_SHARE);
    let longest_run = SignedDuration::try_from_secs_f64((joules / lowest_power).max(60.0)).ok()?;
    // A counter that stands at 0 may simply not work.
    let start = now.checked_sub(longest_run).ok().filter(|_| joules > 0.0)?;
    Some(LastOccurrence::new(start, None))
}

fn note_pcie(device: &Accelerator, best: &mut BestPcie) {
    let readings = &device.readings;
    let Ok(lanes) = readings.integer(DeviceMetric::PcieWidth) else { return };
    let pci_id = readings.text(DeviceMetric::PciDeviceId).unwrap_or(&best.pci_id).to_owned();
    if best.id != device.id() || best.pci_id != pci_id && !best.pci_id.is_empty() {
        *best = BestPcie { id: device.id().into(), ..BestPcie::default() };
    }
    best.pci_id = pci_id;
    best.lanes = best.lanes.max(lanes);
    best.generation = best.generation.max(readings.integer(DeviceMetric::PcieGen).unwrap_or(0));
}
