//! Takes out what a reader may not know.

use std::collections::BTreeSet;

use xpulse_model::history::HistoryRange;
use xpulse_model::{
    Event, EventKind, FilesystemMetric, Finding, JobMetric, Missing, Owner, Process, ProcessMetric,
    Snapshot,
};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum AccessLevel {
    /// Anybody who reaches the port. Gets no name of a process or a user.
    Anonymous,
    /// Has a token, or is on the Unix socket. Still gets no command line, and on the socket no
    /// process that /proc would hide.
    Trusted,
}

pub(crate) fn snapshot(snapshot: &Snapshot, access_level: AccessLevel) -> Snapshot {
    let mut snapshot = snapshot.clone();
    snapshot.processes.iter_mut().for_each(|it| it[ProcessMetric::Command] = Err(Missing::Denied));
    if access_level == AccessLevel::Anonymous {
        let names = processes(snapshot.processes.iter_mut());
        snapshot
            .findings
            .iter_mut()
            .for_each(|it| replace_names(&mut it.evidence, &names, "a program"));
        snapshot.events.iter_mut().for_each(event);
        snapshot.jobs.retain(|job| job.readings.text(JobMetric::Class) != Ok("program"));
        snapshot
            .jobs
            .iter_mut()
            .for_each(|job| job.readings[JobMetric::User] = Err(Missing::Denied));
        // Mount points are often named after people.
        snapshot.host.filesystems.retain(|it| it.text(FilesystemMetric::MountPoint) == Ok("/"));
    }
    snapshot
}

pub(crate) fn past(past: &mut HistoryRange, access_level: AccessLevel) {
    if access_level == AccessLevel::Anonymous {
        processes(past.holdings.iter_mut().map(|it| &mut it.process));
        // The process that one names may lie outside the stretch that was asked for.
        let naming = past.findings.iter_mut().filter(|it| {
            can_name_an_owner(&it.finding) && !names_a_slurm_job(&it.finding.evidence)
        });
        naming.for_each(|it| {
            it.finding.evidence = "The evidence can name a user, and needs a token.".into()
        });
        past.events.iter_mut().for_each(event);
        // A folder is often named after its user.
        past.files = None;
    }
}

pub(crate) fn can_name_an_owner(finding: &Finding) -> bool {
    ["held_but_idle", "straggler"].contains(&&*finding.code)
}

fn names_a_slurm_job(evidence: &str) -> bool {
    evidence
        .split_once(" job ")
        .is_some_and(|(_, rest)| rest.starts_with(|c: char| c.is_ascii_digit()))
}

/// Returns what findings call them.
fn processes<'a>(all: impl Iterator<Item = &'a mut Process>) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for process in all {
        names.extend(
            Some(Owner::of(process)).filter(|it| matches!(it, Owner::Program(..))).map(Owner::name),
        );
        for metric in [ProcessMetric::Name, ProcessMetric::User, ProcessMetric::SlurmUser] {
            if process[metric].is_ok() {
                process[metric] = Err(Missing::Denied);
            }
        }
    }
    names
}

pub(crate) fn replace_names(text: &mut String, names: &BTreeSet<String>, replacement: &str) {
    // In reverse, a name comes before any other that is its start.
    for name in names.iter().rev() {
        *text = text.replace(name, replacement);
    }
}

pub(crate) fn event(event: &mut Event) {
    // The kernel's line names the process.
    event.attrs.remove("text");
    match event.kind {
        EventKind::ProcessStart => event.message = "A process has started.".into(),
        EventKind::ProcessStop => event.message = "A process has stopped.".into(),
        _ => {}
    }
}
