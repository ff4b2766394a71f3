//! How another thread reaches the supervisor while it waits.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::event::{EventfdFlags, eventfd};

/// Controls a [`super::Supervisor`] from another thread.
#[derive(Clone)]
pub struct ControlHandle(Arc<Controls>);

struct Controls {
    wakeup: OwnedFd,
    state: Mutex<ControlState>,
}

#[derive(Clone, Copy)]
pub(super) struct ControlState {
    pub(super) interval: Duration,
    pub(super) stop: bool,
}

impl ControlHandle {
    pub(super) fn new(interval: Duration) -> io::Result<Self> {
        let wakeup = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self(Arc::new(Controls {
            wakeup,
            state: Mutex::new(ControlState { interval, stop: false }),
        })))
    }

    pub(super) fn state(&self) -> ControlState {
        *self.0.state.lock()
    }

    /// Readable once a wish has changed.
    pub(super) fn wakeup(&self) -> BorrowedFd<'_> {
        self.0.wakeup.as_fd()
    }

    pub fn set_interval(&self, interval: Duration) {
        self.0.state.lock().interval = interval;
        self.ring();
    }

    /// Makes the supervisor give up whatever it is waiting for.
    pub fn stop(&self) {
        self.0.state.lock().stop = true;
        self.ring();
    }

    fn ring(&self) {
        _ = rustix::io::write(&self.0.wakeup, &1u64.to_ne_bytes());
    }
}
