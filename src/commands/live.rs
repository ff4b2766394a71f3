//! `xpulse` on a terminal: feeds the live screen from a thread that runs the collectors.

use std::io;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use xpulse_analyze::Analyzer;
use xpulse_collect::{Options, Remote, Selection, Supervisor};
use xpulse_model::Process;
use xpulse_tui::{Controls, Feed, Signal};

use crate::failure::Failure;
use crate::settings::Settings;

pub(super) fn run(settings: Settings) -> Result<(), Failure> {
    let (feed, inbox) = xpulse_tui::channel();
    let mut live = Live {
        running: Collecting::start(settings.collect.clone(), feed.clone())?,
        options: settings.collect,
        read_only: settings.read_only,
        borrowed_demo: false,
        feed,
    };
    let shown = xpulse_tui::run(settings.screen, inbox, &mut live);
    live.running.stop()?;
    Ok(shown?)
}

struct Collecting {
    remote: Remote,
    thread: JoinHandle<Result<(), Failure>>,
}

impl Collecting {
    fn start(options: Options, feed: Feed) -> io::Result<Self> {
        let selection = options.devices.clone();
        let mut supervisor = Supervisor::new(options)?;
        let remote = supervisor.remote();
        let thread = thread::Builder::new().name("collect".into()).spawn(move || {
            let mut analyzer = Analyzer::default();
            loop {
                let reading = supervisor.next_change();
                if supervisor.is_stopped() {
                    return Ok(());
                }
                super::check_selection(&reading, &selection).inspect_err(|_| feed.end())?;
                feed.show(super::narrow(analyzer.complete(reading), &selection));
            }
        })?;
        Ok(Self { remote, thread })
    }

    fn stop(self) -> Result<(), Failure> {
        self.remote.stop();
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

struct Live {
    running: Collecting,
    /// What the user asked for on the command line, and the interval as it now stands.
    options: Options,
    read_only: bool,
    /// Whether the demo was started from the screen, and the real machine can be had back.
    borrowed_demo: bool,
    feed: Feed,
}

impl Controls for Live {
    fn interval(&self) -> Duration {
        self.options.interval
    }

    fn set_interval(&mut self, interval: Duration) {
        self.options.interval = interval;
        self.running.remote.set_interval(interval);
    }

    fn can_leave_demo(&self) -> bool {
        self.borrowed_demo
    }

    fn toggle_demo(&mut self) -> io::Result<()> {
        let mut options = self.options.clone();
        if !self.borrowed_demo {
            options.demo = xpulse_collect::demo_scenarios().next().map(Into::into);
            options.devices = Selection::default();
        }
        let next = Collecting::start(options, self.feed.successor())?;
        self.borrowed_demo = !self.borrowed_demo;
        // Its thread shuts its own workers down, which the screen need not wait for.
        std::mem::replace(&mut self.running, next).remote.stop();
        Ok(())
    }

    fn why_no_signals(&self) -> Option<&'static str> {
        if self.read_only {
            Some("xpulse is read-only")
        } else if self.options.demo.is_some() || self.borrowed_demo {
            Some("these processes are simulated")
        } else if self.options.root.folder().is_some() {
            Some("these processes come from --root")
        } else {
            None
        }
    }

    fn send_signal(&mut self, process: &Process, signal: Signal) -> Result<(), String> {
        match self.why_no_signals() {
            Some(reason) => Err(reason.into()),
            None => xpulse_collect::send_signal(process, signal).map_err(|error| error.to_string()),
        }
    }
}
