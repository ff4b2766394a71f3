//! The levels of `tracing`, in a form that can be sent between processes.

use serde::{Deserialize, Serialize};
use tracing::Level;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum LogLevel {
    Warn,
    Info,
    Debug,
    Trace,
}

impl LogLevel {
    pub(crate) fn of(level: Level) -> Self {
        match level {
            Level::TRACE => Self::Trace,
            Level::DEBUG => Self::Debug,
            Level::INFO => Self::Info,
            _ => Self::Warn,
        }
    }

    pub(crate) fn to_tracing(self) -> Level {
        match self {
            Self::Warn => Level::WARN,
            Self::Info => Level::INFO,
            Self::Debug => Level::DEBUG,
            Self::Trace => Level::TRACE,
        }
    }

    /// Logs a line that a worker has sent.
    pub(crate) fn log(self, worker: &str, line: &str) {
        let line = xpulse_model::human::printable(line);
        match self {
            Self::Warn => tracing::warn!(target: "xpulse_collect::worker", worker, "{line}"),
            Self::Info => tracing::info!(target: "xpulse_collect::worker", worker, "{line}"),
            Self::Debug => tracing::debug!(target: "xpulse_collect::worker", worker, "{line}"),
            Self::Trace => tracing::trace!(target: "xpulse_collect::worker", worker, "{line}"),
        }
    }
}
