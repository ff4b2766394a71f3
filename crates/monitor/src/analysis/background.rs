//! The analyst's reading and writing, on a thread of its own, so that a disk or an agent that hangs
//! cannot hold up a verdict.

use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use xpulse_analyze::{Acknowledgements, HealthMemory};
use xpulse_model::history::Query;
use xpulse_model::{Event, Snapshot};

use super::files::{HealthFiles, boot_time};
use crate::archive::Archive;
use crate::settings::Settings;

/// How often the acknowledgements and the agent's verdicts are read again.
pub(crate) const REFRESH: Duration = Duration::from_secs(2);

/// How long a command that ends waits for its last write.
const MAX_SAVE_WAIT: Duration = Duration::from_millis(200);

/// What has been read since the analyst last looked.
#[derive(Default)]
pub(super) struct Updates {
    pub(super) memory: Option<HealthMemory>,
    pub(super) acknowledgements: Option<Acknowledgements>,
    /// The inner option is `None` if no agent answers.
    pub(super) agent: Option<Option<Arc<Snapshot>>>,
    /// The stored events of this boot. They come once, and last.
    pub(super) events: Option<Result<Vec<Event>, String>>,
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
type SaveRequest = (HealthMemory, Sender<()>);

pub(super) struct Background {
    inbox: Arc<Inbox>,
    requests: Sender<SaveRequest>,
    last_save: Option<Receiver<()>>,
}

impl Background {
    pub(super) fn start(settings: Settings, archive: Archive, follows_agent: bool) -> Self {
        let (inbox, (requests, receiver)) = (Arc::<Inbox>::default(), channel());
        let shared = inbox.clone();
        let work = move || run(&settings, archive, follows_agent, &shared, &receiver);
        if let Err(error) = thread::Builder::new().name("health".into()).spawn(work) {
            inbox.post(|updates| updates.events = Some(Err(error.to_string())));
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

    pub(super) fn save(&mut self, memory: HealthMemory) {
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

fn run(
    settings: &Settings,
    archive: Archive,
    follows_agent: bool,
    inbox: &Inbox,
    requests: &Receiver<SaveRequest>,
) {
    if settings.collect.demo.is_some() {
        return inbox.post(|updates| updates.events = Some(Ok(Vec::new())));
    }
    let files = HealthFiles::of(settings);
    let refresh = || {
        let agent = follows_agent.then(|| settings.running_agent(settings.timeout / 10)).flatten();
        let snapshot = agent.and_then(|it| it.snapshot().ok()).map(Arc::new);
        inbox.post(|updates| updates.agent = Some(snapshot));
        let acknowledgements = files.acknowledgements();
        inbox.post(|updates| updates.acknowledgements = Some(acknowledgements));
    };
    refresh();
    let memory = files.memory();
    inbox.post(|updates| updates.memory = memory);
    let events = stored_events(settings, archive);
    inbox.post(|updates| updates.events = Some(events));
    loop {
        match requests.recv_timeout(REFRESH) {
            // A memory that cannot be written costs only what a later run knows, so the command goes on.
            Ok((memory, _done)) => _ = files.save_memory(&memory),
            Err(RecvTimeoutError::Timeout) => refresh(),
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}

fn stored_events(settings: &Settings, archive: Archive) -> Result<Vec<Event>, String> {
    let Some(boot) = boot_time(&settings.collect.root) else { return Ok(Vec::new()) };
    Ok(archive.read(&Query::without_samples(boot, Timestamp::now()))?.events)
}
