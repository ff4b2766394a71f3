//! Reads the agent's tokens, and reads them and its certificate again on SIGHUP.

use std::path::{Path, PathBuf};
use std::{io, thread};

use signal_hook::consts::SIGHUP;
use signal_hook::iterator::Signals;
use xpulse_serve::{Reloader, Tokens};

use crate::failure::warn;
use crate::text_file;

pub(super) struct TokenFile {
    /// Named by a flag or in the configuration.
    pub(super) named: Option<PathBuf>,
    /// This one is read if none is named, and need not exist.
    pub(super) usual: Option<PathBuf>,
}

impl TokenFile {
    pub(super) fn path(&self) -> Option<&Path> {
        self.named.as_deref().or(self.usual.as_deref())
    }

    pub(super) fn read_at_start(&self) -> Result<Tokens, String> {
        let Some(path) = self.path().filter(|path| self.named.is_some() || path.exists()) else {
            return Ok(Tokens::default());
        };
        Some(read(path)?)
            .filter(|tokens| !tokens.is_empty())
            .ok_or(format!("{} holds no token. xpulse agent token adds one", path.display()))
    }

    /// Emptying or deleting the file is how the last token is withdrawn, so neither is an error.
    fn read_again(&self) -> Result<Tokens, String> {
        let path = self.path().filter(|path| !matches!(path.try_exists(), Ok(false)));
        path.map_or(Ok(Tokens::default()), read)
    }
}

fn read(path: &Path) -> Result<Tokens, String> {
    Tokens::parse(&text_file::read(path, 1)?, path).map_err(|it| it.to_string())
}

/// Catches SIGHUP from its creation on, so that an early one does not end the agent.
pub(super) struct ReloadRequests(Signals);

impl ReloadRequests {
    pub(super) fn listen() -> io::Result<Self> {
        Signals::new([SIGHUP]).map(Self)
    }

    /// Has a thread of its own, so that a file that hangs cannot delay the agent's other signals.
    pub(super) fn serve(mut self, file: TokenFile, server: Reloader) -> io::Result<()> {
        let serve = move || self.0.forever().for_each(|_| reload(&file, &server));
        thread::Builder::new().name("reload".into()).spawn(serve).map(drop)
    }
}

fn reload(file: &TokenFile, server: &Reloader) {
    match file.read_again() {
        Ok(tokens) => {
            let count = if tokens.is_empty() { ", of which there are none" } else { "" };
            server.set_tokens(tokens);
            warn(format!("reloaded the tokens{count}"));
        }
        Err(why) => warn(format!("the earlier tokens stay in use. {why}")),
    }
    match server.reload_certificate() {
        Ok(true) => warn("reloaded the certificate"),
        Ok(false) => {}
        Err(why) => warn(format!("the earlier certificate stays in use. {why}")),
    }
}
