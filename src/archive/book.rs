//! The past that `history`, `events` and `report` ask about: the archive's, or a recording's.

use std::time::Duration;

use jiff::Timestamp;
use xpulse_history::{DbLocation, Store};
use xpulse_model::history::{HistoryRange, IntervalEstimator, Query};
use xpulse_model::{Node, Snapshot};

use super::{Archive, ReadError, notes};
use crate::failure::Failure;
use crate::origin::Origin;
use crate::settings::Settings;

pub(crate) enum Book {
    Archive(Archive),
    /// With the recording's node, and the time at which it ends.
    Replayed(Box<Store>, Node, Timestamp),
}

impl Book {
    pub(crate) fn open(settings: &Settings) -> Result<Self, Failure> {
        super::survive_file_size_limit();
        if let Some(path) = &settings.history.file {
            let place = DbLocation::named(path.clone());
            let node = Node { hostname: place.hostname().map(Into::into), simulated: false };
            return Ok(Self::Archive(Archive::File(place, node)));
        }
        let Some(origin @ Origin::Replay(_)) = &settings.origin else {
            return Ok(Self::Archive(Archive::to_read(settings)));
        };
        let (mut store, mut cadence, mut last) =
            (Store::temporary()?, IntervalEstimator::default(), Snapshot::default());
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

    pub(crate) fn read(&mut self, query: &Query) -> Result<HistoryRange, ReadError> {
        match self {
            Self::Archive(archive) => archive.read_partly(query),
            Self::Replayed(store, node, _) => match store.read(query) {
                Ok(past) => Ok(HistoryRange { node: node.clone(), ..past }),
                Err(error) => Err(ReadError::Unreadable(Failure::from(error).to_string())),
            },
        }
    }

    /// Says where else the stretch of this answer may have been recorded.
    pub(crate) fn other_places(&self, settings: &Settings, past: &HistoryRange) -> Vec<String> {
        match self {
            Self::Archive(archive) => notes::other_places(archive, settings, past),
            Self::Replayed(..) => Vec::new(),
        }
    }
}

impl From<ReadError> for Failure {
    fn from(error: ReadError) -> Self {
        Self::Refused(error.to_string())
    }
}
