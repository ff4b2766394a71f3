//! How another thread reaches the supervisor while it waits.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::event::{EventfdFlags, eventfd};

/// Controls a [`super::Supervisor`] from another thread.
#[derive(Clone)]
pub struct Remote(Arc<Controls>);

struct Controls {
    bell: OwnedFd,
    wishes: Mutex<Wishes>,
}

#[derive(Clone, Copy)]
pub(super) struct Wishes {
    pub(super) interval: Duration,
    pub(super) stop: bool,
}

impl Remote {
    pub(super) fn new(interval: Duration) -> io::Result<Self> {
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self(Arc::new(Controls { bell, wishes: Mutex::new(Wishes { interval, stop: false }) })))
    }

    pub(super) fn wishes(&self) -> Wishes {
        *self.0.wishes.lock()
    }

    /// Readable once a wish has changed.
    pub(super) fn bell(&self) -> BorrowedFd<'_> {
        self.0.bell.as_fd()
    }

    pub fn set_interval(&self, interval: Duration) {
        self.0.wishes.lock().interval = interval;
        self.ring();
    }

    /// Makes the supervisor give up whatever it is waiting for.
    pub fn stop(&self) {
        self.0.wishes.lock().stop = true;
        self.ring();
    }

    fn ring(&self) {
        _ = rustix::io::write(&self.0.bell, &1u64.to_ne_bytes());
    }
}
