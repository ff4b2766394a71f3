//! Where the file lies, how it is opened, and what becomes of a damaged one.

use std::fs::{self, DirBuilder, OpenOptions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use rusqlite::{Connection, ErrorCode, OpenFlags};

use crate::schema;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is from a later version of xpulse (format {0}), and is left untouched")]
    Newer(i64),
    #[error("it is another program's database, and is left untouched")]
    Foreign,
    #[error("it is busy")]
    Busy,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
}

impl Error {
    pub(crate) fn is_damage(&self) -> bool {
        let Self::Sqlite(error) = self else { return false };
        matches!(
            error.sqlite_error_code(),
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)
        )
    }
}

#[derive(Clone, Debug)]
pub struct Place {
    pub path: PathBuf,
    pub most_bytes: u64,
}

impl Place {
    /// Only one host's processes may share a file in WAL mode, and a home folder can be on NFS.
    pub fn new(folder: &Path, hostname: &str, most_bytes: u64) -> Self {
        let name = hostname.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-");
        Self { path: folder.join(format!("history-{name:.100}.db")), most_bytes }
    }

    pub(crate) fn open_to_read(&self) -> Result<Connection, Error> {
        let connection = self.connect(OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        schema::check(&connection)?;
        Ok(connection)
    }

    pub(crate) fn open_to_write(&self) -> Result<Connection, Error> {
        self.path
            .parent()
            .map_or(Ok(()), |it| DirBuilder::new().recursive(true).mode(0o700).create(it))?;
        // Closing a second descriptor of a file would drop this process's locks on it.
        if !self.path.exists() {
            OpenOptions::new().append(true).create(true).mode(0o600).open(&self.path)?;
        }
        self.open_to_read()?;
        let mut connection = self.connect(OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        schema::prepare(&mut connection)?;
        Ok(connection)
    }

    fn connect(&self, mode: OpenFlags) -> Result<Connection, Error> {
        let connection =
            Connection::open_with_flags(&self.path, mode | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
        connection.busy_timeout(Duration::from_secs(3))?;
        connection.pragma_update(None, "cache_size", -256)?;
        Ok(connection)
    }

    pub(crate) fn inode(&self) -> Option<u64> {
        fs::metadata(&self.path).ok().map(|file| file.ino())
    }

    pub(crate) fn set_aside(&self) -> io::Result<PathBuf> {
        let aside = self
            .path
            .with_added_extension(format!("damaged-{}", Timestamp::now().as_millisecond()));
        for companion in ["-wal", "-shm"] {
            let [from, to] = [&self.path, &aside]
                .map(|path| [path.as_os_str(), companion.as_ref()].join("".as_ref()));
            _ = fs::rename(from, to);
        }
        fs::rename(&self.path, &aside).map(|()| aside)
    }
}
