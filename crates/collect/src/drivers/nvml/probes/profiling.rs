//! The profiling counters of a GPU and its MIG instances: DCGM's if it was asked for, else GPM's.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use xpulse_model::{Missing, Partition, PartitionMetric, Source};

use super::Handle;
use crate::driver::Batch;
use crate::drivers::nvml::activity::Activity;
use crate::drivers::nvml::gpm::{self, Sampler};

#[derive(Default)]
pub(super) struct Samplers {
    whole: Option<Sampler>,
    /// The key is the partition's id and profile, because the driver reuses instance numbers.
    partitions: BTreeMap<[String; 2], Sampler>,
}

fn choose(
    handle: &Handle,
    instance: Option<u32>,
    by_gpm: impl FnOnce() -> Result<Activity, Missing>,
) -> Activity {
    let by_dcgm = handle
        .nvml
        .dcgm
        .get()
        .zip(handle.id.as_ref())
        .map(|(dcgm, id)| dcgm.latest(id, instance).activity());
    by_dcgm.filter(Activity::has_values).unwrap_or_else(|| {
        by_gpm().unwrap_or_else(|reason| by_dcgm.unwrap_or(Activity::absent(Source::Gpm, reason)))
    })
}

fn sampler(handle: &Handle, instance: Option<u32>) -> Result<Sampler, Missing> {
    gpm::is_supported(&handle.gpu).and_then(|()| Sampler::new(&handle.gpu, instance))
}

pub(super) fn read(handle: &Handle, batch: &mut Batch) {
    let activity = choose(handle, None, || {
        // The lock is released during the call, because the background thread needs it for the partitions.
        let known = handle.samplers.lock().whole.take();
        let mut sampler = known.map_or_else(|| sampler(handle, None), Ok)?;
        let activity = sampler.read(&handle.gpu);
        handle.samplers.lock().whole = Some(sampler);
        Ok(activity)
    });
    handle.has_profiled_pcie.store(activity.has_pcie(), Relaxed);
    activity.report(batch);
    if activity.values.iter().any(|value| *value != Err(Missing::Unsupported))
        || handle.nvml.dcgm.get().is_some()
    {
        batch.try_again();
    }
}

/// Waits for DCGM's figures in a one-shot command, which has no later poll to get them.
pub(super) fn await_dcgm(handle: &Handle, batch: &mut Batch) {
    let dcgm = handle.nvml.dcgm.get().zip(handle.id.as_ref());
    if let Some(activity) =
        dcgm.and_then(|(dcgm, id)| dcgm.await_only_run(id)).map(|latest| latest.activity())
    {
        handle.has_profiled_pcie.store(activity.has_pcie(), Relaxed);
        if activity.has_values() || gpm::is_supported(&handle.gpu).is_err() {
            activity.report(batch);
        }
    }
}

pub(super) fn describe<'a>(handle: &Handle, partitions: impl Iterator<Item = &'a mut Partition>) {
    let mut before = std::mem::take(&mut handle.samplers.lock().partitions);
    let mut kept = BTreeMap::new();
    for partition in partitions {
        let Ok(instance) =
            partition.integer(PartitionMetric::GpuInstance).map(|number| Some(number as u32))
        else {
            continue;
        };
        let key = [PartitionMetric::Id, PartitionMetric::Profile]
            .map(|metric| partition.text(metric).unwrap_or_default().into());
        let activity = choose(handle, instance, || {
            let sampler = before.remove(&key).map_or_else(|| sampler(handle, instance), Ok)?;
            Ok(kept.entry(key).or_insert(sampler).read(&handle.gpu))
        });
        activity.describe(partition);
    }
    handle.samplers.lock().partitions = kept;
}
