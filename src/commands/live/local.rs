//! Feeds the screen from a thread that runs the collectors.

use std::io;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use xpulse_collect::{ControlHandle, Supervisor};
use xpulse_model::Process;
use xpulse_tui::{Controls, Feed, HistoryRequest, Signal};

use super::QueryThread;
use crate::alerts::Alerts;
use crate::analyst::Analyst;
use crate::failure::Failure;
use crate::settings::Settings;

pub(super) fn run(settings: Settings) -> Result<(), Failure> {
    let (feed, inbox) = xpulse_tui::channel();
    let mut live = Live {
        running: Collecting::start(settings.clone(), feed.clone())?,
        settings: settings.clone(),
        borrowed_demo: false,
        feed,
    };
    let shown = xpulse_tui::run(settings.screen, xpulse_collect::vendors(), inbox, &mut live);
    live.running.stop()?;
    Ok(shown?)
}

struct Collecting {
    remote: ControlHandle,
    queries: QueryThread,
    thread: JoinHandle<Result<(), Failure>>,
}

impl Collecting {
    fn start(settings: Settings, feed: Feed) -> io::Result<Self> {
        let mut supervisor = Supervisor::new(settings.collect.clone())?;
        let (remote, alerts) = (supervisor.control(), Alerts::start(&settings, true)?);
        let queries = QueryThread::start(&settings, &feed)?;
        let archive = queries.archive.clone();
        let thread = thread::Builder::new().name("collect".into()).spawn(move || {
            let read_devices = settings.filter.of_devices();
            let mut analyzer = Analyst::new(&settings, archive.clone());
            loop {
                let reading = supervisor.next_change();
                if supervisor.is_stopped() {
                    archive.finish();
                    return Ok(());
                }
                crate::commands::check_selection(&reading, &settings.collect.devices)
                    .inspect_err(|_| feed.end())?;
                let snapshot = read_devices.apply(analyzer.complete(reading));
                archive.record(&snapshot, supervisor.interval());
                let snapshot = settings.filter.apply(snapshot);
                alerts.raise(&snapshot);
                feed.show(snapshot);
            }
        })?;
        Ok(Self { remote, queries, thread })
    }

    fn stop(self) -> Result<(), Failure> {
        self.remote.stop();
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

struct Live {
    running: Collecting,
    /// What the user asked for on the command line, and the interval as it now stands.
    settings: Settings,
    /// Whether the demo was started from the screen, and the real machine can be had back.
    borrowed_demo: bool,
    feed: Feed,
}

impl Controls for Live {
    fn interval(&self) -> Option<Duration> {
        Some(self.settings.collect.interval)
    }

    fn recall(&mut self, wish: HistoryRequest) {
        self.running.queries.ask(wish);
    }

    fn set_interval(&mut self, interval: Duration) {
        self.settings.collect.interval = interval;
        self.running.remote.set_interval(interval);
    }

    fn set_details(&mut self, are_shown: bool) {
        self.running.remote.set_details(are_shown);
    }

    fn can_leave_demo(&self) -> bool {
        self.borrowed_demo
    }

    fn toggle_demo(&mut self) -> io::Result<()> {
        let mut settings = self.settings.clone();
        if !self.borrowed_demo {
            settings.collect.demo = xpulse_collect::demo_scenarios().next().map(|it| it.0.into());
            (settings.collect.devices, settings.filter, settings.on_alert) = Default::default();
        }
        let next = Collecting::start(settings, self.feed.successor())?;
        self.borrowed_demo = !self.borrowed_demo;
        // Its thread shuts its own workers down, which the screen need not wait for.
        std::mem::replace(&mut self.running, next).remote.stop();
        Ok(())
    }

    fn why_no_signals(&self) -> Option<&'static str> {
        if self.settings.read_only {
            Some("xpulse is read-only")
        } else if self.settings.collect.demo.is_some() || self.borrowed_demo {
            Some("these processes are simulated")
        } else if self.settings.collect.root.folder().is_some() {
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
