//! Everything that is derived from readings: rates, load, events, health and findings.
//!
//! This package does no I/O and reads no clock. It is internal to xpulse and its API changes
//! without notice.

mod cpu;
mod events;
mod fabric;
mod findings;
mod fleet;
mod health;
mod jobs;
mod load;
mod moment;
mod rates;
pub mod report;
mod vigil;
mod work;

use std::sync::Arc;

use xpulse_model::{Event, Snapshot, Source};

pub use self::findings::{PATTERNS, Patience, Pattern, rank};
pub use self::fleet::survey;
pub use self::health::{RULES, Rule};
pub use self::moment::moment;
pub use self::vigil::{Demand, Pace, Vigil};
pub use self::work::Weights;

/// Completes each snapshot of a run from the one before it.
#[derive(Default)]
pub struct Analyzer {
    previous: Arc<Snapshot>,
    raw: rates::Raw,
    weights: Weights,
    peaks: load::Peaks,
    watcher: events::Watcher,
    examiner: health::Examiner,
    finder: findings::Finder,
    unreported: Vec<Event>,
}

impl Analyzer {
    pub fn new(weights: Weights, patience: Patience) -> Self {
        Self { weights, finder: findings::Finder::new(patience), ..Self::default() }
    }

    pub fn complete(&mut self, mut snapshot: Snapshot) -> Arc<Snapshot> {
        let source = if snapshot.node.simulated { Source::Simulated } else { Source::Derived };
        let raw = std::mem::replace(&mut self.raw, rates::Raw::of(&snapshot));
        rates::derive(&mut snapshot, &raw, &self.previous, source);
        cpu::derive(&mut snapshot.host.readings, &self.previous.host.readings, source);
        fabric::derive(&mut snapshot, &self.previous, source);
        self.peaks.derive(&mut snapshot, source);
        work::derive(&mut snapshot, self.weights, source);
        snapshot.jobs = jobs::of(&snapshot, source);
        self.watcher.add_changes(&mut snapshot, &self.previous, source);
        // Health also needs the echoes, since the kernel's line says more than the library's event.
        self.examiner.examine(&mut snapshot, source);
        snapshot.events.retain(|event| event.count() > 0);
        events::add_verdicts(&mut snapshot, &self.previous, source);
        snapshot.findings = self.finder.find(&snapshot, &self.examiner);
        snapshot.events.splice(..0, self.unreported.drain(..));
        self.previous = Arc::new(snapshot);
        self.previous.clone()
    }

    /// Lets health know of stored events, from this boot and before this run. They are not told again.
    pub fn remember(&mut self, events: Vec<Event>) {
        self.examiner.remember(events);
    }

    /// Takes in a snapshot that nobody will see. Its events go out with the next one.
    pub fn take_baseline(&mut self, snapshot: Snapshot) {
        self.unreported = self.complete(snapshot).events.clone();
    }
}
