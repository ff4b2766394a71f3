//! The system's files, under `/` or under the folder given with `--root`.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use xpulse_model::Missing;

/// More than /proc/stat or the mount table of the largest machines.
const MAX_FILE_BYTES: u64 = 16 << 20;

#[derive(Clone, Debug, Default)]
pub struct Root(Option<PathBuf>);

impl Root {
    pub fn new(folder: Option<PathBuf>) -> Self {
        Self(folder)
    }

    /// The folder that stands in for `/`, if any does.
    pub fn folder(&self) -> Option<&Path> {
        self.0.as_deref()
    }

    pub fn join(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        match &self.0 {
            Some(folder) => folder.join(path.strip_prefix("/").unwrap_or(path)),
            None => path.into(),
        }
    }
}

pub(crate) fn read_bytes(path: impl AsRef<Path>, limit: u64) -> Result<Vec<u8>, Missing> {
    // Files in /proc and /sys have no useful size, and most fit in one page.
    let mut bytes = Vec::with_capacity(4096);
    File::open(path)?.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// A file's text without the white space and NUL padding around it. An empty file is invalid.
pub(crate) fn read_text(path: impl AsRef<Path>) -> Result<String, Missing> {
    let bytes = read_bytes(path, MAX_FILE_BYTES)?;
    match String::from_utf8_lossy(&bytes).trim_matches(|c: char| c.is_whitespace() || c == '\0') {
        "" => Err(Missing::Invalid),
        text => Ok(text.into()),
    }
}

pub(crate) fn read_number<T: FromStr>(path: impl AsRef<Path>) -> Result<T, Missing> {
    parse(Some(&read_text(path)?))
}

pub(crate) fn parse<T: FromStr>(word: Option<&str>) -> Result<T, Missing> {
    word.and_then(|word| word.parse().ok()).ok_or(Missing::Invalid)
}

/// The words after `key` on the first line that starts with it.
pub(crate) fn words_after<'a>(text: &'a str, key: &str) -> Option<impl Iterator<Item = &'a str>> {
    text.lines().find_map(|line| line.strip_prefix(key)).map(str::split_ascii_whitespace)
}

/// The names in a folder, with `mlx5_2` before `mlx5_10`. A missing folder is empty.
pub(crate) fn list(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.filter_map(|e| e.file_name().into_string().ok()).collect();
    names.sort_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
    names
}

/// The last part of a symbolic link's target.
pub(crate) fn link_name(link: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_link(link).ok()?.file_name()?.to_str()?.into())
}
