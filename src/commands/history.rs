//! `xpulse history`: prints the stored metrics of a time range.

use std::time::Duration;

use xpulse_model::catalog::{Entry, Scope};
use xpulse_model::history::{self, Query, RecordKind};

use super::history_notes::warn_of_gaps;
use crate::failure::Failure;
use crate::messages::warn;
use crate::output::{self, Format, lookup};
use crate::settings::Settings;
use crate::when::{self, TimeRange};

const DEFAULT_FIELDS: [&str; 5] =
    ["util_percent", "real_util_percent", "memory_used_bytes", "temp_c", "power_w"];

/// These names are accepted and ignored, because every row has them anyway.
const FIXED_FIELDS: [&str; 8] = [
    "time",
    "index",
    "device.index",
    "id",
    "device.id",
    "state",
    "throttle_reasons",
    "sample.throttle_reasons",
];

pub(crate) fn run(
    settings: &Settings,
    range: TimeRange,
    step: Option<Duration>,
    names: &[String],
    format: Format,
) -> Result<(), Failure> {
    let fields = fields(names)?;
    let source = settings.monitor().history_source()?;
    let (since, until) =
        range.resolve(source.now(), source.default_span(Duration::from_hours(1)))?;
    let keys = Some(fields.iter().map(|it| it.spec.key).collect::<Vec<_>>())
        .filter(|keys| !keys.is_empty());
    let mut stored = source.read(&Query {
        step: Some(step.map_or(0, |it| it.as_secs() as i64)),
        keys,
        ..Query::finest(since, until)
    })?;
    warn_of_gaps(&source, &settings.config, &stored);
    settings.config.filter.retain_devices(&mut stored);
    if settings.config.filter.has_owner_criteria() {
        for series in &mut stored.devices {
            let owned = stored.holdings.iter().filter(|it| {
                *it.device_id == *series.id() && settings.config.filter.matches(&it.process)
            });
            let spans: Vec<_> = owned
                .map(|it| it.since.as_second() - stored.step_s + 1..=it.until.as_second())
                .collect();
            series
                .buckets
                .retain(|bucket| spans.iter().any(|span| span.contains(&bucket.time.as_second())));
        }
        stored.devices.retain(|series| !series.buckets.is_empty());
    }
    if stored.devices.is_empty()
        && (stored.host.is_empty() || fields.iter().all(|it| it.scope == Scope::Device))
    {
        if stored
            .damaged
            .iter()
            .any(|part| ![RecordKind::Findings, RecordKind::Events].contains(part))
        {
            return Err(Failure::runtime("no matching data is in the history that could be read"));
        }
        warn(format!(
            "no matching data was recorded from {} to {}. History is kept while the screen or the agent runs",
            when::local(since),
            when::local(until)
        ));
    }
    Ok(output::history::print(&stored, &fields, format)?)
}

fn fields(names: &[String]) -> Result<Vec<Entry>, Failure> {
    let names = if names.is_empty() {
        DEFAULT_FIELDS.to_vec()
    } else {
        names.iter().map(|name| name.trim()).collect()
    };
    let mut fields = Vec::new();
    for name in names.into_iter().filter(|name| !FIXED_FIELDS.contains(&&*name.to_lowercase())) {
        let mut entries = lookup::best_match(name)?;
        entries.retain(|it| {
            matches!(it.scope, Scope::Device | Scope::Host)
                && history::keys().any(|key| key == it.spec.key)
        });
        if entries.is_empty() {
            let kept = history::DEVICE_METRICS
                .iter()
                .map(|&it| Entry::of(it))
                .chain(history::HOST_METRICS.iter().map(|&it| Entry::of(it)));
            let kept: Vec<_> = kept.map(|it| it.name()).collect();
            return Err(Failure::Usage(format!(
                "history does not keep '{name}'. It keeps {}",
                kept.join(", ")
            )));
        }
        fields.extend(entries);
    }
    Ok(fields)
}
