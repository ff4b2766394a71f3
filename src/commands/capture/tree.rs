//! Rebuilds the folders and links that lead to each file that was read.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::{Component, Path, PathBuf};

use xpulse_collect::{CapturedContent, FileAccess, Root};

pub(super) enum Entry {
    Folder,
    File(Vec<u8>),
    Link(PathBuf),
}

/// The keys are paths that are relative to the root and contain no symbolic link.
pub(super) struct Tree(pub(super) BTreeMap<PathBuf, Entry>);

impl Tree {
    pub(super) fn of(root: &Root, accesses: Vec<FileAccess>) -> Self {
        let given = root.folder().unwrap_or("/".as_ref());
        let base = fs::canonicalize(given).unwrap_or_default();
        let mut tree = Self(BTreeMap::new());
        // A file's content must replace its bare name, whichever was seen first.
        let (names, contents): (Vec<_>, Vec<_>) =
            accesses.into_iter().partition(|it| it.1 == CapturedContent::Name);
        for (path, access) in names.into_iter().chain(contents) {
            let path = PathBuf::from(OsString::from_vec(path));
            if let Ok(path) = path.strip_prefix(&base).or(path.strip_prefix(given)) {
                tree.add(&base, path, access);
            }
        }
        tree
    }

    fn add(&mut self, base: &Path, path: &Path, access: CapturedContent) -> Option<()> {
        let resolved = self.follow(base, path.parent()?)?.join(path.file_name()?);
        let entry = match access {
            CapturedContent::Name if base.join(&resolved).is_file() => Entry::File(Vec::new()),
            CapturedContent::Name => return self.follow(base, &resolved).map(drop),
            CapturedContent::File(bytes) => Entry::File(bytes),
            CapturedContent::Lines(lines) => match self.0.remove(&resolved) {
                Some(Entry::File(earlier)) => Entry::File([earlier, lines.into()].concat()),
                _ => Entry::File(lines.into()),
            },
            CapturedContent::Link(_) if self.0.contains_key(&resolved) => return None,
            CapturedContent::Link(target) => Entry::Link(OsString::from_vec(target).into()),
            CapturedContent::Unreadable => return self.0.remove(&resolved).map(drop),
        };
        self.0.insert(resolved, entry).map(drop)
    }

    /// Adds each component of a folder's path, and returns the path with its links resolved. Returns
    /// `None` if a link leads outside the root.
    fn follow(&mut self, base: &Path, folder: &Path) -> Option<PathBuf> {
        let mut resolved = PathBuf::new();
        for component in folder.components() {
            let Component::Normal(name) = component else { return None };
            resolved.push(name);
            // /proc/self would lead to whoever unpacks the archive.
            if !resolved.starts_with("proc") && base.join(&resolved).is_symlink() {
                let target = fs::canonicalize(base.join(&resolved)).ok()?;
                let target = self.follow(base, target.strip_prefix(base).ok()?)?;
                let up: PathBuf =
                    resolved.components().skip(1).map(|_| Component::ParentDir).collect();
                self.0.insert(
                    std::mem::replace(&mut resolved, target.clone()),
                    Entry::Link(up.join(target)),
                );
            } else if base.join(&resolved).exists() || !resolved.starts_with("sys") {
                self.0.entry(resolved.clone()).or_insert(Entry::Folder);
            }
        }
        Some(resolved)
    }
}
