//! Rank 0's side of the rendezvous. It stays open for members that come late or are restarted.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use mio::Waker;

use super::{Registration, Rendezvous, Reply, Welcome};
use crate::tcp::{self, ConnectionEvent, ConnectionId, ConnectionPool};
use crate::text::Text;
use crate::wire::{self, Credentials};
use crate::{Address, Config, Error, Roster, Uid};

/// This many UIDs and addresses of the maximum length fit in one frame.
const MEMBERS_PER_FRAME: usize = 24;

/// Dropping it closes the port.
pub(crate) struct RendezvousServer {
    is_closed: Arc<AtomicBool>,
    waker: Waker,
    thread: Option<JoinHandle<()>>,
}

struct Registrations {
    pool: ConnectionPool,
    size: u32,
    /// How the others reach this node.
    own: Address,
    registered: BTreeMap<u32, (Uid, Address)>,
    roster: Option<Roster>,
}

impl RendezvousServer {
    pub(super) fn open(
        rendezvous: &Rendezvous,
        first: &Address,
        port: u16,
        config: &Config,
        credentials: &Credentials,
    ) -> Result<(Welcome, Self), Error> {
        let others = rendezvous.addresses.iter().skip(1);
        let listener = tcp::listen(first)
            .or_else(|error| others.map(tcp::listen).find_map(Result::ok).ok_or(error))?;
        let pool = ConnectionPool::new(Some(listener), credentials.clone(), config.connect_timeout);
        let pool = pool.and_then(|pool| Ok((pool.waker()?, pool)));
        let (waker, pool) = pool.map_err(Error::io("wait on sockets"))?;
        let host = if first.is_loopback() { "127.0.0.1".into() } else { first.host.clone() };
        let uid = rendezvous.uid.clone();
        let address = Address { host, port };
        let registered = [(0, (uid.clone(), address.clone()))].into();
        let mut registrations = Registrations {
            pool,
            size: rendezvous.size,
            own: address.clone(),
            registered,
            roster: None,
        };

        let until = Instant::now() + config.join_within;
        while registrations.registered.len() < registrations.size as usize && Instant::now() < until
        {
            registrations.serve(Some(until)).map_err(Error::io("wait on sockets"))?;
        }
        let member = |rank| match registrations.registered.get(&rank) {
            Some((uid, address)) => (uid.clone(), Some(address.clone())),
            None => (placeholder_uid(rank), None),
        };
        let roster = Roster::sort((0..registrations.size).map(member).collect())?;
        registrations.roster = Some(roster.clone());

        let is_closed = Arc::new(AtomicBool::new(false));
        let should_stop = is_closed.clone();
        let serve = move || {
            while !should_stop.load(Ordering::Acquire) && registrations.serve(None).is_ok() {}
        };
        let thread = thread::Builder::new().name("ring-rendezvous".into()).spawn(serve);
        let thread = Some(thread.map_err(Error::io("start a thread"))?);
        Ok((Welcome { roster, uid, address }, Self { is_closed, waker, thread }))
    }
}

impl Drop for RendezvousServer {
    fn drop(&mut self) {
        self.is_closed.store(true, Ordering::Release);
        if self.waker.wake().is_ok() {
            self.thread.take().map(JoinHandle::join);
        }
    }
}

fn placeholder_uid(rank: u32) -> Uid {
    Uid::of_prefix(&format!("rank{rank}"))
}

impl Registrations {
    fn serve(&mut self, until: Option<Instant>) -> io::Result<()> {
        for (connection_id, event) in self.pool.wait(until)? {
            let (ConnectionEvent::Body(body), Some(remote)) =
                (event, self.pool.remote(connection_id))
            else {
                continue;
            };
            match wire::decode(&body).map(|registration| self.register(registration, remote)) {
                Ok(Ok((uid, address))) => self.answer(connection_id, &uid, &address),
                Ok(Err(error)) => {
                    self.pool.send(connection_id, &Reply::Refused(Text::new(&error.to_string())))
                }
                Err(_) => {}
            }
            self.pool.finish(connection_id);
        }
        Ok(())
    }

    fn register(
        &mut self,
        Registration { rank, size, uid, port }: Registration,
        remote: SocketAddr,
    ) -> Result<(Uid, Address), Error> {
        if size != self.size || !(1..size).contains(&rank) {
            let problem =
                format!("rank 0 expects {} members, and this is rank {rank} of {size}", self.size);
            return Err(Error::Invalid(problem));
        }
        let seen = Address::from(remote);
        let address = Address { port, ..if seen.is_loopback() { self.own.clone() } else { seen } };
        if self.roster.is_none() {
            self.registered.insert(rank, (uid.parse()?, address.clone()));
        }
        Ok((
            self.registered.get(&rank).map_or_else(|| placeholder_uid(rank), |it| it.0.clone()),
            address,
        ))
    }

    fn answer(&mut self, connection_id: ConnectionId, uid: &Uid, address: &Address) {
        let Some(roster) = &self.roster else { return self.pool.send(connection_id, &Reply::Wait) };
        self.pool.send(
            connection_id,
            &Reply::Welcome { uid: uid.to_string(), address: address.to_string() },
        );
        for ids in roster.ids().chunks(MEMBERS_PER_FRAME) {
            let entry =
                |&id| (roster.uid(id).to_string(), roster.address(id).map(Address::to_string));
            self.pool.send(connection_id, &Reply::Members(ids.iter().map(entry).collect()));
        }
    }
}
