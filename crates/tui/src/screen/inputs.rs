//! The threads that turn keys, signals and the loss of the terminal into messages.

use std::io;
use std::sync::mpsc::SyncSender;
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use signal_hook::consts::{SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::feed::Message;

/// How long the screen may take to shut down cleanly after a signal. It cannot do so while its
/// terminal is not accepting output.
const GRACE: Duration = Duration::from_millis(900);

pub(super) fn watch_signals(sender: &SyncSender<Message>) -> io::Result<()> {
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGCONT])?;
    spawn("signals", sender, move |sender| {
        for signal in &mut signals {
            match signal {
                SIGCONT => _ = sender.try_send(Message::Resumed),
                _ => {
                    _ = sender.try_send(Message::Quit);
                    thread::sleep(GRACE);
                    _ = crossterm::terminal::disable_raw_mode();
                    _ = signal_hook::low_level::emulate_default_handler(signal);
                }
            }
        }
    })
}

pub(super) fn watch_terminal(sender: &SyncSender<Message>) -> io::Result<()> {
    spawn("keys", sender, |sender| {
        while crossterm::event::read().is_ok_and(|event| sender.send(Message::Input(event)).is_ok())
        {
        }
        _ = sender.send(Message::Quit);
    })?;
    // With no SIGHUP, crossterm 0.29 spins on a terminal that has gone away and never returns.
    spawn("hang-up", sender, |sender| {
        if hangs_up_within(None) {
            _ = sender.send(Message::Quit);
        }
    })
}

pub(super) fn has_hung_up() -> bool {
    hangs_up_within(Some(&Timespec::default()))
}

fn hangs_up_within(timeout: Option<&Timespec>) -> bool {
    let out = io::stdout();
    // `poll` reports a hang-up even if no events are requested.
    retry_on_intr(|| poll(&mut [PollFd::new(&out, PollFlags::empty())], timeout)) == Ok(1)
}

fn spawn(
    name: &str,
    sender: &SyncSender<Message>,
    work: impl FnOnce(SyncSender<Message>) + Send + 'static,
) -> io::Result<()> {
    let sender = sender.clone();
    thread::Builder::new().name(name.into()).spawn(move || work(sender)).map(drop)
}
