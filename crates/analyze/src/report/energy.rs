//! Computes the energy that a device used, from its energy counter or else from its power.

use jiff::Timestamp;
use xpulse_model::DeviceMetric::Power;
use xpulse_model::Metric;
use xpulse_model::history::{Bucket, DeviceSeries};

use super::spans::{self, Span};

/// If the energy is unknown for more than this share of the observed time, no total is given.
const MAX_UNKNOWN_SHARE: f64 = 0.1;

pub(super) struct Energy {
    pub(super) joules: f64,
    /// The time that the figure covers. The counter also covers time that was not observed.
    pub(super) seconds: f64,
}

pub(super) fn within(series: &DeviceSeries, step: i64, wanted: &[Span]) -> Option<Energy> {
    let (counted_j, counted) = counter_growth(series, wanted);
    let counted_s: f64 = counted.iter().map(spans::seconds).sum();
    let mut rest = Bucket::empty(Timestamp::UNIX_EPOCH);
    for bucket in series.buckets.iter().filter(|bucket| bucket.seconds > 0.0) {
        let times = spans::of_bucket(bucket, step);
        let observed_s = spans::seconds_within(&times, wanted).min(bucket.seconds);
        let uncounted_s = observed_s - spans::seconds_within(&times, &counted);
        if uncounted_s > 0.0 {
            rest.absorb(bucket, uncounted_s / bucket.seconds);
        }
    }
    let power = rest.stat(Power);
    let seconds = counted_s + rest.seconds;
    let unknown_s = rest.seconds - power.map_or(0.0, |power| power.seconds);
    // Power that is derived from the counter is missing from the first sample.
    let is_known = unknown_s <= (MAX_UNKNOWN_SHARE * seconds).max(counted_s.min(1.0));
    let watts = power.map_or(counted_j / counted_s, |power| power.mean);
    (seconds > 0.0 && is_known)
        .then_some(Energy { joules: counted_j + watts * rest.seconds, seconds })
}

/// Returns the growth within the wanted times, and the times that it covers.
fn counter_growth(series: &DeviceSeries, wanted: &[Span]) -> (f64, Vec<Span>) {
    let readings = || series.buckets.iter().filter_map(|bucket| bucket.energy_counter).flatten();
    let mut joules = 0.0;
    let mut covered = Vec::new();
    for (earlier, later) in readings().zip(readings().skip(1)) {
        let between = earlier.time.as_millisecond()..later.time.as_millisecond();
        let watts = (later.energy_j - earlier.energy_j) / spans::seconds(&between);
        // The counter falls when its device is reset. A rate of 0 means that it was not updated.
        if watts > 0.0 && Power.spec().plausible.contains(&watts) {
            joules += watts * spans::seconds_within(&between, wanted);
            covered.extend(spans::clip(wanted, &between));
        }
    }
    (joules, spans::union(covered))
}
