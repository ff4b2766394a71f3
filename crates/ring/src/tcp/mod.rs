//! The runtime: one thread that carries the protocol's messages over TCP.

mod connection;
mod engine;
mod owner;
mod pool;
mod resolver;
mod subscribers;

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};

pub(crate) use self::connection::{CloseReason, ConnectionEvent};
pub(crate) use self::engine::{Engine, Shared};
pub(crate) use self::pool::{ConnectionId, ConnectionPool};
use crate::{Address, Error};

/// For a host name this listens on all interfaces, because a node's own name often resolves to
/// loopback.
pub(crate) fn listen(address: &Address) -> Result<TcpListener, Error> {
    let listener = match address.literal() {
        Some(exact) => TcpListener::bind(exact),
        None => listen_everywhere(address.port),
    };
    listener.map_err(Error::io(format!("listen on {address}")))
}

pub(crate) fn listen_everywhere(port: u16) -> io::Result<TcpListener> {
    let any: [SocketAddr; 2] =
        [(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()];
    TcpListener::bind(&any[..])
}
