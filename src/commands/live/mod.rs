//! `xpulse` on a terminal: the screen, and a module for each thing that can feed it.

mod local;
mod remote;
mod replay;

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::thread;
use std::time::Duration;

use xpulse_model::DeviceMetric::{MemoryUsed, Power, Temp, Util};
use xpulse_model::Metric;
use xpulse_model::history::Query;
use xpulse_tui::{Feed, HistoryRequest, HistoryResponse};

pub(super) use self::remote::run_fleet;
use crate::archive::Archive;
use crate::failure::Failure;
use crate::filter::Filter;
use crate::origin::Origin;
use crate::settings::Settings;

/// More than the widest chart has dots.
const CHART_POINTS: i64 = 720;

pub(super) fn run(settings: Settings) -> Result<(), Failure> {
    match settings.origin.clone() {
        None => local::run(settings),
        Some(Origin::Replay(path)) => replay::run(&settings, &path),
        Some(Origin::Remote(node)) => remote::run(settings, node),
    }
}

/// Answers the screen's questions about the past, on a thread of its own.
struct QueryThread {
    archive: Archive,
    wishes: Sender<HistoryRequest>,
}

impl QueryThread {
    fn start(settings: &Settings, feed: &Feed) -> io::Result<Self> {
        let (complaints, feed, filter) = (feed.clone(), feed.clone(), settings.filter.clone());
        let archive = Archive::to_read(settings)
            .kept(settings, move |complaint| complaints.say(complaint))?;
        let ((wishes, asked), own) = (channel::<HistoryRequest>(), archive.clone());
        let is_simulated = settings.collect.demo.is_some();
        thread::Builder::new().name("historian".into()).spawn(move || {
            let mut is_first = true;
            while let Ok(wish) = asked.recv() {
                // Of steps in quick succession, only the last is seen.
                let wish = if is_first { wish } else { asked.try_iter().last().unwrap_or(wish) };
                let recall = recall(&own, wish, &filter, is_simulated);
                // The screen asks once by itself, and nobody waits for that answer.
                if !std::mem::take(&mut is_first) || recall.is_ok() || wish.with_moment {
                    feed.recall(recall);
                }
            }
        })?;
        Ok(Self { archive, wishes })
    }

    fn ask(&self, wish: HistoryRequest) {
        _ = self.wishes.send(wish);
    }
}

fn recall(
    archive: &Archive,
    wish: HistoryRequest,
    filter: &Filter,
    is_simulated: bool,
) -> Result<HistoryResponse, String> {
    let since = |span| wish.until.checked_sub(span).map_err(|error: jiff::Error| error.to_string());
    let keys = Some([Util, MemoryUsed, Power, Temp].map(|it| it.spec().key).into());
    let step = Some(wish.window.as_secs() as i64 / CHART_POINTS);
    let read = |query: &Query| archive.read_partly(query).map_err(|error| error.to_string());
    let past = read(&Query { keys, step, ..Query::finest(since(wish.window)?, wish.until) })?;
    let moment = || {
        let mut last = read(&Query::finest(since(Duration::from_secs(60))?, wish.until))?;
        last.node.simulated |= is_simulated;
        Ok::<_, String>(Arc::unwrap_or_clone(
            filter.apply(xpulse_analyze::snapshot_at(&last, wish.until).into()),
        ))
    };
    Ok(HistoryResponse { wish, moment: wish.with_moment.then(moment).transpose()?, past })
}
