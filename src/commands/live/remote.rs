//! Feeds the screen from another node, or from a fleet and whichever of its nodes is open.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;
use std::{io, thread};

use jiff::Timestamp;
use xpulse_model::history::IntervalEstimator;
use xpulse_model::{Snapshot, State};
use xpulse_serve::Watch;
use xpulse_tui::{Controls, Feed, HistoryRequest};

use super::QueryThread;
use crate::failure::Failure;
use crate::origin::{Origin, Remote};
use crate::settings::Settings;

const RETRY: Duration = Duration::from_secs(2);

pub(super) fn run(settings: Settings, node: Remote) -> Result<(), Failure> {
    let (feed, inbox) = xpulse_tui::channel();
    let (following, first) = Subscription::start(&settings, node, feed.clone())?;
    // ssh may have to ask for a password before the screen opens.
    first.into_iter().next().unwrap_or(Ok(()))?;
    Ok(xpulse_tui::run(
        settings.screen.clone(),
        xpulse_collect::vendors(),
        inbox,
        &mut RemoteControls { following: Some(following), settings, feed },
    )?)
}

pub(in crate::commands) fn run_fleet(settings: Settings, watch: Watch) -> Result<(), Failure> {
    let (feed, inbox) = xpulse_tui::channel();
    let (nodes, interval) = (feed.clone(), settings.collect.interval);
    feed.show_fleet(xpulse_analyze::rank_fleet(&[], Timestamp::now()));
    thread::Builder::new().name("fleet".into()).spawn(move || {
        let mut known = Vec::new();
        watch.run(interval, |heard| {
            match heard {
                Ok(heard) => known = heard,
                Err(why) => {
                    known.iter_mut().for_each(|node| node.answer = Some(Err(why.clone())));
                    nodes.say(why);
                }
            }
            nodes.show_fleet(xpulse_analyze::rank_fleet(&known, Timestamp::now()));
        });
    })?;
    Ok(xpulse_tui::run(
        settings.screen.clone(),
        xpulse_collect::vendors(),
        inbox,
        &mut RemoteControls { following: None, settings, feed },
    )?)
}

/// Dropping it ends its thread.
struct Subscription {
    queries: QueryThread,
    is_wanted: Arc<AtomicBool>,
}

impl Subscription {
    /// Returns the outcome of the first attempt too. After a success it tries again for ever.
    fn start(
        settings: &Settings,
        mut node: Remote,
        feed: Feed,
    ) -> io::Result<(Self, Receiver<Result<(), Failure>>)> {
        let settings = Settings { origin: Some(Origin::Remote(node.clone())), ..settings.clone() };
        let following = Self {
            queries: QueryThread::start(&settings, &feed)?,
            is_wanted: Arc::new(true.into()),
        };
        let (archive, is_wanted, (outcome, first)) =
            (following.queries.archive.clone(), following.is_wanted.clone(), channel());
        thread::Builder::new().name("remote".into()).spawn(move || {
            let (mut last, mut cadence) = (None::<Arc<Snapshot>>, IntervalEstimator::default());
            let mut take = |snapshot: Option<Snapshot>, last: &mut Option<Arc<Snapshot>>| {
                if let Some(snapshot) = snapshot.map(Arc::new) {
                    _ = outcome.send(crate::commands::check_devices(
                        &snapshot.accelerators,
                        &snapshot.collectors,
                        &settings.filter.devices,
                    ));
                    archive.record(&snapshot, cadence.note(snapshot.time));
                    feed.show(last.insert(settings.filter.apply(snapshot)).clone());
                }
                is_wanted.load(Ordering::Relaxed)
            };
            while let Err(why) = node.follow(|snapshot| take(snapshot, &mut last)) {
                let Some(last) = last.as_mut().filter(|_| is_wanted.load(Ordering::Relaxed)) else {
                    feed.say(why.clone());
                    return drop(outcome.send(Err(Failure::Refused(why))));
                };
                *last = last
                    .suspended(
                        State::Inaccessible,
                        &format!("The node is unreachable. {why}"),
                        Timestamp::now(),
                    )
                    .into();
                feed.show(last.clone());
                if let Remote::Ssh(ssh) = &mut node {
                    ssh.may_ask = false;
                }
                thread::sleep(RETRY);
            }
        })?;
        Ok((following, first))
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.is_wanted.store(false, Ordering::Relaxed);
    }
}

struct RemoteControls {
    following: Option<Subscription>,
    settings: Settings,
    feed: Feed,
}

impl Controls for RemoteControls {
    fn recall(&mut self, wish: HistoryRequest) {
        self.following.iter().for_each(|it| it.queries.ask(wish));
    }

    fn open_node(&mut self, url: &str) -> Result<(), xpulse_tui::SourceError> {
        let node = self.settings.remote(url).map_err(|failure| failure.to_string())?;
        self.following = Some(
            Subscription::start(&self.settings, node, self.feed.successor())
                .map_err(|error| error.to_string())?
                .0,
        );
        Ok(())
    }
}
