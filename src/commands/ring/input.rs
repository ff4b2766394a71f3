//! The messages that a member's threads send to its main loop.

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use xpulse_ring::{Event, Ring};

use crate::failure::Failure;
use crate::wrapped;

pub(super) enum Input {
    Formed(Result<Arc<Ring>, Failure>),
    Ring(Event),
    RingStopped,
    Command(wrapped::Event),
}

pub(super) fn spawn(
    name: &str,
    work: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    thread::Builder::new().name(name.into()).spawn(work)
}
