//! A wall clock that never jumps, so that setting the system's clock leaves no gap in a report.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use rustix::time::{ClockId, clock_gettime};
use xpulse_model::Event;

/// Two clocks cannot be read at the same instant, so a smaller difference is not a step.
const MIN_STEP: SignedDuration = SignedDuration::from_millis(250);

#[derive(Clone, Copy)]
pub struct SteadyClock {
    started: Timestamp,
    uptime_at_start: Duration,
}

impl SteadyClock {
    pub fn start() -> Self {
        Self { started: Timestamp::now(), uptime_at_start: uptime() }
    }

    pub fn started(&self) -> Timestamp {
        self.started
    }

    pub fn now(&self) -> Timestamp {
        let elapsed = uptime().saturating_sub(self.uptime_at_start);
        self.started.saturating_add(elapsed).unwrap_or(self.started)
    }

    /// Moves the times of a sample that has just been taken from the system's clock to this one.
    pub(crate) fn correct(&self, time: &mut Timestamp, events: &mut [Event]) {
        let now = self.now();
        let step = now.duration_since(*time);
        if step.abs() >= MIN_STEP {
            *time = now;
            for event in events {
                event.time = event.time.saturating_add(step).unwrap_or(now).min(now);
            }
        }
    }
}

/// Unlike `Instant`, it includes the time for which the machine was suspended.
fn uptime() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or_default()
}
