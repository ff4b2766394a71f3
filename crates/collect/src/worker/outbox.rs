//! Reports on their way to the supervisor.

use std::io::Write;
use std::os::unix::net::UnixStream;

use parking_lot::Mutex;

use crate::capture;
use crate::protocol::{Report, encode};

/// One buffer for all threads: it saves a write per report, and what a thread pushed before it got
/// stuck leaves with the next thread's send.
pub(super) struct Outbox {
    socket: UnixStream,
    pending: Mutex<Vec<u8>>,
}

impl Outbox {
    pub(super) fn new(socket: UnixStream) -> Self {
        Self { socket, pending: Mutex::default() }
    }

    pub(super) fn push(&self, report: &Report) {
        encode(report, &mut self.pending.lock());
    }

    pub(super) fn send(&self, report: &Report) {
        let mut pending = self.pending.lock();
        if let Some(sightings) = capture::take() {
            encode(&Report::Seen(sightings), &mut pending);
        }
        encode(report, &mut pending);
        // If the supervisor is gone, the main thread sees that too and ends the process.
        _ = (&self.socket).write_all(&pending);
        pending.clear();
    }
}
