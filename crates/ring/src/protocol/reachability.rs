//! Reachability rounds, which find out which members can still be reached by any path. The
//! protocol's specification calls them roll calls.
//!
//! Each member adds itself to a round's set and forwards it. If a silent peer appears in the set,
//! only the link to it is down. If it does not appear, it is lost. If the set holds fewer than half
//! of the members, this member is isolated.

use std::sync::Arc;
use std::time::Duration;

use super::Member;
use super::member_set::MemberSet;
use super::message::Message;
use super::time::Timing;

struct ReachabilityRound {
    number: u64,
    /// When the round started. `None` if that was before this member started.
    started: Option<Duration>,
    received_at: Duration,
    last_growth: Duration,
    present: MemberSet,
}

impl ReachabilityRound {
    /// A round stays open while answers keep arriving, as they do when a partition heals.
    fn closes_at(&self, timing: &Timing) -> Duration {
        (self.received_at + timing.round_duration()).max(self.last_growth + timing.tick)
    }
}

/// The previous round is kept, so that a stream of new rounds cannot delay a decision forever.
#[derive(Default)]
pub(super) struct ReachabilityRounds {
    previous: Option<ReachabilityRound>,
    current: Option<ReachabilityRound>,
    is_evaluated: bool,
}

impl ReachabilityRounds {
    pub(super) fn message(&self, now: Duration) -> Option<Message> {
        let round = self.current.as_ref()?;
        let age = round.started.and_then(|started| (now - started).as_millis().try_into().ok());
        let present = Arc::new(round.present.clone());
        Some(Message::ReachabilityRound {
            round: round.number,
            age_ms: age.unwrap_or(u32::MAX),
            present,
        })
    }

    pub(super) fn digest(&self) -> u64 {
        self.current.as_ref().map_or(0, |round| round.present.digest(round.number))
    }

    /// When the current round closes. `None` if it has already been evaluated.
    pub(super) fn closes_at(&self, timing: &Timing) -> Option<Duration> {
        self.current.as_ref().filter(|_| !self.is_evaluated).map(|round| round.closes_at(timing))
    }

    /// Returns true once for each round, when it has closed.
    pub(super) fn has_just_closed(&mut self, now: Duration, timing: &Timing) -> bool {
        let has_closed = self.closes_at(timing).is_some_and(|time| now >= time);
        self.is_evaluated |= has_closed;
        has_closed
    }

    pub(super) fn skip_evaluation(&mut self) {
        self.is_evaluated = true;
    }

    pub(super) fn present(&self) -> Option<&MemberSet> {
        self.current.as_ref().map(|round| &round.present)
    }

    pub(super) fn was_started_since(&self, time: Duration) -> bool {
        self.current.as_ref().is_some_and(|round| round.started >= Some(time))
    }

    /// The members that answered a round started since `time`, if such a round has closed.
    pub(super) fn answers_since(
        &self,
        time: Duration,
        now: Duration,
        timing: &Timing,
    ) -> Option<MemberSet> {
        let mut rounds = self.previous.iter().chain(&self.current);
        let closed =
            rounds.find(|round| round.started >= Some(time) && now >= round.closes_at(timing))?;
        let mut present = closed.present.clone();
        present.add_all(self.present()?);
        Some(present)
    }
}

impl Member {
    pub(super) fn start_round(&mut self) {
        let number = self.rounds.current.as_ref().map_or(0, |round| round.number) + 1;
        self.join_round(number, 0, &MemberSet::empty(self.roster.len()));
    }

    pub(super) fn join_round(&mut self, number: u64, age_ms: u32, present: &MemberSet) {
        let now = self.clock.awake();
        let rounds = &mut self.rounds;
        let is_new = rounds.current.as_ref().is_none_or(|round| number > round.number);
        if is_new {
            let round = ReachabilityRound {
                number,
                started: now.checked_sub(Duration::from_millis(age_ms.into())),
                received_at: now,
                last_growth: now,
                present: MemberSet::only(self.me, self.roster.len()),
            };
            rounds.previous = rounds.current.replace(round);
            rounds.is_evaluated = false;
        }
        let Some(round) = rounds.current.as_mut().filter(|round| round.number == number) else {
            return;
        };
        if round.present.add_all(present) || is_new {
            round.last_growth = now;
            self.unsent.has_round = true;
            self.send_sets_soon();
        }
    }
}
