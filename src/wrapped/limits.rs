//! Keeps the monitor's threads and workers from using up the processes that the job may start.

use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The monitor leaves this many processes to the job. Threads count as processes.
const RESERVED_PROCESSES: u64 = 64;
/// With fewer than this, there is no monitor.
const MIN_PROCESSES: u64 = 2 * RESERVED_PROCESSES;

/// Fails if a limit leaves too little room for both the job and a monitor.
pub(super) fn check_room_for_monitor() -> io::Result<()> {
    let cgroups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let problem = match (getrlimit(Resource::Nproc).current, room_in_cgroup(&cgroups)) {
        (Some(limit @ ..MIN_PROCESSES), _) => format!("ulimit -u allows only {limit} processes"),
        (_, Some(room @ ..MIN_PROCESSES)) => {
            format!("its cgroup's pids.max allows only {room} more processes")
        }
        _ => return Ok(()),
    };
    Err(io::Error::other(problem))
}

/// `ulimit -u` counts all of a user's processes. With a lower limit of its own, the monitor runs out
/// before the job does.
pub(super) fn reserve_processes_for_job() {
    let limit = getrlimit(Resource::Nproc);
    let current = limit.current.map(|count| count.saturating_sub(RESERVED_PROCESSES));
    _ = setrlimit(Resource::Nproc, Rlimit { current, ..limit });
}

/// How many more processes the cgroup and its ancestors allow. `None` if they set no limit.
fn room_in_cgroup(cgroups: &str) -> Option<u64> {
    let room = |folder: &Path| {
        let read = |name| fs::read_to_string(folder.join(name)).ok()?.trim().parse::<u64>().ok();
        Some(read("pids.max")?.saturating_sub(read("pids.current")?))
    };
    let folders = cgroups.lines().filter_map(pids_folder);
    folders.filter_map(|folder| folder.ancestors().filter_map(room).min()).min()
}

/// The folder that a line of /proc/self/cgroup names, in cgroup v2 or in v1's `pids` hierarchy.
fn pids_folder(line: &str) -> Option<PathBuf> {
    let (controller, path) = line.split_once(':')?.1.split_once(':')?;
    matches!(controller, "" | "pids").then(|| format!("/sys/fs/cgroup/{controller}{path}").into())
}
