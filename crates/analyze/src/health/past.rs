//! What health has to remember of a device. All of it is bounded.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use xpulse_model::{
    Accelerator, DeviceMetric, Event, EventKind, Link, LinkMetric, Moment, Severity, human,
};

const RATE_WINDOW: Duration = Duration::from_secs(60);
const LONGEST_BLIP: SignedDuration = SignedDuration::from_secs(3);
/// The events of one reading are not in the order of their times.
const SAME_TIME: SignedDuration = SignedDuration::from_millis(500);
const MOST_XIDS: usize = 32;

#[derive(Clone, Copy)]
pub(super) enum Errors {
    Memory,
    Pcie,
    Fabric,
}

/// All occurrences of one Xid code.
pub(super) struct Sighting {
    pub(super) code: u32,
    pub(super) severity: Severity,
    pub(super) count: u64,
    /// Of those from before this run, how many the kernel log has and how many the history has.
    earlier: [u64; 2],
    pub(super) last: Timestamp,
    pub(super) action: &'static str,
    meaning: &'static str,
    /// Whether it was logged before xpulse started, so that a reset since would have gone unseen.
    pub(super) is_from_before: bool,
}

impl Sighting {
    pub(super) fn describe(&self, now: Timestamp) -> String {
        let times =
            if self.count > 1 { format!(" {} times, last", self.count) } else { String::new() };
        format!("Xid {}: {},{times} {} ago.", self.code, self.meaning, human::age(self.last, now))
    }
}

/// Things that have been up, and since when each has been down.
#[derive(Default)]
pub(super) struct Outages<K>(BTreeMap<K, Option<Timestamp>>);

impl<K: Ord + Display> Outages<K> {
    pub(super) fn note(&mut self, key: K, is_up: bool, now: Timestamp) {
        if is_up {
            self.0.insert(key, None);
        } else if let Some(since) = self.0.get_mut(&key) {
            since.get_or_insert(now);
        }
    }

    /// `None` if nothing has been seen up.
    pub(super) fn down(&self, now: Timestamp) -> Option<Vec<String>> {
        let down = self.0.iter().filter(|(_, since)| {
            since.is_some_and(|since| now.duration_since(since) >= LONGEST_BLIP)
        });
        (!self.0.is_empty()).then(|| down.map(|(key, _)| key.to_string()).collect())
    }
}

#[derive(Default)]
pub(super) struct Past {
    /// The id under which its stored events were looked up.
    pub(super) recalled_as: String,
    last_reset: Option<Timestamp>,
    /// In the order of their first occurrence.
    pub(super) xids: Vec<Sighting>,
    pub(super) driver_error: Option<String>,
    pub(super) links: Outages<u64>,
    /// The latest list of links, and its errors.
    seen_links: (Arc<[Link]>, LinkErrors),
    pub(super) previous_util: f64,
    pub(super) counters_late_since: Option<Timestamp>,
    counts: [VecDeque<(Moment, f64)>; 3],
}

/// The errors of all of a device's links.
#[derive(Clone, Copy, Default)]
pub(crate) struct LinkErrors {
    at: Moment,
    pub(crate) sum: f64,
    /// How many could be read. Sums of different counters say nothing of growth.
    pub(crate) counters: usize,
}

impl LinkErrors {
    pub(crate) fn of(device: &Accelerator) -> Self {
        use LinkMetric::*;
        let counts = device.links.iter().flat_map(|link| {
            [ErrReplay, ErrRecovery, ErrCrcFlit, ErrCrcData].map(|it| link.measured(it).ok())
        });
        counts.flatten().fold(Self::default(), |all, count| Self {
            at: all.at.max(count.at),
            sum: all.sum + count.value.as_number().unwrap_or(0.0),
            counters: all.counters + 1,
        })
    }
}

impl Past {
    pub(super) fn note_readings(&mut self, device: &Accelerator, now: Timestamp) {
        self.counters_late_since =
            device.has_late_counters().then(|| self.counters_late_since.unwrap_or(now));
        if !Arc::ptr_eq(&self.seen_links.0, &device.links) {
            let errors = LinkErrors::of(device);
            if errors.counters != self.seen_links.1.counters {
                self.counts[Errors::Fabric as usize].clear();
            }
            self.seen_links = (device.links.clone(), errors);
            for link in device.links.iter() {
                if let (Ok(index), Ok(state)) =
                    (link.integer(LinkMetric::Index), link.text(LinkMetric::State))
                {
                    self.links.note(index, state == "up", now);
                }
            }
        }
        let count = |metric| {
            device
                .readings
                .measured(metric)
                .ok()
                .and_then(|it| Some((it.at, it.value.as_number()?)))
        };
        let latest = [
            count(DeviceMetric::EccCorrectedVolatile),
            count(DeviceMetric::PcieReplays),
            Some(self.seen_links.1).filter(|it| it.counters > 0).map(|it| (it.at, it.sum)),
        ];
        for (counts, latest) in self.counts.iter_mut().zip(latest) {
            if counts.back().is_some_and(|last| latest.is_none_or(|latest| latest.1 < last.1)) {
                counts.clear();
            }
            counts
                .extend(latest.filter(|latest| counts.back().is_none_or(|last| last.0 < latest.0)));
            while counts.len() > 2
                && latest.is_some_and(|latest| latest.0.since(counts[0].0) > RATE_WINDOW)
            {
                counts.pop_front();
            }
        }
    }

    pub(super) fn growth(&self, errors: Errors) -> Option<(f64, Duration)> {
        let counts = &self.counts[errors as usize];
        let (first, last) = counts.front().zip(counts.back()).filter(|_| counts.len() > 1)?;
        Some((last.1 - first.1, last.0.since(first.0)))
    }

    /// The history and the kernel log each give their events in order, but one after the other.
    pub(super) fn note_event(&mut self, event: &Event, started: Timestamp, is_stored: bool) {
        let later = event.time.saturating_add(SAME_TIME).unwrap_or(event.time);
        match event.kind {
            _ if event.time < started && Some(later) < self.last_reset => {}
            EventKind::GpuReset => {
                self.xids.retain(|it| it.last > later);
                (self.driver_error, self.links, self.seen_links) = Default::default();
                self.last_reset = Some(event.time);
            }
            EventKind::DeviceError if event.severity == Severity::Critical => {
                self.driver_error = Some(event.message.clone())
            }
            EventKind::Xid => self.note_xid(event, started, is_stored),
            _ => {}
        }
    }

    fn note_xid(&mut self, event: &Event, started: Timestamp, is_stored: bool) {
        let Some(code) = event.attrs.get("code").and_then(|code| code.parse().ok()) else { return };
        let xid = xpulse_model::Xid::of(code, event.attrs.get("text").map_or("", String::as_str));
        let known = self.xids.iter().find(|it| it.code == code);
        let (count, mut earlier, last) = known
            .map_or((0, [0; 2], event.time), |it| (it.count, it.earlier, it.last.max(event.time)));
        let mut added = event.count();
        if event.time < started {
            // Both tell of the same occurrences, so the one that has more is right.
            let before = earlier[0].max(earlier[1]);
            earlier[usize::from(is_stored)] = earlier[usize::from(is_stored)].saturating_add(added);
            added = earlier[0].max(earlier[1]) - before;
        }
        let (count, is_from_before) = (count.saturating_add(added), last < started);
        let new = Sighting {
            code,
            severity: xid.severity,
            count,
            earlier,
            last,
            action: xid.action,
            meaning: xid.meaning,
            is_from_before,
        };
        match self.xids.iter_mut().find(|it| it.code == code) {
            // The library's copy of an event lacks the text that grades it.
            Some(known) if known.severity > new.severity && new.severity != Severity::Info => {
                (known.count, known.earlier, known.last) = (count, earlier, last)
            }
            Some(known) => *known = new,
            None => self.xids.push(new),
        }
        if self.xids.len() > MOST_XIDS {
            let least = (0..self.xids.len()).rev().min_by_key(|&at| self.xids[at].severity);
            least.map(|at| self.xids.remove(at));
        }
    }
}
