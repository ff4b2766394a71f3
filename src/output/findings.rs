//! Findings as sentences and as rows.

use std::io;

use xpulse_model::{Finding, Severity, Snapshot};

use super::wrap;

/// For a log or a monitoring system, which wants one line.
pub(crate) fn line(finding: &Finding, snapshot: &Snapshot) -> String {
    let Finding { severity, code, evidence, action, .. } = finding;
    format!("{severity} {}: [{code}] {evidence} {action}", finding.subject(snapshot))
}

pub(crate) fn paragraph(rank: usize, finding: &Finding, snapshot: &Snapshot) -> String {
    let severity = if finding.severity == Severity::Info {
        String::new()
    } else {
        format!(" ({})", finding.severity)
    };
    let heading = format!("{rank}. {}: {}{severity}", finding.subject(snapshot), finding.summary);
    wrap(&heading, "", "   ")
        + &wrap(&finding.evidence, "   ", "   ")
        + &wrap(&finding.action, "   Next: ", "   ")
}

pub(crate) fn print_csv(findings: &[Finding]) -> io::Result<()> {
    let row = |it: &Finding| {
        [
            it.severity.name().into(),
            it.code.to_string(),
            it.device_ids.join("|"),
            it.evidence.clone(),
            it.action.to_string(),
        ]
    };
    super::print_csv(
        ["severity", "code", "device_ids", "evidence", "action"],
        findings.iter().map(row),
    )
}
