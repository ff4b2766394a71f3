//! JSON, whole or cut down to chosen fields.

use std::io;

use serde::ser::Error;
use serde::{Serialize, Serializer};
use serde_json::{Map, Value};
use xpulse_model::Snapshot;
use xpulse_model::catalog::{Entry, Scope};

use super::fields::Field;

pub(super) fn line(value: &impl Serialize) -> io::Result<String> {
    Ok(finish(serde_json::to_string(value)?))
}

pub(crate) fn document(value: &impl Serialize) -> io::Result<String> {
    Ok(finish(serde_json::to_string_pretty(value)?))
}

/// Escapes the controls that JSON allows in a string but that a terminal would obey.
fn finish(json: String) -> String {
    let obeyed = |c: char| matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !json.contains(obeyed) {
        return json + "\n";
    }
    let escape = |c: char| if obeyed(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
    json.chars().chain(['\n']).map(escape).collect()
}

/// A snapshot in its usual shape, with only these fields and what is needed to make sense of them.
pub(super) struct Selected<'a> {
    pub(super) snapshot: &'a Snapshot,
    /// All, if there are none.
    pub(super) fields: &'a [Field],
}

impl Serialize for Selected<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.fields.is_empty() {
            return self.snapshot.serialize(serializer);
        }
        let whole = serde_json::to_value(self.snapshot).map_err(S::Error::custom)?;
        let mut part = Value::Null;
        let mut keep = |path: &[&str]| copy(&whole, &mut part, path);
        ["schema", "time", "node"].iter().for_each(|key| keep(&[key]));
        for field in self.fields {
            match field {
                Field::State => keep_keys(Scope::Device, &mut keep),
                Field::Metric(entry) => keep_metric(entry, &mut keep),
                _ => {}
            }
        }
        part.serialize(serializer)
    }
}

/// Where a scope's records are, and the names that tell its rows apart.
fn place(scope: Scope) -> (&'static [&'static str], &'static [&'static str]) {
    match scope {
        Scope::Device => (&["accelerators"], &["state", "device.id", "device.index"]),
        Scope::Link => (&["accelerators", "links"], &["index"]),
        Scope::Partition => (&["accelerators", "partitions"], &["id"]),
        Scope::Process => (&["processes"], &["pid", "device_id"]),
        Scope::Job => (&["jobs"], &["id", "device_ids"]),
        Scope::System => (&["system"], &[]),
        Scope::Host => (&["host"], &[]),
        Scope::Filesystem => (&["host", "filesystems"], &["mount_point"]),
        Scope::Disk => (&["host", "block_devices"], &["name"]),
        Scope::Interface => (&["host", "network"], &["name"]),
        Scope::Port => (&["host", "infiniband"], &["device", "port"]),
        Scope::Collector => (&["collectors"], &["name", "status"]),
    }
}

fn keep_keys(scope: Scope, keep: &mut impl FnMut(&[&str])) {
    let (records, keys) = place(scope);
    for key in keys {
        keep(&[records, &key.split('.').collect::<Vec<_>>()].concat());
    }
}

fn keep_metric(entry: &Entry, keep: &mut impl FnMut(&[&str])) {
    let (records, key, name) = (place(entry.scope).0, entry.spec.key, entry.name());
    let of_a_device = matches!(entry.scope, Scope::Link | Scope::Partition | Scope::Process);
    if of_a_device {
        keep_keys(Scope::Device, keep);
    }
    keep_keys(entry.scope, keep);
    keep(&[records, &key.split('.').collect::<Vec<_>>()].concat());
    keep(&[records, &["unavailable", key]].concat());
    key.split_once('.')
        .iter()
        .for_each(|(group, _)| keep(&[records, &["unavailable", group]].concat()));
    match name.split_once('.') {
        Some((owner @ ("host" | "system"), within)) => keep(&[owner, "sources", within]),
        _ if matches!(entry.scope, Scope::Collector | Scope::Job) => {}
        _ => keep(&["accelerators", "sources", &name]),
    }
}

/// Copies what lies at `path`, in every element of each array on the way.
fn copy(from: &Value, to: &mut Value, path: &[&str]) {
    match (from, path) {
        (_, []) | (Value::Null, _) => *to = from.clone(),
        (Value::Array(items), _) => {
            if to.is_null() {
                *to = vec![Value::Null; items.len()].into();
            }
            let copies = to.as_array_mut().into_iter().flatten();
            items.iter().zip(copies).for_each(|(item, to)| copy(item, to, path));
        }
        (_, [key, rest @ ..]) => {
            if to.is_null() {
                *to = Map::new().into();
            }
            if let Some(inner) = from.get(key) {
                copy(inner, &mut to[key], rest);
            }
        }
    }
}
