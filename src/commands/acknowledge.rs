//! `xpulse acknowledge`: clears the faults that have been logged so far.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use xpulse_analyze::{Acknowledgements, Rule};
use xpulse_collect::Selection;
use xpulse_model::{Cause, Finding, Snapshot, human};
use xpulse_monitor::{FirstSnapshot, HealthFiles, REFRESH_INTERVAL, Snapshots};

use crate::failure::Failure;
use crate::messages::warn;
use crate::output;
use crate::settings::{Settings, new_monitor};

pub(crate) fn run(mut settings: Settings, device: Option<String>) -> Result<(), Failure> {
    if settings.config.collect.demo.is_some() {
        return Err(Failure::usage("the faults of a demo cannot be acknowledged"));
    }
    if let Some(name) = device {
        settings.config.select_devices(Selection(vec![name]));
    }
    // As in `check`, a Slurm job sees the whole node.
    settings.config.filter.allocation = None;
    let (before, snapshots) = read_devices(&settings)?;
    let includes_node = settings.config.collect.devices.0.is_empty();
    save(&settings, snapshots.acknowledge(&before, includes_node), snapshots.has_local_agent())?;
    drop(snapshots);
    wait_for_agent(&settings);

    let (after, _) = read_devices(&settings)?;
    let remaining = faults(&after);
    let is_cleared = |it: &Cause| {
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
        .filter(is_cleared)
        .map(|it| line("Cleared:", it.finding, &before))
        .collect();
    if text.is_empty() {
        text += "There was no logged fault to clear.\n";
    }
    text.extend(remaining.iter().map(|it| line("Still present:", it.finding, &after)));
    Ok(output::print(&text)?)
}

fn read_devices(settings: &Settings) -> Result<(Arc<Snapshot>, Snapshots), Failure> {
    let monitor = new_monitor(settings.config.clone().one_shot());
    let mut snapshots = monitor.snapshots_with(FirstSnapshot::WithinTimeout)?;
    Ok((snapshots.require_next()?, snapshots))
}

fn faults(snapshot: &Snapshot) -> Vec<Cause<'_>> {
    Cause::group(snapshot.findings.iter().filter(|it| Rule::named(&it.code).is_some()))
}

fn save(
    settings: &Settings,
    acknowledgements: Acknowledgements,
    has_agent: bool,
) -> Result<(), Failure> {
    let files = HealthFiles::new(&settings.config);
    let Err(error) =
        files.add_acknowledgements(&files.node_acknowledgements, acknowledgements.clone())
    else {
        return Ok(());
    };
    // The agent would not read this user's own file, and would go on reporting the fault.
    let Some(own) = files.own_acknowledgements.as_ref().filter(|_| !has_agent) else {
        let path = files.node_acknowledgements.display();
        return Err(Failure::Runtime(format!(
            "{path} cannot be written ({}); run this command as root",
            error.kind()
        )));
    };
    files
        .add_acknowledgements(own, acknowledgements)
        .map_err(|error| Failure::Runtime(format!("{}: {error}", own.display())))?;
    warn(
        "the faults are cleared for your own commands only. Run this as root to clear them for all users",
    );
    Ok(())
}

/// Returns once the agent has read the new file, so that a script can run `check` next.
fn wait_for_agent(settings: &Settings) {
    let Some(agent) = settings.config.running_agent(settings.config.timeout) else { return };
    let file_is_read_by = Timestamp::now() + REFRESH_INTERVAL + REFRESH_INTERVAL / 4;
    let started = Instant::now();
    while agent.snapshot().is_ok_and(|it| it.time < file_is_read_by) {
        if started.elapsed() > settings.config.timeout.max(2 * REFRESH_INTERVAL) {
            return warn("the agent will take this into account at its next reading");
        }
        thread::sleep(Duration::from_millis(200));
    }
}
