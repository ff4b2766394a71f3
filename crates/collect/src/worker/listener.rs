//! Takes in the supervisor's rounds. It is the crew's last job, so one wake serves a whole round.

use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use serde::de::DeserializeOwned;
use xpulse_model::MonoTime;

use super::Shared;
use super::duty::Duty;
use crate::ipc::{Decoder, PollKind, PollRequest, Report};
use crate::{clock, heap};

/// The longest that a device waits for the others of its driver, at the usual interval.
const PATIENCE: Duration = Duration::from_millis(20);

pub(super) struct Listener {
    pub(super) inbox: Inbox,
    pub(super) shared: Arc<Shared>,
    pub(super) scans: Arc<Duty<()>>,
    pub(super) next_scan: Option<MonoTime>,
}

impl Listener {
    pub(super) fn listen(mut self) {
        crate::ipc::attribute_to(None);
        let Ok(round) = self.inbox.receive::<PollRequest>() else {
            self.shared.is_dismissed.store(true, Relaxed);
            self.shared.audience.lock().dismiss();
            return self.scans.retire();
        };
        heap::tidy(round.number);
        self.shared.outbox.push(&Report::CpuTime(clock::own_cpu_time(), clock::now()));
        let (at, is_awaited) =
            (round.at, self.next_scan.is_none() || round.pass != PollKind::Ordinary);
        let patience = if is_awaited { Duration::ZERO } else { PATIENCE.min(round.interval / 8) };
        self.shared.crew.clone().take_turns(patience, || {
            self.shared.audience.lock().broadcast(Arc::new(round));
            if self.next_scan.is_none_or(|due| at >= due) {
                self.next_scan = Some(at + self.shared.tiers.slow);
                self.scans.request(());
            }
            move || self.listen()
        });
    }
}

pub(super) struct Inbox {
    socket: UnixStream,
    decoder: Decoder,
}

impl Inbox {
    pub(super) fn new(socket: UnixStream) -> Self {
        Self { socket, decoder: Decoder::default() }
    }

    pub(super) fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        loop {
            if let Some(message) = self.decoder.next()? {
                return Ok(message);
            }
            // A blocked read is also woken whenever the supervisor takes a report. A poll is not.
            retry_on_intr(|| poll(&mut [PollFd::new(&self.socket, PollFlags::IN)], None))?;
            let mut bytes = [0; 512];
            match self.socket.read(&mut bytes)? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                length => self.decoder.feed(&bytes[..length]),
            }
        }
    }
}
