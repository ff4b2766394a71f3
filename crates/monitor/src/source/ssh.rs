//! A node without an agent: the system's ssh runs `xpulse stream` there.

use std::io::{Read, Seek};
use std::os::fd::OwnedFd;
use std::process::{Command, Stdio};
use std::sync::mpsc::{RecvTimeoutError, sync_channel};
use std::thread;
use std::time::Duration;

use xpulse_model::{Snapshot, human};

use super::recording::Recording;

/// For somebody to type a password, and for the node's driver to start.
const LOGIN: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(crate) struct Ssh {
    url: String,
    interval: Duration,
    timeout: Duration,
    /// Whether ssh may ask for a password.
    pub(crate) may_ask: bool,
}

impl Ssh {
    /// `[USER@]HOST[:PORT]`
    pub(super) fn to(host: &str, interval: Duration, timeout: Duration) -> Result<Self, String> {
        let host = host.trim_end_matches('/');
        let is_name = |part: &str| {
            !part.is_empty()
                && !part.starts_with('-')
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-:[]".contains(c))
        };
        if !host.splitn(2, '@').all(is_name) {
            return Err(format!("'ssh://{host}' is not an address such as ssh://user@gpu-17:22"));
        }
        Ok(Self {
            url: format!("ssh://{host}"),
            interval,
            timeout,
            may_ask: std::io::IsTerminal::is_terminal(&std::io::stderr()),
        })
    }

    pub(super) fn follow(&self, take: impl FnMut(Option<Snapshot>) -> bool) -> Result<(), String> {
        self.run(take)
            .unwrap_or_else(|error| Err(format!("ssh cannot be run: {error}")))
            .map_err(|why| format!("{}: {why}", self.url))
    }

    fn run(
        &self,
        mut take: impl FnMut(Option<Snapshot>) -> bool,
    ) -> std::io::Result<Result<(), String>> {
        let (mut command, mut errors) = (Command::new("ssh"), tempfile::tempfile()?);
        command
            .arg("-T")
            .args((!self.may_ask).then_some("-oBatchMode=yes"))
            .args(["--", &self.url]);
        // Its own timeout is the shorter, so that it tells of a driver that hangs.
        command.arg(format!(
            "xpulse stream --json --all --interval {}ms --timeout {}ms",
            self.interval.as_millis(),
            (self.timeout.as_millis() / 2).max(100)
        ));
        let mut child = command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(errors.try_clone()?)
            .spawn()?;
        let (sender, snapshots) = sync_channel(1);
        let mut lines = child
            .stdout
            .take()
            .map(|it| Recording::of("its output".into(), OwnedFd::from(it).into()));
        thread::Builder::new().name("ssh".into()).spawn(move || {
            // A login script may print something first, which is passed over like any stray line.
            while let Some(next) = lines.as_mut().and_then(|it| it.next_snapshot().transpose()) {
                if sender.send(next).is_err() {
                    return;
                }
            }
        })?;
        let mut patience = if self.may_ask { self.timeout.max(LOGIN) } else { self.timeout };
        let outcome = loop {
            match snapshots.recv_timeout(patience) {
                Ok(Ok(snapshot)) => {
                    if !take(Some(snapshot)) {
                        break Ok(());
                    }
                    patience = self.interval * 3 + Duration::from_secs(5);
                }
                Ok(Err(failure)) => break Err(failure.to_string()),
                Err(RecvTimeoutError::Timeout) => {
                    break Err(format!("no answer within {}", human::span(patience)));
                }
                Err(RecvTimeoutError::Disconnected) => break Err("the connection ended".into()),
            }
        };
        _ = child.kill().and_then(|()| child.wait());
        let mut said = Vec::new();
        errors.rewind().and_then(|()| errors.take(1 << 16).read_to_end(&mut said))?;
        let said = String::from_utf8_lossy(&said);
        Ok(outcome.map_err(|why| {
            said.trim_end().lines().last().map_or(why.clone(), |last| format!("{why}: {last:.200}"))
        }))
    }
}
