//! One run of `dcgmi`, with both of its streams as lines.
#![allow(unsafe_code)]

use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Signal, set_parent_process_death_signal};

const MAX_LINE: u64 = 8192;
const MAX_LINES: usize = 4096;
const PATIENCE: Duration = Duration::from_secs(10);

/// It ends when this is dropped, and when the thread that started it does.
pub(super) struct Dcgmi {
    child: Child,
    output: BufReader<UnixStream>,
}

impl Dcgmi {
    /// `pause` is how long it is meant to be silent for.
    pub(super) fn start(arguments: &[&str], pause: Duration) -> io::Result<Self> {
        let (output, theirs) = UnixStream::pair()?;
        output.set_read_timeout(Some(pause + PATIENCE))?;
        let mut command = Command::new("dcgmi");
        // The variable selects nothing, and makes it print a warning.
        command.args(arguments).env_remove("CUDA_VISIBLE_DEVICES").stdin(Stdio::null());
        command.stdout(OwnedFd::from(theirs.try_clone()?)).stderr(OwnedFd::from(theirs));
        // SAFETY: this is one system call, which is safe between fork and exec.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
        Ok(Self { child: command.spawn()?, output: BufReader::new(output) })
    }

    /// All that a short run prints, or what went wrong.
    pub(super) fn output(arguments: &[&str]) -> Result<String, String> {
        let mut run = Self::start(arguments, Duration::ZERO)
            .map_err(|error| format!("dcgmi cannot be started: {error}"))?;
        let lines: Vec<_> = std::iter::from_fn(|| run.line().transpose())
            .take(MAX_LINES)
            .collect::<Result<_, _>>()?;
        match (run.end(), lines.iter().find(|line| line.starts_with("Error"))) {
            (Some(status), Some(error)) if !status.success() => Err(error.clone()),
            _ => Ok(lines.join("\n")),
        }
    }

    /// `None` once it has ended.
    pub(super) fn line(&mut self) -> Result<Option<String>, String> {
        let mut bytes = Vec::new();
        let length = self
            .output
            .by_ref()
            .take(MAX_LINE)
            .read_until(b'\n', &mut bytes)
            .or(Err("dcgmi has fallen silent"))?;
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
