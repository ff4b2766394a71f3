//! Why the history could not be read or written.

use std::io;

use rusqlite::ErrorCode;

/// Each message reads well after the name of the file and a colon.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is from a later version of xpulse (format {0}), and is left untouched")]
    Newer(i64),
    #[error("it is another program's database, and is left untouched")]
    Foreign,
    #[error("it is not a regular file")]
    NotAFile,
    #[error("it is busy")]
    Busy,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
}

impl Error {
    pub(crate) fn is_damage(&self) -> bool {
        matches!(self.code(), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
    }

    pub(crate) fn code(&self) -> Option<ErrorCode> {
        if let Self::Sqlite(error) = self { error.sqlite_error_code() } else { None }
    }
}
