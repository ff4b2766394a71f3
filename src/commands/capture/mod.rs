//! `xpulse capture`: saves the files that were read, as an archive that `--root` can read.

mod scrub;
mod tree;

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use xpulse_analyze::Analyzer;
use xpulse_model::human;

use self::scrub::Scrubber;
use self::tree::{Entry, Tree};
use crate::failure::Failure;
use crate::settings::{Settings, new_monitor};

pub(crate) fn run(settings: &Settings, path: &Path) -> Result<(), Failure> {
    if settings.config.collect.demo.is_some() || !settings.config.collect.devices.0.is_empty() {
        return Err(Failure::usage(
            "capture reads the whole machine, so it cannot be used with --demo or --devices",
        ));
    }
    let mut config = settings.config.clone();
    config.collect.capture = true;
    let (sample, file_accesses) = new_monitor(config).read_sample()?;
    // A new analyzer knows nothing of this user's history or acknowledgements.
    let snapshot = Analyzer::default().complete(sample);
    let mut scrubber = Scrubber::new(&snapshot);
    let mut tree = scrubber.tree(Tree::of(&settings.config.collect.root, file_accesses));
    tree.0.insert("snapshot.json".into(), Entry::File(scrubber.snapshot(&snapshot)?.into()));

    let write_error = |error: io::Error| Failure::Runtime(format!("{}: {error}", path.display()));
    let file = File::create_new(path).map_err(write_error)?;
    write(&tree, file).inspect_err(|_| _ = fs::remove_file(path)).map_err(write_error)?;
    let files = tree.0.values().filter(|entry| matches!(entry, Entry::File(_))).count();
    let files = human::count(files, "file", "files");
    let path = path.to_string_lossy();
    _ = writeln!(
        io::stderr(),
        "Wrote {files} to {}. Unpack it in a new folder, and give that to --root.",
        human::printable(&path)
    );
    Ok(())
}

/// The headers name no owner, as that would be a user's name.
fn write(tree: &Tree, file: File) -> io::Result<()> {
    let mut archive = tar::Builder::new(GzEncoder::new(file, Compression::default()));
    let now = jiff::Timestamp::now().as_second().try_into().unwrap_or(0);
    for (path, entry) in &tree.0 {
        let (kind, mode, bytes) = match entry {
            Entry::Folder => (tar::EntryType::Directory, 0o755, &[][..]),
            Entry::File(bytes) => (tar::EntryType::Regular, 0o644, &bytes[..]),
            Entry::Link(_) => (tar::EntryType::Symlink, 0o777, &[][..]),
        };
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_mtime(now);
        header.set_uid(0);
        header.set_gid(0);
        header.set_size(bytes.len() as u64);
        match entry {
            Entry::Link(target) => archive.append_link(&mut header, path, target)?,
            _ => archive.append_data(&mut header, path, bytes)?,
        }
    }
    archive.into_inner()?.finish()?.sync_all()
}
