//! Records the files that a worker reads, for `xpulse capture`. Other commands record nothing.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::OnceLock;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum CapturedContent {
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
pub type FileAccess = (Vec<u8>, CapturedContent);

static ACCESSES: OnceLock<Mutex<Vec<FileAccess>>> = OnceLock::new();

pub(crate) fn begin() {
    ACCESSES.get_or_init(Mutex::default);
}

/// Returns the accesses since the last call, or `None` if no capture is being made.
pub(crate) fn take() -> Option<Vec<FileAccess>> {
    ACCESSES.get().map(|accesses| std::mem::take(&mut *accesses.lock()))
}

pub(crate) fn note(path: &Path, kind: impl FnOnce() -> CapturedContent) {
    if let Some(accesses) = ACCESSES.get() {
        accesses.lock().push((path.as_os_str().as_bytes().into(), kind()));
    }
}

pub(crate) fn note_link(path: &Path, target: &Path) {
    note(path, || CapturedContent::Link(target.as_os_str().as_bytes().into()));
}
