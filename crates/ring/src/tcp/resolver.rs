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
    /// What is left to try of each answer, from the last to the first.
    known: HashMap<Address, Vec<SocketAddr>>,
    asked: HashSet<Address>,
    answers: (Sender<Answer>, Receiver<Answer>),
    waker: Arc<Waker>,
}

impl Resolver {
    pub(super) fn new(waker: Arc<Waker>) -> Self {
        Self { known: HashMap::new(), asked: HashSet::new(), answers: mpsc::channel(), waker }
    }

    /// If it is not known, an answer will come.
    pub(super) fn get(&mut self, address: &Address) -> Option<SocketAddr> {
        let known = address.literal().or_else(|| self.known.get(address)?.last().copied());
        if known.is_none() && self.asked.insert(address.clone()) {
            let (name, sender, waker) =
                (address.clone(), self.answers.0.clone(), self.waker.clone());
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

    /// Moves on to the name's next address, or to a new look-up.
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
