//! Keeps xpulse from waking a laptop's GPU, and from keeping an idle one awake.

use std::path::{Path, PathBuf};
use std::time::Duration;

use xpulse_model::{Moment, State};

use crate::protocol::Trouble;
use crate::root::{read_number, read_text};

/// An idle device is read for this long, so that a one-shot command gets its samples.
const SHORTEST_HOLD: Duration = Duration::from_secs(2);

/// How long a device that was let go gets to fall asleep. If it stays awake it is probably in use,
/// so it is read again; and if it is idle after all, it gets twice as long the next time.
const FIRST_PATIENCE: Duration = Duration::from_secs(10);
const LONGEST_PATIENCE: Duration = Duration::from_secs(80);

/// A desktop's display server keeps a few MiB on a laptop's GPU, which sleeps all the same.
pub(crate) const IDLE_CLIENT_BYTES: u64 = 16 << 20;

/// A device's runtime power management. Reading these files does not wake it.
pub(crate) struct Power(PathBuf);

impl Power {
    pub(crate) fn of(device_folder: &Path) -> Self {
        Self(device_folder.join("power"))
    }

    pub(crate) fn is_suspended(&self) -> bool {
        let status = read_text(self.0.join("runtime_status"));
        matches!(status.as_deref(), Ok("suspended" | "suspending"))
    }

    /// How long the device must be left alone before it sleeps.
    fn delay(&self) -> Duration {
        Duration::from_millis(
            read_number::<u32>(self.0.join("autosuspend_delay_ms")).unwrap_or(0).into(),
        )
    }

    /// Servers may have `auto` too, but their GPUs have never slept.
    pub(crate) fn can_sleep(&self) -> bool {
        read_text(self.0.join("control")).is_ok_and(|control| control == "auto")
            && read_number(self.0.join("runtime_suspended_time")).is_ok_and(|ms: u64| ms > 0)
    }
}

enum Phase {
    Asleep,
    Held { since: Moment },
    Released { since: Moment },
}

pub(crate) struct SleepGuard {
    power: Power,
    phase: Phase,
    patience: Duration,
}

impl SleepGuard {
    pub(crate) fn new(device_folder: &Path) -> Self {
        Self { power: Power::of(device_folder), phase: Phase::Asleep, patience: FIRST_PATIENCE }
    }

    /// Whether the device may be touched now. `idle` is whether its last reading showed no client.
    pub(crate) fn permit(&mut self, idle: bool, now: Moment) -> Result<(), Trouble> {
        if self.power.is_suspended() {
            (self.phase, self.patience) = (Phase::Asleep, FIRST_PATIENCE);
            let detail = "It is powered down, and reading it would wake it.";
            return Err(Trouble::new(State::Asleep, detail));
        }
        match self.phase {
            Phase::Asleep => self.phase = Phase::Held { since: now },
            Phase::Held { since } => {
                if idle && now.since(since) >= SHORTEST_HOLD && self.power.can_sleep() {
                    self.phase = Phase::Released { since: now };
                }
            }
            Phase::Released { since } => {
                if now.since(since) >= self.patience.max(self.power.delay() * 2) {
                    self.phase = Phase::Held { since: now };
                    self.patience = (self.patience * 2).min(LONGEST_PATIENCE);
                }
            }
        }
        match self.phase {
            Phase::Released { .. } => Err(Trouble::new(
                State::Released,
                "It is idle, and left alone so that it can sleep.",
            )),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_device_that_stays_awake_is_looked_at_less_and_less() {
        let folder = tempfile::tempdir().unwrap();
        let power = folder.path().join("power");
        fs::create_dir(&power).unwrap();
        fs::write(power.join("runtime_status"), "active\n").unwrap();
        fs::write(power.join("control"), "auto\n").unwrap();
        fs::write(power.join("runtime_suspended_time"), "5000\n").unwrap();

        let mut guard = SleepGuard::new(folder.path());
        let read = |&second: &u64| guard.permit(true, Moment(second * 1_000_000)).is_ok();
        assert_eq!((0..80).filter(read).collect::<Vec<_>>(), [0, 1, 12, 13, 34, 35, 76, 77]);
    }
}
