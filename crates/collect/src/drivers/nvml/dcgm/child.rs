//! One run of `dcgmi`, with both of its streams as lines.
#![allow(unsafe_code)]

use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Signal, set_parent_process_death_signal};

const MAX_LINE_BYTES: u64 = 8192;
const MAX_LINES: usize = 4096;
const MAX_EXTRA_SILENCE: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub(super) enum DcgmError {
    #[error("dcgmi cannot be started: {0}")]
    Start(io::Error),
    #[error("dcgmi has stopped printing")]
    Silent,
    #[error("dcgmi has ended ({})", .0.map_or("cause unknown".into(), |it| it.to_string()))]
    Ended(Option<ExitStatus>),
    /// DCGM would not watch the fields, as happens while another profiler runs.
    #[error("{0}")]
    WatchesRefused(String),
    #[error("{0}")]
    Printed(String),
    #[error("DCGM lists none of these GPUs' UUIDs, and xpulse does not guess")]
    NoSuchGpu,
}

impl DcgmError {
    /// Classifies a line in which `dcgmi` reports an error.
    pub(super) fn printed(line: String) -> Self {
        if line.starts_with("Error setting watches") {
            Self::WatchesRefused(line)
        } else {
            Self::Printed(line)
        }
    }
}

/// The process is killed when this is dropped, or when the thread that started it ends.
pub(super) struct Dcgmi {
    child: Child,
    output: BufReader<UnixStream>,
}

impl Dcgmi {
    /// `pause` is the time that is expected between its lines.
    pub(super) fn start(arguments: &[&str], pause: Duration) -> io::Result<Self> {
        let (output, theirs) = UnixStream::pair()?;
        output.set_read_timeout(Some(pause + MAX_EXTRA_SILENCE))?;
        let mut command = Command::new("dcgmi");
        // The variable selects nothing, and makes it print a warning.
        command.args(arguments).env_remove("CUDA_VISIBLE_DEVICES").stdin(Stdio::null());
        command.stdout(OwnedFd::from(theirs.try_clone()?)).stderr(OwnedFd::from(theirs));
        // SAFETY: this is one system call, which is safe between fork and exec.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
        Ok(Self { child: command.spawn()?, output: BufReader::new(output) })
    }

    /// Runs a short command, and returns all that it prints.
    pub(super) fn output(arguments: &[&str]) -> Result<String, DcgmError> {
        let mut run = Self::start(arguments, Duration::ZERO).map_err(DcgmError::Start)?;
        let lines: Vec<_> = std::iter::from_fn(|| run.line().transpose())
            .take(MAX_LINES)
            .collect::<Result<_, _>>()?;
        match (run.end(), lines.iter().find(|line| line.starts_with("Error"))) {
            (Some(status), Some(error)) if !status.success() => {
                Err(DcgmError::printed(error.clone()))
            }
            _ => Ok(lines.join("\n")),
        }
    }

    /// `None` once it has ended.
    pub(super) fn line(&mut self) -> Result<Option<String>, DcgmError> {
        let mut bytes = Vec::new();
        let length = self
            .output
            .by_ref()
            .take(MAX_LINE_BYTES)
            .read_until(b'\n', &mut bytes)
            .or(Err(DcgmError::Silent))?;
        Ok((length > 0)
            .then(|| String::from_utf8_lossy(&bytes).trim_end_matches(['\r', '\n']).into()))
    }

    pub(super) fn end(&mut self) -> Option<ExitStatus> {
        _ = self.child.kill();
        self.child.wait().ok()
    }
}

impl Drop for Dcgmi {
    fn drop(&mut self) {
        self.end();
    }
}
