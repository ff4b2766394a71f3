//! An authenticated channel on a non-blocking socket.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::time::Instant;

use mio::net::TcpStream;
use ring::rand::{SecureRandom, SystemRandom};

use super::owner;
use crate::wire::{Channel, Credentials, Input, Nonce, ProtocolError, Role};

const READ_BYTES: usize = 4096;
/// Limits the reads on one connection, so that it cannot starve the others.
const READS_PER_TURN: usize = 32;

pub(crate) enum ConnectionEvent {
    /// The hellos are exchanged.
    Ready,
    Body(Vec<u8>),
    /// The connection is closed. This is its last event.
    Ended(CloseReason),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum CloseReason {
    /// The host is there, and nothing listens on the port.
    Refused,
    Closed,
    TimedOut,
    Protocol(ProtocolError, SocketAddr),
}

impl From<io::Error> for CloseReason {
    fn from(error: io::Error) -> Self {
        if error.kind() == ErrorKind::ConnectionRefused { Self::Refused } else { Self::Closed }
    }
}

pub(super) struct Connection {
    pub(super) stream: TcpStream,
    pub(super) channel: Channel,
    pub(super) remote: SocketAddr,
    /// When the connection times out. `None` once it is in use as a link.
    pub(super) deadline: Option<Instant>,
    /// When the connection was accepted. `None` once the peer has proved that it has the key.
    pub(super) unauthenticated_since: Option<Instant>,
    pub(super) has_said_hello: bool,
    pub(super) is_readable: bool,
    pub(super) is_peer_done: bool,
    /// Whether to shut down the write side once everything has been written.
    pub(super) is_finishing: bool,
    requires_same_user: bool,
}

impl Connection {
    pub(super) fn new(
        stream: TcpStream,
        remote: SocketAddr,
        credentials: &Credentials,
        role: Role,
    ) -> io::Result<Self> {
        let mut nonce = Nonce::default();
        SystemRandom::new().fill(&mut nonce).map_err(|_| io::Error::other("no random bytes"))?;
        stream.set_nodelay(true)?;
        Ok(Self {
            stream,
            channel: Channel::new(credentials, role, nonce),
            remote,
            deadline: None,
            unauthenticated_since: (role == Role::Acceptor).then(Instant::now),
            has_said_hello: false,
            is_readable: role == Role::Acceptor,
            is_peer_done: false,
            is_finishing: false,
            requires_same_user: credentials.requires_same_user,
        })
    }

    pub(super) fn read(
        &mut self,
        mut notify: impl FnMut(ConnectionEvent),
    ) -> Result<(), CloseReason> {
        let mut buffer = [0; READ_BYTES];
        for _ in 0..READS_PER_TURN {
            let count = match self.stream.read(&mut buffer) {
                Ok(0) => return Err(CloseReason::Closed),
                Ok(count) => count,
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
                Err(error) => return Err(error.into()),
            };
            self.channel.incoming.extend(&buffer[..count]);
            let error = |error| CloseReason::Protocol(error, self.remote);
            while let Some(input) = self.channel.receive().map_err(error)? {
                if input == Input::Ready && self.requires_same_user {
                    self.check_user()?;
                }
                self.has_said_hello = true;
                notify(match input {
                    Input::Ready => ConnectionEvent::Ready,
                    Input::Body(body) => {
                        self.unauthenticated_since = None;
                        ConnectionEvent::Body(body)
                    }
                });
            }
            // A short read has emptied the socket, which saves a system call on every heartbeat.
            if count == 0 || count < READ_BYTES && !self.is_peer_done {
                self.is_readable = false;
                break;
            }
        }
        Ok(())
    }

    /// The peer has sent its hello, so its socket has been accepted and has an owner.
    fn check_user(&self) -> Result<(), CloseReason> {
        let error = match owner::is_same_user(self.stream.local_addr()?, self.remote) {
            Ok(Some(true)) => return Ok(()),
            Ok(None) => return Err(CloseReason::Closed),
            Ok(Some(false)) => ProtocolError::OtherUser,
            // The connection has been reset in the meantime.
            Err(_) if self.stream.peer_addr().is_err() => return Err(CloseReason::Closed),
            Err(_) => ProtocolError::UnknownUser,
        };
        Err(CloseReason::Protocol(error, self.remote))
    }

    pub(super) fn write(&mut self) -> Result<(), CloseReason> {
        let outgoing = &mut self.channel.outgoing;
        while !outgoing.is_empty() {
            match self.stream.write(outgoing) {
                Ok(count) => drop(outgoing.drain(..count)),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
                    return Err(CloseReason::Refused);
                }
                // The peer's last messages may still be unread, so let `read` report the end.
                Err(_) => {
                    outgoing.clear();
                    self.is_readable = true;
                    self.is_peer_done = true;
                }
            }
        }
        outgoing.shrink_to(READ_BYTES);
        if std::mem::take(&mut self.is_finishing) {
            _ = self.stream.shutdown(Shutdown::Write);
        }
        Ok(())
    }
}
