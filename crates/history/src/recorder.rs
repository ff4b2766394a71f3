//! A store on a thread of its own, so that no disk can hold up the monitoring.

use std::io;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use xpulse_model::Snapshot;
use xpulse_model::past::{FINE, Past, Query};

use crate::{Error, Place, Store};

const RETRY: Duration = Duration::from_secs(10);
/// A failure after this long without one is a new trouble.
const RECOVERY: Duration = Duration::from_hours(2);
const LONGEST_QUERY: Duration = Duration::from_secs(30);
const LONGEST_FAREWELL: Duration = Duration::from_millis(500);

/// The most snapshots that are handed over together.
const BATCH: usize = 5;

type Samples = Vec<(Arc<Snapshot>, Duration)>;

enum Order {
    Record(Samples),
    Read(Query, SyncSender<Result<Past, Error>>),
    Finish(SyncSender<()>),
}

#[derive(Clone)]
pub struct Recorder {
    orders: SyncSender<Order>,
    /// The thread is woken only when it has something to write.
    waiting: Arc<Mutex<(Samples, i64)>>,
}

impl Recorder {
    /// With no place, the store is a temporary one. `complain` hears once of each trouble.
    pub fn start(
        place: Option<Place>,
        complain: impl FnMut(String) + Send + 'static,
    ) -> io::Result<Self> {
        let (sender, orders) = sync_channel(32);
        let keeper = Keeper { place, store: None, inode: None, failed: None, complain };
        thread::Builder::new().name("history".into()).spawn(move || keeper.serve(&orders))?;
        Ok(Self { orders: sender, waiting: Arc::default() })
    }

    /// Never waits. While the disk hangs, snapshots are dropped.
    pub fn record(&self, snapshot: Arc<Snapshot>, interval: Duration) {
        let mut waiting = self.waiting.lock().unwrap_or_else(PoisonError::into_inner);
        let bucket = snapshot.time.as_second().div_euclid(FINE);
        let is_due =
            std::mem::replace(&mut waiting.1, bucket) != bucket || !snapshot.events.is_empty();
        waiting.0.push((snapshot, interval));
        if is_due || waiting.0.len() >= BATCH {
            _ = self.orders.try_send(Order::Record(std::mem::take(&mut waiting.0)));
        }
    }

    /// Puts it after the snapshots that wait.
    fn order(&self, order: Order) -> Result<(), Error> {
        let mut waiting = self.waiting.lock().unwrap_or_else(PoisonError::into_inner);
        let both = [Order::Record(std::mem::take(&mut waiting.0)), order];
        both.into_iter().try_for_each(|order| self.orders.try_send(order).or(Err(Error::Busy)))
    }

    pub fn read(&self, query: &Query) -> Result<Past, Error> {
        let (sender, answer) = sync_channel(1);
        self.order(Order::Read(query.clone(), sender))?;
        answer.recv_timeout(LONGEST_QUERY).or(Err(Error::Busy))?
    }

    /// Writes what is left, and waits a moment for that.
    pub fn finish(&self) {
        let (sender, done) = sync_channel(1);
        _ = self.order(Order::Finish(sender));
        _ = done.recv_timeout(LONGEST_FAREWELL);
    }
}

struct Keeper<C> {
    place: Option<Place>,
    store: Option<Store>,
    /// Of the file that was opened, which another xpulse may have replaced since.
    inode: Option<u64>,
    failed: Option<Instant>,
    complain: C,
}

impl<C: FnMut(String)> Keeper<C> {
    fn serve(mut self, orders: &Receiver<Order>) {
        for order in orders {
            match order {
                Order::Record(samples) => samples.iter().for_each(|it| self.record(&it.0, it.1)),
                Order::Read(query, answer) => _ = answer.send(self.read(&query)),
                Order::Finish(done) => {
                    _ = self.store.take().map(|mut store| store.flush());
                    _ = done.send(());
                    return;
                }
            }
        }
    }

    fn record(&mut self, snapshot: &Snapshot, interval: Duration) {
        if let Err(error) =
            self.open().and_then(|it| it.map_or(Ok(()), |it| it.record(snapshot, interval)))
        {
            self.fail(&error);
        }
    }

    /// `None` while it waits to try again.
    fn open(&mut self) -> Result<Option<&mut Store>, Error> {
        if self.store.is_none() && self.failed.is_none_or(|it| it.elapsed() >= RETRY) {
            self.inode = self.place.as_ref().and_then(Place::inode);
            self.store = Some(self.place.as_ref().map_or_else(Store::temporary, Store::open)?);
            self.inode = self.place.as_ref().and_then(Place::inode);
        }
        Ok(self.store.as_mut())
    }

    fn read(&mut self, query: &Query) -> Result<Past, Error> {
        match self.open().and_then(|it| it.map(|store| store.read(query)).transpose()) {
            Ok(Some(past)) => return Ok(past),
            Ok(None) => {}
            Err(error) => self.fail(&error),
        }
        // A disk that is full can still be read.
        self.place.as_ref().ok_or(Error::Busy)?.read(query)
    }

    fn fail(&mut self, error: &Error) {
        let name = self
            .place
            .as_ref()
            .map_or("a temporary file".into(), |it| it.path.display().to_string());
        let damaged =
            self.place.as_ref().filter(|it| error.is_damage() && it.inode() == self.inode);
        // Before the connection closes, which would write the log into the damaged file.
        let aside = damaged.map(Place::set_aside);
        let is_news = self.failed.is_none_or(|it| it.elapsed() > RECOVERY);
        (self.store, self.failed) = (None, Some(Instant::now()));
        if let Some(Ok(aside)) = aside {
            self.failed = None;
            (self.complain)(format!(
                "The history was damaged, and starts over. It was set aside as {}.",
                aside.display()
            ));
        } else if is_news {
            (self.complain)(format!(
                "No history is being kept in {name}: {error}. Monitoring goes on."
            ));
        }
    }
}
