//! Finds the processes that hold a device node open. All drivers of a worker share one scan of
//! /proc.
//!
//! Inspecting every descriptor of every process costs too much to repeat each second. Most programs
//! open their device soon after they start, so a process is inspected in each of its first seconds.
//! After that, a slow sweep over all processes reaches it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;
use std::mem::MaybeUninit;
use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, RawDir, StatxFlags, makedev, statx};
use rustix::io::Errno;
use xpulse_model::MonoTime;

use super::pids;
use crate::root::read_text;
use crate::{CapturedContent, Root, capture, clock};

const MIN_STEP_INTERVAL: Duration = Duration::from_millis(700);
const NEW_PROCESS_AGE: Duration = Duration::from_secs(10);
const SWEEP_PERIOD: Duration = Duration::from_secs(50);

/// How often all of /proc is listed, to find the processes that have ended.
const FULL_LIST_PERIOD: Duration = Duration::from_secs(15);

/// The longest that one step may take. The remaining processes wait for the next step.
const MAX_STEP_TIME: Duration = Duration::from_millis(50);

const COMMON_DEVICES: [&str; 7] = ["null", "zero", "urandom", "pts/", "tty", "shm/", "nvidia"];
const DRM_MAJOR: u32 = 226;
const ACCEL_MAJOR: u32 = 261;

/// The kind of file that a descriptor refers to, judged by the path that its process sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DeviceFileKind {
    Drm(u32),
    Accel(u32),
    Kfd,
    /// The file in which a framework publishes its use of a Gaudi card's memory.
    GaudiUsage(u32),
    /// A device whose name does not show its kind.
    Other,
}

impl DeviceFileKind {
    pub(crate) fn named(name: &str) -> Option<Self> {
        let kinds = [
            ("card", Self::Drm as fn(u32) -> Self),
            ("renderD", Self::Drm),
            ("accel", Self::Accel),
            ("hl", Self::Accel),
            ("mem_usage_accel", Self::GaudiUsage),
        ];
        let numbered = kinds
            .iter()
            .find_map(|(prefix, kind)| name.strip_prefix(prefix)?.parse().ok().map(kind));
        numbered.or((name == "kfd").then_some(Self::Kfd))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Holder {
    pub(crate) pid: u32,
    pub(crate) fd: u32,
    pub(crate) node: DeviceFileKind,
    /// The device number. A container can rename a device, but cannot change its number.
    pub(crate) number: Option<u64>,
}

impl Holder {
    /// `None` unless the descriptor is open on something that may be an accelerator's.
    pub(crate) fn at(descriptor: &Path, pid: u32, fd: u32) -> Option<Self> {
        Self::of(&fs::read_link(descriptor).ok()?.to_string_lossy(), || descriptor.into(), pid, fd)
    }

    fn of(target: &str, descriptor: impl FnOnce() -> PathBuf, pid: u32, fd: u32) -> Option<Self> {
        let (_, path) = target.rsplit_once("/dev/")?;
        let named = path
            .rsplit('/')
            .next()
            .and_then(|name| DeviceFileKind::named(name.trim_end_matches(" (deleted)")));
        let is_elsewhere = !target.starts_with("/dev/");
        let is_ordinary = is_elsewhere || COMMON_DEVICES.iter().any(|it| path.starts_with(it));
        if named.is_none() && is_ordinary {
            return None;
        }
        let descriptor = descriptor();
        // Any user can create a file with such a name on a file system that hangs, so only cached
        // attributes are read.
        let cached = || statx(CWD, &descriptor, AtFlags::STATX_DONT_SYNC, StatxFlags::TYPE).ok();
        let file = (!path.starts_with("shm/")).then(cached).flatten();
        let number = match file.map(|it| (FileType::from_raw_mode(it.stx_mode.into()), it)) {
            Some((FileType::CharacterDevice, it)) => {
                Some(makedev(it.stx_rdev_major, it.stx_rdev_minor))
            }
            Some((FileType::RegularFile | FileType::Directory, _)) if is_elsewhere => return None,
            _ => None,
        };
        let node = named.or(number
            .filter(|&number| rustix::fs::major(number) >= DRM_MAJOR)
            .map(|_| DeviceFileKind::Other))?;
        capture::note_link(
            &descriptor,
            &Path::new("/dev").join(if named.is_some() { path } else { "other" }),
        );
        Some(Self { pid, fd, node, number })
    }

    /// The node as the host names it.
    pub(crate) fn host_node(&self) -> DeviceFileKind {
        match self.number.map(|number| (rustix::fs::major(number), rustix::fs::minor(number))) {
            Some((DRM_MAJOR, minor)) => DeviceFileKind::Drm(minor),
            Some((ACCEL_MAJOR, minor)) => DeviceFileKind::Accel(minor),
            _ => self.node,
        }
    }
}

#[derive(Default)]
struct ScanResults {
    holders: BTreeMap<u32, Vec<Holder>>,
    denied: BTreeSet<u32>,
    /// False where /proc is missing, or hides other users' processes.
    lists_all: bool,
}

#[derive(Default)]
struct ProcScan {
    /// All known PIDs, sorted.
    pids: Vec<u32>,
    recent: Vec<(u32, MonoTime)>,
    due: VecDeque<u32>,
    /// The PID that the sweep reached last.
    sweep_position: u32,
    /// The fraction of a process that the sweep carries over to its next step.
    sweep_remainder: f64,
    last_step: MonoTime,
    last_full_list: MonoTime,
    newest: Option<u32>,
}

pub(crate) struct Scanner {
    proc: PathBuf,
    scan: Mutex<ProcScan>,
    results: Mutex<ScanResults>,
}

impl Scanner {
    /// Inspects every process once, however long that takes.
    pub(crate) fn start(root: &Root) -> Self {
        let scanner =
            Self { proc: root.join("/proc"), scan: Mutex::default(), results: Mutex::default() };
        let mut scan = ProcScan { last_step: clock::now(), ..ProcScan::default() };
        scanner
            .update_list(&mut scan, clock::now())
            .into_iter()
            .for_each(|pid| scanner.inspect(pid));
        *scanner.scan.lock() = scan;
        scanner
    }

    /// Returns the wanted holders in the order of their PIDs, and whether every process was
    /// visible. A holder may have ended, or closed its descriptor, since it was inspected.
    pub(crate) fn holders(&self, is_wanted: impl Fn(&Holder) -> bool) -> (Vec<Holder>, bool) {
        if let Some(mut scan) = self.scan.try_lock_for(MAX_STEP_TIME) {
            self.step(&mut scan, clock::now());
        }
        let results = self.results.lock();
        let holders = results.holders.values().flatten().copied().filter(is_wanted);
        (holders.collect(), results.lists_all && results.denied.is_empty())
    }

    fn step(&self, scan: &mut ProcScan, now: MonoTime) {
        let elapsed = now.since(scan.last_step);
        if elapsed < MIN_STEP_INTERVAL {
            return;
        }
        let new = self.update_list(scan, now);
        scan.recent.retain(|(_, first_seen)| now.since(*first_seen) < NEW_PROCESS_AGE);
        scan.recent.extend(new.into_iter().map(|pid| (pid, now)));
        let pids = &scan.pids;

        // New processes are inspected first. A flood of them can delay the sweep, but the queue
        // stays bounded.
        let is_behind = !scan.due.is_empty();
        let waiting =
            scan.recent.iter().filter(|&&(_, first_seen)| !is_behind || first_seen == now);
        waiting.for_each(|&(pid, _)| scan.due.push_front(pid));
        scan.due.truncate(pids.len());
        let share = pids.len() as f64 * elapsed.div_duration_f64(SWEEP_PERIOD).min(1.0)
            + scan.sweep_remainder;
        let (done, rest) = pids.split_at(pids.partition_point(|&pid| pid <= scan.sweep_position));
        let next = rest.iter().chain(done).take(share as usize);
        scan.sweep_position = next.clone().last().copied().unwrap_or(scan.sweep_position);
        scan.sweep_remainder = share.fract();
        scan.due.extend(next);
        scan.last_step = now;

        let started = clock::now();
        while let Some(pid) = scan.due.pop_front_if(|_| clock::now().since(started) < MAX_STEP_TIME)
        {
            self.inspect(pid);
        }
    }

    /// Returns the PIDs that are new.
    fn update_list(&self, scan: &mut ProcScan, now: MonoTime) -> Vec<u32> {
        let before = scan.newest;
        let newest = pids::newest(&self.proc);
        scan.newest = newest;
        let is_in = |pids: &[u32], pid: &u32| pids.binary_search(pid).is_ok();
        if let Some((before, newest)) = before.zip(newest).filter(|(before, newest)| {
            before <= newest && now.since(scan.last_full_list) < FULL_LIST_PERIOD
        }) {
            let mut new = pids::list(&self.proc, before, newest);
            new.retain(|&pid| pid > before || !is_in(&scan.pids, &pid));
            scan.pids.extend(&new);
            scan.pids.sort();
            scan.pids.dedup();
            return new;
        }
        let pids = pids::list(&self.proc, 0, u32::MAX);
        let new = pids.iter().copied().filter(|pid| !is_in(&scan.pids, pid)).collect();
        scan.recent.retain(|(pid, _)| is_in(&pids, pid));
        let mut results = self.results.lock();
        results.lists_all = pids.first() == Some(&1);
        results.holders.retain(|pid, _| is_in(&pids, pid));
        results.denied.retain(|pid| is_in(&pids, pid));
        scan.pids = pids;
        scan.last_full_list = now;
        new
    }

    /// Root without CAP_SYS_PTRACE can list a process's descriptors, but not read them.
    fn descriptors(folder: &Path, pid: u32) -> rustix::io::Result<Vec<Holder>> {
        let listing = rustix::fs::open(folder, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        let (mut buffer, mut target) = ([MaybeUninit::uninit(); 4096], [0; 256]);
        let mut entries = RawDir::new(&listing, &mut buffer);
        let mut holders = Vec::new();
        while let Some(Ok(entry)) = entries.next() {
            let Some(fd) = entry.file_name().to_str().ok().and_then(|fd| fd.parse::<u32>().ok())
            else {
                continue;
            };
            match rustix::fs::readlinkat_raw(&listing, entry.file_name(), &mut target) {
                Ok(length) => holders.extend(Holder::of(
                    &String::from_utf8_lossy(&target[..length]),
                    || folder.join(fd.to_string()),
                    pid,
                    fd,
                )),
                Err(Errno::ACCESS) => return Err(Errno::ACCESS),
                Err(_) => {}
            }
        }
        Ok(holders)
    }

    fn inspect(&self, pid: u32) {
        let folder = self.proc.join(pid.to_string());
        let holders = Self::descriptors(&folder.join("fd"), pid);
        let is_denied = holders == Err(Errno::ACCESS);
        let mut holders = holders.unwrap_or_default();
        // These programs do no work on a device. They hold descriptors for a compositor, or to
        // query the memory size.
        let only_holds_for_others = |name: String| {
            matches!(&*name, "systemd" | "systemd-logind" | "xpulse-kernel" | "xpulse-gaudi")
        };
        if !holders.is_empty() && read_text(folder.join("comm")).is_ok_and(only_holds_for_others) {
            holders.clear();
        }
        let mut results = self.results.lock();
        if is_denied {
            results.denied.insert(pid);
        } else {
            results.denied.remove(&pid);
        }
        if holders.is_empty() {
            results.holders.remove(&pid);
        } else {
            results.holders.insert(pid, holders);
        }
        if pid == 1 && !is_denied {
            capture::note(&folder, || CapturedContent::Name);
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
        let mut scan = scanner.scan.lock();
        let mut after = |seconds| {
            for _ in 0..seconds {
                let now = scan.last_step + Duration::from_secs(1);
                scanner.step(&mut scan, now);
            }
            scanner.results.lock().holders.keys().copied().collect::<Vec<_>>()
        };

        open(120, "/dev/dri/renderD128");
        open(500, "/dev/accel/accel0");
        open(501, "/dev/null");
        let ordinary = folder.path().join("dev/card0");
        fs::create_dir(folder.path().join("dev")).and(fs::write(&ordinary, "")).unwrap();
        open(502, ordinary.to_str().unwrap());
        assert_eq!(after(1), [500]);
        open(501, "/dev/dri/card1");
        assert_eq!(after(1), [500, 501]);
        fs::remove_dir_all(folder.path().join("proc/500")).unwrap();
        assert_eq!(after(50), [120, 501]);
    }
}
