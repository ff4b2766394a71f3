//! `xpulse check`: a gate for schedulers, with the exit codes of Nagios.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use xpulse_collect::{Options, Supervisor};
use xpulse_model::{
    Accelerator, CollectorStatus, DeviceMetric, Finding, Health, HealthStatus, Severity, Snapshot,
    State, human,
};

use super::snapshot::DEFAULT_WINDOW;
use crate::analyst::add_agents_findings;
use crate::failure::{Failure, choose};
use crate::filter::Filter;
use crate::output::{self, Format};
use crate::settings::Settings;

/// What is kept back of the timeout, for the second reading and for ending the workers.
const RESERVE: Duration = Duration::from_millis(400);
const TOO_FEW: &str = "missing_devices";

#[derive(clap::Args)]
pub(crate) struct Gate {
    /// Fewer devices than this is critical
    #[arg(long, value_name = "N")]
    expect_devices: Option<usize>,
    /// Leave out the reasons with these codes
    #[arg(long, value_name = "CODE", value_delimiter = ',', value_parser = code)]
    ignore: Vec<&'static str>,
    /// warning, or critical to exit with 0 on warnings
    #[arg(long, value_name = "LEVEL", value_parser = level, default_value = "warning")]
    fail_on: Severity,
}

fn code(word: &str) -> Result<&'static str, String> {
    choose("code", word, xpulse_analyze::RULES.iter().map(|rule| (rule.code, rule.code)))
}

fn level(word: &str) -> Result<Severity, String> {
    choose(
        "level",
        word,
        [Severity::Warning, Severity::Critical].map(|level| (level.name(), level)),
    )
}

#[derive(Serialize)]
struct Report<'a> {
    schema: &'static str,
    simulated: bool,
    status: HealthStatus,
    exit_code: u8,
    summary: String,
    reasons: Vec<Finding>,
    /// Why something could not be checked at all.
    obstacles: Vec<String>,
    devices: Vec<Device<'a>>,
}

#[derive(Serialize)]
struct Device<'a> {
    id: &'a str,
    index: u64,
    state: State,
    health: &'a Health,
}

fn read(settings: &Settings) -> Result<Arc<Snapshot>, Failure> {
    if let Some(origin) = &settings.origin {
        return super::chosen(origin.latest()?, &settings.filter);
    }
    // A tenth is for an agent's answer.
    let patience = (settings.timeout * 9 / 10).saturating_sub(RESERVE).max(settings.timeout / 2);
    let mut supervisor =
        Supervisor::new(Options { first_answer: patience, ..settings.one_shot() })?;
    supervisor.end_by(patience + DEFAULT_WINDOW);
    let (mut analyzer, first) = (settings.analyzer(), supervisor.read_all(false, patience));
    super::check_selection(&first, &settings.collect.devices)?;
    analyzer.take_baseline(first);
    let mut snapshot = analyzer.complete(supervisor.recount(DEFAULT_WINDOW));
    add_agents_findings(&mut snapshot, settings);
    Ok(Filter { allocation: None, ..settings.filter.clone() }.apply(snapshot))
}

/// Returns the exit code.
pub(super) fn run(settings: &Settings, gate: &Gate, format: Format) -> Result<u8, Failure> {
    let snapshot = read(settings)?;
    let report = judge(&snapshot, gate);
    // A reader that has gone away must not turn a failure into a success.
    _ = match format {
        Format::Json => output::print_json(&report),
        Format::Csv => output::findings::print_csv(&report.reasons, report.simulated),
        Format::Text => {
            let reasons = report.reasons.iter().map(|it| output::findings::line(it, &snapshot));
            let lines = [report.summary.clone()]
                .into_iter()
                .chain(reasons)
                .chain(report.obstacles.iter().cloned());
            output::print(
                &lines.map(|line| format!("{}\n", human::printable(&line))).collect::<String>(),
            )
        }
    };
    Ok(report.exit_code)
}

fn judge<'a>(snapshot: &'a Snapshot, gate: &Gate) -> Report<'a> {
    let drivers = || {
        snapshot
            .collectors
            .iter()
            .filter(|it| xpulse_collect::driver_names().any(|name| name == it.name))
    };
    let is_starting = drivers()
        .any(|it| matches!(it.status, CollectorStatus::Starting | CollectorStatus::Unresponsive));
    // While a driver has not started, its cards have not been asked anything.
    let was_asked =
        |device: &&Accelerator| !is_starting || device.readings[DeviceMetric::VendorIndex].is_ok();
    let devices: Vec<_> = snapshot.accelerators.iter().filter(was_asked).collect();

    let is_reason = |it: &&Finding| {
        code(&it.code).is_ok()
            && !gate.ignore.contains(&&*it.code)
            && devices.iter().any(|device| it.device_ids.iter().any(|id| **id == *device.id()))
    };
    let mut reasons: Vec<_> = snapshot.findings.iter().filter(is_reason).cloned().collect();
    let broken =
        drivers().filter(|it| it.status.is_fault() || it.status == CollectorStatus::Starting);
    let mut obstacles: Vec<_> = broken
        .map(|it| format!("{}: {} {}", it.name, it.message, it.cure.as_deref().unwrap_or_default()))
        .collect();
    let has_broken_driver = !obstacles.is_empty();
    obstacles.extend(devices.iter().filter(|it| it.has_late_counters()).map(|it| {
        format!(
            "{} was checked only in part: a driver call has not returned in time. Look in dmesg.",
            it.title()
        )
    }));
    let present = devices.iter().filter(|device| device.state != State::Inaccessible).count();
    if let Some(expected) =
        gate.expect_devices.filter(|&expected| present < expected && !has_broken_driver)
    {
        let (evidence, action) = (
            format!("{present} of {expected} devices can be reached."),
            "Compare with lspci, read dmesg and reboot.",
        );
        let [code, summary, action] = [TOO_FEW, "too few devices", action].map(Into::into);
        reasons.insert(
            0,
            Finding {
                code,
                severity: Severity::Critical,
                device_ids: Vec::new(),
                summary,
                evidence,
                action,
                heuristic: false,
            },
        );
    }
    let unchecked: Vec<_> = devices
        .iter()
        .filter(|it| it.health.status == HealthStatus::Unknown && !it.has_late_counters())
        .collect();
    let checked = devices.iter().filter(|it| !it.has_late_counters()).count() - unchecked.len();

    let (status, exit_code) = match reasons.first().map(|worst| worst.severity) {
        Some(Severity::Critical) => (HealthStatus::Critical, 2),
        _ if checked == 0 || !obstacles.is_empty() => (HealthStatus::Unknown, 3),
        Some(_) => (HealthStatus::Warning, u8::from(gate.fail_on == Severity::Warning)),
        None => (HealthStatus::Ok, 0),
    };
    let gist = match (status, reasons.first()) {
        (HealthStatus::Unknown, _) if has_broken_driver => "a driver does not work; ".into(),
        _ if snapshot.accelerators.is_empty() && reasons.is_empty() => {
            "no accelerator was found, and xpulse doctor says why; ".into()
        }
        (HealthStatus::Unknown, _) | (_, None) => String::new(),
        (_, Some(worst)) if reasons.len() == 1 => {
            format!("{}: {}; ", worst.subject(snapshot), worst.summary)
        }
        (_, Some(worst)) => format!(
            "{}: {}, and {} more; ",
            worst.subject(snapshot),
            worst.summary,
            reasons.len() - 1
        ),
    };
    let label = if snapshot.node.simulated { " (simulated)" } else { "" };
    let all = human::count(snapshot.accelerators.len(), "device", "devices");
    obstacles.extend(unchecked.iter().map(|it| {
        format!(
            "{} was not checked. {}",
            it.title(),
            it.state_detail.as_deref().unwrap_or("Its driver tells nothing of its health.")
        )
    }));
    Report {
        schema: "xpulse.check/v1",
        simulated: snapshot.node.simulated,
        status,
        exit_code,
        summary: format!(
            "{}: {gist}{checked} of {all} checked{label}",
            status.name().to_uppercase()
        ),
        reasons,
        obstacles,
        devices: snapshot
            .accelerators
            .iter()
            .map(|it| Device {
                id: it.id(),
                index: it.index(),
                state: it.state,
                health: &it.health,
            })
            .collect(),
    }
}
