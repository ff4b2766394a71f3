//! `xpulse snapshot`: prints one snapshot.

use std::time::Duration;

use xpulse_monitor::{DEFAULT_WINDOW, FirstSnapshot};

use crate::failure::Failure;
use crate::output::Printer;
use crate::settings::Settings;

pub(crate) fn run(
    settings: &Settings,
    printer: Printer,
    window: Option<Duration>,
) -> Result<(), Failure> {
    let startup = FirstSnapshot::Complete { window: window.unwrap_or(DEFAULT_WINDOW) };
    let snapshot = settings.monitor().snapshot_with(startup)?;
    Ok(printer.print_only(&snapshot)?)
}
