//! Opens the screen.

use std::io::{self, IsTerminal};

use xpulse_tui::{Controls, Inbox, Preferences};

use crate::logging;

pub(crate) fn is_available() -> bool {
    io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// Returns when the user quits or the feed ends.
pub(super) fn show(
    preferences: &Preferences,
    inbox: Inbox,
    controls: &mut impl Controls,
) -> io::Result<()> {
    logging::hold_back_during(|| {
        xpulse_tui::run(preferences.clone(), xpulse_collect::vendors(), inbox, controls)
    })
}
