//! Redacts findings from the history, which keeps their sentences but not the jobs that they name.

use std::collections::BTreeMap;

use xpulse_model::Process;
use xpulse_model::history::{HistoryRange, ProcessSpan, RecordKind};

/// Replaces the evidence of each finding that can name a job, unless `may_be_named` accepts every
/// process that the evidence could be about.
///
/// The stored evidence is from the end of the finding, so it names a process that held the device
/// at that time. If those processes are not all known, the evidence is replaced.
pub(crate) fn replace_unless(
    range: &mut HistoryRange,
    replacement: &str,
    may_be_named: impl Fn(&Process) -> bool,
) {
    let has_all_processes = !range.truncated && !range.damaged.contains(&RecordKind::Processes);
    let mut by_device = BTreeMap::<&str, Vec<&ProcessSpan>>::new();
    for span in &range.holdings {
        by_device.entry(&span.device_id).or_default().push(span);
    }
    for span in range.findings.iter_mut().filter(|it| it.finding.can_name_a_job()) {
        let end = span.until;
        let on_devices = span.finding.device_ids.iter().filter_map(|id| by_device.get(&**id));
        let mut holders =
            on_devices.flatten().filter(|it| (it.since..=it.until).contains(&end)).peekable();
        let is_safe = has_all_processes
            && end <= range.until
            && holders.peek().is_some()
            && holders.all(|it| may_be_named(&it.process));
        if !is_safe {
            span.finding.evidence = replacement.into();
        }
    }
}
