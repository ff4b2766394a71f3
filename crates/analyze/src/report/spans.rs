//! Sets of times, as sorted ranges of milliseconds that do not overlap.

use std::collections::BTreeMap;
use std::ops::Range;

use xpulse_model::ProcessMetric::{Name, SlurmJob, User};
use xpulse_model::history::{Bucket, DeviceSeries, FINE, HistoryRange, ProcessSpan};

pub(super) type Span = Range<i64>;

pub(super) fn window(range: &HistoryRange) -> Span {
    range.since.as_millisecond()..range.until.as_millisecond()
}

/// The times within the window at which any of these processes held the device.
pub(super) fn held(
    holdings: &[&ProcessSpan],
    series: &DeviceSeries,
    range: &HistoryRange,
) -> Vec<Span> {
    let mut holdings = holdings.to_vec();
    holdings.sort_by_key(|holding| holding.since);
    let mut spans = Vec::new();
    let mut last_ends = BTreeMap::new();
    for ProcessSpan { since, until, process, .. } in holdings {
        let start = since.as_millisecond();
        let end = until.as_millisecond();
        let identity = (process.pid(), [Name, User, SlurmJob].map(|it| process.text(it).ok()));
        // A process that is there before and after a gap in the recording was there throughout.
        let gap = last_ends.insert(identity, end).map(|last_end| last_end..start);
        spans.extend(gap.filter(|gap| is_unobserved(gap, series, range.step_s)));
        spans.push(start..end);
    }
    clip(&union(spans), &window(range))
}

/// After a restart, a device has samples a few seconds before its processes are listed.
fn is_unobserved(gap: &Span, series: &DeviceSeries, step: i64) -> bool {
    let first = series.buckets.partition_point(|it| it.time.as_millisecond() < gap.start);
    let touched = series.buckets[first.saturating_sub(1)..].iter();
    let touched = touched.take_while(|it| it.time.as_millisecond() < gap.end);
    // The seconds of samples that must lie in the gap, because the rest of the bucket is too short.
    let observed_s = |it: &Bucket| {
        let outside = step as f64 - seconds_within(&of_bucket(it, step), std::slice::from_ref(gap));
        (it.seconds - outside).max(0.0)
    };
    touched.map(observed_s).sum::<f64>() <= FINE as f64
}

pub(super) fn union(mut spans: Vec<Span>) -> Vec<Span> {
    spans.retain(|span| !span.is_empty());
    spans.sort_by_key(|span| span.start);
    spans.dedup_by(|next, kept| {
        let joins = next.start <= kept.end;
        kept.end = if joins { kept.end.max(next.end) } else { kept.end };
        joins
    });
    spans
}

/// The parts of the spans that lie within the bounds.
pub(super) fn clip(spans: &[Span], bounds: &Span) -> Vec<Span> {
    parts_within(bounds, spans).collect()
}

fn parts_within(bounds: &Span, spans: &[Span]) -> impl Iterator<Item = Span> {
    let near = &spans[spans.partition_point(|it| it.end <= bounds.start)..];
    let near = near.iter().take_while(|it| it.start < bounds.end);
    near.map(|it| it.start.max(bounds.start)..it.end.min(bounds.end)).filter(|it| !it.is_empty())
}

pub(super) fn seconds(span: &Span) -> f64 {
    span.end.saturating_sub(span.start).max(0) as f64 / 1e3
}

pub(super) fn seconds_within(bounds: &Span, spans: &[Span]) -> f64 {
    parts_within(bounds, spans).fold(0.0, |sum, part| sum + seconds(&part))
}

pub(super) fn of_bucket(bucket: &Bucket, step: i64) -> Span {
    let start = bucket.time.as_millisecond();
    start..start.saturating_add(step.saturating_mul(1000))
}

/// For each bucket, the number of its seconds that lie within the spans.
pub(super) fn overlaps(series: &DeviceSeries, step: i64, spans: &[Span]) -> Vec<f64> {
    series.buckets.iter().map(|bucket| seconds_within(&of_bucket(bucket, step), spans)).collect()
}

/// From the first sample to the last. The buckets at both ends are usually not full, and that is
/// no gap: the recording began or ended within them.
pub(super) fn recorded(buckets: &[Bucket], step: i64) -> Span {
    let (Some(first), Some(last)) = (buckets.first(), buckets.last()) else { return 0..0 };
    let millis = |bucket: &Bucket| (bucket.seconds * 1e3).round() as i64;
    let (start, end) = match buckets.len() {
        1 => {
            let start = first.energy_counter.map_or(first.time, |[it, _]| it.time).as_millisecond();
            (start, start.saturating_add(millis(first)))
        }
        _ => (
            of_bucket(first, step).end.saturating_sub(millis(first)),
            last.time.as_millisecond().saturating_add(millis(last)),
        ),
    };
    // A reading of the energy counter shows a sample before or after a gap within those buckets.
    let first_reading = first.energy_counter.map_or(start, |[it, _]| it.time.as_millisecond());
    let last_reading = last.energy_counter.map_or(end, |[_, it]| it.time.as_millisecond());
    start.min(first_reading)..end.max(last_reading)
}
