//! Reads a node that has no agent, by running `xpulse stream` there through the system's ssh.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek};
use std::os::fd::OwnedFd;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::thread;
use std::time::Duration;

use xpulse_model::{Snapshot, human};

use super::recording::{Recording, RecordingError};

/// Enough time for somebody to type a password, and for the node's driver to start.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(60);

/// Why a node could not be read over ssh.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SshError {
    /// The text after `ssh://` is not a host.
    #[error("'ssh://{0}' is not an address such as ssh://user@gpu-17:22")]
    InvalidAddress(String),
    /// The `ssh` program could not be started.
    #[error("{url}: ssh cannot be run: {cause}")]
    Spawn { url: String, cause: io::Error },
    /// The connection failed. `last_message` is the last line of ssh's standard error.
    #[error("{url}: {cause}{}", last_message.as_ref().map_or(String::new(), |it| format!(": {it:.200}")))]
    Connection { url: String, cause: ConnectionError, last_message: Option<String> },
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConnectionError {
    #[error("there was no answer within {}", human::span(*.0))]
    Timeout(Duration),
    #[error("the connection ended")]
    Closed,
    #[error(transparent)]
    InvalidOutput(RecordingError),
}

#[derive(Clone)]
pub struct SshTarget {
    url: String,
    interval: Duration,
    timeout: Duration,
    /// Whether ssh may ask for a password.
    pub(super) may_prompt: bool,
}

impl SshTarget {
    /// `host` has the form `[USER@]HOST[:PORT]`.
    pub(crate) fn new(host: &str, interval: Duration, timeout: Duration) -> Result<Self, SshError> {
        let host = host.trim_end_matches('/');
        let is_name = |part: &str| {
            !part.is_empty()
                && !part.starts_with('-')
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-:[]".contains(c))
        };
        if !host.splitn(2, '@').all(is_name) {
            return Err(SshError::InvalidAddress(host.into()));
        }
        let may_prompt = io::stderr().is_terminal();
        Ok(Self { url: format!("ssh://{host}"), interval, timeout, may_prompt })
    }

    pub(crate) fn stream(&self) -> Result<SshStream, SshError> {
        self.spawn().map_err(|cause| SshError::Spawn { url: self.url.clone(), cause })
    }

    fn spawn(&self) -> io::Result<SshStream> {
        // The remote timeout is shorter than ours, so that a hung driver is reported as such.
        let remote_command = format!(
            "xpulse stream --json --all --interval {}ms --timeout {}ms",
            self.interval.as_millis(),
            (self.timeout.as_millis() / 2).max(100)
        );
        let stderr = tempfile::tempfile()?;
        let mut child = Command::new("ssh")
            .arg("-T")
            .args((!self.may_prompt).then_some("-oBatchMode=yes"))
            .args(["--", &self.url, &remote_command])
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(stderr.try_clone()?)
            .spawn()?;
        let stdout = OwnedFd::from(child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?);
        let (sender, snapshots) = sync_channel(1);
        let timeout = if self.may_prompt { self.timeout.max(LOGIN_TIMEOUT) } else { self.timeout };
        let stream = SshStream { target: self.clone(), child, stderr, snapshots, timeout };

        let mut output = Recording::from_file("its output".into(), stdout.into());
        thread::Builder::new().name("ssh".into()).spawn(move || {
            // A login script may print something first. That is skipped like any other stray line.
            while let Some(next) = output.next_valid_snapshot().transpose() {
                if sender.send(next).is_err() {
                    return;
                }
            }
        })?;
        Ok(stream)
    }
}

/// A running ssh process. Dropping it kills the process.
pub(crate) struct SshStream {
    target: SshTarget,
    child: Child,
    stderr: File,
    snapshots: Receiver<Result<Snapshot, RecordingError>>,
    /// How long to wait for the next snapshot.
    timeout: Duration,
}

impl SshStream {
    pub(crate) fn receive(&mut self) -> Result<Snapshot, SshError> {
        let cause = match self.snapshots.recv_timeout(self.timeout) {
            Ok(Ok(snapshot)) => {
                self.timeout = self.target.interval * 3 + Duration::from_secs(5);
                return Ok(snapshot);
            }
            Ok(Err(error)) => ConnectionError::InvalidOutput(error),
            Err(RecvTimeoutError::Timeout) => ConnectionError::Timeout(self.timeout),
            Err(RecvTimeoutError::Disconnected) => ConnectionError::Closed,
        };
        self.kill();
        let last_message = self.last_message();
        Err(SshError::Connection { url: self.target.url.clone(), cause, last_message })
    }

    fn last_message(&mut self) -> Option<String> {
        let mut bytes = Vec::new();
        self.stderr.rewind().ok()?;
        (&self.stderr).take(1 << 16).read_to_end(&mut bytes).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        tracing::debug!(url = %self.target.url, stderr = %text, "ssh has ended");
        text.trim_end().lines().last().map(Into::into)
    }

    fn kill(&mut self) {
        if let Err(error) = self.child.kill().and_then(|()| self.child.wait()) {
            tracing::debug!(%error, "ssh could not be killed");
        }
    }
}

impl Drop for SshStream {
    fn drop(&mut self) {
        self.kill();
    }
}
