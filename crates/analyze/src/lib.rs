//! Everything that is derived from readings: rates, load, the fabric's shape and events.
//!
//! This package does no I/O and reads no clock. It is internal to xpulse and its API changes
//! without notice.

mod cpu;
mod events;
mod fabric;
mod jobs;
mod load;
mod rates;
mod vigil;
mod work;

use std::sync::Arc;

use xpulse_model::{Event, Snapshot, Source};

pub use self::vigil::{Demand, Pace, Vigil};
pub use self::work::Weights;

/// Completes each snapshot of a run from the one before it.
#[derive(Default)]
pub struct Analyzer {
    previous: Arc<Snapshot>,
    /// The previous snapshot as it came, which tells the rows that have not been read again.
    raw: Snapshot,
    weights: Weights,
    peaks: load::Peaks,
    watcher: events::Watcher,
    unreported: Vec<Event>,
}

impl Analyzer {
    pub fn new(weights: Weights) -> Self {
        Self { weights, ..Self::default() }
    }

    pub fn complete(&mut self, mut snapshot: Snapshot) -> Arc<Snapshot> {
        let source = if snapshot.node.simulated { Source::Simulated } else { Source::Derived };
        let raw = std::mem::replace(&mut self.raw, snapshot.clone());
        rates::derive(&mut snapshot, [&raw, &self.previous], source);
        cpu::derive(&mut snapshot.host.readings, &self.previous.host.readings, source);
        fabric::derive(&mut snapshot, source);
        self.peaks.derive(&mut snapshot, source);
        work::derive(&mut snapshot, self.weights, source);
        snapshot.jobs = jobs::of(&snapshot, source);
        let events = self.watcher.compare(&snapshot, &self.previous, source);
        snapshot.events =
            self.unreported.drain(..).chain(snapshot.events.drain(..)).chain(events).collect();
        self.previous = Arc::new(snapshot);
        self.previous.clone()
    }

    /// Takes in a snapshot that nobody will see. Its events go out with the next one.
    pub fn take_baseline(&mut self, snapshot: Snapshot) {
        self.unreported = self.complete(snapshot).events.clone();
    }
}
