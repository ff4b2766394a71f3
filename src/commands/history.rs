//! `xpulse history`: the stored metrics of a stretch of time.

use std::time::Duration;

use xpulse_model::catalog::{Entry, Scope};
use xpulse_model::history::{self, Part, Query};

use crate::archive::{Book, incomplete_notes};
use crate::failure::{Failure, warn};
use crate::output::{self, Format, lookup};
use crate::settings::Settings;
use crate::when::{self, TimeRange};

const USUAL_FIELDS: [&str; 5] =
    ["util_percent", "real_util_percent", "memory_used_bytes", "temp_c", "power_w"];

/// These are in every row.
const ALWAYS: [&str; 8] = [
    "time",
    "index",
    "device.index",
    "id",
    "device.id",
    "state",
    "throttle_reasons",
    "sample.throttle_reasons",
];

pub(super) fn run(
    settings: &Settings,
    range: TimeRange,
    step: Option<Duration>,
    names: &[String],
    format: Format,
) -> Result<(), Failure> {
    let (fields, mut book) = (fields(names)?, Book::open(settings)?);
    let (now, usual) = book.horizon(Duration::from_hours(1));
    let (since, until) = range.resolve(now, usual)?;
    let keys = Some(fields.iter().map(|it| it.spec.key).collect::<Vec<_>>())
        .filter(|keys| !keys.is_empty());
    let mut past = book.read(&Query {
        step: Some(step.map_or(0, |it| it.as_secs() as i64)),
        keys,
        ..Query::finest(since, until)
    })?;
    incomplete_notes(&past, &settings.filter).for_each(warn);
    book.other_places(settings, &past).iter().for_each(warn);
    settings.filter.narrow(&mut past);
    if settings.filter.names_owners() {
        for track in &mut past.devices {
            let own = past
                .holdings
                .iter()
                .filter(|it| *it.device_id == *track.id() && settings.filter.takes(&it.process));
            let spans: Vec<_> = own
                .map(|it| it.since.as_second() - past.step_s + 1..=it.until.as_second())
                .collect();
            track
                .buckets
                .retain(|bucket| spans.iter().any(|span| span.contains(&bucket.time.as_second())));
        }
        past.devices.retain(|track| !track.buckets.is_empty());
    }
    if past.devices.is_empty()
        && (past.host.is_empty() || fields.iter().all(|it| it.scope == Scope::Device))
    {
        if past.damaged.iter().any(|part| ![Part::Findings, Part::Events].contains(part)) {
            return Err(Failure::Refused(
                "nothing of that is in the history that could be read".into(),
            ));
        }
        warn(format!(
            "nothing of that was recorded from {} to {}. History is kept while the screen or the agent runs",
            when::local(since),
            when::local(until)
        ));
    }
    Ok(output::history::print(&past, &fields, format)?)
}

fn fields(names: &[String]) -> Result<Vec<Entry>, Failure> {
    let names = if names.is_empty() {
        USUAL_FIELDS.to_vec()
    } else {
        names.iter().map(|name| name.trim()).collect()
    };
    let mut fields = Vec::new();
    for name in names.into_iter().filter(|name| !ALWAYS.contains(&&*name.to_lowercase())) {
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
