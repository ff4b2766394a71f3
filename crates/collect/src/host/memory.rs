//! The host's memory and swap.

use xpulse_model::HostMetric::*;
use xpulse_model::{DeviceMetric, Missing, Source};

use super::Host;
use crate::Root;
use crate::driver::Batch;
use crate::root::{parse, read_text, words_after};

type Bytes = Result<u64, Missing>;

pub(crate) struct HostMemory {
    pub(crate) total: Bytes,
    pub(crate) available: Bytes,
    cached: Bytes,
    swap_total: Bytes,
    swap_free: Bytes,
}

impl HostMemory {
    pub(crate) fn read(root: &Root) -> Self {
        Self::parse(read_text(root.join("/proc/meminfo")))
    }

    /// For a device that has no memory but the host's.
    pub(crate) fn report_as_shared(&self, batch: &mut Batch) {
        batch.set(DeviceMetric::MemoryShared, Ok(true));
        batch.set_from(Source::Host, DeviceMetric::MemorySize, self.total);
        batch.set_from(Source::Host, DeviceMetric::MemoryTotal, self.total);
        batch.set_from(Source::Host, DeviceMetric::MemoryFree, self.available);
    }

    fn parse(text: Result<String, Missing>) -> Self {
        let bytes = |key| {
            let text = text.as_deref().map_err(|&reason| reason)?;
            let kib: u64 = parse(words_after(text, key).ok_or(Missing::Unsupported)?.next())?;
            kib.checked_mul(1024).ok_or(Missing::Invalid)
        };
        Self {
            total: bytes("MemTotal:"),
            available: bytes("MemAvailable:"),
            cached: bytes("Cached:"),
            swap_total: bytes("SwapTotal:"),
            swap_free: bytes("SwapFree:"),
        }
    }
}

pub(super) fn read(host: &Host, batch: &mut Batch) {
    let memory = HostMemory::parse(host.meminfo.lock().text());
    let used = |total: Bytes, free: Bytes| total?.checked_sub(free?).ok_or(Missing::Invalid);
    batch.set(MemoryTotal, memory.total);
    batch.set(MemoryUsed, used(memory.total, memory.available));
    batch.set(MemoryAvailable, memory.available);
    batch.set(MemoryCached, memory.cached);
    batch.set(SwapTotal, memory.swap_total);
    batch.set(SwapUsed, used(memory.swap_total, memory.swap_free));
}
