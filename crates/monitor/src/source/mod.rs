//! Snapshots that are not read from this machine's devices: a recording, an agent, or ssh.

pub(crate) mod recording;
mod ssh;

use std::path::PathBuf;
use std::time::Duration;

use xpulse_model::Snapshot;
use xpulse_serve::{Agent, Credentials};

use self::recording::Recording;
use self::ssh::Ssh;
use crate::failure::{Failure, warn};

#[derive(Clone)]
pub(crate) enum Origin {
    Replay(PathBuf),
    Remote(Remote),
}

#[derive(Clone)]
pub(crate) enum Remote {
    Agent(Agent),
    Ssh(Ssh),
}

impl Remote {
    pub(crate) fn parse(
        url: &str,
        credentials: &Credentials,
        interval: Duration,
        timeout: Duration,
    ) -> Result<Self, String> {
        match url.strip_prefix("ssh://") {
            Some(host) => Ssh::to(host, interval, timeout).map(Self::Ssh),
            None => Agent::at(url, credentials, timeout).map(Self::Agent),
        }
    }

    /// Hands over each snapshot, and now and then `None`, until `take` returns false.
    pub(crate) fn follow(&self, take: impl FnMut(Option<Snapshot>) -> bool) -> Result<(), String> {
        match self {
            Self::Agent(agent) => agent.follow(take),
            Self::Ssh(ssh) => ssh.follow(take),
        }
    }
}

impl Origin {
    /// Until `take` returns false, or the recording ends.
    pub(crate) fn each(
        &self,
        mut take: impl FnMut(Snapshot) -> Result<bool, Failure>,
    ) -> Result<(), Failure> {
        match self {
            Self::Replay(path) => {
                let mut recording = Recording::open(path, false)?;
                while recording.next_snapshot()?.map_or(Ok(false), &mut take)? {}
                recording.refuse_empty()?;
                recording.warning().into_iter().for_each(warn);
                Ok(())
            }
            Self::Remote(remote) => {
                let mut outcome = Ok(true);
                let followed = remote.follow(|snapshot| {
                    outcome = snapshot.map_or(Ok(true), &mut take);
                    matches!(outcome, Ok(true))
                });
                outcome.and(followed.map_err(Failure::Refused))
            }
        }
    }

    /// A node as it is now, or as it was at the end of a recording.
    pub(crate) fn latest(&self) -> Result<Snapshot, Failure> {
        let mut latest = Snapshot::default();
        self.each(|snapshot| {
            latest = snapshot;
            Ok(matches!(self, Self::Replay(_)))
        })?;
        Ok(latest)
    }
}
