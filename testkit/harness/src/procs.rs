//! Measures the resources that a running xpulse and its workers use.

use std::fs;
use std::time::Duration;

fn entries(folder: &str) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.file_name().to_string_lossy().into()).collect()
}

fn status(pid: u32, file: &str, key: &str) -> Option<String> {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}")).ok()?;
    Some(text.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().next()?.into())
}

/// The children of a process, including zombies.
pub fn children(parent: u32) -> Vec<u32> {
    let has_parent = |&pid: &u32| status(pid, "status", "PPid:") == Some(parent.to_string());
    entries("/proc").into_iter().filter_map(|name| name.parse().ok()).filter(has_parent).collect()
}

pub fn is_alive(pid: u32) -> bool {
    status(pid, "status", "State:").is_some_and(|state| state != "Z")
}

/// Summed over a process and its children.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    pub processes: usize,
    pub threads: usize,
    pub descriptors: usize,
    pub pss_kib: u64,
    /// The heap and the stacks. Unlike PSS, this does not depend on how many other processes run xpulse.
    pub anonymous_kib: u64,
    /// The CPU time, including that of threads that have ended.
    pub cpu: Duration,
}

impl Usage {
    pub fn of(pid: u32) -> Self {
        let mut usage = Self::default();
        for pid in children(pid).into_iter().chain([pid]) {
            usage.processes += 1;
            usage.threads += entries(&format!("/proc/{pid}/task")).len();
            usage.descriptors += entries(&format!("/proc/{pid}/fd")).len();
            let kib = |key| status(pid, "smaps_rollup", key).and_then(|kib| kib.parse().ok());
            usage.pss_kib += kib("Pss:").unwrap_or(0);
            usage.anonymous_kib += kib("Anonymous:").unwrap_or(0);
            let clock = nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(pid as i32));
            usage.cpu +=
                clock.and_then(nix::time::clock_gettime).map_or(Duration::ZERO, Into::into);
        }
        usage
    }
}
