//! The analyzer, with what earlier runs, the operator and a running agent know of this machine.

mod background;
mod files;

use std::sync::Arc;
use std::time::{Duration, Instant};

use xpulse_analyze::{Acknowledgements, Analyzer, HealthMemory};
use xpulse_model::{Sample, Snapshot};

use self::background::Background;
pub(crate) use self::background::REFRESH;
pub(crate) use self::files::HealthFiles;
use crate::archive::Archive;
use crate::settings::Settings;

/// How long the first verdict waits for a disk or an agent that hangs.
const MAX_WAIT: Duration = Duration::from_secs(2);

pub(crate) struct Analyst {
    analyzer: Analyzer,
    background: Background,
    /// Until when the first reading may wait for what is being loaded.
    deadline: Option<Instant>,
    saved: HealthMemory,
    history_error: Option<Arc<str>>,
    has_agent: bool,
}

impl Analyst {
    /// For any command but the agent. Its verdicts include those of this machine's agent.
    pub(crate) fn new(settings: &Settings, archive: Archive) -> Self {
        Self::start(settings, archive, true)
    }

    pub(crate) fn for_agent(settings: &Settings, archive: Archive) -> Self {
        Self::start(settings, archive, false)
    }

    fn start(settings: &Settings, archive: Archive, follows_agent: bool) -> Self {
        let mut analyzer = Analyzer::new(settings.weights, settings.patience);
        analyzer.ignore(settings.ignored_rules.clone());
        Self {
            analyzer,
            background: Background::start(settings.clone(), archive, follows_agent),
            deadline: Some(Instant::now() + MAX_WAIT.min(settings.timeout / 2)),
            saved: HealthMemory::default(),
            history_error: Some("it was not read in time".into()),
            has_agent: false,
        }
    }

    pub(crate) fn complete(&mut self, sample: Sample) -> Arc<Snapshot> {
        self.take_updates();
        self.analyzer.set_history_error(self.history_error.clone());
        let snapshot = self.analyzer.complete(sample);
        // An agent keeps the memory for the whole machine.
        if !self.has_agent && *self.analyzer.memory() != self.saved {
            self.saved = self.analyzer.memory().clone();
            self.background.save(self.saved.clone());
        }
        snapshot
    }

    pub(crate) fn take_baseline(&mut self, sample: Sample) {
        self.take_updates();
        self.analyzer.take_baseline(sample);
    }

    pub(crate) fn has_agent(&self) -> bool {
        self.has_agent
    }

    pub(crate) fn acknowledge(&self, snapshot: &Snapshot, includes_node: bool) -> Acknowledgements {
        self.analyzer.acknowledge(snapshot, includes_node)
    }

    fn take_updates(&mut self) {
        let updates = self.background.take_updates(self.deadline.take());
        if let Some(memory) = updates.memory {
            self.saved = memory.clone();
            self.analyzer.restore_memory(memory);
        }
        if let Some(acknowledgements) = updates.acknowledgements {
            self.analyzer.set_acknowledgements(acknowledgements);
        }
        if let Some(agent) = updates.agent {
            self.has_agent = agent.is_some();
            self.analyzer.follow_agent(agent);
        }
        if let Some(events) = updates.events {
            self.history_error = events.as_ref().err().map(|error| error.as_str().into());
            self.analyzer.restore_events(events.unwrap_or_default());
        }
    }
}
