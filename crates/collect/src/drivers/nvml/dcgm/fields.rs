//! Converts DCGM's fields to xpulse's metrics.

use xpulse_model::DeviceMetric::*;
use xpulse_model::{Missing, Source};

use super::dmon::Fields;
use crate::driver::Batch;
use crate::drivers::nvml::activity::{Activity, FIGURES};

/// The latest row of a GPU or a MIG instance.
pub(in crate::drivers::nvml) struct LatestFields(pub(super) Result<Fields, Missing>);

impl LatestFields {
    fn get(&self, name: &str) -> Result<f64, Missing> {
        // dcgmi has dropped the reason for an N/A, and lets 32-bit placeholders through.
        match *self.0.as_ref().map_err(|&reason| reason)?.get(name).ok_or(Missing::Unsupported)? {
            ..0.0 | 2_147_483_632.0..=2_147_483_635.0 | 140_737_488_355_328.0.. => {
                Err(Missing::Invalid)
            }
            number => Ok(number),
        }
    }

    pub(in crate::drivers::nvml) fn activity(&self) -> Activity {
        let values = FIGURES.each_ref().map(|figure| {
            Ok(self.get(figure.dcgm)? * if figure.of_partition.is_some() { 100.0 } else { 1.0 })
        });
        Activity { source: Source::Dcgm, values }
    }

    /// Reports the values that NVML would otherwise give.
    pub(super) fn report_plain_fields(&self, batch: &mut Batch) {
        for (metric, name) in [
            (Util, "DEV_GPU_UTIL"),
            // Despite its name, this is the time that memory was busy, and not the load of a copy engine.
            (MemoryBandwidthUtil, "DEV_MEM_COPY_UTIL"),
            (Temp, "DEV_GPU_TEMP"),
            (MemoryTemp, "DEV_MEMORY_TEMP"),
            (Power, "DEV_POWER_USAGE"),
            (ClockCore, "DEV_SM_CLOCK"),
            (ClockMem, "DEV_MEM_CLOCK"),
        ] {
            batch.set(metric, self.get(name));
        }
        batch.set(
            Energy,
            self.get("DEV_TOTAL_ENERGY_CONSUMPTION").map(|millijoules| millijoules / 1e3),
        );
        batch.set(PcieReplays, self.get("DEV_PCIE_REPLAY_COUNTER").map(|count| count as u64));
        let [used, free, reserved] = ["DEV_FB_USED", "DEV_FB_FREE", "DEV_FB_RESERVED"]
            .map(|name| self.get(name).map(|mib| u64::from(mib as u32) << 20));
        let total = used.and_then(|used| Ok(used + free? + reserved?));
        for (metric, bytes) in [
            (MemoryUsed, used),
            (MemoryFree, free),
            (MemoryReserved, reserved),
            (MemoryTotal, total),
            (MemorySize, total),
        ] {
            batch.set(metric, bytes);
        }
    }
}
