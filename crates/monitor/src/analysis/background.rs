//! Loads and saves health state on its own thread, so that a hung disk or agent cannot delay a verdict.

use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{io, thread};

use jiff::Timestamp;
use xpulse_analyze::{Acknowledgements, RememberedHealth};
use xpulse_model::history::{Query, RecordKind};
use xpulse_model::{Event, Snapshot};

use super::files::{HealthFiles, boot_time};
use crate::config::Config;
use crate::history::{HistoryError, HistorySource};

/// How often the acknowledgements and the agent's verdicts are read again.
pub const REFRESH_INTERVAL: Duration = Duration::from_secs(2);

/// How long an exiting command waits for its last write.
const MAX_SAVE_WAIT: Duration = Duration::from_millis(200);

#[derive(Debug, thiserror::Error)]
pub(super) enum StoredEventsError {
    #[error(transparent)]
    History(HistoryError),
    #[error("the history is damaged, and some of its events cannot be read")]
    Damaged,
    #[error(transparent)]
    NoThread(io::Error),
}

/// What has been loaded since the last call to [`Background::take_updates`].
#[derive(Default)]
pub(super) struct Updates {
    pub(super) memory: Option<RememberedHealth>,
    pub(super) acknowledgements: Option<Acknowledgements>,
    /// The inner option is `None` if no agent answers.
    pub(super) agent: Option<Option<Arc<Snapshot>>>,
    /// The stored events of this boot. They are loaded once, after everything else.
    pub(super) events: Option<Result<Vec<Event>, StoredEventsError>>,
}

#[derive(Default)]
struct Inbox {
    updates: Mutex<Updates>,
    changed: Condvar,
}

impl Inbox {
    fn post(&self, change: impl FnOnce(&mut Updates)) {
        change(&mut self.updates.lock().unwrap_or_else(PoisonError::into_inner));
        self.changed.notify_all();
    }
}

/// The memory to write, with a sender that is dropped once that is done.
type SaveRequest = (RememberedHealth, Sender<()>);

pub(super) struct Background {
    inbox: Arc<Inbox>,
    requests: Sender<SaveRequest>,
    last_save: Option<Receiver<()>>,
}

impl Background {
    pub(super) fn start(config: Config, history: HistorySource) -> Self {
        let inbox = Arc::<Inbox>::default();
        let (requests, receiver) = channel();
        let shared = inbox.clone();
        let work = move || run(&config, history, &shared, &receiver);
        if let Err(error) = thread::Builder::new().name("health".into()).spawn(work) {
            inbox.post(|updates| updates.events = Some(Err(StoredEventsError::NoThread(error))));
        }
        Self { inbox, requests, last_save: None }
    }

    /// With a deadline, waits until everything has been read once.
    pub(super) fn take_updates(&self, deadline: Option<Instant>) -> Updates {
        let updates = self.inbox.updates.lock().unwrap_or_else(PoisonError::into_inner);
        let wait =
            deadline.map_or(Duration::ZERO, |it| it.saturating_duration_since(Instant::now()));
        let waited = self.inbox.changed.wait_timeout_while(updates, wait, |it| it.events.is_none());
        std::mem::take(&mut waited.unwrap_or_else(PoisonError::into_inner).0)
    }

    pub(super) fn save(&mut self, memory: RememberedHealth) {
        let (done, last_save) = channel();
        self.last_save = Some(last_save);
        _ = self.requests.send((memory, done));
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        _ = self.last_save.take().map(|done| done.recv_timeout(MAX_SAVE_WAIT));
    }
}

fn run(config: &Config, history: HistorySource, inbox: &Inbox, requests: &Receiver<SaveRequest>) {
    if config.collect.demo.is_some() {
        return inbox.post(|updates| updates.events = Some(Ok(Vec::new())));
    }
    let files = HealthFiles::new(config);
    let refresh = || {
        let snapshot = agent_snapshot(config);
        inbox.post(|updates| updates.agent = Some(snapshot));
        let acknowledgements = files.acknowledgements();
        inbox.post(|updates| updates.acknowledgements = Some(acknowledgements));
    };
    refresh();
    let memory = files.memory();
    inbox.post(|updates| updates.memory = memory);
    let events = stored_events(config, history);
    inbox.post(|updates| updates.events = Some(events));
    loop {
        match requests.recv_timeout(REFRESH_INTERVAL) {
            Ok((memory, _done)) => {
                // Only a later run would miss this state, so the command goes on.
                if let Err(error) = files.save_memory(&memory) {
                    tracing::warn!(%error, "the health state could not be saved");
                }
            }
            Err(RecvTimeoutError::Timeout) => refresh(),
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}

fn agent_snapshot(config: &Config) -> Option<Arc<Snapshot>> {
    if !config.follows_agent {
        return None;
    }
    let snapshot = config.running_agent(config.timeout / 10)?.snapshot();
    snapshot
        .inspect_err(|error| tracing::warn!(%error, "the local agent's verdicts could not be read"))
        .ok()
        .map(Arc::new)
}

fn stored_events(config: &Config, history: HistorySource) -> Result<Vec<Event>, StoredEventsError> {
    let Some(boot) = boot_time(&config.collect.root) else { return Ok(Vec::new()) };
    match history.read(&Query::without_samples(boot, Timestamp::now())) {
        Ok(range) if range.damaged.contains(&RecordKind::Events) => Err(StoredEventsError::Damaged),
        Ok(range) => Ok(range.events),
        Err(HistoryError::NotKept(_)) => Ok(Vec::new()),
        Err(error) => Err(StoredEventsError::History(error)),
    }
}
