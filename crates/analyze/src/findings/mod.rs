//! What makes devices sick, slow or wasted, ranked: health first, and then the patterns.

mod patterns;
pub(crate) mod stragglers;
mod watch;

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use xpulse_model::{Finding, Reason, Severity, Snapshot, State, Words};

use self::patterns::View;
pub use self::patterns::{PATTERNS, Pattern};
use self::watch::Watch;
use crate::health::Examiner;

const PROGRAM_FAULT: &str = "program_fault";

/// How long a pattern must last to be a finding.
#[derive(Clone, Copy, Debug)]
pub struct Patience {
    pub brief: Duration,
    /// Longer than a checkpoint's dip, or a job's first steps.
    pub sustained: Duration,
    pub stuck: Duration,
    pub idle: Duration,
}

impl Default for Patience {
    fn default() -> Self {
        let [brief, sustained, stuck, idle] = [2, 30, 120, 300].map(Duration::from_secs);
        Self { brief, sustained, stuck, idle }
    }
}

#[derive(Default)]
pub(crate) struct Finder {
    patience: Patience,
    /// By the devices' indices.
    watches: BTreeMap<u64, Watch>,
    /// Since when each pattern has held.
    spells: BTreeMap<(u64, &'static str), Timestamp>,
}

impl Finder {
    pub(crate) fn new(patience: Patience) -> Self {
        Self { patience, ..Self::default() }
    }

    pub(crate) fn find(&mut self, snapshot: &Snapshot, examiner: &Examiner) -> Vec<Finding> {
        let (mut findings, mut spells, now) = (Vec::new(), BTreeMap::new(), snapshot.time);
        let stragglers = stragglers::of(snapshot);
        for device in &snapshot.accelerators {
            let mut add = |finding| {
                findings.push(Finding { device_ids: vec![device.id().into()], ..finding })
            };
            for reason in &device.health.reasons {
                let Reason { code, severity, title, evidence, action, .. } = reason.clone();
                add(certain(code, severity, title, evidence, action));
            }
            if let Some((evidence, action)) = examiner.program_fault(device, now) {
                add(certain(PROGRAM_FAULT, Severity::Info, "a program's bug", evidence, action));
            }
            let watch = self.watches.entry(device.index()).or_default();
            watch.note(device, snapshot, self.patience.sustained);
            for pattern in PATTERNS.iter().filter(|_| device.state == State::Ok) {
                let key = (device.index(), pattern.code);
                let since = self.spells.get(&key).copied().unwrap_or(now);
                let view =
                    View { device, snapshot, watch, since, lag: stragglers.get(device.id()) };
                let Some(evidence) = (pattern.check)(&view) else { continue };
                spells.insert(key, since);
                if now.duration_since(since).unsigned_abs() >= (pattern.needs)(&self.patience) {
                    let finding = certain(
                        pattern.code,
                        pattern.severity_in(&view),
                        pattern.summary,
                        evidence,
                        pattern.action,
                    );
                    add(Finding { heuristic: pattern.is_heuristic, ..finding });
                }
            }
        }
        self.spells = spells;
        rank(&mut findings);
        findings
    }
}

/// Puts the worst first, and a cause before its effects. Those that say the same become one.
pub fn rank(findings: &mut Vec<Finding>) {
    findings.sort_by_cached_key(precedence);
    for finding in std::mem::take(findings) {
        match findings
            .iter_mut()
            .find(|known| (&known.code, &known.evidence) == (&finding.code, &finding.evidence))
        {
            Some(known) => known.device_ids.extend(finding.device_ids),
            None => findings.push(finding),
        }
    }
}

pub(crate) fn precedence(finding: &Finding) -> impl Ord + use<> {
    let codes = crate::RULES
        .iter()
        .map(|it| it.code)
        .chain([PROGRAM_FAULT])
        .chain(PATTERNS.iter().map(|it| it.code));
    (std::cmp::Reverse(finding.severity), codes.take_while(|&code| code != finding.code).count())
}

fn certain<W: Into<Words>>(
    code: W,
    severity: Severity,
    summary: W,
    evidence: String,
    action: W,
) -> Finding {
    let [code, summary, action] = [code, summary, action].map(Into::into);
    Finding { code, severity, device_ids: Vec::new(), summary, evidence, action, heuristic: false }
}
