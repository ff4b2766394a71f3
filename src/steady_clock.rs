//! A time of day that never steps, so that a run stays in one piece when the system's clock is set.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use rustix::time::{ClockId, clock_gettime};
use xpulse_model::Sample;

/// Two clocks cannot be read at the same instant, so a smaller difference is not a step.
const MIN_STEP: SignedDuration = SignedDuration::from_millis(250);

pub(crate) struct SteadyClock {
    started: Timestamp,
    uptime_at_start: Duration,
}

impl SteadyClock {
    pub(crate) fn start() -> Self {
        Self { started: Timestamp::now(), uptime_at_start: uptime() }
    }

    pub(crate) fn started(&self) -> Timestamp {
        self.started
    }

    pub(crate) fn now(&self) -> Timestamp {
        let elapsed = uptime().saturating_sub(self.uptime_at_start);
        self.started.saturating_add(elapsed).unwrap_or(self.started)
    }

    /// Moves a snapshot that has just been taken from the system's clock to this one.
    pub(crate) fn correct(&self, mut snapshot: Sample) -> Sample {
        let now = self.now();
        let step = now.duration_since(snapshot.time);
        if step.abs() >= MIN_STEP {
            snapshot.time = now;
            for event in &mut snapshot.events {
                event.time = event.time.saturating_add(step).unwrap_or(now).min(now);
            }
        }
        snapshot
    }
}

/// Unlike `Instant`, it includes the time for which the machine was suspended.
fn uptime() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or_default()
}
