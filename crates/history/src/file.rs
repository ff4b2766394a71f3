//! Locates and opens the history file.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{Connection, OpenFlags};

use crate::{Error, schema};

/// What SQLite adds to the file's name for its write-ahead log, and for that log's index.
pub(crate) const WAL: &str = "-wal";
pub(crate) const SHM: &str = "-shm";

pub(crate) const PREFIX: &str = "history-";
pub(crate) const EXTENSION: &str = ".db";

#[derive(Clone, Debug)]
pub struct DbLocation {
    pub path: PathBuf,
    pub max_bytes: u64,
    /// Whether the file was named by the user, and so may be in use on another host.
    pub(crate) is_named: bool,
}

impl DbLocation {
    /// Only one host's processes may share a file in WAL mode, and a home folder can be on NFS.
    pub fn new(folder: &Path, hostname: &str, max_bytes: u64) -> Self {
        let name = hostname.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-");
        let path = folder.join(format!("{PREFIX}{name:.100}{EXTENSION}"));
        Self { path, max_bytes, is_named: false }
    }

    /// A file that the user named. It may be any host's, and is only read.
    pub fn named(path: PathBuf) -> Self {
        Self { path, max_bytes: u64::MAX, is_named: true }
    }

    /// The host name that is part of the file's name.
    pub fn hostname(&self) -> Option<&str> {
        Some(self.path.file_name()?.to_str()?.strip_prefix(PREFIX)?.rsplit_once(EXTENSION)?.0)
    }

    pub(crate) fn folder(&self) -> &Path {
        self.path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(".".as_ref())
    }

    pub(crate) fn open_to_read(&self) -> Result<Connection, Error> {
        let connection = connect(&self.path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        schema::check(&connection)?;
        Ok(connection)
    }

    pub(crate) fn open_to_write(&self) -> Result<Connection, Error> {
        DirBuilder::new().recursive(true).mode(0o700).create(self.folder())?;
        // Closing a second descriptor of a file would drop this process's locks on it.
        if !self.path.exists() {
            let _lock = self.lock_folder();
            if !self.path.exists() {
                create_empty(&self.path)?;
            }
        }
        self.open_to_read()?;
        let mut connection = connect(&self.path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        schema::prepare(&mut connection)?;
        Ok(connection)
    }

    /// Keeps two writers from creating or replacing the file at once. Some network file systems
    /// cannot lock a folder, which is no reason to keep no history.
    pub(crate) fn lock_folder(&self) -> Option<File> {
        File::open(self.folder()).ok().filter(|folder| folder.lock().is_ok())
    }

    /// The inodes of the file and of its write-ahead log. They change when the files are deleted or
    /// replaced.
    pub(crate) fn inodes(&self) -> [Option<u64>; 2] {
        ["", WAL].map(|end| fs::metadata(with_suffix(&self.path, end)).ok().map(|it| it.ino()))
    }
}

pub(crate) fn connect(path: &Path, mode: OpenFlags) -> Result<Connection, Error> {
    let connection = Connection::open_with_flags(path, mode | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    configure(connection)
}

pub(crate) fn configure(connection: Connection) -> Result<Connection, Error> {
    connection.busy_timeout(Duration::from_secs(3))?;
    // A sort must not need a temporary file, since the disk may be full.
    connection.execute_batch("PRAGMA cache_size = -256; PRAGMA temp_store = MEMORY")?;
    Ok(connection)
}

/// Also removes the log of an earlier file of this name, which a writer may still have open.
pub(crate) fn create_empty(path: &Path) -> io::Result<()> {
    for suffix in [WAL, SHM] {
        _ = fs::remove_file(with_suffix(path, suffix));
    }
    OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path).map(drop)
}

pub(crate) fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}
