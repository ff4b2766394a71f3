//! Reads small text files that people write.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum TextFileError {
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("{}: it is larger than the limit of {max_mib} MiB", path.display())]
    TooLarge { path: PathBuf, max_mib: u64 },
    #[error("{}, line {line}: it is not UTF-8 text; save it as UTF-8", path.display())]
    NotUtf8 { path: PathBuf, line: usize },
}

/// Returns the text without its byte-order mark.
pub fn read(path: &Path, max_mib: u64) -> Result<String, TextFileError> {
    let max_bytes = max_mib << 20;
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(max_bytes + 1).read_to_end(&mut bytes))
        .map_err(|cause| TextFileError::Io { path: path.into(), cause })?;
    if bytes.len() as u64 > max_bytes {
        return Err(TextFileError::TooLarge { path: path.into(), max_mib });
    }
    match str::from_utf8(&bytes) {
        Ok(text) => Ok(text.trim_start_matches('\u{feff}').into()),
        Err(error) => {
            let line = bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
            Err(TextFileError::NotUtf8 { path: path.into(), line })
        }
    }
}
