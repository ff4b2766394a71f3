//! A card's processes. HLML lists none, so they are the holders of its compute node.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use jiff::Timestamp;
use xpulse_model::ProcessMetric::*;
use xpulse_model::{Missing, Process, Source};

use super::GaudiShared;
use crate::clock;
use crate::driver::Batch;
use crate::ipc::Update;
use crate::process::ProcessReader;
use crate::process::holders::{DeviceFileKind, Holder};

/// Frameworks update their usage file every second, and guarantee an update every ten.
const MAX_SILENCE_SECONDS: u64 = 30;

/// `minor` is the number of the card's compute node, and `util` is the card's latest load.
pub(super) fn read(
    gaudi: &GaudiShared,
    minor: u32,
    util: Result<u32, Missing>,
    reader: &mut ProcessReader,
    batch: &mut Batch,
) {
    let root = &gaudi.context.root;
    let nodes = [format!("/dev/accel/accel{minor}"), format!("/dev/hl{minor}")];
    let node = nodes.iter().find_map(|node| fs::metadata(root.join(node)).ok());
    let number = node.filter(|node| node.file_type().is_char_device()).map(|node| node.rdev());
    let is_ours = |holder: &Holder| match number.zip(holder.number) {
        Some((ours, theirs)) => ours == theirs,
        None => holder.host_node() == DeviceFileKind::Accel(minor),
    };
    let descriptor = |holder: &Holder| root.join(format!("/proc/{}/fd/{}", holder.pid, holder.fd));
    let (all, sees_all) = gaudi.scanner.holders(|_| true);
    let is_current =
        |holder: &&Holder| Holder::at(&descriptor(holder), holder.pid, holder.fd) == Some(**holder);
    let mut owners: Vec<_> =
        all.iter().filter(|holder| is_ours(holder)).filter(is_current).collect();
    owners.dedup_by_key(|holder| holder.pid);

    let published = |owner: &&Holder| {
        let own: Vec<_> = all.iter().filter(|holder| holder.pid == owner.pid).collect();
        let file =
            usage_file(owner.node, minor, &own).filter(is_current).ok_or(Missing::Unsupported)?;
        used_bytes(&descriptor(file))
    };
    let memories: Vec<_> = owners.iter().map(published).collect();
    let publishers = memories.iter().filter(|memory| memory.is_ok()).count();
    let now = clock::now();
    let row = |(owner, memory): (&&Holder, Result<u64, Missing>)| {
        let mut row = Process::default();
        row.set(Pid, Ok(owner.pid), Source::Procfs, now);
        row.set(Usage, Ok("compute"), Source::Procfs, now);
        row.set(MemoryUsed, memory, Source::Procfs, now);
        // A card has one compute context. Other holders have only inherited its descriptor.
        let computes = owners.len() == 1 || publishers == 1 && memory.is_ok();
        row.set(
            SmUtil,
            if computes { util } else { Err(Missing::Unsupported) },
            Source::Derived,
            now,
        );
        row
    };
    let mut rows: Vec<_> = owners.iter().zip(memories.clone()).map(row).collect();
    reader.describe(&mut rows);
    batch.list(Update::Processes { rows, complete: sees_all && !reader.is_nested() });
}

/// Finds the usage file of one card among a process's descriptors. The process knows that card as
/// `seen`, and the host knows it as `minor`.
fn usage_file<'a>(seen: DeviceFileKind, minor: u32, own: &[&'a Holder]) -> Option<&'a Holder> {
    let files = || {
        own.iter().filter_map(|&holder| {
            if let DeviceFileKind::GaudiUsage(n) = holder.node { Some((n, holder)) } else { None }
        })
    };
    let cards: BTreeSet<_> = own
        .iter()
        .filter_map(
            |holder| if let DeviceFileKind::Accel(n) = holder.node { Some(n) } else { None },
        )
        .collect();
    let has_one_of_each =
        cards.len() <= 1 && files().map(|file| file.0).collect::<BTreeSet<_>>().len() == 1;
    let by_name = files().find(|file| DeviceFileKind::Accel(file.0) == seen);
    // A file named with the host's number may belong to another card, which has that number in the
    // process's container.
    let by_minor = || files().find(|file| file.0 == minor && !cards.contains(&minor));
    by_name
        .or_else(by_minor)
        .or_else(|| files().next().filter(|_| has_one_of_each))
        .map(|file| file.1)
}

/// Any user can create such a file, and the descriptor may have been reused for a compute node,
/// which must never be opened. So it is first pinned with `O_PATH`, and opened only if it is a
/// regular file.
fn used_bytes(descriptor: &Path) -> Result<u64, Missing> {
    let open = |path: &Path, flags| File::options().read(true).custom_flags(flags).open(path);
    let pinned = open(descriptor, libc::O_PATH)?;
    if !pinned.metadata()?.is_file() {
        return Err(Missing::Invalid);
    }
    let mut words = [[0; 8]; 3];
    let file = open(format!("/proc/self/fd/{}", pinned.as_raw_fd()).as_ref(), libc::O_NONBLOCK)?;
    file.read_exact_at(words.as_flattened_mut(), 0).or(Err(Missing::Invalid))?;
    match words.map(u64::from_ne_bytes) {
        [0, ..] | [1, 0, _] => Err(Missing::WarmingUp),
        [1, time, bytes]
            if time.abs_diff(Timestamp::now().as_second() as u64) <= MAX_SILENCE_SECONDS =>
        {
            Ok(bytes)
        }
        [1, ..] => Err(Missing::TimedOut),
        _ => Err(Missing::Unsupported),
    }
}
