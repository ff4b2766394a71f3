//! Which of a device's probes run in a round, and in which of its two duties.

use std::sync::Arc;
use std::time::Duration;

use xpulse_model::{Missing, MonoTime};

use crate::Tiers;
use crate::driver::{Outcome, Plan, Tier};
use crate::ipc::answer_limit;
use crate::ipc::{PollKind, PollRequest};

/// A fast probe that takes this long twice running moves to the background.
const SLOW_CALL: Duration = Duration::from_millis(100);

/// With more slow probes than this it is the device that is slow, and its state should say so.
const MAX_DEMOTED: usize = 3;

/// How old a sample may be for a recount to leave it alone.
const STILL_FRESH: Duration = Duration::from_millis(1500);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Side {
    Foreground,
    Background,
}

#[derive(Clone, Copy)]
struct Run {
    round_at: MonoTime,
    ended: MonoTime,
    took: Duration,
    outcome: Outcome,
}

struct Entry {
    plan: Plan,
    last: Option<Run>,
    demoted: bool,
}

pub(super) struct Schedule {
    tiers: Tiers,
    entries: Vec<Entry>,
}

impl Schedule {
    pub(super) fn new(plans: impl Iterator<Item = Plan>, tiers: Tiers) -> Self {
        let entries = plans.map(|plan| Entry { plan, last: None, demoted: false }).collect();
        Self { tiers, entries }
    }

    /// The probes to run now, each with the time before which it must not start.
    pub(super) fn due(&self, side: Side, round: &PollRequest) -> Vec<(usize, MonoTime)> {
        let entries = self.entries.iter().enumerate().filter(|(_, entry)| entry.side() == side);
        entries.filter_map(|(probe, entry)| Some((probe, self.start(entry, round)?))).collect()
    }

    fn start(&self, entry: &Entry, round: &PollRequest) -> Option<MonoTime> {
        let mut period = self.period(entry);
        match (round.pass, entry.last) {
            (_, None) => return Some(round.at),
            (PollKind::Recount(window), Some(last))
                if entry.plan.is_counter && last.outcome != Outcome::Unsupported =>
            {
                return Some(last.ended + window);
            }
            (PollKind::Recount(_), _) => period = period.max(STILL_FRESH),
            _ => {}
        }
        // Rounds jitter, so one that comes a little early must not put a probe off to the next.
        let slack = round.interval.min(STILL_FRESH) / 2;
        (round.at.since(entry.last?.round_at) + slack >= period).then_some(round.at)
    }

    fn period(&self, entry: &Entry) -> Duration {
        let Tiers { normal, slow, inventory } = self.tiers;
        let usual = match entry.plan.tier {
            Tier::Fast => Duration::ZERO,
            Tier::Normal => normal,
            Tier::Slow => slow,
            Tier::Inventory => inventory,
            Tier::Once => Duration::MAX,
        };
        match entry.last {
            Some(last) if last.outcome == Outcome::Unsupported => usual.max(inventory),
            // What failed once, or was refused, may be all that a device's name waits for.
            Some(last) if ![Outcome::Answered, Outcome::Undecided].contains(&last.outcome) => {
                usual.min(slow)
            }
            Some(last) if entry.demoted => (last.took * 5).min(slow).max(normal),
            _ => usual,
        }
    }

    /// Notes how a probe went, and returns when its readings expire.
    pub(super) fn record(
        &mut self,
        probe: usize,
        round: &PollRequest,
        started: MonoTime,
        ended: MonoTime,
        outcome: Outcome,
    ) -> MonoTime {
        let room = || self.entries.iter().filter(|entry| entry.demoted).count() < MAX_DEMOTED;
        let entry = &self.entries[probe];
        let took = ended.since(started);
        let slow_again = took > SLOW_CALL && entry.last.is_some_and(|last| last.took > SLOW_CALL);
        let demoted = entry.plan.tier == Tier::Fast && slow_again && (entry.demoted || room());
        let last = Some(Run { round_at: round.at, ended, took, outcome });
        self.entries[probe] = Entry { last, demoted, ..*entry };

        let entry = &self.entries[probe];
        match entry.plan.tier {
            Tier::Inventory | Tier::Once => MonoTime(u64::MAX),
            _ => ended + answer_limit(self.period(entry).max(round.interval)),
        }
    }

    /// Makes every probe due again.
    pub(super) fn forget(&mut self) {
        self.entries.iter_mut().for_each(|entry| entry.last = None);
    }

    /// Why the device counts as unreadable, if its samples say that it does.
    pub(super) fn failure(&self) -> Option<Missing> {
        let samples = self.entries.iter().filter(|entry| entry.plan.tier == Tier::Fast);
        match samples.filter_map(|entry| Some(entry.last?.outcome)).max()? {
            Outcome::Lost => Some(Missing::Lost),
            Outcome::Failed => Some(Missing::Error),
            Outcome::Denied => Some(Missing::Denied),
            Outcome::Answered | Outcome::Undecided | Outcome::Unsupported => None,
        }
    }

    pub(super) fn slow_calls(&self) -> Vec<Arc<str>> {
        let demoted = self.entries.iter().filter(|entry| entry.demoted);
        demoted.map(|entry| entry.plan.name.into()).collect()
    }
}

impl Entry {
    fn side(&self) -> Side {
        if self.plan.tier == Tier::Fast && !self.demoted {
            Side::Foreground
        } else {
            Side::Background
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn schedule(tiers: &[Tier]) -> Schedule {
        let plans = tiers.iter().map(|&tier| Plan { name: "probe", tier, is_counter: false });
        Schedule::new(plans, Tiers::default())
    }

    /// Runs one round, with every call taking `millis`; returns the probes run on each side.
    fn run(schedule: &mut Schedule, second: u64, millis: u64, outcome: Outcome) -> [usize; 2] {
        let at = MonoTime(second * 1_000_000);
        let interval = Duration::from_secs(1);
        let round =
            PollRequest { number: second, at, interval, pass: PollKind::Ordinary, skip: vec![] };
        [Side::Foreground, Side::Background].map(|side| {
            let due = schedule.due(side, &round);
            for &(probe, _) in &due {
                schedule.record(probe, &round, at, at + Duration::from_millis(millis), outcome);
            }
            due.len()
        })
    }

    #[test]
    fn each_tier_keeps_its_period() {
        let mut schedule = schedule(&[Tier::Fast, Tier::Normal, Tier::Slow, Tier::Once]);
        let runs: Vec<_> = (0..60).map(|s| run(&mut schedule, s, 1, Outcome::Answered)).collect();
        assert_eq!(runs.iter().map(|run| run[0]).sum::<usize>(), 60);
        assert_eq!(runs.iter().map(|run| run[1]).sum::<usize>(), 20 + 2 + 1);
    }

    #[test]
    fn an_unsupported_call_is_not_repeated_until_the_next_inventory() {
        let mut schedule = schedule(&[Tier::Fast]);
        let asked = |&second: &u64| run(&mut schedule, second, 1, Outcome::Unsupported)[0] > 0;
        assert_eq!((0..400).filter(asked).collect::<Vec<_>>(), [0, 300]);
    }

    #[test]
    fn a_slow_sensor_moves_to_the_background_and_returns_once_it_is_quick() {
        let mut schedule = schedule(&[Tier::Fast]);
        assert_eq!(run(&mut schedule, 0, 1000, Outcome::Answered), [1, 0]);
        assert_eq!(run(&mut schedule, 1, 1000, Outcome::Answered), [1, 0]);
        assert_eq!(run(&mut schedule, 2, 1000, Outcome::Answered), [0, 0]);
        assert_eq!(run(&mut schedule, 6, 1, Outcome::Answered), [0, 1]);
        assert_eq!(run(&mut schedule, 7, 1, Outcome::Answered), [1, 0]);
    }

    #[test]
    fn a_device_that_is_slow_throughout_keeps_probes_in_the_foreground() {
        let mut schedule = schedule(&[Tier::Fast; 10]);
        let last = (0..5).map(|s| run(&mut schedule, s * 450, 45_000, Outcome::Answered)).last();
        assert_eq!(last, Some([10 - MAX_DEMOTED, MAX_DEMOTED]));
    }
}
