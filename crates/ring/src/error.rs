//! Why something could not be done.

use std::io;

use crate::Uid;

/// Why something could not be done. Its text is meant for the person who started the job.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A UID, an address, a key or a setting is not acceptable.
    #[error("{0}")]
    Invalid(String),
    /// A line of a members file is not acceptable.
    #[error("line {line}: {problem}")]
    #[non_exhaustive]
    Line {
        /// Counted from 1.
        line: usize,
        /// What is wrong with it.
        problem: String,
    },
    /// The roster has no such member.
    #[error("{0} is not a member")]
    NotAMember(Uid),
    /// An address is not on loopback, and no key was given.
    #[error("{0} is not on loopback, so the ring needs a key")]
    KeyRequired(String),
    /// This member has reported as many different transport errors as the ring carries for it.
    #[error("this member has already reported {0} different transport errors, which is the limit")]
    TooManyErrors(usize),
    /// The system refused an operation.
    #[error("cannot {action}: {cause}")]
    #[non_exhaustive]
    Io {
        /// What was tried.
        action: String,
        /// The system's answer.
        cause: io::Error,
    },
}

impl Error {
    pub(crate) fn io(action: impl Into<String>) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::Io { action: action.into(), cause }
    }
}
