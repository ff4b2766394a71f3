//! Where a command's past comes from, and where it goes.

mod book;
mod notes;

use std::io;
use std::sync::{Arc, Once};
use std::time::Duration;

use signal_hook::consts::SIGXFSZ;
use xpulse_history::{DbLocation, Recorder};
use xpulse_model::history::{HistoryRange, Part, Query};
use xpulse_model::{Node, Snapshot};
use xpulse_serve::Agent;

pub(crate) use self::book::Book;
pub(crate) use self::notes::{damage_note, incomplete_notes};
use crate::origin::{Origin, Remote};
use crate::settings::Settings;

#[derive(Clone)]
pub(crate) enum Archive {
    /// Why there is none.
    None(&'static str),
    File(DbLocation, Node),
    Own(Recorder, Node),
    Agent(Agent),
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ReadError {
    /// No history is kept, for this reason.
    #[error("{0}")]
    NotKept(String),
    /// There is a history, and it cannot be read.
    #[error("{0}")]
    Unreadable(String),
}

impl Archive {
    pub(crate) fn to_read(settings: &Settings) -> Self {
        match &settings.origin {
            Some(Origin::Remote(Remote::Agent(agent))) => Self::Agent(agent.clone()),
            Some(_) => {
                Self::None("only an agent serves its history; run this command on that node")
            }
            None => settings
                .local_agent(settings.timeout)
                .map_or_else(|| Self::file(settings), Self::Agent),
        }
    }

    /// This user's own, whether or not an agent runs.
    pub(crate) fn file(settings: &Settings) -> Self {
        let node = xpulse_collect::node(&settings.collect);
        match &settings.history.folder {
            _ if node.simulated => Self::None(
                "a demo keeps no history; record it with stream --json, and use --replay",
            ),
            _ if !settings.history.is_on => Self::None("history is turned off"),
            None => Self::None("no history is kept here without --state-dir"),
            Some(folder) => Self::File(
                DbLocation::new(
                    folder,
                    node.hostname.as_deref().unwrap_or("unnamed"),
                    settings.history.most_bytes,
                ),
                node,
            ),
        }
    }

    /// What does not come from this machine's devices goes into a temporary store.
    pub(crate) fn kept(
        self,
        settings: &Settings,
        complain: impl FnMut(String) + Send + 'static,
    ) -> io::Result<Self> {
        survive_file_size_limit();
        let is_foreign = settings.origin.is_some() || settings.collect.demo.is_some();
        Ok(match self {
            Self::File(place, node) => Self::Own(Recorder::start(Some(place), complain)?, node),
            Self::None(_) if is_foreign && settings.history.is_on => {
                Self::Own(Recorder::start(None, complain)?, Node::default())
            }
            other => other,
        })
    }

    pub(crate) fn record(&self, snapshot: &Arc<Snapshot>, interval: Duration) {
        if let Self::Own(recorder, _) = self {
            recorder.record(snapshot.clone(), interval);
        }
    }

    pub(crate) fn finish(&self) {
        if let Self::Own(recorder, _) = self {
            recorder.finish();
        }
    }

    /// For a verdict. A history that is not kept is empty, and one that may lack events is an error.
    pub(crate) fn read(&self, query: &Query) -> Result<HistoryRange, String> {
        match self.read_partly(query) {
            Ok(past) if past.damaged.contains(&Part::Events) => {
                Err("the history is damaged, and some of its events cannot be read".into())
            }
            Ok(past) => Ok(past),
            Err(ReadError::NotKept(_)) => Ok(HistoryRange::empty(query)),
            Err(ReadError::Unreadable(why)) => Err(why),
        }
    }

    /// Gives what is left of a damaged history too, with the parts that lack something.
    pub(crate) fn read_partly(&self, query: &Query) -> Result<HistoryRange, ReadError> {
        let (past, node) = match self {
            Self::None(why) => return Err(ReadError::NotKept((*why).into())),
            Self::Agent(agent) => {
                let why = || format!("{}: this agent keeps no history", agent.address());
                let past = agent.past(query).map_err(ReadError::Unreadable)?;
                return past.ok_or_else(|| ReadError::NotKept(why()));
            }
            Self::File(place, node) => {
                survive_file_size_limit();
                (place.read(query).map_err(|it| format!("{}: {it}", place.path.display())), node)
            }
            Self::Own(recorder, node) => (recorder.read(query).map_err(|it| it.to_string()), node),
        };
        Ok(HistoryRange { node: node.clone(), ..past.map_err(ReadError::Unreadable)? })
    }
}

/// Makes a write beyond `ulimit -f` fail like one to a full disk, instead of ending the process.
/// The signal is caught and not ignored, so that the programs that xpulse starts do not inherit this.
/// A reader needs it too, because SQLite creates an index file beside the history.
fn survive_file_size_limit() {
    static HANDLER: Once = Once::new();
    HANDLER.call_once(|| _ = signal_hook::flag::register(SIGXFSZ, Arc::default()));
}
