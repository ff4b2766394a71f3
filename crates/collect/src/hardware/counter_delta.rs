//! The growth of a counter between two readings. Drivers use this where they must compute a load
//! themselves, in order to choose between several sources.

use xpulse_model::{Missing, MonoTime};

use crate::clock;

#[derive(Default)]
pub(crate) struct CounterDelta(Option<(u64, MonoTime)>);

impl CounterDelta {
    /// Returns the counter's growth since its last reading, and the seconds between the two.
    pub(crate) fn since_last(
        &mut self,
        count: Result<u64, Missing>,
    ) -> Result<(f64, f64), Missing> {
        self.advance(count, clock::now())
    }

    /// For a counter of time with `per_second` steps in a second, returns its growth as a
    /// percentage of the time since its last reading.
    pub(crate) fn share_of_time(
        &mut self,
        count: Result<u64, Missing>,
        per_second: f64,
    ) -> Result<f64, Missing> {
        self.since_last(count).and_then(|(growth, seconds)| share(growth / per_second, seconds))
    }

    fn advance(
        &mut self,
        count: Result<u64, Missing>,
        now: MonoTime,
    ) -> Result<(f64, f64), Missing> {
        let before = std::mem::replace(&mut self.0, count.ok().map(|count| (count, now)));
        let (count, (earlier, at)) = (count?, before.ok_or(Missing::WarmingUp)?);
        let growth = count.checked_sub(earlier).filter(|_| now > at).ok_or(Missing::Invalid)?;
        Ok((growth as f64, now.since(at).as_secs_f64()))
    }
}

/// Returns `part` as a percentage of `whole`. The device's clock and the host's are not read at the
/// same instant, so a small excess counts as 100%.
pub(crate) fn share(part: f64, whole: f64) -> Result<f64, Missing> {
    match part / whole {
        share @ ..1.25 => Ok(100.0 * share.min(1.0)),
        _ => Err(Missing::Invalid),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fall_a_shared_timestamp_or_a_failure_gives_no_growth_and_then_a_new_baseline() {
        let mut counter = CounterDelta::default();
        let readings = [
            (1, Ok(100)),
            (2, Ok(130)),
            (3, Ok(5)),
            (4, Ok(15)),
            (4, Ok(16)),
            (5, Err(Missing::Error)),
            (6, Ok(90)),
        ];
        let growths = readings.map(|(second, count)| {
            counter.advance(count, MonoTime(second * 1_000_000)).map(|it| it.0)
        });
        let first = Err(Missing::WarmingUp);
        let invalid = Err(Missing::Invalid);
        assert_eq!(
            growths,
            [first, Ok(30.0), invalid, Ok(10.0), invalid, Err(Missing::Error), first]
        );
    }
}
