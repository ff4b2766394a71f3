//! Links and ports that were seen to go down during this run.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

/// A link that is being retrained is down for less than this.
const MAX_RETRAINING: SignedDuration = SignedDuration::from_secs(3);

/// Holds each link or port that has been up in this run. The value is the time at which it went
/// down, if it is down now.
#[derive(Default)]
pub(super) struct Outages<K>(BTreeMap<K, Option<Timestamp>>);

impl<K: Ord> Outages<K> {
    pub(super) fn note(&mut self, key: K, is_up: bool, now: Timestamp) {
        if is_up {
            self.0.insert(key, None);
        } else if let Some(since) = self.0.get_mut(&key) {
            since.get_or_insert(now);
        }
    }

    /// Whether the link went down so recently that it may still come back by itself.
    pub(super) fn is_brief(&self, key: &K, now: Timestamp) -> bool {
        let since = self.0.get(key).copied().flatten();
        // The difference is negative if the clock was set back.
        since.is_some_and(|since| now.duration_since(since).abs() < MAX_RETRAINING)
    }
}
