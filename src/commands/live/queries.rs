//! Answers the screen's requests for history, on a separate thread so that the screen never waits.

use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::thread;
use std::time::Duration;

use xpulse_model::DeviceMetric::{MemoryUsed, Power, Temp, Util};
use xpulse_model::Metric;
use xpulse_model::history::Query;
use xpulse_monitor::{Config, HistoryError, HistorySource};
use xpulse_tui::{Feed, HistoryRequest, HistoryResponse};

use crate::failure::Failure;
use crate::settings::new_monitor;

/// More points than the widest chart can draw.
const CHART_POINTS: i64 = 720;

/// How much history is read to reconstruct the machine at one time.
const SNAPSHOT_SPAN: Duration = Duration::from_secs(60);

pub(super) struct QueryThread {
    /// The screen's source records its snapshots here.
    pub(super) history: HistorySource,
    requests: Sender<HistoryRequest>,
}

impl QueryThread {
    pub(super) fn start(config: &Config, feed: &Feed) -> Result<Self, Failure> {
        let notices = feed.clone();
        let history = new_monitor(config.clone())
            .history_source()?
            .start_recording(config, move |warning| notices.say(warning))?;
        let (requests, receiver) = channel::<HistoryRequest>();
        let queries = Self { history: history.clone(), requests };
        let config = config.clone();
        let feed = feed.clone();
        thread::Builder::new().name("queries".into()).spawn(move || {
            let mut is_first = true;
            while let Ok(mut request) = receiver.recv() {
                // When the user steps quickly through time, only the last step needs an answer.
                if !is_first {
                    request = receiver.try_iter().last().unwrap_or(request);
                }
                match answer(&history, request, &config) {
                    // The screen makes the first request by itself, so its failure is not shown.
                    Err(error) if is_first && !request.with_moment => {
                        tracing::info!("The charts start without history: {error}");
                    }
                    response => feed.recall(response.map_err(|error| error.to_string())),
                }
                is_first = false;
            }
        })?;
        Ok(queries)
    }

    pub(super) fn request(&self, request: HistoryRequest) {
        // The thread lives as long as this sender.
        _ = self.requests.send(request);
    }
}

fn answer(
    history: &HistorySource,
    request: HistoryRequest,
    config: &Config,
) -> Result<HistoryResponse, HistoryError> {
    let until = request.until;
    let query = |span: Duration| Query::finest(until.saturating_sub(span).unwrap_or(until), until);
    let keys = Some([Util, MemoryUsed, Power, Temp].map(|it| it.spec().key).into());
    let step = Some(request.window.as_secs() as i64 / CHART_POINTS);
    let past = history.read(&Query { keys, step, ..query(request.window) })?;
    let mut moment = None;
    if request.with_moment {
        let mut recent = history.read(&query(SNAPSHOT_SPAN))?;
        recent.node.simulated |= config.collect.demo.is_some();
        let snapshot = xpulse_analyze::snapshot_at(&recent, until);
        moment = Some(Arc::unwrap_or_clone(config.filter.apply(snapshot.into())));
    }
    Ok(HistoryResponse { request, moment, past })
}
