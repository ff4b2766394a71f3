//! A process and its descendants, as this machine's /proc has them.

use std::fs;

use rustix::process::{self, Pid, Signal};

/// A running process. Its start time tells it from a later one with the same pid.
pub(crate) struct Process {
    pid: u32,
    parent: u32,
    started: u64,
}

impl Process {
    pub(crate) fn read(pid: u32) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
        let (parent, started) = (fields.get(1)?.parse().ok()?, fields.get(19)?.parse().ok()?);
        // A main thread that has ended shows as a zombie while the other threads run.
        let has_ended = fields[0] == "Z" && fields[17] == "1";
        (!has_ended).then_some(Self { pid, parent, started })
    }

    pub(crate) fn is_running(&self) -> bool {
        Self::read(self.pid).is_some_and(|now| now.started == self.started)
    }

    pub(crate) fn signal(&self, signal: Signal) {
        if let Some(pid) = Pid::from_raw(self.pid.cast_signed()).filter(|_| self.is_running()) {
            _ = process::kill_process(pid, signal);
        }
    }
}

pub(crate) fn add_descendants(family: &mut Vec<Process>) {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let strangers = pids.filter(|pid| family.iter().all(|member| member.pid != *pid));
    let mut others: Vec<_> = strangers.filter_map(Process::read).collect();
    let mut next = 0;
    while let Some(parent) = family.get(next).map(|member| member.pid) {
        family.extend(others.extract_if(.., |other| other.parent == parent));
        next += 1;
    }
}

pub(crate) fn descends_from(pid: u32, ancestor: u32) -> bool {
    let parent = |&pid: &u32| Some(Process::read(pid)?.parent);
    std::iter::successors(Some(pid), parent).take(256).any(|pid| pid == ancestor)
}
