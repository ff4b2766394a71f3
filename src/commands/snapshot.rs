//! `xpulse snapshot`: one reading.

use std::sync::Arc;
use std::time::Duration;

use xpulse_collect::Supervisor;
use xpulse_model::Snapshot;

use crate::analyst::Analyst;
use crate::failure::Failure;
use crate::output::Printer;
use crate::settings::Settings;

pub(super) const DEFAULT_WINDOW: Duration = Duration::from_millis(120);

pub(super) fn run(
    settings: &Settings,
    printer: Printer,
    window: Option<Duration>,
) -> Result<(), Failure> {
    if let Some(origin) = &settings.origin {
        return Ok(printer.print_only(&*super::chosen(origin.latest()?, &settings.filter)?)?);
    }
    let mut supervisor = Supervisor::new(settings.one_shot())?;
    let snapshot = take(
        &mut supervisor,
        &mut settings.analyzer(),
        settings,
        window.unwrap_or(DEFAULT_WINDOW),
    )?;
    Ok(printer.print_only(&snapshot)?)
}

/// A run's first snapshot, with rates over `window`.
pub(super) fn take(
    supervisor: &mut Supervisor,
    analyzer: &mut Analyst,
    settings: &Settings,
    window: Duration,
) -> Result<Arc<Snapshot>, Failure> {
    let mut reading = supervisor.read_all(!window.is_zero(), settings.timeout);
    super::check_selection(&reading, &settings.collect.devices)?;
    if !window.is_zero() {
        analyzer.take_baseline(reading);
        reading = supervisor.recount(window);
    }
    Ok(settings.filter.apply(analyzer.complete(reading)))
}
