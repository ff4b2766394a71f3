//! Error counters. Reading the RAS files queries the hardware, so they are on the slow tier.

use xpulse_model::DeviceMetric::*;
use xpulse_model::Missing;

use super::Amd;
use super::metrics::Field;
use crate::drivers::Fallback;
use crate::drivers::pcie;
use crate::drivers::sysfs::Folder;
use crate::root::list;
use crate::worker::Batch;

pub(super) fn pcie_errors(amd: &Amd, batch: &mut Batch) {
    let by_table = || amd.with_table(|table| table.integer(Field::PcieReplays));
    batch.set(PcieReplays, amd.device().number("pcie_replay_count").or_if_unsupported(by_table));
    pcie::errors(amd.device(), batch);
}

pub(super) fn ras(amd: &Amd, batch: &mut Batch) {
    let folder = amd.device().child("ras");
    let read =
        |file: String| Some((file.strip_suffix("_err_count")?.to_owned(), folder.text(&file)));
    let blocks: Vec<_> = list(&folder.0).into_iter().filter_map(read).collect();
    // One block that will not answer leaves the sum unknown.
    let sum = |only: Option<&str>, key| {
        let chosen = blocks.iter().filter(|(block, _)| only.is_none_or(|only| only == block));
        let counts = chosen.map(|(_, text)| Folder::entry(text.as_ref().map_err(|&why| why)?, key));
        counts
            .reduce(|a, b| a?.checked_add(b?).ok_or(Missing::Invalid))
            .unwrap_or(Err(Missing::Unsupported))
    };
    batch.set(EccCorrectedVolatile, sum(Some("umc"), "ce:"));
    batch.set(EccUncorrectedVolatile, sum(Some("umc"), "ue:"));
    // Older kernels have no such line.
    batch.set(
        EccDeferred,
        sum(Some("umc"), "ce:").and(sum(Some("umc"), "de:").or(Err(Missing::Unsupported))),
    );
    batch.set(RasCorrected, sum(None, "ce:"));
    batch.set(RasUncorrected, sum(None, "ue:"));
}

pub(super) fn retired_pages(amd: &Amd, batch: &mut Batch) {
    // Here, an empty file is good news.
    let pages = amd.device().bytes("ras/gpu_vram_bad_pages");
    let count = |flag: &str| {
        let text = String::from_utf8_lossy(pages.as_ref().map_err(|&why| why)?);
        Ok::<_, Missing>(text.lines().filter(|line| line.trim_end().ends_with(flag)).count() as u64)
    };
    batch.set(Retired, count(": R"));
    batch.set(RetiredPending, count(": P").map(|count| count > 0));
    batch.set(RemapFailure, count(": F").map(|count| count > 0));
}
