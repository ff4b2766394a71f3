//! Finds metrics by the names that people give them.

use xpulse_model::catalog::{self, Entry, Kind, Scope};

use crate::failure::Failure;
use crate::parse::suggest;

/// The metrics that a full name, the end of a name or a group's name stands for, or else those with
/// the word in their names.
pub(crate) fn every_match(word: &str) -> Result<Vec<Entry>, Failure> {
    matches(word).map(|found| found.0).or_else(|unknown| {
        let has_it =
            |entry: &Entry| entry.name().split(['.', '_']).any(|it| it.eq_ignore_ascii_case(word));
        Some(catalog::entries().filter(has_it).collect::<Vec<_>>())
            .filter(|it| !it.is_empty())
            .ok_or(unknown)
    })
}

/// The end of a name stands for one metric: a device's, else a process's,
/// and a sample before a fixed figure.
pub(crate) fn best_match(word: &str) -> Result<Vec<Entry>, Failure> {
    let (mut entries, is_group) = matches(word)?;
    if is_group || entries.len() == 1 {
        return Ok(entries);
    }
    let names: Vec<_> = entries.iter().map(Entry::name).collect();
    let has = |scope| entries.iter().any(|entry| entry.scope == scope);
    let scope = if has(Scope::Device) { Scope::Device } else { Scope::Process };
    entries.retain(|entry| entry.scope == scope);
    let best = entries.into_iter().min_by_key(|entry| entry.spec.kind == Kind::Info);
    best.map(|entry| vec![entry]).ok_or_else(|| {
        Failure::Usage(format!("'{word}' could be any of these: {}", names.join(", ")))
    })
}

fn matches(word: &str) -> Result<(Vec<Entry>, bool), Failure> {
    let name = word.trim().to_lowercase();
    let (ending, group) = (format!(".{name}"), format!("{name}."));
    let find = |fits: &dyn Fn(&str) -> bool, is_group| {
        let found: Vec<_> = catalog::entries().filter(|entry| fits(&entry.name())).collect();
        (!found.is_empty()).then_some((found, is_group))
    };
    find(&|known| known == name, false)
        .or_else(|| find(&|known| known.starts_with(&group), true))
        .or_else(|| find(&|known| known.ends_with(&ending), false))
        .ok_or_else(|| {
            let names: Vec<_> = catalog::entries().map(|entry| entry.name()).collect();
            let hint = suggest(word, &names);
            Failure::Usage(format!(
                "unknown metric '{word}'.{hint} xpulse explain lists those allowed"
            ))
        })
}
