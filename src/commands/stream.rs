//! `xpulse stream`: prints a snapshot each interval.

use std::num::NonZeroU64;

use crate::alerts::Alerts;
use crate::failure::Failure;
use crate::heap;
use crate::output::Printer;
use crate::settings::Settings;

pub(crate) fn run(
    settings: &Settings,
    mut printer: Printer,
    count: Option<NonZeroU64>,
) -> Result<(), Failure> {
    let count = count.and_then(|count| count.get().try_into().ok()).unwrap_or(usize::MAX);
    let mut alerts =
        Alerts::start(if settings.config.source.is_local() { &settings.on_alert } else { &[] })?;
    for snapshot in settings.monitor().snapshots()?.take(count) {
        let snapshot = snapshot?;
        alerts.raise(&snapshot);
        printer.print_next(&snapshot)?;
        heap::trim_periodically();
    }
    Ok(())
}
