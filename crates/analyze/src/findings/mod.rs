//! What makes devices sick, slow or wasted, ranked: health first, and then the patterns.

pub(crate) mod causes;
mod patterns;
pub(crate) mod stragglers;
mod watch;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use xpulse_model::{CowStr, Finding, Severity, Snapshot, State, XidTopic};

use self::causes::CauseContext;
use self::patterns::PatternInput;
pub use self::patterns::{PATTERNS, Pattern};
use self::watch::LoadHistory;
use crate::health::{HealthEvaluator, Rule, finding_of, uses_switches};

const PROGRAM_FAULT: &str = "program_fault";

/// How long a pattern must last to be a finding.
#[derive(Clone, Copy, Debug)]
pub struct FindingDelays {
    pub brief: Duration,
    /// Longer than a checkpoint's dip, or a job's first steps.
    pub sustained: Duration,
    pub stuck: Duration,
    pub idle: Duration,
}

impl Default for FindingDelays {
    fn default() -> Self {
        let [brief, sustained, stuck, idle] = [2, 30, 120, 300].map(Duration::from_secs);
        Self { brief, sustained, stuck, idle }
    }
}

#[derive(Default)]
pub(crate) struct FindingDetector {
    patience: FindingDelays,
    /// By the devices' indices.
    watches: BTreeMap<u64, LoadHistory>,
    /// Since when each pattern has held.
    spells: BTreeMap<(u64, &'static str), Timestamp>,
}

impl FindingDetector {
    pub(crate) fn new(patience: FindingDelays) -> Self {
        Self { patience, ..Self::default() }
    }

    /// Completes `findings`, which are those of the node's own rules, and stores them in the snapshot.
    pub(crate) fn find(
        &mut self,
        snapshot: &mut Snapshot,
        mut findings: Vec<Finding>,
        evaluator: &HealthEvaluator,
        agent: Option<&Snapshot>,
    ) {
        findings.extend(self.of_devices(snapshot, evaluator));
        agent.into_iter().for_each(|agent| adopt_patterns(&mut findings, snapshot, agent));
        causes::link(&mut findings, &Live { snapshot, evaluator });
        for device in &mut snapshot.accelerators {
            let id = device.id().into();
            for reason in &mut device.health.reasons {
                let finding = findings
                    .iter()
                    .find(|it| it.code == reason.code && it.device_ids.contains(&id));
                reason.caused_by = finding.and_then(|it| it.caused_by.clone());
            }
            device.health.reasons.sort_by_key(|it| (Reverse(it.severity), it.caused_by.is_some()));
        }
        rank(&mut findings);
        snapshot.findings = findings;
    }

    fn of_devices(&mut self, snapshot: &Snapshot, evaluator: &HealthEvaluator) -> Vec<Finding> {
        let (mut findings, mut spells, now) = (Vec::new(), BTreeMap::new(), snapshot.time);
        let stragglers = stragglers::of(snapshot);
        for device in &snapshot.accelerators {
            let mut add = |finding| {
                findings.push(Finding { device_ids: vec![device.id().into()], ..finding })
            };
            let reasons = device.health.reasons.iter();
            let own = reasons.filter(|it| !Rule::named(&it.code).is_some_and(Rule::is_for_node));
            own.cloned().map(finding_of).for_each(&mut add);
            if let Some((evidence, action)) = evaluator.program_fault(device, now) {
                add(certain(PROGRAM_FAULT, Severity::Info, "a program's bug", evidence, action));
            }
            let watch = self.watches.entry(device.index()).or_default();
            watch.note(device, snapshot, self.patience.sustained);
            for pattern in PATTERNS.iter().filter(|_| device.state == State::Ok) {
                let key = (device.index(), pattern.code);
                let since = self.spells.get(&key).copied().unwrap_or(now);
                let view = PatternInput {
                    device,
                    snapshot,
                    watch,
                    since,
                    lag: stragglers.get(device.id()),
                };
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
        findings
    }
}

/// Adds the patterns that only the agent's longer watch could show.
fn adopt_patterns(findings: &mut Vec<Finding>, snapshot: &Snapshot, agent: &Snapshot) {
    for theirs in agent.findings.iter().filter(|it| Rule::named(&it.code).is_none()) {
        for id in &theirs.device_ids {
            let is_known =
                findings.iter().any(|own| own.code == theirs.code && own.device_ids.contains(id));
            if !is_known && snapshot.accelerator(id).is_some_and(|it| it.state == State::Ok) {
                findings.push(Finding { device_ids: vec![id.clone()], ..theirs.clone() });
            }
        }
    }
}

struct Live<'a> {
    snapshot: &'a Snapshot,
    evaluator: &'a HealthEvaluator,
}

impl CauseContext for Live<'_> {
    fn xid_topic(&self, finding: &Finding) -> Option<XidTopic> {
        let id = finding
            .device_ids
            .first()
            .filter(|_| ["xid", "xid_reset"].contains(&&*finding.code))?;
        self.evaluator.xid_topic(self.snapshot, id, finding.severity)
    }

    fn has_direct_links(&self) -> bool {
        !self.snapshot.accelerators.iter().any(uses_switches)
    }
}

/// Puts the worst first, and a cause before its effects. Those that say the same become one.
pub fn rank(findings: &mut Vec<Finding>) {
    findings.sort_by_cached_key(precedence);
    for finding in std::mem::take(findings) {
        let says_the_same = |known: &&mut Finding| {
            (&known.code, &known.evidence, &known.caused_by)
                == (&finding.code, &finding.evidence, &finding.caused_by)
        };
        match findings.iter_mut().find(says_the_same) {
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
    let position = codes.take_while(|&code| code != finding.code).count();
    (Reverse(finding.severity), finding.caused_by.is_some(), position)
}

fn certain<W: Into<CowStr>>(
    code: W,
    severity: Severity,
    summary: W,
    evidence: String,
    action: W,
) -> Finding {
    let [code, summary, action] = [code, summary, action].map(Into::into);
    Finding {
        code,
        severity,
        device_ids: Vec::new(),
        summary,
        evidence,
        action,
        heuristic: false,
        caused_by: None,
    }
}
