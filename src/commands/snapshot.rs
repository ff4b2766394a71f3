//! `xpulse snapshot`: one reading.

use std::time::Duration;

use xpulse_analyze::Analyzer;
use xpulse_collect::Supervisor;

use crate::failure::Failure;
use crate::output::Printer;
use crate::settings::Settings;

pub(super) const DEFAULT_WINDOW: Duration = Duration::from_millis(120);

pub(super) fn run(
    settings: &Settings,
    printer: Printer,
    window: Option<Duration>,
) -> Result<(), Failure> {
    let window = window.unwrap_or(DEFAULT_WINDOW);
    let (mut supervisor, mut analyzer) =
        (Supervisor::new(settings.one_shot())?, Analyzer::default());
    let mut reading = supervisor.read_all(!window.is_zero(), settings.timeout);
    super::check_selection(&reading, &settings.collect.devices)?;
    if !window.is_zero() {
        analyzer.take_baseline(reading);
        reading = supervisor.recount(window);
    }
    Ok(printer.print_only(&super::narrow(analyzer.complete(reading), &settings.collect.devices))?)
}
