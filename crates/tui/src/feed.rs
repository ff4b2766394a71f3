//! How the screen and its source of snapshots reach each other.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use jiff::Timestamp;
use rustix::process::Signal;
use xpulse_model::fleet::Fleet;
use xpulse_model::history::HistoryRange;
use xpulse_model::{Process, Snapshot};

/// What the screen can ask of its source. None of these may block. The defaults are those of a
/// source that is not this machine.
pub trait Controls {
    /// `None` if it is not the screen's to choose.
    fn interval(&self) -> Option<Duration> {
        None
    }

    fn set_interval(&mut self, _interval: Duration) {}

    /// Whether the demo was started by [`Self::toggle_demo`].
    fn can_leave_demo(&self) -> bool {
        false
    }

    fn toggle_demo(&mut self) -> io::Result<()> {
        Err(io::Error::other("this screen does not show this machine"))
    }

    fn why_no_signals(&self) -> Option<&'static str> {
        Some("these processes are not on this machine now")
    }

    fn send_signal(&mut self, _process: &Process, _signal: Signal) -> Result<(), String> {
        Err(self.why_no_signals().unwrap_or_default().into())
    }

    /// The answer comes through [`Feed::recall`].
    fn recall(&mut self, _request: HistoryRequest) {}

    fn playback(&self) -> Option<Playback> {
        None
    }

    fn set_playback(&mut self, _playback: Playback) {}

    /// Starts to show a node of the fleet.
    fn open_node(&mut self, _url: &str) -> Result<(), String> {
        Err("there is no fleet".into())
    }
}

/// A stretch of the past to show.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HistoryRequest {
    pub until: Timestamp,
    pub window: Duration,
    /// Whether the machine as it was at `until` is wanted too.
    pub with_moment: bool,
}

pub struct HistoryResponse {
    pub wish: HistoryRequest,
    pub past: HistoryRange,
    pub moment: Option<Snapshot>,
}

/// How a recording plays.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Playback {
    pub speed: f64,
    pub is_paused: bool,
    pub has_ended: bool,
    /// Where it is to go on from.
    pub seek: Option<Timestamp>,
}

pub(crate) enum Message {
    /// A snapshot, and the number of the source that it came from.
    Snapshot(u64, Arc<Snapshot>),
    HistoryResponse(u64, Result<Box<HistoryResponse>, String>),
    Fleet(Box<Fleet>),
    Notice(String),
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

    pub fn recall(&self, recall: Result<HistoryResponse, String>) {
        _ = self.sender.send(Message::HistoryResponse(self.source, recall.map(Box::new)));
    }

    pub fn show_fleet(&self, fleet: Fleet) {
        _ = self.sender.send(Message::Fleet(fleet.into()));
    }

    /// Stands in the footer until the next key.
    pub fn say(&self, notice: String) {
        _ = self.sender.send(Message::Notice(notice));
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
