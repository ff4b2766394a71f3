//! Keeps one event for each occurrence, however many sources report it.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use xpulse_model::{Event, EventKind, Severity, Source};

/// The longest time between two sources' reports of the same occurrence.
const DUPLICATE_WINDOW: SignedDuration = SignedDuration::from_secs(10);
const RATE_LIMIT_PERIOD: SignedDuration = SignedDuration::from_secs(60);

/// These can occur continuously, so they are reported once a minute with their count.
const RATE_LIMITED: [EventKind; 3] =
    [EventKind::EccSingleBit, EventKind::PcieReplay, EventKind::NvlinkErrors];

/// These are reported by a driver, and also found by comparing readings.
const REPORTED_TWICE: [EventKind; 5] = [
    EventKind::Xid,
    EventKind::EccDoubleBit,
    EventKind::RecoveryAction,
    EventKind::GpuUnavailable,
    EventKind::GpuReset,
];

#[derive(Clone, Copy)]
struct LastSeen {
    at: Timestamp,
    source: Source,
    severity: Severity,
    /// The occurrences that no other source has reported yet, or that the rate limit has held back.
    count: u64,
}

impl LastSeen {
    /// Returns the count to report now, which is 0 until the period has passed.
    fn limit_rate(&mut self, event: &Event) -> u64 {
        if event.time.duration_since(self.at).abs() < RATE_LIMIT_PERIOD {
            if event.source == self.source {
                self.count += event.count();
            }
            return 0;
        }
        self.at = event.time;
        self.source = event.source;
        event.count() + std::mem::take(&mut self.count)
    }

    /// Returns how many of the event's occurrences no other source has reported already.
    fn subtract_reported(&mut self, event: &Event) -> u64 {
        let count = event.count();
        let is_recent = event.time.duration_since(self.at).abs() < DUPLICATE_WINDOW;
        let is_same_source = event.source == self.source;
        if is_recent && !is_same_source && self.count >= count {
            self.count -= count;
            return 0;
        }
        let unmatched = if is_recent { self.count } else { 0 };
        let new = if is_same_source { count } else { count - unmatched };
        self.at = event.time;
        self.source = event.source;
        self.count = if is_same_source { unmatched + count } else { new };
        new
    }
}

#[derive(Default)]
pub(super) struct Deduplicator(BTreeMap<(Option<Arc<str>>, EventKind, String), LastSeen>);

impl Deduplicator {
    /// Sets the count of each duplicate event to 0.
    pub(super) fn remove_duplicates(&mut self, events: &mut [Event], now: Timestamp) {
        self.0
            .retain(|_, last_seen| now.duration_since(last_seen.at).abs() < RATE_LIMIT_PERIOD * 2);
        for event in events
            .iter_mut()
            .filter(|it| RATE_LIMITED.contains(&it.kind) || REPORTED_TWICE.contains(&it.kind))
        {
            // A reset's start and its end are two occurrences.
            let stage = event.reset_stage().map_or("", |it| it.name());
            let key =
                (event.device_id.clone(), event.kind, format!("{}{stage}", event.attr("code")));
            let last_seen = self.0.entry(key).or_insert(LastSeen {
                at: Timestamp::MIN,
                source: event.source,
                severity: event.severity,
                count: 0,
            });
            // The log's copy of an Xid can be more severe than the library's, and must then be
            // stored too.
            let is_more_severe =
                event.severity > std::mem::replace(&mut last_seen.severity, event.severity);
            if is_more_severe && event.kind == EventKind::Xid {
                last_seen.count = 0;
            }
            let new = if RATE_LIMITED.contains(&event.kind) {
                last_seen.limit_rate(event)
            } else {
                last_seen.subtract_reported(event)
            };
            event.attrs.insert("count".into(), new.to_string());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The count that is left of each event. An event is given as its second, source and count.
    fn counts(kind: EventKind, events: &[(i64, Source, u64)]) -> Vec<u64> {
        let mut deduplicator = Deduplicator::default();
        let left = |&(second, source, count): &(i64, Source, u64)| {
            let time = Timestamp::from_second(second).unwrap();
            let attrs = [("count".into(), count.to_string())].into();
            let mut events = [Event {
                time,
                kind,
                severity: Severity::Info,
                device_id: None,
                message: String::new(),
                source,
                attrs,
            }];
            deduplicator.remove_duplicates(&mut events, time);
            events[0].count()
        };
        events.iter().map(left).collect()
    }

    #[test]
    fn each_occurrence_counts_once_whichever_source_is_first() {
        let log = Source::Kmsg;
        let library = Source::Nvml;
        let events =
            [(0, log, 1), (1, log, 1), (2, library, 3), (3, log, 1), (4, log, 1), (30, library, 1)];
        assert_eq!(counts(EventKind::Xid, &events), [1, 1, 1, 0, 1, 1]);
    }

    #[test]
    fn a_continuous_error_is_reported_once_a_minute_with_its_count() {
        let events = [(0, 5), (20, 6), (40, 7), (60, 8)]
            .map(|(second, count)| (second, Source::Derived, count));
        assert_eq!(counts(EventKind::EccSingleBit, &events), [5, 0, 0, 21]);
    }
}
