//! The entry point of the library.

use std::sync::Arc;

use jiff::Timestamp;
use xpulse_collect::FileAccess;
use xpulse_history::Store;
use xpulse_model::history::{HistoryRange, IntervalEstimator, Query};
use xpulse_model::{Sample, Snapshot};
use xpulse_serve::{AgentClient, Credentials};

use crate::config::Config;
use crate::error::Error;
use crate::filter::Filter;
use crate::history::{HistoryError, HistorySource};
use crate::local::{self, DEFAULT_WINDOW, FirstSnapshot};
use crate::snapshots::Snapshots;
use crate::source::{SnapshotSource, SshTarget};

/// Gives snapshots and history of this machine, a recording or another node.
///
/// A monitor holds only its configuration. Worker processes and connections exist during a call to
/// [`snapshot`](Self::snapshot), or for as long as a [`Snapshots`] iterator lives.
#[derive(Clone)]
pub struct Monitor {
    config: Config,
}

impl Monitor {
    /// Returns one snapshot: the current state of a machine, or the last snapshot of a recording.
    ///
    /// For this machine, each call loads the drivers, waits up to the timeout for every device, and
    /// measures rates over 120 ms. To read repeatedly, [`snapshots`](Self::snapshots) is much cheaper.
    pub fn snapshot(&self) -> Result<Arc<Snapshot>, Error> {
        self.snapshot_with(FirstSnapshot::Complete { window: DEFAULT_WINDOW })
    }

    /// Returns an iterator that gives a snapshot each interval. A recording is read without pauses.
    pub fn snapshots(&self) -> Result<Snapshots, Error> {
        self.snapshots_with(FirstSnapshot::Prompt)
    }

    /// Returns the stored metrics, processes, findings and events between two times.
    ///
    /// They come from the recording, from the remote or local agent, or else from the history that the
    /// live screen keeps for this user. A monitor does not write history.
    pub fn history(&self, since: Timestamp, until: Timestamp) -> Result<HistoryRange, Error> {
        let mut range = self.history_source()?.read(&Query::finest(since, until))?;
        self.config.filter.retain_devices(&mut range);
        Ok(range)
    }
}

/// Methods for the `xpulse` command.
#[doc(hidden)]
impl Monitor {
    /// Unlike the builder, this checks nothing.
    pub fn new(config: Config) -> Self {
        Self { config }
    }

    /// Parses the address of an agent, or an `ssh://` URL.
    pub fn remote_source(
        url: &str,
        credentials: &Credentials,
        config: &Config,
    ) -> Result<SnapshotSource, Error> {
        Ok(match url.strip_prefix("ssh://") {
            Some(host) => {
                SnapshotSource::Ssh(SshTarget::new(host, config.collect.interval, config.timeout)?)
            }
            None => SnapshotSource::Agent(AgentClient::at(url, credentials, config.timeout)?),
        })
    }

    /// Returns a monitor of the same source with another filter.
    pub fn with_filter(&self, filter: Filter) -> Self {
        Self::new(Config { filter, ..self.config.clone() })
    }

    /// Returns a monitor whose snapshots are complete, for a caller that filters them itself.
    pub fn unfiltered(&self) -> Self {
        self.with_filter(Filter::default())
    }

    pub fn snapshot_with(&self, startup: FirstSnapshot) -> Result<Arc<Snapshot>, Error> {
        if !matches!(self.config.source, SnapshotSource::Replay(_)) {
            return Self::new(self.config.clone().one_shot())
                .snapshots_with(startup)?
                .require_next();
        }
        // A selected device need not be in the earlier snapshots.
        let last = self.unfiltered().snapshots()?.last();
        self.apply_filter(last.unwrap_or(Err(Error::NoSnapshot))?)
    }

    pub fn snapshots_with(&self, startup: FirstSnapshot) -> Result<Snapshots, Error> {
        Snapshots::start(&self.config, startup, || HistorySource::of_node(&self.config))
    }

    /// For a caller that records the snapshots, and so has the history open already.
    pub fn snapshots_for_recording(&self, history: &HistorySource) -> Result<Snapshots, Error> {
        Snapshots::start(&self.config, FirstSnapshot::Immediate, || history.clone())
    }

    /// Applies the filter to a snapshot that came from [`Self::unfiltered`].
    pub fn apply_filter(&self, snapshot: Arc<Snapshot>) -> Result<Arc<Snapshot>, Error> {
        let filter = &self.config.filter;
        if let Some(warning) = filter.hidden_users_warning(snapshot.processes.iter()) {
            (self.config.on_warning)(warning);
        }
        Ok(filter.check_and_apply(snapshot)?)
    }

    /// Reads this machine once, and returns what the drivers reported, unanalyzed and unfiltered. If
    /// the configuration asks for a capture, the second value lists the files that were read.
    pub fn read_sample(&self) -> Result<(Sample, Vec<FileAccess>), Error> {
        let config = self.config.clone().one_shot();
        Ok(local::read_sample(config.collect, config.timeout)?)
    }

    /// Opens the history for reading. A recording is first copied into a temporary database.
    pub fn history_source(&self) -> Result<HistorySource, Error> {
        if !matches!(self.config.source, SnapshotSource::Replay(_)) {
            return Ok(HistorySource::of_node(&self.config));
        }
        let mut store = Store::temporary().map_err(HistoryError::from)?;
        let mut intervals = IntervalEstimator::default();
        let mut last = Arc::<Snapshot>::default();
        for snapshot in self.unfiltered().snapshots()? {
            last = snapshot?;
            let interval = intervals.note(last.time);
            store.record(&last, interval).map_err(HistoryError::from)?;
        }
        Ok(HistorySource::Replay {
            store: Arc::new(store.into()),
            node: last.node.clone(),
            end: last.time,
        })
    }
}
