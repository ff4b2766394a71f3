//! `xpulse acknowledge`: declares the faults that have been logged so far to be over.

use std::thread;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use xpulse_analyze::{Acknowledgements, Rule};
use xpulse_collect::Selection;
use xpulse_model::{Cause, Finding, Snapshot, human};

use super::check;
use crate::analyst::{HealthFiles, REFRESH};
use crate::failure::{Failure, warn};
use crate::output;
use crate::settings::Settings;

pub(super) fn run(mut settings: Settings, device: Option<String>) -> Result<(), Failure> {
    if settings.collect.demo.is_some() {
        return Err(Failure::Usage("the faults of a demo cannot be acknowledged".into()));
    }
    if let Some(word) = device {
        settings.collect.devices = Selection(vec![word]);
        settings.filter.devices = settings.collect.devices.clone();
    }
    let (before, analyst) = check::read_devices(&settings)?;
    let acknowledgements = analyst.acknowledge(&before, settings.collect.devices.0.is_empty());
    save(&settings, acknowledgements, analyst.has_agent())?;
    drop(analyst);
    wait_for_agent(&settings);

    let (after, _) = check::read_devices(&settings)?;
    let remaining = faults(&after);
    let is_over = |it: &Cause| {
        let is_same = |other: &Finding| {
            other.code == it.finding.code && other.device_ids == it.finding.device_ids
        };
        !after.findings.iter().any(is_same)
    };
    let line = |start: &str, it: &Finding, snapshot: &Snapshot| {
        let line = format!("{start} {}: [{}] {}", it.subject(snapshot), it.code, it.evidence);
        format!("{}\n", human::printable(&line))
    };
    let mut text: String = faults(&before)
        .into_iter()
        .filter(is_over)
        .map(|it| line("Cleared:", it.finding, &before))
        .collect();
    if text.is_empty() {
        text += "There was no logged fault to clear.\n";
    }
    text.extend(remaining.iter().map(|it| line("Still present:", it.finding, &after)));
    Ok(output::print(&text)?)
}

fn faults(snapshot: &Snapshot) -> Vec<Cause<'_>> {
    Cause::group(snapshot.findings.iter().filter(|it| Rule::named(&it.code).is_some()))
}

fn save(
    settings: &Settings,
    acknowledgements: Acknowledgements,
    has_agent: bool,
) -> Result<(), Failure> {
    let files = HealthFiles::of(settings);
    let Err(error) =
        files.add_acknowledgements(&files.node_acknowledgements, acknowledgements.clone())
    else {
        return Ok(());
    };
    // The agent would not read this user's own file, and would go on reporting the fault.
    let Some(own) = files.own_acknowledgements.as_ref().filter(|_| !has_agent) else {
        let path = files.node_acknowledgements.display();
        return Err(Failure::Refused(format!(
            "{path} cannot be written ({}); run this command as root",
            error.kind()
        )));
    };
    files
        .add_acknowledgements(own, acknowledgements)
        .map_err(|error| Failure::Refused(format!("{}: {error}", own.display())))?;
    warn("this holds for your own commands only; run it as root to clear the faults for all users");
    Ok(())
}

/// Returns once the agent has judged the devices with the new file, so that a script can go on to `check`.
fn wait_for_agent(settings: &Settings) {
    let Some(agent) = settings.running_agent(settings.timeout) else { return };
    let (has_read_file, started) = (Timestamp::now() + REFRESH + REFRESH / 4, Instant::now());
    while agent.snapshot().is_ok_and(|it| it.time < has_read_file) {
        if started.elapsed() > settings.timeout.max(2 * REFRESH) {
            return warn("the agent will take this into account at its next reading");
        }
        thread::sleep(Duration::from_millis(200));
    }
}
