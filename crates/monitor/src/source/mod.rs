//! Where snapshots come from, and the readers for recordings and ssh.

mod recording;
mod ssh;

use std::path::PathBuf;

use xpulse_serve::AgentClient;

pub(crate) use self::recording::Recording;
pub use self::recording::RecordingError;
pub use self::ssh::SshError;
pub(crate) use self::ssh::{SshStream, SshTarget};

#[derive(Clone)]
pub enum SnapshotSource {
    /// The drivers of this machine, or the demo that stands in for them.
    Local,
    /// A file that `xpulse stream --json` wrote.
    Replay(PathBuf),
    Agent(AgentClient),
    Ssh(SshTarget),
}

impl SnapshotSource {
    pub fn is_local(&self) -> bool {
        matches!(self, Self::Local)
    }

    pub fn is_remote(&self) -> bool {
        matches!(self, Self::Agent(_) | Self::Ssh(_))
    }

    /// Keeps ssh from asking for a password, for when the screen owns the terminal.
    pub fn forbid_prompts(&mut self) {
        if let Self::Ssh(ssh) = self {
            ssh.may_prompt = false;
        }
    }
}
