//! NVLink.

use xpulse_model::LinkMetric::*;
use xpulse_model::{DeviceMetric, Link, Metric, Missing, MonoTime, Source};

use super::Handle;
use crate::clock;
use crate::driver::Batch;
use crate::driver::Fallback;
use crate::drivers::nvml::calls::{Field, Gpu};
use crate::hardware::sentinel;
use crate::ipc::Update;

const FIELD_LINK_COUNT: u32 = 91;
const FIELD_SENT_KIB: u32 = 138;
const FIELD_RECEIVED_KIB: u32 = 139;
const FIELDS_OF_BAD_PACKETS: [u32; 6] = [206, 207, 208, 209, 210, 212];
const FIELD_INTEGRITY_ERRORS: u32 = 211;
const FIELD_RECOVERIES: u32 = 215;
const FIELD_SYMBOL_ERRORS: u32 = 221;
const MAX_LINKS: u32 = 36;

/// nvmlDeviceGetNvLinkVersion gives a position in this list, not a version.
const VERSIONS: &[(u32, &str)] = &[
    (1, "1.0"),
    (2, "2.0"),
    (3, "2.2"),
    (4, "3.0"),
    (5, "3.1"),
    (6, "4.0"),
    (7, "5.0"),
    (8, "6.0"),
];
const REMOTE_TYPES: &[(u32, &str)] = &[(0, "gpu"), (1, "cpu"), (2, "switch")];

/// A link's details take seven calls, so they are kept for the slow tier or until its state changes.
#[derive(Default)]
pub(super) struct LinkCache {
    links: Vec<Link>,
    detailed: Option<MonoTime>,
}

pub(super) fn read(handle: &Handle, batch: &mut Batch) {
    let (gpu, mut known) = (&handle.gpu, handle.links.lock());
    let now = clock::now();
    let stale = known.detailed.is_none_or(|at| now.since(at) >= handle.nvml.context.tiers.slow);
    if stale {
        let count = count(gpu);
        batch.set(DeviceMetric::LinkCount, count);
        if let Ok(count) = count {
            known.links.resize_with(count as usize, Link::default);
            known.detailed = Some(now);
        }
    }
    if known.links.is_empty() {
        return;
    }

    let both = |scope| [FIELD_SENT_KIB, FIELD_RECEIVED_KIB].map(|id| Field { id, scope });
    let traffic = gpu.fields(&(0..known.links.len() as u32).flat_map(both).collect::<Vec<_>>());
    let counted = clock::now();
    let bytes = |kib: Result<u64, Missing>| {
        let bytes = kib.and_then(|kib| kib.checked_mul(1024).ok_or(Missing::Invalid));
        TxBytes.spec().check(bytes.map(Into::into), Source::Nvml, counted)
    };
    let traffic: Vec<_> =
        traffic.as_chunks().0.iter().map(|both: &[_; 2]| both.map(bytes)).collect();
    let mut has_news = stale;
    for (number, link) in (0..).zip(&mut known.links) {
        let up = state(gpu, number);
        let word = up.map(|up| if up { "up" } else { "down" });
        let changed = up.is_ok_and(|up| up != link.is_up());
        if stale || word != link.text(State) {
            link.set(Index, Ok(number), Source::Nvml, now);
            link.set(State, word, Source::Nvml, now);
            has_news = true;
        }
        if up == Err(Missing::Lost) {
            break;
        }
        if stale || changed {
            detail(gpu, number, link);
        }
    }
    if has_news {
        batch.list(Update::Links(known.links.clone()));
    }
    batch.list(Update::LinkTraffic(traffic));
}

fn count(gpu: &Gpu) -> Result<u32, Missing> {
    let reported = gpu.field(FIELD_LINK_COUNT).and_then(|count| match u32::try_from(count) {
        Ok(count @ ..=128) => Ok(count),
        _ => Err(Missing::Invalid),
    });
    reported.or_if_unsupported(|| {
        let known = (0..MAX_LINKS).rfind(|&link| state(gpu, link).is_ok());
        known.map(|last| last + 1).ok_or(Missing::Unsupported)
    })
}

fn state(gpu: &Gpu, link: u32) -> Result<bool, Missing> {
    gpu.keyed(|nvml| &nvml.nvmlDeviceGetNvLinkState, link).and_then(sentinel::flag)
}

fn detail(gpu: &Gpu, number: u32, link: &mut Link) {
    let now = clock::now();
    let version = gpu.keyed(|nvml| &nvml.nvmlDeviceGetNvLinkVersion, number);
    let version = version.and_then(|raw| if raw == 0 { Err(Missing::Invalid) } else { Ok(raw) });
    link.set(Version, version.and_then(|raw| sentinel::name(raw, VERSIONS)), Source::Nvml, now);
    let address = gpu.remote_pci(number).and_then(|pci| pci.address());
    link.set(RemotePciBusId, address, Source::Nvml, now);
    let remote = gpu.keyed(|nvml| &nvml.nvmlDeviceGetNvLinkRemoteDeviceType, number);
    let known = |raw| REMOTE_TYPES.iter().find(|known| known.0 == raw).ok_or(Missing::Invalid);
    link.set(RemoteType, remote.and_then(known).map(|known| known.1), Source::Nvml, now);
    for (counter, metric) in (0..).zip([ErrReplay, ErrRecovery, ErrCrcFlit, ErrCrcData]) {
        let count = gpu.counter(|nvml| &nvml.nvmlDeviceGetNvLinkErrorCounter, [number, counter]);
        link.set(metric, count.and_then(sentinel::wide), Source::Nvml, now);
    }
    if link.integer(ErrReplay) == Err(Missing::Unsupported) {
        read_nvlink5_errors(gpu, number, link);
    }
}

/// From Blackwell on, the counters above are replaced by fields.
fn read_nvlink5_errors(gpu: &Gpu, number: u32, link: &mut Link) {
    let now = clock::now();
    let ids = [FIELD_RECOVERIES, FIELD_INTEGRITY_ERRORS, FIELD_SYMBOL_ERRORS];
    let fields = ids.into_iter().chain(FIELDS_OF_BAD_PACKETS).map(|id| Field { id, scope: number });
    let counts = gpu.fields(&fields.collect::<Vec<_>>());
    for (metric, &count) in [ErrRecovery, ErrIntegrity, ErrSymbols].into_iter().zip(&counts) {
        link.set(metric, count, Source::Nvml, now);
    }
    let supported = counts[ids.len()..].iter().filter(|it| **it != Err(Missing::Unsupported));
    let packets = supported.copied().reduce(|sum, count| Ok(sum?.saturating_add(count?)));
    link.set(ErrPackets, packets.unwrap_or(Err(Missing::Unsupported)), Source::Nvml, now);
}
