//! Notes what a worker reads, for `xpulse capture`. Nothing is noted unless that asks for it.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::OnceLock;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum AccessKind {
    /// Only the name, in a listing.
    Name,
    File(Vec<u8>),
    /// The lines that matter, of a large file.
    Lines(String),
    /// A symbolic link whose target was read as text, and not followed.
    Link(Vec<u8>),
    Unreadable,
}

/// The bytes of a path as it was opened, and what was there.
pub type FileAccess = (Vec<u8>, AccessKind);

static NOTED: OnceLock<Mutex<Vec<FileAccess>>> = OnceLock::new();

pub(crate) fn begin() {
    NOTED.get_or_init(Mutex::default);
}

/// What has been noted since the last call; `None` unless a capture is being made.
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
