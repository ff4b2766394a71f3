//! `xpulse why`: watches for a moment, and says what limits the devices.

use std::time::{Duration, Instant};

use serde::Serialize;
use xpulse_analyze::PATTERNS;
use xpulse_collect::{Options, Selection, Supervisor};
use xpulse_model::{Finding, HealthStatus, Totals, human};

use super::snapshot::DEFAULT_WINDOW;
use crate::failure::Failure;
use crate::filter::Filter;
use crate::output::{self, Format};
use crate::settings::Settings;

#[derive(Serialize)]
struct Report<'a> {
    schema: &'static str,
    simulated: bool,
    window_s: f64,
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

pub(super) fn run(
    settings: &Settings,
    device: Option<String>,
    window: Duration,
    format: Format,
) -> Result<(), Failure> {
    // The other devices are read too, since a straggler shows only beside them.
    let devices = device.map_or(settings.collect.devices.clone(), |word| Selection(vec![word]));
    let allocation = settings.filter.allocation.clone().filter(|_| devices.0.is_empty());
    let filter = Filter { devices, allocation, ..settings.filter.clone() };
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
    let snapshot = filter.apply(analyzer.complete(supervisor.recount(DEFAULT_WINDOW)));

    let needs = PATTERNS
        .iter()
        .map(|pattern| (pattern, (pattern.needs)(&settings.patience)))
        .filter(|need| need.1 >= window);
    let totals = Totals::of(&snapshot);
    Ok(match format {
        Format::Csv => output::findings::print_csv(&snapshot.findings),
        Format::Json => output::print_json(&Report {
            schema: "xpulse.why/v1",
            simulated: snapshot.node.simulated,
            window_s: window.as_secs_f64(),
            findings: &snapshot.findings,
            needs_longer: needs
                .map(|(pattern, time)| Need { code: pattern.code, window_s: time.as_secs_f64() })
                .collect(),
            totals,
        }),
        Format::Text => {
            let mut text = String::from(if snapshot.node.simulated { "SIMULATED\n\n" } else { "" });
            text.extend(
                (1..)
                    .zip(&snapshot.findings)
                    .map(|(rank, it)| output::findings::paragraph(rank, it, &snapshot) + "\n"),
            );
            let mut say = |line: String| text += &output::wrap(&line, "", "  ");
            match (snapshot.accelerators.is_empty(), snapshot.findings.is_empty()) {
                (true, _) => say("There is no device to look at; xpulse doctor says why.".into()),
                (_, true) => say(format!("Nothing was found in {}.", human::span(window))),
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
            if !snapshot.accelerators.is_empty() {
                say(format!("Devices: {totals}."));
                let needs: Vec<_> = needs
                    .map(|(pattern, time)| format!("{} ({})", pattern.summary, human::span(time)))
                    .collect();
                if !needs.is_empty() {
                    say(format!("These need a longer --window: {}.", needs.join(", ")));
                }
            }
            output::print(&text)
        }
    }?)
}
