//! Error counters, events, and the time spent throttled.

use nvml_wrapper_sys::bindings::{
    NvmlLib, nvmlGpuFabricInfo_t, nvmlGpuFabricInfo_v2_t, nvmlGpuFabricInfoV_t, nvmlViolationTime_t,
};
use xpulse_model::DeviceMetric::*;
use xpulse_model::Missing;

use super::Handle;
use crate::drivers::Fallback;
use crate::drivers::nvml::calls::{Field, Gpu};
use crate::drivers::nvml::events::EventSet;
use crate::drivers::vet;
use crate::protocol::Update;
use crate::worker::Batch;

const FIELD_POWER_CAP_TIME: u32 = 74;
const FIELD_RECOVERY_ACTION: u32 = 230;

const RECOVERY_ACTIONS: &[(u32, &str)] = &[
    (0, "none"),
    (1, "reset_gpu"),
    (2, "reboot_node"),
    (3, "drain_p2p"),
    (4, "drain_and_reset"),
    (5, "recover_imex_domain"),
];

pub(super) fn ecc(Handle { gpu, .. }: &Handle, batch: &mut Batch) {
    for (metric, kind_and_period) in [
        (EccCorrectedVolatile, [0, 0]),
        (EccUncorrectedVolatile, [1, 0]),
        (EccCorrectedAggregate, [0, 1]),
        (EccUncorrectedAggregate, [1, 1]),
    ] {
        let count = gpu.counter(|nvml| &nvml.nvmlDeviceGetTotalEccErrors, kind_and_period);
        batch.set(metric, count.and_then(vet::wide));
    }
}

pub(super) fn repairs(Handle { gpu, .. }: &Handle, batch: &mut Batch) {
    let rows = gpu.remapped_rows();
    batch.set(RemappedCorrectable, rows.and_then(|rows| vet::gauge(rows[0])));
    batch.set(RemappedUncorrectable, rows.and_then(|rows| vet::gauge(rows[1])));
    batch.set(RemapPending, rows.and_then(|rows| vet::flag(rows[2])));
    batch.set(RemapFailure, rows.and_then(|rows| vet::flag(rows[3])));
    if rows == Err(Missing::Unsupported) {
        batch.set(RetiredSbe, gpu.retired_pages(0));
        batch.set(RetiredDbe, gpu.retired_pages(1));
        let pending = gpu.get(|nvml| &nvml.nvmlDeviceGetRetiredPagesPendingStatus);
        batch.set(RetiredPending, pending.and_then(vet::flag));
    }
}

pub(super) fn pcie_errors(Handle { gpu, .. }: &Handle, batch: &mut Batch) {
    let replays = gpu.get(|nvml| &nvml.nvmlDeviceGetPcieReplayCounter);
    batch.set(PcieReplays, replays.and_then(vet::count));
    let counts = gpu.fields(&[173, 179, 180].map(|id| Field { id, scope: 0 }));
    for (metric, count) in [PcieCorrectable, PcieNonfatal, PcieFatal].into_iter().zip(counts) {
        batch.set(metric, count);
    }
}

pub(super) fn recovery_action(Handle { gpu, .. }: &Handle, batch: &mut Batch) {
    let name = |raw: u64| vet::name(raw.try_into().or(Err(Missing::Invalid))?, RECOVERY_ACTIONS);
    batch.set(RecoveryAction, gpu.field(FIELD_RECOVERY_ACTION).and_then(name));
}

pub(super) fn fabric(Handle { gpu, .. }: &Handle, batch: &mut Batch) {
    // Every driver that has the call knows version 2, which is the start of the later ones.
    let version = 2 << 24 | size_of::<nvmlGpuFabricInfo_v2_t>() as u32;
    let new = nvmlGpuFabricInfoV_t {
        version,
        clusterUuid: [0; 16],
        status: 0,
        cliqueId: 0,
        state: 0,
        healthMask: 0,
        healthSummary: 0,
    };
    let old = nvmlGpuFabricInfo_t { clusterUuid: [0; 16], status: 0, cliqueId: 0, state: 0 };
    let info =
        gpu.fill(|nvml| &nvml.nvmlDeviceGetGpuFabricInfoV, new).map(|it| (it.state, it.status));
    let info = info.or_if_unsupported(|| {
        gpu.fill(|nvml| &nvml.nvmlDeviceGetGpuFabricInfo, old).map(|it| (it.state, it.status))
    });
    let name = |state_and_status| match state_and_status {
        // The status of a GPU that has no fabric to join is "not supported".
        (0, _) | (3, 3) => Err(Missing::Unsupported),
        (1, _) => Ok("not_started"),
        (2, _) => Ok("in_progress"),
        (3, 0) => Ok("completed"),
        (3, _) => Ok("failed"),
        _ => Err(Missing::Invalid),
    };
    batch.set(FabricState, info.and_then(name));
}

pub(super) fn events(Handle { gpu, events, .. }: &Handle, batch: &mut Batch) {
    let mut set = events.lock();
    *set = set.take().or_else(|| EventSet::of(gpu).ok());
    set.iter().for_each(|set| batch.list(Update::Events(set.drain())));
}

pub(super) fn violations(Handle { gpu, .. }: &Handle, batch: &mut Batch) {
    let time = |policy| {
        let empty = nvmlViolationTime_t { referenceTime: 0, violationTime: 0 };
        let pick = |nvml: &'static NvmlLib| &nvml.nvmlDeviceGetViolationStatus;
        vet::wide(gpu.fill_keyed(pick, policy, empty)?.violationTime)
    };
    batch.set(ViolationPower, time(0).or_if_unsupported(|| gpu.field(FIELD_POWER_CAP_TIME)));
    batch.set(ViolationThermal, time(1).or_if_unsupported(|| gpu.field(thermal_time_field(gpu)?)));
}

/// Driver 580.82 renumbered fields 251 to 273. The wrong number silently reads another field.
fn thermal_time_field(gpu: &Gpu) -> Result<u32, Missing> {
    let version = gpu.session.text(|nvml| &nvml.nvmlSystemGetDriverVersion)?;
    let mut parts = version.split('.').map(|part| part.parse::<u32>().ok());
    let version = parts.next().flatten().zip(parts.next().flatten()).ok_or(Missing::Invalid)?;
    Ok(if version >= (580, 82) { 269 } else { 251 })
}
