//! `xpulse` on a terminal: the live screen, with one module for each source that can feed it.

mod local;
mod queries;
mod remote;
mod replay;
mod screen;

use xpulse_monitor::SnapshotSource;

pub(super) use self::remote::run_fleet;
pub(crate) use self::screen::is_available;
use crate::failure::Failure;
use crate::settings::Settings;

pub(crate) fn run(mut settings: Settings) -> Result<(), Failure> {
    // A message on standard error would be written over the display.
    settings.config.on_warning = xpulse_monitor::log_warning;
    match settings.config.source {
        SnapshotSource::Local => local::run(settings),
        SnapshotSource::Replay(_) => replay::run(&settings),
        SnapshotSource::Agent(_) | SnapshotSource::Ssh(_) => remote::run(settings),
    }
}
