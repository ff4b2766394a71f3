//! Rebuilds the folders and links that lead to each file that was read.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::{Component, Path, PathBuf};

use xpulse_collect::{AccessKind, FileAccess, Root};

use super::scrub::Scrubber;

pub(super) enum Entry {
    Folder,
    File(Vec<u8>),
    Link(PathBuf),
}

/// By paths that are relative to the root, and pass through no link.
pub(super) struct Tree(pub(super) BTreeMap<PathBuf, Entry>);

impl Tree {
    pub(super) fn of(root: &Root, accesses: Vec<FileAccess>, scrubber: &mut Scrubber) -> Self {
        let given = root.folder().unwrap_or("/".as_ref());
        let base = fs::canonicalize(given).unwrap_or_default();
        let mut tree = Self(BTreeMap::new());
        // A file's content must replace its bare name, whichever was seen first.
        let (names, contents): (Vec<_>, Vec<_>) =
            accesses.into_iter().partition(|it| it.1 == AccessKind::Name);
        for (path, seen) in names.into_iter().chain(contents) {
            let path = PathBuf::from(OsString::from_vec(path));
            if let Ok(path) = path.strip_prefix(&base).or(path.strip_prefix(given)) {
                tree.add(&base, path, seen);
            }
        }
        Self(tree.0.into_iter().filter_map(|(path, entry)| scrubber.entry(&path, entry)).collect())
    }

    fn add(&mut self, base: &Path, path: &Path, seen: AccessKind) -> Option<()> {
        let place = self.follow(base, path.parent()?)?.join(path.file_name()?);
        let entry = match seen {
            AccessKind::Name if base.join(&place).is_file() => Entry::File(Vec::new()),
            AccessKind::Name => return self.follow(base, &place).map(drop),
            AccessKind::File(bytes) => Entry::File(bytes),
            AccessKind::Lines(lines) => match self.0.remove(&place) {
                Some(Entry::File(earlier)) => Entry::File([earlier, lines.into()].concat()),
                _ => Entry::File(lines.into()),
            },
            AccessKind::Link(_) if self.0.contains_key(&place) => return None,
            AccessKind::Link(target) => Entry::Link(OsString::from_vec(target).into()),
            AccessKind::Unreadable => return self.0.remove(&place).map(drop),
        };
        self.0.insert(place, entry).map(drop)
    }

    /// Adds each step to a folder, and returns where it really is; `None` if that is outside.
    fn follow(&mut self, base: &Path, folder: &Path) -> Option<PathBuf> {
        let mut place = PathBuf::new();
        for step in folder.components() {
            let Component::Normal(name) = step else { return None };
            place.push(name);
            // /proc/self would lead to whoever unpacks the archive.
            if !place.starts_with("proc") && base.join(&place).is_symlink() {
                let target = fs::canonicalize(base.join(&place)).ok()?;
                let target = self.follow(base, target.strip_prefix(base).ok()?)?;
                let up: PathBuf =
                    place.components().skip(1).map(|_| Component::ParentDir).collect();
                self.0.insert(
                    std::mem::replace(&mut place, target.clone()),
                    Entry::Link(up.join(target)),
                );
            } else if base.join(&place).exists() || !place.starts_with("sys") {
                self.0.entry(place.clone()).or_insert(Entry::Folder);
            }
        }
        Some(place)
    }
}
