//! Findings as sentences and as rows.

use std::io;

use xpulse_model::{Cause, Finding, Severity, Snapshot};

use super::wrap;

/// Returns one line for a cause and one for each effect, as logs and monitoring systems expect.
pub(crate) fn lines(cause: &Cause, snapshot: &Snapshot) -> Vec<String> {
    let Finding { severity, code, evidence, action, .. } = cause.finding;
    let first =
        format!("{severity} {}: [{code}] {evidence} {action}", cause.finding.subject(snapshot));
    let effect = |it: &&Finding| {
        format!("  effect on {}: [{}] {}", it.subject(snapshot), it.code, it.evidence)
    };
    [first].into_iter().chain(cause.effects.iter().map(effect)).collect()
}

/// Formats an effect, to be printed under the paragraph of its cause.
pub(crate) fn effect(heading: &str, evidence: &str) -> String {
    wrap(&format!("{heading}. {evidence}"), "   Effect: ", "     ")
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
            it.caused_by.as_deref().unwrap_or_default().into(),
        ]
    };
    super::print_csv(
        ["severity", "code", "device_ids", "evidence", "action", "caused_by"],
        findings.iter().map(row),
        is_simulated,
    )
}
