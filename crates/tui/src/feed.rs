//! How the screen and its source of snapshots reach each other.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use rustix::process::Signal;
use xpulse_model::{Process, Snapshot};

/// What the screen can ask of its source. None of these may block.
pub trait Controls {
    fn interval(&self) -> Duration;

    fn set_interval(&mut self, interval: Duration);

    /// Whether the demo was started by [`Self::toggle_demo`].
    fn can_leave_demo(&self) -> bool;

    fn toggle_demo(&mut self) -> io::Result<()>;

    fn why_no_signals(&self) -> Option<&'static str>;

    fn send_signal(&mut self, process: &Process, signal: Signal) -> Result<(), String>;
}

pub(crate) enum Message {
    /// A snapshot, and the number of the source that it came from.
    Snapshot(u64, Arc<Snapshot>),
    Input(crossterm::event::Event),
    Resumed,
    Quit,
}

/// The sending end. It waits while the screen is behind, so a stalled terminal costs no memory.
#[derive(Clone)]
pub struct Feed {
    sender: SyncSender<Message>,
    source: u64,
}

pub struct Inbox {
    pub(crate) sender: SyncSender<Message>,
    pub(crate) receiver: Receiver<Message>,
}

pub fn channel() -> (Feed, Inbox) {
    let (sender, receiver) = sync_channel(16);
    (Feed { sender: sender.clone(), source: 0 }, Inbox { sender, receiver })
}

impl Feed {
    pub fn show(&self, snapshot: Arc<Snapshot>) {
        _ = self.sender.send(Message::Snapshot(self.source, snapshot));
    }

    /// Closes the screen.
    pub fn end(&self) {
        _ = self.sender.send(Message::Quit);
    }

    /// A feed for another machine. Once it has shown something, earlier feeds are ignored.
    pub fn successor(&mut self) -> Self {
        self.source += 1;
        self.clone()
    }
}
