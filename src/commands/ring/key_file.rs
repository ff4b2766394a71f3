//! The file that holds the ring's key.

use std::fs::{DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use xpulse_ring::Key;

use super::say;
use crate::failure::Failure;
use crate::settings;

const MAX_BYTES: usize = 4096;

pub(super) fn default_path() -> Option<PathBuf> {
    Some(settings::config_folder()?.join("ring.key"))
}

pub(super) fn generate(path: Option<PathBuf>) -> Result<(), Failure> {
    let path = path.or_else(default_path);
    let path = path.ok_or(Failure::usage("there is no home folder, so give --key-file"))?;
    let shown = path.display();
    write_new(&path).map_err(|error| {
        Failure::Runtime(match error.kind() {
            ErrorKind::AlreadyExists => {
                format!("{shown} exists already. Remove it to make a new key")
            }
            _ => format!("cannot write {shown}: {error}"),
        })
    })?;
    say(format_args!("wrote {shown}. Every node needs the same file"));
    Ok(())
}

fn write_new(path: &Path) -> io::Result<()> {
    let mut secret = [0; 32];
    File::open("/dev/urandom")?.read_exact(&mut secret)?;
    let line = secret.map(|byte| format!("{byte:02x}")).concat() + "\n";
    if let Some(folder) = path.parent() {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    }
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)?;
    file.write_all(line.as_bytes())?;
    file.sync_all()
}

/// The default file need not exist.
pub(super) fn load(named: Option<&Path>) -> Result<Option<Key>, Failure> {
    let Some(path) = named.map(PathBuf::from).or_else(default_path) else { return Ok(None) };
    let file_error =
        |problem: &dyn std::fmt::Display| Failure::Usage(format!("{}: {problem}", path.display()));
    let file = match File::open(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound && named.is_none() => return Ok(None),
        file => file.map_err(|error| file_error(&error))?,
    };
    let mut content = Vec::new();
    (&file)
        .take(MAX_BYTES as u64 + 1)
        .read_to_end(&mut content)
        .map_err(|error| file_error(&error))?;
    if content.len() > MAX_BYTES {
        return Err(file_error(&format!("a key file has at most {MAX_BYTES} bytes")));
    }
    let key = Key::from_file_content(&content).map_err(|error| file_error(&error))?;
    if file.metadata()?.permissions().mode() & 0o044 != 0 {
        say(format_args!("other users can read {0}. Run: chmod 600 {0}", path.display()));
    }
    Ok(Some(key))
}
