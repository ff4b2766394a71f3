//! The roll call, which finds out who can still be reached by any path.
//!
//! Each member adds itself to the set of a round and passes it on. A silent peer that turns up in the
//! set is behind a cut link; one that does not is lost; and a set of less than half is a minority.

use std::sync::Arc;
use std::time::Duration;

use super::Member;
use super::bits::Bits;
use super::message::Message;
use super::time::Timing;

struct ReachabilityRound {
    round: u64,
    /// When it was called. None if that was before this member started.
    called: Option<Duration>,
    reached_us: Duration,
    last_grew: Duration,
    present: Bits,
}

impl ReachabilityRound {
    /// While answers still come in, as they do when a partition heals, it stays open.
    fn closes_at(&self, timing: &Timing) -> Duration {
        (self.reached_us + timing.roll()).max(self.last_grew + timing.tick)
    }
}

/// The previous round is kept so that a stream of new ones cannot put off a verdict.
#[derive(Default)]
pub(super) struct ReachabilityRounds {
    previous: Option<ReachabilityRound>,
    current: Option<ReachabilityRound>,
    is_counted: bool,
}

impl ReachabilityRounds {
    pub(super) fn message(&self, now: Duration) -> Option<Message> {
        let roll = self.current.as_ref()?;
        let age = roll.called.and_then(|called| (now - called).as_millis().try_into().ok());
        let present = Arc::new(roll.present.clone());
        Some(Message::ReachabilityRound {
            round: roll.round,
            age_ms: age.unwrap_or(u32::MAX),
            present,
        })
    }

    pub(super) fn digest(&self) -> u64 {
        self.current.as_ref().map_or(0, |roll| roll.present.digest(roll.round))
    }

    /// When the current round is to be counted, unless it has been.
    pub(super) fn closes_at(&self, timing: &Timing) -> Option<Duration> {
        self.current.as_ref().filter(|_| !self.is_counted).map(|roll| roll.closes_at(timing))
    }

    /// Says once of each round that it has closed.
    pub(super) fn has_just_closed(&mut self, now: Duration, timing: &Timing) -> bool {
        let has_closed = self.closes_at(timing).is_some_and(|time| now >= time);
        self.is_counted |= has_closed;
        has_closed
    }

    pub(super) fn abstain(&mut self) {
        self.is_counted = true;
    }

    pub(super) fn present(&self) -> Option<&Bits> {
        self.current.as_ref().map(|roll| &roll.present)
    }

    pub(super) fn was_called_since(&self, time: Duration) -> bool {
        self.current.as_ref().is_some_and(|roll| roll.called >= Some(time))
    }

    /// Everybody who answered a call made since `time`, if such a round has closed.
    pub(super) fn answers_since(
        &self,
        time: Duration,
        now: Duration,
        timing: &Timing,
    ) -> Option<Bits> {
        let mut rolls = self.previous.iter().chain(&self.current);
        let closed =
            rolls.find(|roll| roll.called >= Some(time) && now >= roll.closes_at(timing))?;
        let mut present = closed.present.clone();
        present.add_all(self.present()?);
        Some(present)
    }
}

impl Member {
    pub(super) fn call_roll(&mut self) {
        let round = self.rolls.current.as_ref().map_or(0, |roll| roll.round) + 1;
        self.answer_roll(round, 0, &Bits::empty(self.roster.len()));
    }

    pub(super) fn answer_roll(&mut self, round: u64, age_ms: u32, present: &Bits) {
        let now = self.clock.awake();
        let rolls = &mut self.rolls;
        let is_new = rolls.current.as_ref().is_none_or(|roll| round > roll.round);
        if is_new {
            let roll = ReachabilityRound {
                round,
                called: now.checked_sub(Duration::from_millis(age_ms.into())),
                reached_us: now,
                last_grew: now,
                present: Bits::only(self.me, self.roster.len()),
            };
            (rolls.previous, rolls.is_counted) = (rolls.current.replace(roll), false);
        }
        let Some(roll) = rolls.current.as_mut().filter(|roll| roll.round == round) else { return };
        if roll.present.add_all(present) || is_new {
            roll.last_grew = now;
            self.unsent.has_roll = true;
            self.send_sets_soon();
        }
    }
}
