//! `xpulse why`: watches for a moment, and says what limits the devices.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;
use xpulse_analyze::PATTERNS;
use xpulse_collect::{Options, Selection, Supervisor};
use xpulse_model::{Cause, Finding, HealthStatus, Snapshot, Totals, human};

use super::snapshot::DEFAULT_WINDOW;
use crate::failure::Failure;
use crate::filter::Filter;
use crate::origin::{Origin, Remote};
use crate::output::{self, Format};
use crate::settings::Settings;

#[derive(Serialize)]
struct Report<'a> {
    schema: &'static str,
    simulated: bool,
    /// Null where an agent has been watching.
    window_s: Option<f64>,
    findings: &'a [Finding],
    /// The seconds that each finding needs, of those that need longer than the window.
    needs_longer: Vec<Need>,
    totals: Totals,
}

#[derive(Serialize)]
struct Need {
    code: &'static str,
    window_s: f64,
}

/// The findings, and how long they were watched for: `None` by an agent, which has no limit.
type Watched = (Arc<Snapshot>, Option<Duration>);

fn watch(settings: &Settings, filter: &Filter, window: Duration) -> Result<Watched, Failure> {
    // The other devices are read too, since a straggler shows only beside them.
    let interval = (window / 15).clamp(Duration::from_millis(200), Duration::from_secs(1));
    let options = Options {
        interval,
        devices: Selection::default(),
        first_answer: settings.timeout,
        ..settings.collect.clone()
    };
    let (mut supervisor, mut analyzer) = (Supervisor::new(options)?, settings.analyzer());
    let first = supervisor.read_all(true, settings.timeout);
    super::check_selection(&first, &filter.devices)?;
    let started = Instant::now();
    analyzer.take_baseline(first);
    while started.elapsed() < window {
        analyzer.take_baseline(supervisor.next_interval());
    }
    let snapshot = analyzer.complete(supervisor.recount(DEFAULT_WINDOW));
    Ok((filter.apply(snapshot), (!analyzer.has_agent()).then_some(window)))
}

/// Of a recording, all that was found at any time in it, each with its last evidence.
fn gather(origin: &Origin, filter: &Filter, window: Duration) -> Result<Watched, Failure> {
    let (mut last, mut start, mut found) = (Snapshot::default(), None, BTreeMap::new());
    let mut watched = Duration::ZERO;
    origin.each(|snapshot| {
        for finding in &snapshot.findings {
            let each: Vec<_> = finding.device_ids.iter().map(|id| vec![id.clone()]).collect();
            for device_ids in if each.is_empty() { vec![Vec::new()] } else { each } {
                found.insert(
                    (device_ids.clone(), finding.code.clone()),
                    Finding { device_ids, ..finding.clone() },
                );
            }
        }
        watched = snapshot.time.duration_since(*start.get_or_insert(snapshot.time)).unsigned_abs();
        last = snapshot;
        Ok(match origin {
            Origin::Replay(_) => true,
            Origin::Remote(remote) => matches!(remote, Remote::Ssh(_)) && watched < window,
        })
    })?;
    last.findings = found.into_values().collect();
    let index = |it: &Finding| {
        last.accelerators
            .iter()
            .position(|device| it.device_ids.iter().any(|id| **id == *device.id()))
    };
    last.findings.sort_by_cached_key(index);
    xpulse_analyze::link_causes(&mut last.findings);
    xpulse_analyze::rank(&mut last.findings);
    let is_agent = matches!(origin, Origin::Remote(Remote::Agent(_)));
    Ok((super::chosen(last, filter)?, (!is_agent).then_some(watched)))
}

pub(super) fn run(
    settings: &Settings,
    device: Option<String>,
    window: Duration,
    format: Format,
) -> Result<(), Failure> {
    let devices = device.map_or(settings.collect.devices.clone(), |word| Selection(vec![word]));
    let allocation = settings.filter.allocation.clone().filter(|_| devices.0.is_empty());
    let filter = Filter { devices, allocation, ..settings.filter.clone() };
    let (snapshot, watched) = match &settings.origin {
        Some(origin) => gather(origin, &filter, window)?,
        None => watch(settings, &filter, window)?,
    };

    let needs = PATTERNS
        .iter()
        .map(|pattern| (pattern, (pattern.needs)(&settings.patience)))
        .filter(|need| watched.is_some_and(|watched| need.1 >= watched));
    let totals = Totals::of(&snapshot);
    Ok(match format {
        Format::Csv => output::findings::print_csv(&snapshot.findings, snapshot.node.simulated),
        Format::Json => output::print_json(&Report {
            schema: "xpulse.why/v1",
            simulated: snapshot.node.simulated,
            window_s: watched.map(|it| it.as_secs_f64()),
            findings: &snapshot.findings,
            needs_longer: needs
                .map(|(pattern, time)| Need { code: pattern.code, window_s: time.as_secs_f64() })
                .collect(),
            totals,
        }),
        Format::Text => {
            let mut text = String::from(if snapshot.node.simulated { "SIMULATED\n\n" } else { "" });
            for (rank, Cause { finding, effects }) in (1..).zip(Cause::group(&snapshot.findings)) {
                let heading = |it: &Finding| format!("{}: {}", it.subject(&snapshot), it.summary);
                let Finding { severity, evidence, action, .. } = finding;
                text += &output::findings::paragraph(
                    rank,
                    *severity,
                    &heading(finding),
                    evidence,
                    action,
                );
                text.extend(
                    effects.iter().map(|it| output::findings::effect(&heading(it), &it.evidence)),
                );
                text += "\n";
            }
            let mut say = |line: String| text += &output::wrap(&line, "", "  ");
            match (snapshot.accelerators.is_empty(), snapshot.findings.is_empty()) {
                (true, _) => say("There is no device to look at; xpulse doctor says why.".into()),
                (_, true) => say(format!(
                    "Nothing was found {}.",
                    watched.map_or("by the agent".into(), |it| format!("in {}", human::span(it)))
                )),
                _ => {}
            }
            for device in
                snapshot.accelerators.iter().filter(|it| it.health.status == HealthStatus::Unknown)
            {
                say(format!(
                    "The health of {} could not be checked. {}",
                    device.title(),
                    device.state_detail.as_deref().unwrap_or_default()
                ));
            }
            xpulse_analyze::gaps(&snapshot).into_iter().for_each(&mut say);
            if !snapshot.accelerators.is_empty() {
                say(format!("Devices: {totals}."));
                let needs: Vec<_> = needs
                    .map(|(pattern, time)| format!("{} ({})", pattern.summary, human::span(time)))
                    .collect();
                if !needs.is_empty() {
                    let longer = if matches!(settings.origin, Some(Origin::Replay(_))) {
                        "recording"
                    } else {
                        "--window"
                    };
                    say(format!("These need a longer {longer}: {}.", needs.join(", ")));
                }
            }
            output::print(&text)
        }
    }?)
}
