//! Where a command's past comes from, and where it goes.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use xpulse_history::{Place, Recorder, Store};
use xpulse_model::past::{Cadence, Past, Query};
use xpulse_model::{Node, Snapshot};
use xpulse_serve::Agent;

use crate::failure::Failure;
use crate::origin::{Origin, Remote};
use crate::settings::Settings;

#[derive(Clone)]
pub(crate) enum Archive {
    /// Why there is none.
    None(&'static str),
    File(Place, Node),
    Own(Recorder, Node),
    Agent(Agent),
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
                Place::new(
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

    pub(crate) fn read(&self, query: &Query) -> Result<Past, String> {
        let (past, node) = match self {
            Self::None(why) => return Err((*why).into()),
            Self::Agent(agent) => return agent.past(query),
            Self::File(place, node) => (
                place.read(query).map_err(|error| format!("{}: {error}", place.path.display()))?,
                node,
            ),
            Self::Own(recorder, node) => {
                (recorder.read(query).map_err(|error| error.to_string())?, node)
            }
        };
        Ok(Past { node: node.clone(), ..past })
    }
}

/// The past that `history`, `events` and `report` ask about: the archive's, or a recording's.
pub(crate) enum Book {
    Archive(Archive),
    /// With the recording's node, and the time at which it ends.
    Replayed(Box<Store>, Node, Timestamp),
}

impl Book {
    pub(crate) fn open(settings: &Settings) -> Result<Self, Failure> {
        let Some(origin @ Origin::Replay(_)) = &settings.origin else {
            return Ok(Self::Archive(Archive::to_read(settings)));
        };
        let (mut store, mut cadence, mut last) =
            (Store::temporary()?, Cadence::default(), Snapshot::default());
        origin.each(|snapshot| {
            store.record(&snapshot, cadence.note(snapshot.time))?;
            last = snapshot;
            Ok(true)
        })?;
        Ok(Self::Replayed(store.into(), last.node, last.time))
    }

    /// What relative times count from, and how far back a command looks unless it is told.
    pub(crate) fn horizon(&self, usual: Duration) -> (Timestamp, Duration) {
        match self {
            Self::Archive(_) => (Timestamp::now(), usual),
            Self::Replayed(_, _, end) => (*end, Duration::from_hours(30 * 24)),
        }
    }

    pub(crate) fn read(&mut self, query: &Query) -> Result<Past, Failure> {
        match self {
            Self::Archive(archive) => archive.read(query).map_err(Failure::Refused),
            Self::Replayed(store, node, _) => Ok(Past { node: node.clone(), ..store.read(query)? }),
        }
    }
}
