//! Decides when a machine is busy enough to be kept awake.

use std::collections::BTreeMap;
use std::time::Duration;

/// The current value of one thing that can keep the machine awake.
pub struct BusySignal {
    /// A unique name, which is also shown to the user.
    pub name: String,
    /// A value that cannot be read counts as idle. The cooldown bridges short failures.
    pub value: Option<f64>,
    pub threshold: f64,
}

#[derive(Clone, Copy, Debug)]
pub struct Smoothing {
    /// The weight of the newest value in each average.
    pub alpha: f64,
    pub after: Duration,
    pub cooldown: Duration,
}

pub struct BusyDetector {
    smoothing: Smoothing,
    averages: BTreeMap<String, f64>,
    busy_since: Option<Duration>,
    last_busy: Duration,
    /// The activity that keeps the machine awake, and when that activity was last busy.
    cause: Option<(String, Duration)>,
}

impl BusyDetector {
    pub fn new(smoothing: Smoothing) -> Self {
        Self {
            smoothing,
            averages: BTreeMap::new(),
            busy_since: None,
            last_busy: Duration::ZERO,
            cause: None,
        }
    }

    /// Returns the name of the activity that the machine should now be kept awake for, if any.
    pub fn observe(&mut self, activities: &[BusySignal], now: Duration) -> Option<&str> {
        let Smoothing { alpha, after, cooldown } = self.smoothing;
        let before = std::mem::take(&mut self.averages);
        let mut busy = Vec::new();
        for BusySignal { name, value, threshold } in activities {
            let earlier = before.get(name).copied().unwrap_or(0.0);
            let average = alpha * value.unwrap_or(0.0) + (1.0 - alpha) * earlier;
            // A moving average never quite reaches 0, so it would stay above a threshold of 0 for
            // ever.
            let average = if average < 0.01 { 0.0 } else { average };
            self.averages.insert(name.clone(), average);
            if average > *threshold {
                busy.push(name);
            }
        }

        let Some(&first) = busy.first() else {
            self.busy_since = None;
            self.cause.take_if(|_| now - self.last_busy >= cooldown);
            return self.cause();
        };
        self.last_busy = now;
        let since = *self.busy_since.get_or_insert(now);
        match &mut self.cause {
            Some((name, seen)) if busy.contains(&&*name) => *seen = now,
            // The cause does not change while work alternates between two devices.
            Some((_, seen)) if now - *seen < cooldown => {}
            None if now - since < after => {}
            _ => self.cause = Some((first.clone(), now)),
        }
        self.cause()
    }

    fn cause(&self) -> Option<&str> {
        self.cause.as_ref().map(|(name, _)| name.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The activity that keeps the machine awake in each second. Each digit of `a` and `b` is one
    /// second's load, in tens of percent.
    fn holders(alpha: f64, a: &str, b: &str) -> String {
        let [after, cooldown] = [2, 3].map(Duration::from_secs);
        let mut detector = BusyDetector::new(Smoothing { alpha, after, cooldown });
        let second = |(second, (a, b)): (u64, (char, char))| {
            let activities = [("a", a), ("b", b)].map(|(name, load)| BusySignal {
                name: name.into(),
                value: load.to_digit(10).map(|tens| f64::from(tens * 10)),
                threshold: 20.0,
            });
            detector.observe(&activities, Duration::from_secs(second)).unwrap_or(".").to_owned()
        };
        (0..).zip(a.chars().zip(b.chars().cycle())).map(second).collect()
    }

    #[test]
    fn only_lasting_work_takes_the_lock_and_a_pause_does_not_lose_it() {
        assert_eq!(holders(1.0, "990999?09000", "0"), ".....aaaaaa.");
    }

    #[test]
    fn each_device_has_its_own_average_and_they_are_not_added() {
        assert_eq!(holders(1.0, "222222", "2"), "......");
        assert_eq!(holders(0.3, "60006000", "0"), "........");
        assert_eq!(holders(0.3, "9090900000", "0"), "....aaaaa.");
    }

    #[test]
    fn the_reason_follows_the_work_once_it_has_moved_for_good() {
        assert_eq!(holders(1.0, "9990900000", "0009099999"), "..aaaaabbb");
    }
}
