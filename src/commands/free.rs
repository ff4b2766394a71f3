//! `xpulse free`: the ids of idle devices, as `CUDA_VISIBLE_DEVICES` takes them.

use std::num::NonZeroUsize;

use serde_json::json;
use xpulse_collect::Supervisor;
use xpulse_model::DeviceMetric::{MemoryFree, MigEnabled, VendorIndex};
use xpulse_model::catalog::DeviceFamily;
use xpulse_model::{
    Accelerator, HealthStatus, PartitionMetric, ProcessMetric, Snapshot, human, summary,
};

use super::snapshot::{self, DEFAULT_WINDOW};
use crate::failure::{Failure, warn};
use crate::output::{self, Format};
use crate::rocm;
use crate::settings::Settings;

/// What an empty MIG instance shows as used stays well below this.
const IDLE_PARTITION_BYTES: u64 = 256 << 20;

pub(crate) struct FreeArgs {
    pub(crate) count: Option<NonZeroUsize>,
    pub(crate) min_memory: u64,
    pub(crate) wait: bool,
}

pub(super) fn run(settings: &Settings, args: &FreeArgs, format: Format) -> Result<(), Failure> {
    let needed = args.count.map_or(1, NonZeroUsize::get);
    let (mut supervisor, mut analyzer) =
        (Supervisor::new(settings.one_shot())?, settings.analyzer());
    let mut snapshot = snapshot::take(&mut supervisor, &mut analyzer, settings, DEFAULT_WINDOW)?;
    summary::unread_sources(&snapshot).into_iter().for_each(warn);
    let mut has_told = false;
    let mut ids = loop {
        let ids: Vec<_> = snapshot
            .accelerators
            .iter()
            .flat_map(|device| idle_ids(device, &snapshot, args.min_memory))
            .collect();
        if ids.len() >= needed {
            break ids;
        }
        let devices = &snapshot.accelerators;
        let shortage = format!(
            "{} of {} idle, and {needed} wanted",
            ids.len(),
            human::count(devices.len(), "device", "devices")
        );
        if !args.wait
            || devices.len() < needed && devices.iter().all(|device| device.partitions.is_empty())
        {
            return Err(Failure::Refused(shortage));
        }
        if !std::mem::replace(&mut has_told, true) {
            warn(format!("{shortage}; waiting"));
        }
        snapshot = settings.filter.apply(analyzer.complete(supervisor.next_interval()));
    };
    ids.truncate(args.count.map_or(usize::MAX, NonZeroUsize::get));
    Ok(match format {
        Format::Text => output::print(&format!("{}\n", human::printable(&ids.join(",")))),
        Format::Json => output::print_json(
            &json!({ "schema": "xpulse.free/v1", "simulated": snapshot.node.simulated, "ids": ids }),
        ),
        Format::Csv => {
            output::print_csv(["id"], ids.into_iter().map(|id| [id]), snapshot.node.simulated)
        }
    }?)
}

fn idle_ids(device: &Accelerator, snapshot: &Snapshot, min_memory: u64) -> Vec<String> {
    let readings = &device.readings;
    if device.health.status == HealthStatus::Critical {
        return Vec::new();
    }
    if DeviceFamily::of(device) == DeviceFamily::Amd {
        return rocm::idle_ids(device, snapshot, min_memory);
    }
    if readings.is_set(MigEnabled) {
        let idle_id = |partition: &xpulse_model::Partition| {
            let id = partition.text(PartitionMetric::Id).ok()?;
            let [used, total] = [PartitionMetric::MemoryUsed, PartitionMetric::MemoryTotal]
                .map(|it| partition.integer(it).ok());
            let is_held =
                snapshot.processes.iter().any(|it| it.text(ProcessMetric::PartitionId) == Ok(id));
            let works =
                partition.number(PartitionMetric::EngineActive).is_ok_and(|load| load >= 1.0);
            (!is_held
                && !works
                && used? < IDLE_PARTITION_BYTES
                && total?.saturating_sub(used?) >= min_memory)
                .then(|| id.to_owned())
        };
        return device.partitions.iter().filter_map(idle_id).collect();
    }
    let has_room =
        min_memory == 0 || readings.integer(MemoryFree).is_ok_and(|free| free >= min_memory);
    // CUDA takes a UUID. The others' variables take their own index.
    let id = if device.id().starts_with("GPU-") {
        Ok(device.id().into())
    } else {
        readings.integer(VendorIndex).map(|it| it.to_string())
    };
    id.into_iter().filter(|_| has_room && summary::is_idle(device, snapshot)).collect()
}
