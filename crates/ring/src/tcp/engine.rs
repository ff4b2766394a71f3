//! The loop between the protocol and the sockets.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use mio::Waker;
use serde::{Deserialize, Serialize};

use super::resolver::Resolver;
use super::subscribers::Subscribers;
use super::{ConnectionEvent, ConnectionId, ConnectionPool, End};
use crate::protocol::{Action, Member};
use crate::roster::Id;
use crate::wire::{self, Role, Violation};
use crate::{Address, Config, Roster};

/// Past this, messages to a peer that does not read are dropped. The protocol makes up for them.
const MAX_BACKLOG_BYTES: usize = 4 << 20;
const HAND_OVER_LIMIT: Duration = Duration::from_secs(2);
const LEAVING_PERIOD: Duration = Duration::from_millis(100);
const CLOSING_LIMIT: Duration = Duration::from_millis(200);
/// Subscribers hear of a change at once, and of a storm of changes this often.
const NOTICE_PERIOD: Duration = Duration::from_millis(20);

/// The first frame each way after the hellos.
#[derive(Serialize, Deserialize)]
struct Handshake {
    roster: u64,
    from: Id,
    to: Id,
}

/// What the engine shares with its handle.
pub(crate) struct Shared {
    state: Mutex<State>,
    started: Instant,
    waker: Arc<Waker>,
}

pub(crate) struct State {
    pub(crate) member: Member,
    pub(crate) subscribers: Subscribers,
    pub(crate) left_at: Option<Instant>,
    pub(crate) is_running: bool,
}

impl Shared {
    pub(crate) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives the protocol an input from outside the engine.
    pub(crate) fn tell<T>(&self, input: impl FnOnce(&mut State, Duration) -> T) -> T {
        let mut state = self.lock();
        let before = (state.member.deadline(), state.left_at);
        let result = input(&mut state, self.started.elapsed());
        if (state.member.deadline(), state.left_at) != before {
            _ = self.waker.wake();
        }
        result
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Introducing,
    Up,
    /// Both ends dialled at once, and this is the connection that goes.
    Retiring,
}

#[derive(Clone, Copy)]
struct Peer {
    peer: Id,
    role: Role,
    stage: Stage,
}

pub(crate) struct Engine {
    pub(crate) shared: Arc<Shared>,
    roster: Roster,
    me: Id,
    board: ConnectionPool,
    parties: BTreeMap<ConnectionId, Peer>,
    resolver: Resolver,
    awaiting_names: BTreeMap<Id, Address>,
    warned_of: BTreeSet<Option<Violation>>,
    noticed: (u64, Instant),
}

impl Engine {
    pub(crate) fn new(
        board: ConnectionPool,
        roster: Roster,
        me: Id,
        config: &Config,
    ) -> io::Result<Self> {
        let (waker, started) = (Arc::new(board.waker()?), Instant::now());
        let state = State {
            member: Member::new(roster.clone(), me, config, SystemTime::now()),
            subscribers: Subscribers::default(),
            left_at: None,
            is_running: true,
        };
        Ok(Self {
            shared: Arc::new(Shared { state: Mutex::new(state), started, waker: waker.clone() }),
            roster,
            me,
            board,
            parties: BTreeMap::new(),
            resolver: Resolver::new(waker),
            awaiting_names: BTreeMap::new(),
            warned_of: BTreeSet::new(),
            noticed: (0, started),
        })
    }

    pub(crate) fn run(mut self) {
        let result = self.serve().and_then(|()| self.close_all());
        let state = &mut *self.shared.lock();
        if let Err(error) = result {
            state.subscribers.warn(format!("the ring has stopped: {error}"));
        }
        state.subscribers.update(state.member.status().faults);
        state.subscribers.close();
        state.is_running = false;
    }

    fn serve(&mut self) -> io::Result<()> {
        let (shared, mut occurrences) = (self.shared.clone(), Vec::new());
        loop {
            let mut state = shared.lock();
            let now = shared.started.elapsed();
            for (line, occurrence) in occurrences {
                self.handle(&mut state, now, line, occurrence);
            }
            self.dial_resolved(&mut state, now);
            if now >= state.member.deadline() {
                state.member.advance(now);
            }
            for action in state.member.take_actions() {
                self.carry_out(&mut state.member, now, action);
            }
            let mut until = shared.started + state.member.deadline();
            until = until.min(self.notify(&mut state, shared.started + now).unwrap_or(until));
            if let Some(left_at) = state.left_at {
                if state.member.expects_latecomers() {
                    state.left_at = Some(Instant::now());
                } else if state.member.has_handed_over() || left_at.elapsed() >= HAND_OVER_LIMIT {
                    return Ok(());
                }
                until = until.min(Instant::now() + LEAVING_PERIOD);
            }
            drop(state);
            occurrences = self.board.wait(Some(until))?;
        }
    }

    /// Closing with unread bytes would reset a connection, and could take the last words with it.
    fn close_all(&mut self) -> io::Result<()> {
        self.parties.retain(|_, party| party.stage != Stage::Introducing);
        self.parties.keys().for_each(|line| self.board.finish(*line));
        let until = Instant::now() + CLOSING_LIMIT;
        while !self.parties.is_empty() && Instant::now() < until {
            for (line, occurrence) in self.board.wait(Some(until))? {
                if let ConnectionEvent::Ended(_) = occurrence {
                    self.parties.remove(&line);
                }
            }
        }
        Ok(())
    }

    /// Returns when to try again, if it is too soon.
    fn notify(&mut self, state: &mut State, now: Instant) -> Option<Instant> {
        let (revision, due) = (state.member.revision(), self.noticed.1 + NOTICE_PERIOD);
        if revision != self.noticed.0 && now >= due {
            self.noticed = (revision, now);
            state.subscribers.update(state.member.status().faults);
        }
        (revision != self.noticed.0).then_some(due)
    }

    fn carry_out(&mut self, member: &mut Member, now: Duration, action: Action) {
        match action {
            Action::Dial(peer) => self.dial(member, now, peer),
            Action::Send(peer, message) => {
                for line in self.lines(peer, |party| party.stage == Stage::Up) {
                    if self.board.backlog(line) < MAX_BACKLOG_BYTES {
                        self.board.send(line, &message);
                    }
                }
            }
            Action::HangUp(peer) => {
                self.awaiting_names.remove(&peer);
                self.close(peer, |_| true);
            }
        }
    }

    fn dial(&mut self, member: &mut Member, now: Duration, peer: Id) {
        self.close(peer, |party| party.stage == Stage::Introducing);
        let Some(address) = member.address_of(peer) else {
            return member.dial_failed(now, peer, false);
        };
        match self.resolver.get(&address).map(|remote| self.board.dial(remote)) {
            None => _ = self.awaiting_names.insert(peer, address),
            Some(Ok(line)) => {
                self.parties
                    .insert(line, Peer { peer, role: Role::Dialer, stage: Stage::Introducing });
            }
            Some(Err(error)) => self.dial_failed(member, now, peer, error.into()),
        }
    }

    fn dial_resolved(&mut self, state: &mut State, now: Duration) {
        while let Some((address, result)) = self.resolver.next_answer() {
            let waiting = self.awaiting_names.extract_if(.., |_, awaited| *awaited == address);
            for (peer, _) in waiting.collect::<Vec<_>>() {
                match result {
                    Ok(()) => self.dial(&mut state.member, now, peer),
                    Err(_) => state.member.dial_failed(now, peer, false),
                }
            }
            if let Err(error) = result
                && self.warned_of.insert(None)
            {
                state.subscribers.warn(format!("cannot look up {address}: {error}"));
            }
        }
    }

    fn dial_failed(&mut self, member: &mut Member, now: Duration, peer: Id, end: End) {
        if let Some(address) = member.address_of(peer).filter(|_| end != End::Refused) {
            self.resolver.distrust(&address);
        }
        member.dial_failed(now, peer, end == End::Refused);
    }

    fn handle(
        &mut self,
        state: &mut State,
        now: Duration,
        line: ConnectionId,
        occurrence: ConnectionEvent,
    ) {
        let party = self.parties.get(&line).copied();
        let result = match (occurrence, party) {
            (ConnectionEvent::Ready, Some(party)) => return self.introduce(line, party.peer),
            (ConnectionEvent::Ready, None) => return,
            (ConnectionEvent::Ended(end), _) => return self.end(state, now, line, end),
            (ConnectionEvent::Body(body), Some(party)) if party.stage != Stage::Introducing => {
                if party.role == Role::Acceptor && party.peer < self.me {
                    self.retire_own_call(party.peer);
                }
                wire::decode(&body).map(|message| state.member.receive(now, party.peer, message))
            }
            // The rest of what a connection brought before it was closed here.
            (ConnectionEvent::Body(_), None) if self.board.remote(line).is_none() => return,
            (ConnectionEvent::Body(body), _) => {
                self.meet(line, &body).map(|peer| state.member.connected(now, peer))
            }
        };
        if let Err(violation) = result {
            let end =
                self.board.remote(line).map_or(End::Closed, |it| End::Violation(violation, it));
            self.board.close(line);
            self.end(state, now, line, end);
        }
    }

    fn introduce(&mut self, line: ConnectionId, to: Id) {
        self.board.send(line, &Handshake { roster: self.roster.fingerprint(), from: self.me, to });
    }

    fn meet(&mut self, line: ConnectionId, body: &[u8]) -> Result<Id, Violation> {
        let Handshake { roster, from: peer, to } = wire::decode(body)?;
        let called = self.parties.get(&line).map(|party| party.peer);
        let is_a_peer = peer != self.me && (peer as usize) < self.roster.len();
        if (roster, to) != (self.roster.fingerprint(), self.me)
            || !called.map_or(is_a_peer, |called| called == peer)
        {
            return Err(Violation::OtherRoster);
        }
        let role = if called.is_some() { Role::Dialer } else { Role::Acceptor };
        self.close(peer, |party| party.role == role && party.stage != Stage::Introducing);
        if role == Role::Acceptor {
            self.introduce(line, peer);
        }
        self.board.keep(line);
        self.parties.insert(line, Peer { peer, role, stage: Stage::Up });
        Ok(peer)
    }

    /// Of two connections, the one that the lower member dialled stays, once it is seen to work.
    fn retire_own_call(&mut self, peer: Id) {
        for (line, party) in &mut self.parties {
            if (party.peer, party.role, party.stage) == (peer, Role::Dialer, Stage::Up) {
                party.stage = Stage::Retiring;
                self.board.finish(*line);
            }
        }
    }

    fn end(&mut self, state: &mut State, now: Duration, line: ConnectionId, end: End) {
        if let End::Violation(violation, remote) = end
            && violation != Violation::Malformed
            && self.warned_of.insert(Some(violation))
        {
            let host = remote.ip().to_canonical();
            state.subscribers.warn(format!("a peer at {host} {violation}, and is ignored"));
        }
        let Some(Peer { peer, stage, .. }) = self.parties.remove(&line) else { return };
        if stage == Stage::Introducing {
            self.dial_failed(&mut state.member, now, peer, end);
        } else if self.lines(peer, |party| party.stage == Stage::Up).is_empty() {
            state.member.closed(now, peer);
        }
    }

    fn lines(&self, peer: Id, is_wanted: impl Fn(&Peer) -> bool) -> Vec<ConnectionId> {
        let parties = self.parties.iter().filter(|(_, it)| it.peer == peer && is_wanted(it));
        parties.map(|(line, _)| *line).collect()
    }

    fn close(&mut self, peer: Id, is_wanted: impl Fn(&Peer) -> bool) {
        for line in self.lines(peer, is_wanted) {
            self.parties.remove(&line);
            self.board.close(line);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_introduction_of_version_1_stays_as_it_is() {
        let members = ["n10/0", "n9/10", "n9/9"].map(|uid| (uid.parse().unwrap(), None));
        let roster = crate::Roster::sort(members.into()).unwrap();
        assert_eq!(roster.fingerprint(), 0x5c46_6dee_b9d8_fb9d);
        assert_eq!(crate::wire::encode(&Handshake { roster: 1, from: 2, to: 3 }), [1, 2, 3]);
    }
}
