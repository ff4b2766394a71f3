//! The error type of the library.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use xpulse_serve::ClientError;

use crate::filter::UnknownDevice;
use crate::history::HistoryError;
use crate::source::{RecordingError, SshError};

/// Why a monitor could not be built, or could not deliver a snapshot or history.
///
/// A device or driver that fails is not an error. It appears in the snapshot, with its state and the
/// reason.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The program has not said how worker processes are to be started.
    #[error(
        "xpulse cannot start its worker processes. Call xpulse::run_worker_if_requested() at the \
         start of main, or name an xpulse executable with MonitorBuilder::worker_program"
    )]
    NoWorkerProgram,
    /// The worker program cannot be run, or is not this version of xpulse.
    #[error("{} cannot be the worker program: {cause}", path.display())]
    InvalidWorkerProgram {
        /// The program, as it was named.
        path: PathBuf,
        /// What is wrong with it.
        cause: io::Error,
    },
    /// The interval is shorter than 100 ms or longer than an hour.
    #[error("the interval must be from 100 ms to an hour, but it is {0:?}")]
    InvalidInterval(Duration),
    /// There is no demo scenario with this name.
    #[error("there is no demo scenario called '{0}'")]
    UnknownScenario(String),
    /// A selected device does not exist.
    #[error(transparent)]
    UnknownDevice(#[from] UnknownDevice),
    /// A recording cannot be read.
    #[error(transparent)]
    Recording(#[from] RecordingError),
    /// An agent cannot be read.
    #[error(transparent)]
    Agent(#[from] ClientError),
    /// A node cannot be read over ssh.
    #[error(transparent)]
    Ssh(#[from] SshError),
    /// No history is kept, or it cannot be read.
    #[error(transparent)]
    History(#[from] HistoryError),
    /// The source ended before its first snapshot.
    #[error("the source ended before its first snapshot")]
    NoSnapshot,
    /// The operating system refused a thread, a socket or a similar resource.
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Error {
    /// Whether the caller gave a wrong name, address or path, as opposed to a failure at run time.
    #[doc(hidden)]
    pub fn is_invalid_input(&self) -> bool {
        matches!(
            self,
            Self::InvalidInterval(_)
                | Self::UnknownScenario(_)
                | Self::UnknownDevice(_)
                | Self::Recording(RecordingError::Open { .. })
                | Self::Agent(ClientError::InvalidAddress(_))
                | Self::Ssh(SshError::InvalidAddress(_))
        )
    }
}
