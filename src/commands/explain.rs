//! `xpulse explain`: the catalog, for people and for programs.

use std::collections::BTreeMap;

use serde::Serialize;
use xpulse_model::ThrottleReasons;
use xpulse_model::catalog::{self, Entry, Unit};

use crate::failure::Failure;
use crate::output::{self, Align, Format, Table, lookup};

#[derive(Serialize)]
struct Explanations {
    schema: &'static str,
    metrics: Vec<Explanation>,
}

#[derive(Serialize)]
struct Explanation {
    name: String,
    label: &'static str,
    unit: &'static str,
    kind: &'static str,
    description: &'static str,
    /// What is read, by vendor.
    sources: BTreeMap<String, &'static str>,
}

pub(super) fn run(name: Option<&str>, format: Format) -> Result<(), Failure> {
    let entries = name.map_or_else(|| Ok(catalog::entries().collect()), lookup::every_match)?;
    let vendors = xpulse_collect::vendors();
    let metrics = entries.iter().map(|entry| Explanation {
        name: entry.name(),
        label: entry.spec.label,
        unit: entry.spec.unit.code(),
        kind: entry.spec.kind.name(),
        description: entry.spec.description,
        sources: vendors.origins(*entry).map(|it| (it.vendor.to_lowercase(), it.text)).collect(),
    });
    Ok(match format {
        Format::Json => output::print_json(&Explanations {
            schema: "xpulse.explain/v1",
            metrics: metrics.collect(),
        }),
        Format::Csv => {
            let row =
                |it: Explanation| [it.name, it.unit.into(), it.kind.into(), it.description.into()];
            output::print_csv(["name", "unit", "kind", "description"], metrics.map(row), false)
        }
        Format::Text if name.is_none() => output::print(&index(&entries)),
        Format::Text => output::print(&entries.iter().map(article).collect::<Vec<_>>().join("\n")),
    }?)
}

fn index(entries: &[Entry]) -> String {
    let mut table = Table::new(["METRIC", "UNIT", "WHAT"].map(|title| (title.into(), Align::Left)));
    for entry in entries {
        table.push([entry.name(), entry.spec.unit.name().into(), entry.spec.label.into()]);
    }
    format!("{table}\nxpulse explain METRIC says more.\n")
}

fn article(entry: &Entry) -> String {
    let spec = entry.spec;
    let mut text = format!("{} ({}, {})\n", entry.name(), spec.unit.name(), spec.kind.name());
    text += &output::wrap(spec.description, "  ", "  ");
    for origin in xpulse_collect::vendors().origins(*entry) {
        text += &output::wrap(origin.text, &format!("  Source, {}: ", origin.vendor), "    ");
    }
    if spec.unit == Unit::Reasons {
        text.extend(
            ThrottleReasons::known().map(|(name, words)| format!("  {name:<22} {words}\n")),
        );
    }
    text
}
