//! Files that people write.

use std::fs::File;
use std::io::Read;
use std::path::Path;

/// The text without its byte-order mark, or a complaint that names the file.
pub(crate) fn read(path: &Path, most_mib: u64) -> Result<String, String> {
    let (mut bytes, limit, name) = (Vec::new(), most_mib << 20, path.display());
    let read = File::open(path).and_then(|file| file.take(limit + 1).read_to_end(&mut bytes));
    if read.map_err(|error| format!("{name}: {error}"))? as u64 > limit {
        return Err(format!("{name}: it is larger than the limit of {most_mib} MiB"));
    }
    match str::from_utf8(&bytes) {
        Ok(text) => Ok(text.trim_start_matches('\u{feff}').into()),
        Err(error) => {
            let line = bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
            Err(format!("{name}, line {line}: it is not UTF-8 text; save it as that"))
        }
    }
}
