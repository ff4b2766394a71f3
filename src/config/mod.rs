//! Reads a configuration file. Every complaint names the file, the line and what is allowed.

mod keys;

use std::collections::HashSet;
use std::path::Path;

use toml::de::{DeTable, DeValue};

use self::keys::KEYS;
use crate::failure::choose;
use crate::settings::Settings;

const MAX_MIB: u64 = 1;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Presence {
    Optional,
    Required,
}

/// Applies a file to the settings. Returns whether it was there.
pub(crate) fn load(
    path: &Path,
    presence: Presence,
    settings: &mut Settings,
) -> Result<bool, String> {
    // A home folder that belongs to somebody else is common under sudo and in containers.
    if presence == Presence::Optional && !path.exists() {
        return Ok(false);
    }
    let text = crate::text_file::read(path, MAX_MIB)?;
    apply(&text, settings).map(|()| true).map_err(|ConfigError { offset, message }| {
        let line = text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1;
        format!("{}, line {line}: {message}", path.display())
    })
}

#[derive(Debug)]
struct ConfigError {
    offset: usize,
    message: String,
}

fn apply(text: &str, settings: &mut Settings) -> Result<(), ConfigError> {
    let table = DeTable::parse(text).map_err(|error| {
        let offset = error.span().map_or(0, |span| span.start);
        let start = text.get(..offset).and_then(|before| before.rfind('\n')).map_or(0, |at| at + 1);
        let line: String =
            text[start..].lines().next().unwrap_or_default().chars().take(60).collect();
        let hint = "Write key = value, with text and durations in quotes";
        ConfigError { offset, message: format!("{} in '{}'. {hint}", error.message(), line.trim()) }
    })?;
    apply_table(table.get_ref(), "", settings, &mut HashSet::new())
}

fn apply_table(
    table: &DeTable,
    prefix: &str,
    settings: &mut Settings,
    seen: &mut HashSet<String>,
) -> Result<(), ConfigError> {
    let mut entries: Vec<_> = table.iter().collect();
    entries.sort_by_key(|(key, _)| key.span().start);
    for (key, value) in entries {
        let complain = |message| ConfigError { offset: key.span().start, message };
        let written = format!("{prefix}{}", key.get_ref());
        let name = written.to_lowercase().replace('-', "_");
        let section = format!("{name}.");
        if let DeValue::Table(inner) = value.get_ref()
            && KEYS.iter().any(|known| known.0.starts_with(&section))
        {
            apply_table(inner, &section, settings, seen)?;
            continue;
        }
        let known = KEYS.iter().find(|known| known.0 == name).map(|known| known.1);
        let apply = known.map_or_else(|| choose("key", &written, KEYS.iter().copied()), Ok);
        let apply = apply.map_err(complain)?;
        if !seen.insert(name.clone()) {
            return Err(complain(format!("'{written}' sets {name} a second time")));
        }
        apply(settings, Value(value.get_ref()))
            .map_err(|why| complain(format!("{name}: {why}")))?;
    }
    Ok(())
}

/// A value in the file, which is read by the same code as the flag of its name.
#[derive(Clone, Copy)]
struct Value<'a>(&'a DeValue<'a>);

impl Value<'_> {
    fn one<T>(self, parse: impl Fn(&str) -> Result<T, String>) -> Result<T, String> {
        match self.0 {
            DeValue::String(text) => parse(text),
            DeValue::Integer(number) => parse(&number.to_string()),
            DeValue::Float(number) => parse(number.as_str()),
            DeValue::Boolean(flag) => parse(&flag.to_string()),
            other => Err(format!("it takes a single value, not this {}", other.type_str())),
        }
    }

    /// An array, or text with commas.
    fn list<T>(self, parse: impl Fn(&str) -> Result<T, String>) -> Result<Vec<T>, String> {
        match self.0 {
            DeValue::Array(items) => {
                items.iter().map(|item| Value(item.get_ref()).one(&parse)).collect()
            }
            _ => self.one(|text| text.split(',').map(|word| parse(word.trim())).collect()),
        }
    }

    fn flag(self) -> Result<bool, String> {
        self.one(|word| choose("value", word, [("true", true), ("false", false)]))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn the_manual_shows_every_key_in_a_file_that_loads() {
        let manual = include_str!("../../docs/reference/configuration.md");
        let example = manual.split("```toml").nth(1).unwrap().split("```").next().unwrap();
        let mut seen = HashSet::new();
        let table = DeTable::parse(example).unwrap();
        apply_table(table.get_ref(), "", &mut Settings::default(), &mut seen).unwrap();
        assert_eq!(seen, KEYS.iter().map(|key| key.0.to_owned()).collect());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_file_means_the_same_however_it_was_saved(
            mark in "\u{feff}?",
            end in "( *# note)?\r?\n(\r?\n)?",
            section in "(?i-u:tiers)",
            key in "(?i-u:slow)",
            value in "90|90\\.0|\"(?i-u:90s|1\\.5m)\"",
        ) {
            let mut settings = Settings::default();
            apply(&format!("{mark}[{section}]{end}{key} = {value}{end}"), &mut settings).unwrap();
            prop_assert_eq!(settings.collect.tiers.slow, Duration::from_secs(90));
        }

        #[test]
        fn a_complaint_points_into_the_file(text in "(interval|screen|[\\[\\]=\"'. \n,é1]|theme){0,12}") {
            if let Err(complaint) = apply(&text, &mut Settings::default()) {
                prop_assert!(complaint.offset <= text.len() && !complaint.message.is_empty());
            }
        }
    }
}
