//! The protocol. It owns no socket, thread or clock: its caller passes in the time since the start
//! and what happened on the links, calls `advance` by the `deadline`, and carries out the actions.
//!
//! It needs neither order nor delivery from a link, only that messages are authentic.

mod bits;
mod claims;
mod gossip;
mod gossip_state;
mod judge;
mod links;
mod message;
mod reachability;
mod report;
mod time;
mod topology;

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use self::bits::Bits;
use self::claims::Counter;
use self::gossip::Unsent;
use self::gossip_state::GossipState;
use self::links::Link;
pub(crate) use self::message::Message;
use self::reachability::ReachabilityRounds;
use self::time::{Clock, Stamp, Timing};
use crate::Config;
use crate::roster::{Id, Roster};

#[derive(Debug)]
pub(crate) enum Action {
    /// To be answered with `connected` or, within the connect timeout, with `dial_failed`.
    Dial(Id),
    Send(Id, Message),
    /// Ends the link or the attempt at it. It is not answered.
    HangUp(Id),
}

pub(crate) struct Member {
    me: Id,
    roster: Roster,
    timing: Timing,
    clock: Clock,
    /// These two, like every `Duration` that is kept, are times awake.
    wake_at: Duration,
    next_beat: Duration,
    actions: Vec<Action>,

    links: BTreeMap<Id, Link>,
    groups: BTreeMap<u64, Vec<Id>>,
    needs_rewiring: bool,
    /// Members that did not answer a call before they had joined.
    tried: Bits,

    ledger: GossipState,
    joined: Bits,
    rolls: ReachabilityRounds,
    unsent: Unsent,
    has_met_a_peer: bool,

    isolated_since: Option<Stamp>,
    /// When it came back from a stall so long that the others have given it up.
    behind_since: Option<Duration>,
    is_past_joining: bool,
    counter: Option<Counter>,
    devices_read_at: Option<Stamp>,
    /// The digest of the records that a member who stays is known to have.
    handed_over: Option<u64>,
    revision: u64,
}

impl Member {
    /// `started` only labels faults for people.
    pub(crate) fn new(roster: Roster, me: Id, config: &Config, started: SystemTime) -> Self {
        let members = roster.len();
        Self {
            me,
            roster,
            timing: Timing::new(config),
            clock: Clock::new(started),
            wake_at: Duration::ZERO,
            next_beat: Duration::ZERO,
            actions: Vec::new(),
            links: BTreeMap::new(),
            groups: BTreeMap::new(),
            needs_rewiring: true,
            tried: Bits::empty(members),
            ledger: GossipState::new(members),
            joined: Bits::only(me, members),
            rolls: ReachabilityRounds::default(),
            unsent: Unsent::default(),
            has_met_a_peer: false,
            isolated_since: None,
            behind_since: None,
            is_past_joining: false,
            counter: None,
            devices_read_at: None,
            handed_over: None,
            revision: 0,
        }
    }

    pub(crate) fn deadline(&self) -> Duration {
        self.wake_at + self.clock.stalled
    }

    /// Changes whenever the faults may have.
    pub(crate) fn revision(&self) -> u64 {
        self.revision
    }

    pub(crate) fn take_actions(&mut self) -> Vec<Action> {
        std::mem::take(&mut self.actions)
    }

    pub(crate) fn advance(&mut self, now: Duration) {
        let now = self.enter(now);
        let is_beat = now >= self.next_beat;
        if is_beat {
            self.next_beat = now + self.timing.beat;
        }
        if !self.is_past_joining && now >= self.timing.join_within {
            self.is_past_joining = true;
            self.revision += 1;
        }
        self.rewire();
        self.judge();
        self.watch_progress(is_beat);
        self.rewire();
        let has_sent_news = self.send_unsent();

        self.wake_at = self.next_beat;
        self.tend_links(is_beat, has_sent_news && self.is_leaving());
        let joining_ends = (!self.is_past_joining).then_some(self.timing.join_within);
        let due = [self.unsent.sets_due, self.rolls.closes_at(&self.timing), joining_ends];
        due.into_iter().flatten().for_each(|time| self.wake_by(time));
    }

    pub(crate) fn receive(&mut self, now: Duration, peer: Id, message: Message) {
        self.enter(now);
        if !message.fits(self.roster.len()) || !self.links.contains_key(&peer) {
            return;
        }
        if let Message::Beat(message::Beat { clock, .. }) | Message::News { clock, .. } = message {
            self.follow_clock(clock);
        }
        self.hear(peer);
        match message {
            Message::Beat(beat) => self.receive_beat(peer, beat),
            Message::News { records, .. } => {
                records.into_iter().for_each(|it| self.learn(it, peer))
            }
            Message::Joined(joined) => {
                if self.joined.add_all(&joined) {
                    self.joined_has_grown();
                }
            }
            Message::ReachabilityRound { round, age_ms, present } => {
                self.answer_roll(round, age_ms, &present)
            }
            Message::Check { member, crashed } => self.check_for(peer, member, crashed),
        }
    }

    /// Every input starts here. Returns the time awake.
    fn enter(&mut self, now: Duration) -> Duration {
        if let Some(stall) = self.clock.set(now, self.wake_at + self.timing.beat / 2) {
            self.next_beat = self.clock.awake();
            self.wake_now();
            if stall >= self.timing.lost_after {
                self.behind_since = Some(self.clock.awake());
            }
        }
        self.clock.awake()
    }

    fn follow_clock(&mut self, peer: Stamp) {
        let jump = self.clock.catch_up(peer);
        if !std::mem::replace(&mut self.has_met_a_peer, true) {
            self.ledger.postdate(jump);
            self.unsent.news.clear();
            self.devices_read_at = self.devices_read_at.map(|stamp| stamp + jump);
        }
    }

    fn wake_by(&mut self, time: Duration) {
        self.wake_at = self.wake_at.min(time.max(self.clock.awake()));
    }

    fn wake_now(&mut self) {
        self.wake_by(Duration::ZERO);
    }

    fn rewire_soon(&mut self) {
        self.needs_rewiring = true;
        self.wake_now();
    }

    /// Has joined, and has not gone.
    fn is_live(&self, member: Id) -> bool {
        self.joined.contains(member) && !self.ledger.gone.contains(member)
    }
}
