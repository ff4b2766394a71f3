//! A listening port and its connections, polled on one thread. The number of unauthenticated
//! connections is capped.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token, Waker};
use serde::Serialize;

use super::connection::{CloseReason, Connection, ConnectionEvent};
use crate::wire::{Credentials, Role};

const LISTENER: Token = Token(0);
const WAKER: Token = Token(1);
const MAX_UNAUTHENTICATED: usize = 128;
const ACCEPTS_PER_TURN: usize = 32;
/// How long an unauthenticated connection with a valid hello is protected from eviction.
const HANDSHAKE_GRACE: Duration = Duration::from_millis(250);
const ACCEPT_PAUSE: Duration = Duration::from_millis(20);

/// Identifies a connection. Ids are never reused.
pub(crate) type ConnectionId = usize;

pub(crate) struct ConnectionPool {
    poll: Poll,
    events: Events,
    listener: Option<TcpListener>,
    /// When to call `accept` again, even without a readiness event.
    accept_at: Option<Instant>,
    credentials: Credentials,
    timeout: Duration,
    connections: BTreeMap<ConnectionId, Connection>,
    last_id: ConnectionId,
}

impl ConnectionPool {
    /// Each connection is closed after `timeout`, unless [`Self::keep_open`] is called for it.
    pub(crate) fn new(
        listener: Option<std::net::TcpListener>,
        credentials: Credentials,
        timeout: Duration,
    ) -> io::Result<Self> {
        let poll = Poll::new()?;
        listener.iter().try_for_each(|listener| listener.set_nonblocking(true))?;
        let mut listener = listener.map(TcpListener::from_std);
        if let Some(listener) = &mut listener {
            poll.registry().register(listener, LISTENER, Interest::READABLE)?;
        }
        Ok(Self {
            poll,
            events: Events::with_capacity(256),
            listener,
            accept_at: None,
            credentials,
            timeout,
            connections: BTreeMap::new(),
            last_id: WAKER.0,
        })
    }

    /// Returns a waker that interrupts `wait` from another thread. mio allows only one.
    pub(crate) fn waker(&self) -> io::Result<Waker> {
        Waker::new(self.poll.registry(), WAKER)
    }

    pub(crate) fn dial(&mut self, remote: SocketAddr) -> io::Result<ConnectionId> {
        self.add(TcpStream::connect(remote)?, remote, Role::Dialer)
    }

    pub(crate) fn remote(&self, connection_id: ConnectionId) -> Option<SocketAddr> {
        self.connections.get(&connection_id).map(|connection| connection.remote)
    }

    /// The number of bytes that have not been written to the socket yet.
    pub(crate) fn backlog(&self, connection_id: ConnectionId) -> usize {
        self.connections
            .get(&connection_id)
            .map_or(0, |connection| connection.channel.outgoing.len())
    }

    /// Queues a message, which the next `wait` writes.
    pub(crate) fn send(&mut self, connection_id: ConnectionId, value: &impl Serialize) {
        if let Some(connection) = self.connections.get_mut(&connection_id) {
            connection.channel.send(value);
        }
    }

    pub(crate) fn keep_open(&mut self, connection_id: ConnectionId) {
        if let Some(connection) = self.connections.get_mut(&connection_id) {
            connection.deadline = None;
        }
    }

    /// Sends what is left, and goes on reading until the peer closes too.
    pub(crate) fn finish(&mut self, connection_id: ConnectionId) {
        if let Some(connection) = self.connections.get_mut(&connection_id) {
            connection.is_finishing = true;
            connection.deadline = Some(Instant::now() + self.timeout);
        }
    }

    pub(crate) fn close(&mut self, connection_id: ConnectionId) {
        if let Some(mut connection) = self.connections.remove(&connection_id) {
            _ = connection.write();
        }
    }

    /// Writes the queued messages, and sleeps until there is an event or `until` has passed.
    pub(crate) fn wait(
        &mut self,
        until: Option<Instant>,
    ) -> io::Result<Vec<(ConnectionId, ConnectionEvent)>> {
        let mut events = Vec::new();
        self.connections.retain(|&connection_id, connection| {
            connection
                .write()
                .map_err(|end| events.push((connection_id, ConnectionEvent::Ended(end))))
                .is_ok()
        });
        let deadlines = self.connections.values().filter_map(|connection| connection.deadline);
        let until = deadlines.chain(until).chain(self.accept_at).min();
        let is_busy = !events.is_empty() || self.connections.values().any(|it| it.is_readable);
        let timeout = until.map(|until| until.saturating_duration_since(Instant::now()));
        match self.poll.poll(&mut self.events, if is_busy { Some(Duration::ZERO) } else { timeout })
        {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(events),
            result => result?,
        }

        let now = Instant::now();
        for event in &self.events {
            if event.token() == LISTENER {
                self.accept_at.get_or_insert(now);
            } else if let Some(connection) = self.connections.get_mut(&event.token().0) {
                connection.is_peer_done |= event.is_read_closed() || event.is_error();
                connection.is_readable |= event.is_readable() || connection.is_peer_done;
            }
        }
        if self.accept_at.is_some_and(|time| now >= time) {
            self.accept_at = self.accept(now, &mut events);
        }
        self.connections.retain(|&connection_id, connection| {
            let mut notify = |event| events.push((connection_id, event));
            let read = if connection.is_readable { connection.read(&mut notify) } else { Ok(()) };
            let is_late = connection.deadline.is_some_and(|deadline| now >= deadline);
            let end = read.err().or(is_late.then_some(CloseReason::TimedOut));
            end.map(|end| notify(ConnectionEvent::Ended(end))).is_none()
        });
        Ok(events)
    }

    /// Accepts new connections. If more may be pending, returns when to continue.
    fn accept(
        &mut self,
        now: Instant,
        events: &mut Vec<(ConnectionId, ConnectionEvent)>,
    ) -> Option<Instant> {
        for _ in 0..ACCEPTS_PER_TURN {
            let unauthenticated = || {
                let all = self.connections.iter();
                all.filter_map(|(connection_id, it)| {
                    Some((it.has_said_hello, it.unauthenticated_since?, *connection_id))
                })
            };
            let evicted = unauthenticated()
                .min()
                .filter(|_| unauthenticated().count() >= MAX_UNAUTHENTICATED);
            if evicted
                .is_some_and(|(said_hello, since, _)| said_hello && now < since + HANDSHAKE_GRACE)
            {
                return Some(now + ACCEPT_PAUSE);
            }
            match self.listener.as_ref()?.accept() {
                Ok((stream, remote)) => _ = self.add(stream, remote, Role::Acceptor),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return None,
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => continue,
                Err(_) => return Some(now + ACCEPT_PAUSE),
            }
            if let Some((.., connection_id)) = evicted {
                self.connections.remove(&connection_id);
                events.push((connection_id, ConnectionEvent::Ended(CloseReason::TimedOut)));
            }
        }
        Some(now)
    }

    fn add(
        &mut self,
        stream: TcpStream,
        remote: SocketAddr,
        role: Role,
    ) -> io::Result<ConnectionId> {
        let mut connection = Connection::new(stream, remote, &self.credentials, role)?;
        connection.deadline = Some(Instant::now() + self.timeout);
        self.last_id += 1;
        let token = Token(self.last_id);
        let both = Interest::READABLE | Interest::WRITABLE;
        self.poll.registry().register(&mut connection.stream, token, both)?;
        self.connections.insert(self.last_id, connection);
        Ok(self.last_id)
    }
}
