//! Findings as sentences and as rows.

use std::io;

use xpulse_model::{Finding, Severity, Snapshot};

use super::wrap;

/// For a log or a monitoring system, which wants one line.
pub(crate) fn line(finding: &Finding, snapshot: &Snapshot) -> String {
    let Finding { severity, code, evidence, action, .. } = finding;
    format!("{severity} {}: [{code}] {evidence} {action}", finding.subject(snapshot))
}

pub(crate) fn paragraph(
    rank: usize,
    severity: Severity,
    heading: &str,
    evidence: &str,
    action: &str,
) -> String {
    let severity =
        if severity == Severity::Info { String::new() } else { format!(" ({severity})") };
    wrap(&format!("{rank}. {heading}{severity}"), "", "   ")
        + &wrap(evidence, "   ", "   ")
        + &wrap(action, "   Next: ", "   ")
}

pub(crate) fn print_csv(findings: &[Finding], is_simulated: bool) -> io::Result<()> {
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
        is_simulated,
    )
}
