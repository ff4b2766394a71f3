//! Finds the processes that hold a device node open: one walk of /proc, for every driver.
//!
//! Looking at every descriptor of every process is too dear to repeat each second. So a process
//! is looked at in each of its first seconds, when most open their device, and then in a slow sweep.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;
use xpulse_model::Moment;

use crate::root::read_text;
use crate::{Root, Seen, capture, clock};

const SHORTEST_PAUSE: Duration = Duration::from_millis(700);
const YOUTH: Duration = Duration::from_secs(10);
const SWEEP: Duration = Duration::from_secs(50);

/// The longest that one step may take. What is left waits for the next.
const BUDGET: Duration = Duration::from_millis(50);

const DRM_MAJOR: u32 = 226;
const ACCEL_MAJOR: u32 = 261;

/// A device node, by its minor number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Node {
    Drm(u32),
    Accel(u32),
    Kfd,
}

impl Node {
    pub(crate) fn named(name: &str) -> Option<Self> {
        let minor = |prefix| name.strip_prefix(prefix)?.parse().ok();
        minor("card")
            .or_else(|| minor("renderD"))
            .map(Self::Drm)
            .or_else(|| minor("accel").map(Self::Accel))
    }

    /// What a descriptor is open on, if that is one of these.
    pub(crate) fn behind(descriptor: &Path) -> Option<Self> {
        let target = fs::read_link(descriptor).ok()?;
        let path = target.to_str()?.strip_prefix("/dev/")?;
        let node = match path.split_once('/') {
            None if path == "kfd" => Self::Kfd,
            // A container can give a node any name, but not another number.
            Some(("dri" | "accel", name)) => {
                Self::numbered(descriptor).or_else(|| Self::named(name))?
            }
            _ => return None,
        };
        capture::note_link(descriptor, &target);
        Some(node)
    }

    fn numbered(descriptor: &Path) -> Option<Self> {
        // The link of a built or captured tree would lead to this machine's own node.
        let file = descriptor.starts_with("/proc").then(|| fs::metadata(descriptor).ok())??;
        let minor = rustix::fs::minor(file.rdev());
        match rustix::fs::major(file.rdev()) {
            DRM_MAJOR if file.file_type().is_char_device() => Some(Self::Drm(minor)),
            ACCEL_MAJOR if file.file_type().is_char_device() => Some(Self::Accel(minor)),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Holder {
    pub(crate) pid: u32,
    pub(crate) fd: u32,
    pub(crate) node: Node,
}

#[derive(Default)]
struct Found {
    holders: BTreeMap<u32, Vec<Holder>>,
    denied: BTreeSet<u32>,
    /// False where /proc is missing, or hides other users' processes.
    lists_all: bool,
}

#[derive(Default)]
struct Walk {
    /// In order.
    pids: Vec<u32>,
    young: Vec<(u32, Moment)>,
    due: VecDeque<u32>,
    /// The last PID of the sweep, and the part of a process that it is behind by.
    swept: (u32, f64),
    stepped: Moment,
}

pub(crate) struct Scanner {
    proc: PathBuf,
    walk: Mutex<Walk>,
    found: Mutex<Found>,
}

impl Scanner {
    /// Looks at every process, however long that takes.
    pub(crate) fn start(root: &Root) -> Self {
        let scanner =
            Self { proc: root.join("/proc"), walk: Mutex::default(), found: Mutex::default() };
        let pids = scanner.list();
        pids.iter().for_each(|&pid| scanner.look_at(pid));
        *scanner.walk.lock() = Walk { pids, stepped: clock::now(), ..Walk::default() };
        scanner
    }

    /// The holders of these nodes in the order of their PIDs, and whether none can be hidden.
    pub(crate) fn holders(&self, nodes: &[Node]) -> (Vec<Holder>, bool) {
        if let Some(mut walk) = self.walk.try_lock_for(BUDGET) {
            self.step(&mut walk, clock::now());
        }
        let found = self.found.lock();
        let holders =
            found.holders.values().flatten().filter(|holder| nodes.contains(&holder.node));
        (holders.copied().collect(), found.lists_all && found.denied.is_empty())
    }

    fn step(&self, walk: &mut Walk, now: Moment) {
        let elapsed = now.since(walk.stepped);
        if elapsed < SHORTEST_PAUSE {
            return;
        }
        let pids = self.list();
        let is_in = |pids: &[u32], pid: &u32| pids.binary_search(pid).is_ok();
        walk.young.retain(|(pid, born)| now.since(*born) < YOUTH && is_in(&pids, pid));
        if pids != walk.pids {
            walk.young
                .extend(pids.iter().filter(|pid| !is_in(&walk.pids, pid)).map(|&pid| (pid, now)));
            let mut found = self.found.lock();
            found.holders.retain(|pid, _| is_in(&pids, pid));
            found.denied.retain(|pid| is_in(&pids, pid));
        }

        // The newest come first, and a storm of them can delay the sweep but not pile up.
        let is_behind = !walk.due.is_empty();
        let waiting = walk.young.iter().filter(|&&(_, born)| !is_behind || born == now);
        waiting.for_each(|&(pid, _)| walk.due.push_front(pid));
        walk.due.truncate(pids.len());
        let share = pids.len() as f64 * elapsed.div_duration_f64(SWEEP).min(1.0) + walk.swept.1;
        let (done, rest) = pids.split_at(pids.partition_point(|&pid| pid <= walk.swept.0));
        let next = rest.iter().chain(done).take(share as usize);
        walk.swept = (next.clone().last().copied().unwrap_or(walk.swept.0), share.fract());
        walk.due.extend(next);
        (walk.pids, walk.stepped) = (pids, now);

        let started = clock::now();
        while let Some(pid) = walk.due.pop_front_if(|_| clock::now().since(started) < BUDGET) {
            self.look_at(pid);
        }
    }

    fn list(&self) -> Vec<u32> {
        let entries = fs::read_dir(&self.proc).into_iter().flatten().flatten();
        let mut pids: Vec<u32> =
            entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        pids.sort_unstable();
        self.found.lock().lists_all = pids.first() == Some(&1);
        pids
    }

    fn look_at(&self, pid: u32) {
        let folder = self.proc.join(pid.to_string());
        let descriptors = fs::read_dir(folder.join("fd"));
        let mut is_denied =
            descriptors.as_ref().is_err_and(|error| error.kind() == ErrorKind::PermissionDenied);
        let mut holders = Vec::new();
        for (position, entry) in descriptors.into_iter().flatten().flatten().enumerate() {
            // Root without CAP_SYS_PTRACE can list the descriptors, but not read them.
            is_denied |= position == 0
                && fs::read_link(entry.path())
                    .is_err_and(|it| it.kind() == ErrorKind::PermissionDenied);
            let fd = entry.file_name().to_str().and_then(|fd| fd.parse().ok());
            holders.extend(fd.zip(Node::behind(&entry.path())).map(|(fd, node)| Holder {
                pid,
                fd,
                node,
            }));
        }
        // These keep descriptors on behalf of a compositor, or just to ask for the memory size.
        let is_keeper =
            |name: String| matches!(&*name, "systemd" | "systemd-logind" | "xpulse-kernel");
        if !holders.is_empty() && read_text(folder.join("comm")).is_ok_and(is_keeper) {
            holders.clear();
        }
        let mut found = self.found.lock();
        _ = if is_denied { found.denied.insert(pid) } else { found.denied.remove(&pid) };
        _ = if holders.is_empty() {
            found.holders.remove(&pid)
        } else {
            found.holders.insert(pid, holders)
        };
        if pid == 1 && !is_denied {
            capture::note(&folder, || Seen::Name);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_holder_is_found_at_the_next_step_and_an_old_process_within_a_sweep() {
        let folder = tempfile::tempdir().unwrap();
        let open = |pid: u32, target: &str| {
            let descriptors = folder.path().join(format!("proc/{pid}/fd"));
            fs::create_dir_all(&descriptors).unwrap();
            std::os::unix::fs::symlink(target, descriptors.join(target.len().to_string())).unwrap();
        };
        (1..=120).for_each(|pid| open(pid, "/dev/null"));
        let scanner = Scanner::start(&Root::new(Some(folder.path().into())));
        let mut walk = scanner.walk.lock();
        let mut after = |seconds| {
            for _ in 0..seconds {
                let now = walk.stepped + Duration::from_secs(1);
                scanner.step(&mut walk, now);
            }
            scanner.found.lock().holders.keys().copied().collect::<Vec<_>>()
        };

        open(120, "/dev/dri/renderD128");
        open(500, "/dev/accel/accel0");
        open(501, "/dev/null");
        assert_eq!(after(1), [500]);
        open(501, "/dev/dri/card1");
        assert_eq!(after(1), [500, 501]);
        fs::remove_dir_all(folder.path().join("proc/500")).unwrap();
        assert_eq!(after(50), [120, 501]);
    }
}
