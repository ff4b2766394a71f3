//! A call that may never return, made on a thread of its own.

use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::thread;
use std::time::Instant;

use xpulse_model::Missing;

/// Keep an errand until it has answered, and start no second one for the same thing meanwhile:
/// that is what bounds the number of stuck threads.
pub(crate) struct Errand<T>(Receiver<T>);

impl<T: Send + 'static> Errand<T> {
    pub(crate) fn start(call: impl FnOnce() -> T + Send + 'static) -> Self {
        let (sender, receiver) = sync_channel(1);
        // If no thread can be had, the dropped sender tells `wait`.
        drop(thread::Builder::new().name("errand".into()).spawn(move || sender.send(call())));
        Self(receiver)
    }

    /// The answer; [`Missing::TimedOut`] while the call is still under way.
    pub(crate) fn wait(&self, until: Instant) -> Result<T, Missing> {
        self.0.recv_timeout(until.saturating_duration_since(Instant::now())).map_err(|error| {
            match error {
                RecvTimeoutError::Timeout => Missing::TimedOut,
                RecvTimeoutError::Disconnected => Missing::Error,
            }
        })
    }
}
