//! How knowledge spreads. Only what is new to a member is passed on, so a flood cannot loop, and the
//! digests in heartbeats reveal whatever a flood has missed.

use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use super::gossip_state::Topic;
use super::message::{Beat, Fact, MAX_RECORDS, Message, Record};
use super::time::Stamp;
use super::{Action, Member};
use crate::roster::Id;

#[derive(Default)]
pub(super) struct Unsent {
    /// Each with the member it came from.
    pub(super) news: Vec<(Record, Id)>,
    pub(super) has_joined: bool,
    pub(super) has_roll: bool,
    pub(super) sets_due: Option<Duration>,
}

impl Member {
    pub(super) fn send_beat(&mut self, peer: Id, wants_reply: bool) {
        let beat = Beat {
            clock: self.clock.stamp(),
            records_digest: self.ledger.digest,
            sets_digest: self.sets_digest(),
            needs_link: self.link(peer).is_needed() || self.is_leaving(),
            wants_reply,
        };
        self.actions.push(Action::Send(peer, Message::Beat(beat)));
    }

    pub(super) fn receive_beat(&mut self, peer: Id, beat: Beat) {
        let (now, period) = (self.clock.awake(), self.timing.beat);
        let has_same_records = beat.records_digest == self.ledger.digest;
        let agrees = has_same_records && beat.sets_digest == self.sets_digest();
        if has_same_records && self.is_live(peer) {
            self.handed_over = Some(self.ledger.digest);
        }
        // Beats that waited in a buffer during a stall say nothing about the present.
        self.behind_since.take_if(|since| agrees && now >= *since + period);

        let link = self.link(peer);
        link.is_needed_by_peer = beat.needs_link;
        link.disagreements = if agrees { 0 } else { link.disagreements.saturating_add(1) };
        // One disagreement is only news on its way.
        let is_due = link.synced.is_none_or(|at| link.disagreements > 1 && now >= at + period);
        if is_due {
            (link.synced, link.disagreements) = (Some(now), 0);
        }
        if is_due && !agrees {
            self.send_everything(peer);
        }
        if beat.wants_reply {
            self.send_beat(peer, false);
        }
    }

    pub(super) fn send_everything(&mut self, peer: Id) {
        self.send_news(peer, self.ledger.all().cloned().collect());
        let joined = Message::Joined(Arc::new(self.joined.clone()));
        let sets = [Some(joined), self.rolls.message(self.clock.awake())];
        self.actions.extend(sets.into_iter().flatten().map(|set| Action::Send(peer, set)));
    }

    pub(super) fn learn(&mut self, record: Record, from: Id) {
        if !self.ledger.is_news(&record) {
            return;
        }
        let topic = record.fact.topic();
        let truth = topic.at_first().filter(|_| record.subject == self.me).map(|at_first| {
            let own = self.ledger.get(topic, self.me);
            own.map_or((at_first, self.clock.stamp()), |own| (own.fact.clone(), own.onset))
        });
        match truth {
            // An accusation, or something that this member said before it was restarted.
            Some((fact, onset)) if fact != record.fact => {
                self.keep(Record { version: record.version + 1, onset, fact, ..record }, self.me);
            }
            _ => self.keep(record, from),
        }
    }

    /// Says something new about a member.
    pub(super) fn publish(&mut self, subject: Id, onset: Stamp, fact: Fact) {
        let known = self.ledger.get(fact.topic(), subject);
        if known.map(|it| it.fact.clone()).or(fact.topic().at_first()).as_ref() != Some(&fact) {
            let version = known.map_or(0, |it| it.version) + 1;
            self.keep(Record { subject, version, onset, fact }, self.me);
        }
    }

    /// Says something about this member, as of now.
    pub(super) fn claim(&mut self, fact: Fact) {
        self.publish(self.me, self.clock.stamp(), fact);
    }

    fn keep(&mut self, record: Record, from: Id) {
        if record.fact.topic() == Topic::Presence {
            if self.joined.set(record.subject, true) {
                self.joined_has_grown();
            }
            if let Some(link) = self.links.get_mut(&record.subject) {
                link.errand = None;
            }
            self.needs_rewiring |= self.links.contains_key(&record.subject)
                || self.ledger.gone.contains(record.subject);
        }
        self.ledger.put(record.clone());
        self.unsent.news.push((record, from));
        self.revision += 1;
        self.wake_now();
    }

    pub(super) fn joined_has_grown(&mut self) {
        self.unsent.has_joined = true;
        self.send_sets_soon();
        self.revision += u64::from(self.is_past_joining);
        if self.awaits_a_neighbour() {
            self.rewire_soon();
        }
    }

    pub(super) fn send_sets_soon(&mut self) {
        let due = *self.unsent.sets_due.get_or_insert(self.clock.awake() + self.timing.gather);
        self.wake_by(due);
    }

    /// Returns whether there were records among it.
    pub(super) fn send_unsent(&mut self) -> bool {
        let (now, news) = (self.clock.awake(), take(&mut self.unsent.news));
        let mut sets = Vec::new();
        if self.unsent.sets_due.take_if(|due| now >= *due).is_some() {
            if take(&mut self.unsent.has_joined) {
                sets.push(Message::Joined(Arc::new(self.joined.clone())));
            }
            if take(&mut self.unsent.has_roll) {
                sets.extend(self.rolls.message(now));
            }
        }
        if !self.has_met_a_peer || news.is_empty() && sets.is_empty() {
            return false;
        }
        for peer in self.peers_up().collect::<Vec<_>>() {
            let others = news.iter().filter(|(_, from)| *from != peer);
            self.send_news(peer, others.map(|(record, _)| record.clone()).collect());
            self.actions.extend(sets.iter().map(|set| Action::Send(peer, set.clone())));
        }
        !news.is_empty()
    }

    fn send_news(&mut self, peer: Id, records: Vec<Record>) {
        for records in records.chunks(MAX_RECORDS) {
            let news = Message::News { clock: self.clock.stamp(), records: records.to_vec() };
            self.actions.push(Action::Send(peer, news));
        }
    }

    fn sets_digest(&self) -> u64 {
        self.joined.digest(self.rolls.digest())
    }
}
