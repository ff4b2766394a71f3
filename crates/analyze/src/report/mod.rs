//! How well a job, a command or a stretch of time used its devices.

mod users;

use std::collections::BTreeSet;
use std::ops::Range;

use jiff::Timestamp;
use serde::Serialize;
use xpulse_model::DeviceMetric::{self, *};
use xpulse_model::past::{AFTERMATH, Bucket, Holding, Past, Spell, Track};
use xpulse_model::{Event, EventKind, ProcessMetric, ThrottleReasons, Words, human};

pub use self::users::{UserUse, by_user};
use crate::findings::precedence;

const AFTERMATH_MS: i64 = AFTERMATH.as_millis() as i64;

/// The metrics that a report needs.
pub const METRICS: &[DeviceMetric] = &[Util, RealUtil, MemoryUsed, Power, Temp];

#[derive(Default, Serialize)]
pub struct Report {
    pub simulated: bool,
    /// Null if nothing was found.
    #[serde(serialize_with = "xpulse_model::serialize_time")]
    pub since: Option<Timestamp>,
    #[serde(serialize_with = "xpulse_model::serialize_time")]
    pub until: Option<Timestamp>,
    pub total: Usage,
    pub devices: Vec<DeviceUse>,
    /// The worst first, and then the longest.
    pub findings: Vec<Told<Spell>>,
    pub events: Vec<Told<Event>>,
}

#[derive(Serialize)]
pub struct Told<T> {
    pub hostname: Option<String>,
    /// Such as `GPU 3`.
    pub label: String,
    #[serde(flatten)]
    pub what: T,
}

#[derive(Serialize)]
pub struct DeviceUse {
    pub hostname: Option<String>,
    pub id: String,
    pub index: u64,
    pub label: String,
    pub name: Option<String>,
    /// Whether others were on it too, whose work is then in these figures.
    pub shared: bool,
    /// The names of the processes that the report is of.
    pub programs: Vec<String>,
    #[serde(flatten)]
    pub usage: Usage,
    #[serde(skip)]
    pub buckets: Vec<Bucket>,
    #[serde(skip)]
    pub step_s: i64,
}

#[derive(Default, Serialize)]
pub struct Usage {
    /// With samples, added up over the devices.
    pub device_seconds: f64,
    pub util_percent: Option<f64>,
    pub real_util_percent: Option<f64>,
    /// Of any one device.
    pub peak_memory_bytes: Option<u64>,
    pub energy_j: Option<f64>,
    pub idle_s: Option<f64>,
    pub throttled_s: Option<f64>,
    pub throttle_reasons: Option<Vec<Words>>,
}

impl Usage {
    fn of(sum: &Bucket) -> Self {
        let mean =
            |metric| sum.stat(metric).filter(|it| it.seconds > 0.0).map(|it| human::round(it.mean));
        // A sum with a part missing would be too low.
        let whole_power = sum.stat(Power).filter(|it| it.seconds >= 0.9 * sum.seconds);
        let held_back =
            |reasons: ThrottleReasons| ThrottleReasons(reasons.0 & !ThrottleReasons::IDLE.0);
        Self {
            device_seconds: human::round(sum.seconds),
            util_percent: mean(Util),
            real_util_percent: mean(RealUtil),
            peak_memory_bytes: sum.stat(MemoryUsed).map(|it| it.max as u64),
            energy_j: whole_power.map(|it| human::round(it.mean * sum.seconds)),
            idle_s: sum.stat(Util).map(|_| human::round(sum.idle_s)),
            throttled_s: sum.throttle_reasons.map(|_| human::round(sum.throttled_s)),
            throttle_reasons: sum.throttle_reasons.map(|it| held_back(it).names().collect()),
        }
    }
}

impl Report {
    /// Of the devices while the chosen processes held them; with no choice, of all devices throughout.
    pub fn of(pasts: &[Past], chosen: Option<&dyn Fn(&Holding) -> bool>) -> Self {
        let (mut report, mut total) = (Self::default(), Bucket::empty(Timestamp::UNIX_EPOCH));
        for (past, track) in
            pasts.iter().flat_map(|past| past.devices.iter().map(move |it| (past, it)))
        {
            let holdings = past.holdings.iter().filter(|it| *it.device_id == *track.id());
            let (own, others): (Vec<_>, Vec<_>) =
                holdings.partition(|it| chosen.is_none_or(|chosen| chosen(it)));
            let spans = match chosen {
                Some(_) => union(&own),
                None => std::iter::once(past.since.as_millisecond()..past.until.as_millisecond())
                    .collect(),
            };
            let touches = |from: Timestamp, to: Timestamp, slack| {
                spans.iter().any(|it| {
                    from.as_millisecond() < it.end + slack && to.as_millisecond() >= it.start
                })
            };
            let (mut sum, mut buckets) = (Bucket::empty(Timestamp::UNIX_EPOCH), Vec::new());
            for (bucket, seconds) in track
                .buckets
                .iter()
                .zip(overlaps(track, past.step_s, &spans))
                .filter(|it| it.1 > 0.0)
            {
                sum.absorb(bucket, (seconds / bucket.seconds).min(1.0));
                buckets.push(bucket.clone());
            }
            let (Some(first), Some(last)) = (buckets.first(), buckets.last()) else { continue };
            let start = first.time.as_millisecond().max(spans[0].start);
            let end = last
                .time
                .as_millisecond()
                .saturating_add(past.step_s.saturating_mul(1000))
                .min(spans[spans.len() - 1].end);
            report.since = report.since.into_iter().chain(Timestamp::from_millisecond(start)).min();
            report.until = report.until.max(Timestamp::from_millisecond(end).ok());
            report.simulated |= past.node.simulated;
            total.absorb(&sum, 1.0);

            let hostname = past.node.hostname.as_deref().map(String::from);
            let label = format!(
                "{} {}",
                track.identity.text(Class).unwrap_or("gpu").to_uppercase(),
                track.index()
            );
            let is_its = |id: &str| id == track.id();
            let spells =
                past.findings.iter().filter(|it| it.finding.device_ids.iter().any(|id| is_its(id)));
            for spell in spells.filter(|it| {
                touches(it.since, it.until, AFTERMATH_MS * i64::from(it.finding.is_of_state()))
            }) {
                report.findings.push(Told {
                    hostname: hostname.clone(),
                    label: label.clone(),
                    what: cut_to(spell, spans[0].start..spans[spans.len() - 1].end),
                });
            }
            let events = past
                .events
                .iter()
                .filter(|it| it.device_id.as_deref().is_some_and(is_its) && is_notable(it));
            for event in events.filter(|it| touches(it.time, it.time, AFTERMATH_MS)) {
                report.events.push(Told {
                    hostname: hostname.clone(),
                    label: label.clone(),
                    what: event.clone(),
                });
            }
            report.devices.push(DeviceUse {
                hostname,
                id: track.id().into(),
                index: track.index(),
                label,
                name: track.identity.text(Name).ok().map(Into::into),
                shared: others.iter().any(|it| touches(it.since, it.until, 0)),
                programs: Vec::from_iter(
                    own.iter()
                        .filter_map(|it| it.process.text(ProcessMetric::Name).ok())
                        .map(String::from)
                        .collect::<BTreeSet<_>>(),
                ),
                usage: Usage::of(&sum),
                buckets,
                step_s: past.step_s,
            });
        }
        report.events.sort_by_key(|it| it.what.time);
        for of_device in
            report.findings.chunk_by_mut(|a, b| (&a.hostname, &a.label) == (&b.hostname, &b.label))
        {
            crate::findings::causes::link_spells(&mut Vec::from_iter(
                of_device.iter_mut().map(|it| &mut it.what),
            ));
        }
        report.findings.sort_by_cached_key(|it| {
            (precedence(&it.what.finding), it.what.since.duration_since(it.what.until))
        });
        Self { total: Usage::of(&total), ..report }
    }
}

/// The part of a spell that the report is of. A loss stays whole, since it may be what ended the job.
fn cut_to(spell: &Spell, span: Range<i64>) -> Spell {
    let cut = |time: Timestamp| {
        let inside = time.as_millisecond().max(span.start).min(span.end);
        Timestamp::from_millisecond(inside).unwrap_or(time)
    };
    match spell.finding.is_of_state() {
        true => spell.clone(),
        false => Spell { since: cut(spell.since), until: cut(spell.until), ..spell.clone() },
    }
}

fn is_notable(event: &Event) -> bool {
    use EventKind::*;
    // The findings and the time throttled say the same.
    ![ProcessStart, ProcessStop, HealthDegraded, HealthRecovered, ThrottleStart, ThrottleEnd]
        .contains(&event.kind)
}

/// In milliseconds and in order.
fn union(holdings: &[&Holding]) -> Vec<Range<i64>> {
    let mut spans: Vec<_> =
        holdings.iter().map(|it| it.since.as_millisecond()..it.until.as_millisecond()).collect();
    spans.sort_by_key(|span| span.start);
    spans.dedup_by(|next, kept| {
        let joins = next.start <= kept.end;
        kept.end = if joins { kept.end.max(next.end) } else { kept.end };
        joins
    });
    spans
}

/// For each bucket, its seconds that lie in a span.
fn overlaps(track: &Track, step: i64, spans: &[Range<i64>]) -> Vec<f64> {
    let overlap = |bucket: &Bucket| {
        let start = bucket.time.as_millisecond();
        let end = start.saturating_add(step.saturating_mul(1000));
        let near = spans[spans.partition_point(|it| it.end <= start)..]
            .iter()
            .take_while(|it| it.start < end);
        near.map(|it| (it.end.min(end) - it.start.max(start)) as f64 / 1e3).sum()
    };
    track.buckets.iter().map(overlap).collect()
}
