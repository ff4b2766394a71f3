//! When a member is blamed, and when a link or this member itself is instead.
//!
//! A crash shows as a closed link and then a refused call, which a witness repeats: that takes
//! milliseconds. Silence proves nothing by itself, and goes to a roll call.

use std::cmp::Reverse;

use super::links::{IndirectProbe, Link, State};
use super::member_set::MemberSet;
use super::message::{Evidence, Fact, Message, Presence};
use super::time::RingTime;
use super::{Action, Member};
use crate::roster::Id;

const WITNESSES: usize = 3;
/// A link that stays cut is put to a roll call again after this many times `lost_after`.
const RECHECK_FACTOR: u32 = 12;

impl Member {
    pub(super) fn handle_refusal(&mut self, peer: Id) {
        if !self.is_live(peer) || !self.may_accuse() {
            return;
        }
        let link = &self.links[&peer];
        if let Some(IndirectProbe { informer, crashed: Some(onset), .. }) = link.probe {
            self.accuse(peer, onset, informer, Evidence::Refused { witness: Some(self.me) });
        } else if link.was_closed && !link.is_cut {
            self.ask_witnesses(peer, Some(link.onset));
        }
    }

    pub(super) fn start_probe(&mut self, informer: Id, member: Id, crashed: Option<RingTime>) {
        if member == self.me || self.gossip.gone.contains(member) {
            return;
        }
        if crashed.is_some() && self.joined.set(member, true) {
            self.on_member_joined();
        }
        let (now, until) = (self.clock.awake(), self.clock.awake() + self.timing.lost_after);
        let link = self.link(member);
        link.probe = Some(IndirectProbe { informer, crashed, until });
        link.retry_now(now);
        self.wake_now();
    }

    pub(super) fn detect_faults(&mut self) {
        self.detect_crashes_without_witness();
        // It may have missed the goodbyes of those who left just before it.
        if self.is_leaving() {
            return self.rounds.skip_evaluation();
        }
        self.detect_isolation();
        let (now, suspect) = (self.clock.awake(), self.timing.suspect);
        for peer in self.watched(|link| now >= link.expected + suspect) {
            self.handle_silence(peer);
        }
    }

    fn detect_isolation(&mut self) {
        let (now, stamp) = (self.clock.awake(), self.clock.stamp());
        let has_closed = self.rounds.has_just_closed(now, &self.timing);
        if !has_closed && self.isolated_since.is_none() {
            return;
        }
        let is_minority = self.rounds.present().is_some_and(|present| self.is_minority(present));
        if is_minority == self.isolated_since.is_some() {
            return;
        }
        self.revision += 1;
        if is_minority {
            let silent = self.links.values().filter(|link| link.is_watched && link.is_suspect);
            let round_start = stamp.saturating_sub(self.timing.verdict.as_micros() as u64);
            self.isolated_since = silent.map(|link| link.onset).min().or(Some(round_start));
        } else {
            // What was silent while this member was cut off starts with a clean sheet.
            self.isolated_since = None;
            self.links.values_mut().for_each(|link| link.expect(now, stamp));
            self.is_topology_stale = true;
        }
    }

    /// When everybody else refuses calls, no witness will ever come.
    fn detect_crashes_without_witness(&mut self) {
        let watched = || self.links.values().filter(|link| link.is_watched);
        if watched().all(|link| link.is_refused)
            && watched().any(|link| link.was_closed)
            && self.peers_up().all(|peer| !self.is_live(peer))
            && self.may_accuse()
        {
            for peer in self.watched(|_| true) {
                let onset = self.links[&peer].onset;
                self.accuse(peer, onset, self.me, Evidence::Refused { witness: None });
            }
        }
    }

    fn handle_silence(&mut self, peer: Id) {
        let (now, timing) = (self.clock.awake(), self.timing);
        let link = self.link(peer);
        let (expected, onset, is_refused) = (link.expected, link.onset, link.is_refused);
        if !std::mem::replace(&mut link.is_suspect, true) {
            self.is_topology_stale = true;
            self.ask_witnesses(peer, None);
        }
        // By then a beat was due, so whatever happened had happened.
        let since = expected + timing.beat;
        if !self.rounds.was_started_since(since) {
            self.start_round();
        }
        if now < expected + timing.verdict || !self.may_accuse() {
            return;
        }
        let Some(present) = self.rounds.answers_since(since, now, &timing) else { return };
        if self.is_minority(&present) {
            return;
        }
        if present.contains(peer) {
            let link = self.link(peer);
            (link.is_cut, link.expected) = (true, now + timing.lost_after * RECHECK_FACTOR);
            self.publish(self.me, onset, Fact::Link { peer, is_down: true });
        } else if is_refused && present.len() == 1 {
            self.accuse(peer, onset, self.me, Evidence::Refused { witness: None });
        } else {
            let evidence = Evidence::Silent { present: present.len() as u32 };
            // A node that has missed the roll as a whole is named at once, not member by member.
            let node = self.whole_ring().node(peer as usize);
            let node = node.start as Id..node.end as Id;
            let is_whole_node = node.clone().all(|member| !present.contains(member));
            for member in if is_whole_node { node } else { peer..peer + 1 } {
                self.accuse(member, onset, self.me, evidence);
            }
        }
    }

    /// Exactly half is no minority, or one of two nodes could never name the other.
    fn is_minority(&self, present: &MemberSet) -> bool {
        if self.resumed_at.is_some() && present.len() == 1 {
            return true;
        }
        let mut voters = self.joined.without(&self.gossip.gone);
        for peer in self.watched(|link| link.is_refused) {
            voters.set(peer, present.contains(peer));
        }
        voters.without(present).len() * 2 > voters.len()
    }

    fn may_accuse(&self) -> bool {
        self.isolated_since.is_none() && self.resumed_at.is_none()
    }

    fn accuse(&mut self, member: Id, onset: RingTime, informer: Id, evidence: Evidence) {
        if self.is_live(member) {
            self.publish(member, onset, Fact::Presence(Presence::Lost { informer, evidence }));
        }
    }

    /// Members on other nodes come first, as they have another path to the suspect.
    fn ask_witnesses(&mut self, member: Id, crashed: Option<RingTime>) {
        let (now, node) = (self.clock.awake(), self.roster.uid(self.me).node());
        let is_healthy =
            |link: &Link| link.state == State::Up && now - link.last_heard < self.timing.suspect;
        let mut peers: Vec<_> =
            self.links.iter().filter(|(peer, link)| **peer != member && is_healthy(link)).collect();
        peers.sort_by_key(|(peer, link)| {
            (
                !self.is_live(**peer),
                self.roster.uid(**peer).node() == node,
                Reverse(link.last_heard),
            )
        });
        let check = |(peer, _): &(&Id, _)| Action::Send(**peer, Message::Check { member, crashed });
        self.actions.extend(peers.iter().take(WITNESSES).map(check));
    }

    fn watched(&self, is_wanted: impl Fn(&Link) -> bool) -> Vec<Id> {
        let links = self.links.iter().filter(|(_, link)| link.is_watched && is_wanted(link));
        links.map(|(peer, _)| *peer).collect()
    }
}
