//! Records the files that a worker reads, for `xpulse capture`. Other commands record nothing.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::OnceLock;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum AccessKind {
    /// Only the name was read, as part of a folder's listing.
    Name,
    File(Vec<u8>),
    /// The relevant lines of a large file.
    Lines(String),
    /// A symbolic link whose target was read as text, and not followed.
    Link(Vec<u8>),
    Unreadable,
}

/// A path as it was opened, in bytes, and what was read from it.
pub type FileAccess = (Vec<u8>, AccessKind);

static NOTED: OnceLock<Mutex<Vec<FileAccess>>> = OnceLock::new();

pub(crate) fn begin() {
    NOTED.get_or_init(Mutex::default);
}

/// Returns the accesses since the last call, or `None` if no capture is being made.
pub(crate) fn take() -> Option<Vec<FileAccess>> {
    NOTED.get().map(|noted| std::mem::take(&mut *noted.lock()))
}

pub(crate) fn note(path: &Path, seen: impl FnOnce() -> AccessKind) {
    if let Some(noted) = NOTED.get() {
        noted.lock().push((path.as_os_str().as_bytes().into(), seen()));
    }
}

pub(crate) fn note_link(path: &Path, target: &Path) {
    note(path, || AccessKind::Link(target.as_os_str().as_bytes().into()));
}
