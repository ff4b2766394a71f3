//! Looks up host names on threads of their own, so that a slow name server delays no heartbeat.

use std::collections::{HashMap, HashSet};
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use mio::Waker;

use crate::Address;

type Answer = (Address, io::Result<Vec<SocketAddr>>);

pub(super) struct Resolver {
    /// The addresses that remain to be tried for each name. The next one is last.
    known: HashMap<Address, Vec<SocketAddr>>,
    asked: HashSet<Address>,
    answers: (Sender<Answer>, Receiver<Answer>),
    waker: Arc<Waker>,
}

impl Resolver {
    pub(super) fn new(waker: Arc<Waker>) -> Self {
        Self { known: HashMap::new(), asked: HashSet::new(), answers: mpsc::channel(), waker }
    }

    /// Returns the address if it is known. Otherwise starts a lookup, whose result comes from
    /// `next_answer`.
    pub(super) fn get(&mut self, address: &Address) -> Option<SocketAddr> {
        let known = address.literal().or_else(|| self.known.get(address)?.last().copied());
        if known.is_none() && self.asked.insert(address.clone()) {
            let name = address.clone();
            let sender = self.answers.0.clone();
            let waker = self.waker.clone();
            let lookup = move || {
                let found = name.resolve();
                _ = (sender.send((name, found)), waker.wake());
            };
            if let Err(error) = thread::Builder::new().name("ring-names".into()).spawn(lookup) {
                _ = (self.answers.0.send((address.clone(), Err(error))), self.waker.wake());
            }
        }
        known
    }

    /// Discards the name's current address. When none is left, `get` looks the name up again.
    pub(super) fn try_next_address(&mut self, address: &Address) {
        self.known.get_mut(address).map(Vec::pop);
    }

    pub(super) fn next_answer(&mut self) -> Option<(Address, io::Result<()>)> {
        let (address, found) = self.answers.1.try_recv().ok()?;
        self.asked.remove(&address);
        let result = found.and_then(|mut found| {
            found.reverse();
            let has_any = !found.is_empty();
            self.known.insert(address.clone(), found);
            has_any.then_some(()).ok_or(io::ErrorKind::NotFound.into())
        });
        Some((address, result))
    }
}
