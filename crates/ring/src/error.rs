//! The crate's error type.

use std::io;

use crate::Uid;

/// An error of the ring. Its message is written for the person who started the job.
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
        /// The line number, starting at 1.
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
    /// This member has reached its limit of distinct transport errors.
    #[error("this member has already reported {0} different transport errors, which is the limit")]
    TooManyErrors(usize),
    /// A system call failed.
    #[error("cannot {action}: {cause}")]
    #[non_exhaustive]
    Io {
        /// The operation that failed.
        action: String,
        /// The underlying error.
        cause: io::Error,
    },
}

impl Error {
    pub(crate) fn io(action: impl Into<String>) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::Io { action: action.into(), cause }
    }
}
