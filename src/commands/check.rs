//! `xpulse check`: a gate for schedulers, with the exit codes of Nagios.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use xpulse_collect::{Options, Supervisor};
use xpulse_model::{
    Accelerator, Cause, Collector, CollectorStatus, DeviceMetric, Finding, Health, HealthStatus,
    Severity, Snapshot, State, human, summary,
};

use super::snapshot::DEFAULT_WINDOW;
use crate::analyst::Analyst;
use crate::failure::{Failure, choose};
use crate::filter::Filter;
use crate::output::{self, Format};
use crate::settings::Settings;

/// What is kept back of the timeout, for the second reading and for ending the workers.
const RESERVE: Duration = Duration::from_millis(400);
const TOO_FEW: &str = "missing_devices";
const EXPLAIN_TOO_FEW: [&str; 3] = ["driver_failed", "start_failed", "device_missing"];

#[derive(clap::Args)]
pub(crate) struct CheckArgs {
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

pub(crate) fn code(word: &str) -> Result<&'static str, String> {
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
    /// What the verdict leaves out for the devices that were checked.
    not_checked: Vec<String>,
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
    match &settings.origin {
        Some(origin) => super::chosen(origin.latest()?, &settings.filter),
        None => Ok(read_devices(settings)?.0),
    }
}

/// Reads this machine within the timeout, whatever its drivers do.
pub(super) fn read_devices(settings: &Settings) -> Result<(Arc<Snapshot>, Analyst), Failure> {
    let patience = (settings.timeout * 9 / 10).saturating_sub(RESERVE).max(settings.timeout / 2);
    let mut supervisor =
        Supervisor::new(Options { first_answer: patience, ..settings.one_shot() })?;
    supervisor.end_by(patience + DEFAULT_WINDOW);
    let (mut analyzer, first) = (settings.analyzer(), supervisor.read_all(false, patience));
    super::check_selection(&first, &settings.collect.devices)?;
    analyzer.take_baseline(first);
    let snapshot = analyzer.complete(supervisor.recount(DEFAULT_WINDOW));
    Ok((Filter { allocation: None, ..settings.filter.clone() }.apply(snapshot), analyzer))
}

/// Returns the exit code.
pub(super) fn run(settings: &Settings, args: &CheckArgs, format: Format) -> Result<u8, Failure> {
    let snapshot = read(settings)?;
    let report = judge(&snapshot, args);
    // A reader that has gone away must not turn a failure into a success.
    _ = match format {
        Format::Json => output::print_json(&report),
        Format::Csv => output::findings::print_csv(&report.reasons, report.simulated),
        Format::Text => {
            let causes = Cause::group(&report.reasons);
            let reasons = causes.iter().flat_map(|it| output::findings::lines(it, &snapshot));
            let lines = [report.summary.clone()]
                .into_iter()
                .chain(reasons)
                .chain(report.obstacles.iter().chain(&report.not_checked).cloned());
            output::print(
                &lines.map(|line| format!("{}\n", human::printable(&line))).collect::<String>(),
            )
        }
    };
    Ok(report.exit_code)
}

fn drivers(snapshot: &Snapshot) -> impl Iterator<Item = &Collector> {
    snapshot
        .collectors
        .iter()
        .filter(|it| xpulse_collect::driver_names().any(|name| name == it.name))
}

fn is_starting(driver: &Collector) -> bool {
    matches!(driver.status, CollectorStatus::Starting | CollectorStatus::Unresponsive)
}

/// While a driver has not started, its cards have not been asked anything.
fn asked_devices(snapshot: &Snapshot) -> Vec<&Accelerator> {
    let is_waiting = drivers(snapshot).any(is_starting);
    let was_asked =
        |it: &&Accelerator| !is_waiting || it.readings[DeviceMetric::VendorIndex].is_ok();
    snapshot.accelerators.iter().filter(was_asked).collect()
}

/// The findings of health, the worst first, without those that the gate leaves out.
fn reasons(snapshot: &Snapshot, devices: &[&Accelerator], args: &CheckArgs) -> Vec<Finding> {
    let was_asked = |it: &Finding| {
        devices.iter().any(|device| it.device_ids.iter().any(|id| **id == *device.id()))
    };
    let is_reason = |it: &&Finding| {
        code(&it.code).is_ok()
            && !args.ignore.contains(&&*it.code)
            && (!it.is_of_state() || was_asked(it))
    };
    let mut reasons: Vec<_> = snapshot.findings.iter().filter(is_reason).cloned().collect();
    xpulse_analyze::link_causes(&mut reasons);
    xpulse_analyze::rank(&mut reasons);

    let present = devices.iter().filter(|device| device.state != State::Inaccessible).count();
    if let Some(expected) =
        args.expect_devices.filter(|&it| present < it && !drivers(snapshot).any(is_starting))
    {
        let cause = reasons
            .iter()
            .find(|it| EXPLAIN_TOO_FEW.contains(&&*it.code) && it.caused_by.is_none());
        let too_few = Finding {
            code: TOO_FEW.into(),
            severity: Severity::Critical,
            device_ids: Vec::new(),
            summary: "too few devices".into(),
            evidence: format!("{present} of {expected} devices can be reached."),
            action: "Compare with lspci, read dmesg and reboot.".into(),
            heuristic: false,
            caused_by: cause.map(|it| it.code.clone()),
            named_job: None,
        };
        let critical = reasons.iter().take_while(|it| it.severity == Severity::Critical).count();
        reasons.insert(if too_few.caused_by.is_some() { critical } else { 0 }, too_few);
    }
    reasons
}

fn judge<'a>(snapshot: &'a Snapshot, args: &CheckArgs) -> Report<'a> {
    let devices = asked_devices(snapshot);
    let reasons = reasons(snapshot, &devices, args);
    let is_reason = |driver: &Collector| {
        driver.is_broken && reasons.iter().any(|it| it.is_of_collector(snapshot))
    };
    let failing =
        drivers(snapshot).filter(|it| (it.status.is_fault() || is_starting(it)) && !is_reason(it));
    let mut obstacles: Vec<_> = failing
        .map(|it| format!("{}: {} {}", it.name, it.message, it.cure.as_deref().unwrap_or_default()))
        .collect();
    let has_failing_driver = !obstacles.is_empty();
    let (late, in_time): (Vec<&Accelerator>, _) =
        devices.iter().partition(|it| it.has_late_counters());
    obstacles.extend(late.iter().map(|it| {
        format!(
            "{} was checked only in part: a driver call has not returned in time. Look in dmesg.",
            it.title()
        )
    }));
    let (unchecked, checked): (Vec<_>, Vec<_>) =
        in_time.into_iter().partition(|it| it.health.status == HealthStatus::Unknown);
    // The history may hold a fault that nothing else could show.
    let misses_faults = snapshot.history_error.is_some() && summary::misses_logged_faults(snapshot);

    let (status, exit_code) = match reasons.first().map(|worst| worst.severity) {
        Some(Severity::Critical) => (HealthStatus::Critical, 2),
        _ if checked.is_empty() || !obstacles.is_empty() || misses_faults => {
            (HealthStatus::Unknown, 3)
        }
        Some(_) => (HealthStatus::Warning, u8::from(args.fail_on == Severity::Warning)),
        None => (HealthStatus::Ok, 0),
    };
    let gist = match (status, &Cause::group(&reasons)[..]) {
        (HealthStatus::Unknown, _) if has_failing_driver => "a driver does not work; ".into(),
        (_, []) if snapshot.accelerators.is_empty() => {
            "no accelerator was found, and xpulse doctor says why; ".into()
        }
        (HealthStatus::Unknown, _) if misses_faults => {
            "neither the kernel log nor the history can be read; ".into()
        }
        (HealthStatus::Unknown, _) | (_, []) => String::new(),
        (_, [Cause { finding: worst, .. }, others @ ..]) => {
            let more = if others.is_empty() {
                String::new()
            } else {
                format!(", and {} more", others.len())
            };
            format!("{}: {}{more}; ", worst.subject(snapshot), worst.summary)
        }
    };
    obstacles.extend(unchecked.iter().map(|it| {
        let why = it.state_detail.as_deref().unwrap_or("Its driver tells nothing of its health.");
        format!("{} was not checked. {why}", it.title())
    }));
    let label = if snapshot.node.simulated { " (simulated)" } else { "" };
    let all = human::count(snapshot.accelerators.len(), "device", "devices");
    let device = |it: &'a Accelerator| Device {
        id: it.id(),
        index: it.index(),
        state: it.state,
        health: &it.health,
    };
    Report {
        schema: "xpulse.check/v1",
        simulated: snapshot.node.simulated,
        status,
        exit_code,
        summary: format!(
            "{}: {gist}{} of {all} checked{label}",
            status.name().to_uppercase(),
            checked.len()
        ),
        reasons,
        obstacles,
        not_checked: xpulse_analyze::gaps(snapshot),
        devices: snapshot.accelerators.iter().map(device).collect(),
    }
}
