//! Tells the user what an answer from history lacks, and where the rest may be.

use xpulse_model::history::{Files, HistoryRange, Part, Query};

use super::Archive;
use crate::filter::Filter;
use crate::settings::Settings;

/// Where the shipped unit keeps the agent's history.
const SERVICE_FOLDER: &str = "/var/lib/xpulse";

/// A home folder that a cluster shares can hold a file for each of its nodes.
const MAX_FILES_NAMED: usize = 3;

const HIDDEN_PROCESSES: &str =
    "Other users' processes are hidden from you, as they are in /proc, so they were not searched.";

const HOW_TO_READ: &str = "Add --history-file FILE to read";

/// Says what an answer lacks because of damage, or because its processes are hidden.
pub(crate) fn incomplete_notes(
    past: &HistoryRange,
    filter: &Filter,
) -> impl Iterator<Item = String> {
    let is_unmatched = || !past.holdings.iter().any(|holding| filter.takes(&holding.process));
    let may_be_hidden = past.has_hidden_processes && filter.names_owners() && is_unmatched();
    damage_note(past).into_iter().chain(may_be_hidden.then(|| HIDDEN_PROCESSES.into()))
}

pub(crate) fn damage_note(past: &HistoryRange) -> Option<String> {
    let name = |part: &Part| match part {
        Part::Samples => "samples",
        Part::Processes => "processes",
        Part::Findings => "findings",
        Part::Events => "events",
        Part::Devices => "devices' names and indices",
    };
    let parts: Vec<_> = past.damaged.iter().map(name).collect();
    let history = match &past.node.hostname {
        Some(hostname) => format!("The history of {hostname}"),
        None => "The history".into(),
    };
    if !parts.is_empty() {
        let parts = parts.join(" and ");
        return Some(format!("{history} is damaged, so some of its {parts} cannot be read."));
    }
    let damaged_file = past.files.as_ref()?.set_aside.last()?;
    Some(format!("{history} was repaired, and lacks what was damaged in {damaged_file}."))
}

pub(super) fn other_places(
    archive: &Archive,
    settings: &Settings,
    past: &HistoryRange,
) -> Vec<String> {
    let mut notes = Vec::from_iter(past.files.as_ref().and_then(other_hosts));
    if settings.origin.is_some() || settings.history.file.is_some() {
        return notes;
    }
    match archive {
        Archive::Agent(_) => notes.extend(own_file(settings, past)),
        Archive::File(place, _) if !settings.history.is_named => {
            let folder = settings.collect.root.join(SERVICE_FOLDER);
            if folder.is_dir() && !place.path.starts_with(&folder) {
                notes.push(format!(
                    "The agent is not running, so its history was not read. Start it, or as root add --state-dir {}.",
                    folder.display()
                ));
            }
        }
        _ => {}
    }
    notes
}

fn other_hosts(Files { other_hosts: paths, .. }: &Files) -> Option<String> {
    let mut list = paths.iter().take(MAX_FILES_NAMED).cloned().reduce(|a, b| a + ", " + &b)?;
    if paths.len() > MAX_FILES_NAMED {
        list += &format!(" and {} more", paths.len() - MAX_FILES_NAMED);
    }
    Some(format!("There is also history under another host name, in {list}. {HOW_TO_READ} it."))
}

/// The user's own file, which is not read while an agent runs.
fn own_file(settings: &Settings, agents: &HistoryRange) -> Vec<String> {
    let own = Archive::file(settings);
    let Archive::File(place, _) = &own else { return Vec::new() };
    let path = std::path::absolute(&place.path).unwrap_or_default().display().to_string();
    if agents.files.as_ref().is_some_and(|files| files.path == path) {
        return Vec::new();
    }
    let whole_stretch = Query::finest(agents.since, agents.until);
    match own.read_partly(&Query { most_buckets: 1, keys: Some(Vec::new()), ..whole_stretch }) {
        Ok(past) => {
            let has_records = !past.host.is_empty() || !past.events.is_empty();
            let note = format!(
                "This is the agent's history. Your own, in {path}, has part of this time too. {HOW_TO_READ} it."
            );
            let elsewhere = past.files.as_ref().and_then(other_hosts);
            has_records.then_some(note).into_iter().chain(elsewhere).collect()
        }
        Err(error) => {
            vec![format!("This is the agent's history. Your own cannot be read: {error}.")]
        }
    }
}
