//! Sends a signal to one particular process, never to a later one that has its PID.

use std::fs::File;
use std::io::{self, Read};

use rustix::fs::{Mode, OFlags, openat};
use rustix::process::{Signal, pidfd_send_signal};
use xpulse_model::{Process, ProcessMetric};

use super::stat::Stat;

#[derive(Debug, thiserror::Error)]
pub enum SignalError {
    #[error("its PID is the host's, and xpulse runs in a container")]
    Foreign,
    #[error("it has ended, or is hidden from this user")]
    Gone,
    #[error("it belongs to another user")]
    Denied,
    #[error(transparent)]
    Other(io::Error),
}

impl From<io::Error> for SignalError {
    fn from(error: io::Error) -> Self {
        match error.raw_os_error() {
            Some(libc::ENOENT | libc::ESRCH) => Self::Gone,
            Some(libc::EPERM | libc::EACCES) => Self::Denied,
            _ => Self::Other(error),
        }
    }
}

pub fn send_signal(process: &Process, signal: Signal) -> Result<(), SignalError> {
    if process.is_set(ProcessMetric::ForeignPid) {
        return Err(SignalError::Foreign);
    }
    let started = process.integer(ProcessMetric::StartTicks).or(Err(SignalError::Gone))?;
    // An open /proc folder stays tied to its process, so the signal reaches the same process whose
    // start time is checked.
    let folder = File::open(format!("/proc/{}", process.pid()))?;
    let stat = openat(&folder, "stat", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty());
    let mut bytes = Vec::new();
    File::from(stat.map_err(io::Error::from)?).read_to_end(&mut bytes)?;
    if !Stat::parse(&String::from_utf8_lossy(&bytes)).is_ok_and(|now| now.start_ticks == started) {
        return Err(SignalError::Gone);
    }
    Ok(pidfd_send_signal(&folder, signal).map_err(io::Error::from)?)
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;
    use std::process::Command;

    use xpulse_model::{MonoTime, Source};

    use super::*;
    use crate::Root;
    use crate::process::ProcessReader;

    #[test]
    fn the_signal_reaches_the_process_that_was_seen_or_nobody() {
        let mut child = Command::new("sleep").arg("600").spawn().unwrap();
        let mut rows = [Process::default()];
        rows[0].set(ProcessMetric::Pid, Ok(child.id()), Source::Nvml, MonoTime(0));
        ProcessReader::new(&Root::default()).describe(&mut rows);
        let [seen] = rows;

        let mut predecessor = seen.clone();
        let earlier = seen.integer(ProcessMetric::StartTicks).unwrap() - 1;
        predecessor.set(ProcessMetric::StartTicks, Ok(earlier), Source::Procfs, MonoTime(0));
        assert!(matches!(send_signal(&predecessor, Signal::KILL), Err(SignalError::Gone)));
        let mut foreign = seen.clone();
        foreign.set(ProcessMetric::ForeignPid, Ok(true), Source::Procfs, MonoTime(0));
        assert!(matches!(send_signal(&foreign, Signal::KILL), Err(SignalError::Foreign)));

        send_signal(&seen, Signal::TERM).unwrap();
        assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGTERM));
        assert!(matches!(send_signal(&seen, Signal::TERM), Err(SignalError::Gone)));
    }
}
