//! The analyzer, with what earlier runs and a running agent know of this machine.

use std::fs;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::thread;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use xpulse_analyze::Analyzer;
use xpulse_model::past::Query;
use xpulse_model::{Event, Snapshot, State};

use crate::archive::Archive;
use crate::settings::Settings;

const LONGEST_WAIT: Duration = Duration::from_secs(2);

pub(crate) struct Analyst {
    analyzer: Analyzer,
    /// Read beside the drivers' start, and given up on if the disk hangs.
    stored: Option<(Receiver<Vec<Event>>, Instant)>,
}

impl Analyst {
    pub(crate) fn new(settings: &Settings, archive: Archive) -> Self {
        let ((sender, events), stat) = (channel(), settings.collect.root.join("/proc/stat"));
        let recall = move || {
            let stat = fs::read_to_string(stat).ok()?;
            let boot = Timestamp::from_second(
                stat.lines().find_map(|line| line.strip_prefix("btime "))?.trim().parse().ok()?,
            )
            .ok()?;
            sender
                .send(archive.read(&Query::without_samples(boot, Timestamp::now())).ok()?.events)
                .ok()
        };
        _ = thread::Builder::new().name("recall".into()).spawn(recall);
        let deadline = Instant::now() + LONGEST_WAIT.min(settings.timeout / 2);
        Self {
            analyzer: Analyzer::new(settings.weights, settings.patience),
            stored: Some((events, deadline)),
        }
    }

    fn ready(&mut self) -> &mut Analyzer {
        if let Some((events, deadline)) = self.stored.take() {
            self.analyzer.remember(
                events
                    .recv_timeout(deadline.saturating_duration_since(Instant::now()))
                    .unwrap_or_default(),
            );
        }
        &mut self.analyzer
    }

    pub(crate) fn complete(&mut self, snapshot: Snapshot) -> Arc<Snapshot> {
        self.ready().complete(snapshot)
    }

    pub(crate) fn take_baseline(&mut self, snapshot: Snapshot) {
        self.ready().take_baseline(snapshot);
    }
}

/// Adds what only a long watch can show, such as a link that was up or a job that is stuck. Returns
/// whether an agent answered.
pub(crate) fn add_agents_findings(snapshot: &mut Arc<Snapshot>, settings: &Settings) -> bool {
    let Some(Ok(theirs)) =
        settings.local_agent(settings.timeout / 10).map(|agent| agent.snapshot())
    else {
        return false;
    };
    let Snapshot { accelerators, findings, .. } = Arc::make_mut(snapshot);
    for device in accelerators.iter_mut().filter(|it| it.state == State::Ok) {
        let Some(twin) = theirs.accelerator(device.id()).filter(|it| it.state == State::Ok) else {
            continue;
        };
        if twin.health.score.is_some_and(|score| device.health.score.is_none_or(|own| score < own))
        {
            device.health = twin.health.clone();
        }
        let id: Arc<str> = device.id().into();
        for found in theirs.findings.iter().filter(|it| it.device_ids.contains(&id)) {
            if !findings.iter().any(|own| own.code == found.code && own.device_ids.contains(&id)) {
                findings
                    .push(xpulse_model::Finding { device_ids: vec![id.clone()], ..found.clone() });
            }
        }
    }
    xpulse_analyze::rank(findings);
    true
}
