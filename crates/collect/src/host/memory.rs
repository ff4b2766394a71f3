//! The host's memory and swap.

use xpulse_model::HostMetric::*;
use xpulse_model::Missing;

use super::Host;
use crate::Root;
use crate::root::{parse, read_text, words_after};
use crate::worker::Batch;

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
        let text = read_text(root.join("/proc/meminfo"));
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
    let memory = HostMemory::read(&host.root);
    let used = |total: Bytes, free: Bytes| total?.checked_sub(free?).ok_or(Missing::Invalid);
    batch.set(MemoryTotal, memory.total);
    batch.set(MemoryUsed, used(memory.total, memory.available));
    batch.set(MemoryAvailable, memory.available);
    batch.set(MemoryCached, memory.cached);
    batch.set(SwapTotal, memory.swap_total);
    batch.set(SwapUsed, used(memory.swap_total, memory.swap_free));
}
