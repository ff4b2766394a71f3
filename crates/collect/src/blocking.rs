//! A call that may never return, made on another thread.

use std::sync::mpsc::{Receiver, sync_channel};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use xpulse_model::Missing;

use crate::crew::Crew;

static CREW: LazyLock<Arc<Crew>> = LazyLock::new(|| Crew::new("errand", None, || {}));

/// How long an errand waits behind others before it gets a thread of its own.
const PATIENCE: Duration = Duration::from_millis(10);

/// Keep an errand until it has answered, and start no second one for the same thing meanwhile:
/// that is what bounds the number of stuck threads.
pub(crate) struct BlockingCall<T>(Receiver<T>);

impl<T: Send + 'static> BlockingCall<T> {
    pub(crate) fn start(call: impl FnOnce() -> T + Send + 'static) -> Self {
        let (sender, receiver) = sync_channel(1);
        CREW.add_in_turn(move || _ = sender.send(call()));
        Self(receiver)
    }

    /// The answer; [`Missing::TimedOut`] while the call is still under way.
    pub(crate) fn wait(&self, until: Instant) -> Result<T, Missing> {
        let left = || until.saturating_duration_since(Instant::now());
        self.0.recv_timeout(left().min(PATIENCE)).or_else(|_| {
            CREW.hurry().or(Err(Missing::Error))?;
            self.0.recv_timeout(left()).or(Err(Missing::TimedOut))
        })
    }
}

/// A text that is asked for now and then, and its latest answer.
pub(crate) struct CachedLookup {
    call: Option<BlockingCall<Result<Arc<str>, Missing>>>,
    answer: Result<Arc<str>, Missing>,
}

impl CachedLookup {
    pub(crate) const UNKNOWN: Self = Self { call: None, answer: Err(Missing::TimedOut) };

    pub(crate) fn ask(
        &mut self,
        call: impl FnOnce() -> Result<Arc<str>, Missing> + Send + 'static,
    ) {
        self.call.get_or_insert_with(|| BlockingCall::start(call));
    }

    pub(crate) fn get(&mut self, deadline: Instant) -> Result<Arc<str>, Missing> {
        match self.call.as_ref().map(|call| call.wait(deadline)) {
            None | Some(Err(Missing::TimedOut)) => {}
            Some(answer) => *self = Self { call: None, answer: answer.flatten() },
        }
        self.answer.clone()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::channel;

    use super::*;

    #[test]
    fn an_errand_is_answered_behind_one_that_never_returns() {
        let (_release, released) = channel::<()>();
        let (stuck, quick) =
            (BlockingCall::start(move || released.recv()), BlockingCall::start(|| 7));
        assert_eq!(quick.wait(Instant::now() + Duration::from_secs(60)), Ok(7));
        assert_eq!(stuck.wait(Instant::now()), Err(Missing::TimedOut));
    }
}
