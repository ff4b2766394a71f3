//! `xpulse stream`: a snapshot each interval.

use std::num::NonZeroU64;
use std::time::Duration;

use xpulse_collect::Supervisor;
use xpulse_model::State;

use super::snapshot::DEFAULT_WINDOW;
use crate::alerts::Alerts;
use crate::failure::Failure;
use crate::output::Printer;
use crate::settings::Settings;

/// How long the first line waits for the last device. For the first, it waits up to the timeout.
const PATIENCE: Duration = Duration::from_secs(2);

pub(super) fn run(
    settings: &Settings,
    mut printer: Printer,
    count: Option<NonZeroU64>,
) -> Result<(), Failure> {
    if let Some(origin) = &settings.origin {
        let mut left = count.map_or(u64::MAX, NonZeroU64::get);
        return origin.each(|snapshot| {
            printer.print_next(&*super::chosen(snapshot, &settings.filter)?)?;
            left -= 1;
            Ok(left > 0)
        });
    }
    let (selection, mut analyzer) = (&settings.collect.devices, settings.analyzer());
    let mut supervisor = Supervisor::new(settings.collect.clone())?;
    let mut baseline = supervisor.read_all(true, PATIENCE.min(settings.timeout));
    if !supervisor.is_settled()
        && baseline.accelerators.iter().all(|device| device.state != State::Ok)
    {
        baseline = supervisor.read_all(true, settings.timeout.saturating_sub(PATIENCE));
    }
    let alerts = Alerts::start(settings, true)?;
    analyzer.take_baseline(baseline);

    for line in 0..count.map_or(u64::MAX, NonZeroU64::get) {
        let reading =
            if line == 0 { supervisor.recount(DEFAULT_WINDOW) } else { supervisor.next_interval() };
        super::check_selection(&reading, selection)?;
        let snapshot = settings.filter.apply(analyzer.complete(reading));
        alerts.raise(&snapshot);
        printer.print_next(&snapshot)?;
    }
    Ok(())
}
