//! `xpulse events`: what the kernel log holds and what is wrong now, and then what happens.

use xpulse_collect::Supervisor;
use xpulse_model::{Event, human};

use super::snapshot::{self, DEFAULT_WINDOW};
use crate::alerts::Alerts;
use crate::failure::Failure;
use crate::output::{self, Format};
use crate::settings::Settings;

pub(super) fn run(settings: &Settings, follow: bool, format: Format) -> Result<(), Failure> {
    let mut supervisor =
        Supervisor::new(if follow { settings.collect.clone() } else { settings.one_shot() })?;
    let (mut analyzer, alerts) = (settings.analyzer(), Alerts::start(settings, follow)?);
    let mut snapshot = snapshot::take(&mut supervisor, &mut analyzer, settings, DEFAULT_WINDOW)?;
    if format == Format::Csv {
        output::print_csv(
            ["time", "severity", "kind", "device_id", "count", "source", "message"],
            std::iter::empty(),
        )?;
    }
    loop {
        alerts.raise(&snapshot);
        snapshot
            .events
            .iter()
            .try_for_each(|event| print(event, snapshot.node.simulated, format))?;
        if !follow {
            return Ok(());
        }
        snapshot = settings.filter.apply(analyzer.complete(supervisor.next_interval()));
    }
}

fn print(event: &Event, is_simulated: bool, format: Format) -> std::io::Result<()> {
    let (time, device) =
        (human::rfc3339(event.time), event.device_id.as_deref().unwrap_or_default());
    match format {
        Format::Json => output::print_json_line(event),
        Format::Csv => {
            let row = [
                &*time,
                event.severity.name(),
                event.kind.name(),
                device,
                &event.count().to_string(),
                event.source.name(),
                &event.message,
            ];
            output::print_csv(row, std::iter::empty())
        }
        Format::Text => {
            let label = if is_simulated { "SIMULATED " } else { "" };
            output::print(&format!(
                "{label}{time}  {:<8}  {:<17}  {}\n",
                event.severity,
                event.kind,
                event.sentence()
            ))
        }
    }
}
