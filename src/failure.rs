//! Why a command did not succeed. `main` turns this into a message and an exit code.

use std::fmt::Display;
use std::io;

use xpulse_monitor::text_file::TextFileError;
use xpulse_monitor::{HistoryError, UnknownDevice};

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    /// The user gave a wrong flag, name or configuration file.
    #[error("{0}")]
    Usage(String),
    /// The input was right, but something outside xpulse failed.
    #[error("{0}")]
    Runtime(String),
    /// The exit code of a verdict that has been printed, or of a command that xpulse wrapped.
    #[error("exit status {0}")]
    Exit(u8),
    #[error("the history database has failed: {0}")]
    History(#[from] xpulse_history::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Failure {
    pub(crate) fn usage(message: impl Display) -> Self {
        Self::Usage(message.to_string())
    }

    pub(crate) fn runtime(message: impl Display) -> Self {
        Self::Runtime(message.to_string())
    }
}

impl From<xpulse_monitor::Error> for Failure {
    fn from(error: xpulse_monitor::Error) -> Self {
        if error.is_invalid_input() { Self::usage(error) } else { Self::runtime(error) }
    }
}

impl From<HistoryError> for Failure {
    fn from(error: HistoryError) -> Self {
        Self::runtime(error)
    }
}

impl From<UnknownDevice> for Failure {
    fn from(error: UnknownDevice) -> Self {
        Self::usage(error)
    }
}

/// Every text file that a command reads was named or written by the user.
impl From<TextFileError> for Failure {
    fn from(error: TextFileError) -> Self {
        Self::usage(error)
    }
}
