//! Runs the analyzer, and gives it the state that lives outside this process: what earlier runs saved,
//! the operator's acknowledgements, and the verdicts of a running agent.

mod background;
mod files;

use std::sync::Arc;
use std::time::{Duration, Instant};

use xpulse_analyze::{Acknowledgements, Analyzer, RememberedHealth};
use xpulse_model::{Sample, Snapshot};

use self::background::Background;
pub use self::background::REFRESH_INTERVAL;
pub use self::files::HealthFiles;
use crate::config::Config;
use crate::history::HistorySource;

/// How long the first verdict waits for a disk or an agent that hangs.
const MAX_WAIT: Duration = Duration::from_secs(2);

pub(crate) struct Analysis {
    analyzer: Analyzer,
    background: Background,
    /// Until when the first sample may wait for the saved state to load.
    deadline: Option<Instant>,
    saved_memory: RememberedHealth,
    history_error: Option<Arc<str>>,
    has_agent: bool,
}

impl Analysis {
    pub(crate) fn start(config: &Config, history: HistorySource) -> Self {
        let mut analyzer = Analyzer::new(config.weights, config.finding_delays);
        analyzer.ignore(config.ignored_rules.clone());
        Self {
            analyzer,
            background: Background::start(config.clone(), history),
            deadline: Some(Instant::now() + MAX_WAIT.min(config.timeout / 2)),
            saved_memory: RememberedHealth::default(),
            history_error: Some("it was not read in time".into()),
            has_agent: false,
        }
    }

    pub(crate) fn analyze(&mut self, sample: Sample) -> Arc<Snapshot> {
        self.take_updates();
        self.analyzer.set_history_error(self.history_error.clone());
        let snapshot = self.analyzer.complete(sample);
        // While an agent runs, it saves the health state for the whole machine.
        if !self.has_agent && *self.analyzer.memory() != self.saved_memory {
            self.saved_memory = self.analyzer.memory().clone();
            self.background.save(self.saved_memory.clone());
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
            self.saved_memory = memory.clone();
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
            self.history_error = events.as_ref().err().map(|error| error.to_string().into());
            self.analyzer.restore_events(events.unwrap_or_default());
        }
    }
}
