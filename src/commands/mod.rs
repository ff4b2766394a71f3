//! One module for each command.

mod acknowledge;
pub(crate) mod agent;
mod capture;
pub(crate) mod check;
mod doctor;
mod events;
mod explain;
pub(crate) mod fleet;
mod free;
mod history;
pub(crate) mod keep_awake;
mod live;
pub(crate) mod report;
pub(crate) mod ring;
mod run;
mod snapshot;
mod stream;
mod why;

use std::io::{self, IsTerminal};
use std::sync::Arc;

use clap::CommandFactory;
use xpulse_collect::Selection;
use xpulse_model::{Accelerator, CollectorStatus, DeviceMetric, Snapshot, State};

use crate::cli::{Cli, Command};
use crate::failure::Failure;
use crate::filter::Filter;
use crate::output::{Format, Printer};
use crate::settings::{BadFile, Settings};

pub(crate) fn run(Cli { command, output, source, whose, screen }: Cli) -> Result<(), Failure> {
    let format = match (output.json, output.csv) {
        (true, true) => return Err(Failure::Usage("choose one of --json and --csv".into())),
        (true, _) => Format::Json,
        (_, true) => Format::Csv,
        _ => Format::Text,
    };
    if source.demo.as_deref() == Some("list") {
        let line = |(name, about)| format!("{name:<24}{about}\n");
        return Ok(crate::output::print(
            &xpulse_collect::demo_scenarios().map(line).collect::<String>(),
        )?);
    }
    let reads_elsewhere = matches!(
        command,
        None | Some(
            Command::Snapshot { .. }
                | Command::Stream { .. }
                | Command::Check(_)
                | Command::Why { .. }
                | Command::Events { .. }
                | Command::History { .. }
                | Command::Report(_)
        )
    );
    if !reads_elsewhere && (source.replay.is_some() || source.remote.is_some()) {
        return Err(Failure::Usage("this command takes no --replay or --remote".into()));
    }
    let reads_only_history = matches!(
        command,
        Some(Command::History { .. } | Command::Report(_) | Command::Events { follow: false, .. })
    );
    if source.history_file.is_some() && !reads_only_history {
        return Err(Failure::Usage(
            "--history-file applies only to history, report, and events without --follow".into(),
        ));
    }
    crate::output::set_format(format);
    let wraps_a_job = matches!(command, Some(Command::Run { .. }));
    let bad_file = if wraps_a_job { BadFile::Skip } else { BadFile::Refuse };
    let settings = move || Settings::gather(source, whose, screen, bad_file);
    let printer = || Printer::new(format, &output.fields);
    let plain = format == Format::Text && output.fields.is_empty();
    match command {
        None if plain && has_screen() => live::run(settings()?),
        None => snapshot::run(&settings()?, printer()?, None),
        Some(Command::Snapshot { window }) => snapshot::run(&settings()?, printer()?, window),
        Some(Command::Stream { count }) => stream::run(&settings()?, printer()?, count),
        Some(Command::History { range, step }) => {
            history::run(&settings()?, range, step, &output.fields, format)
        }
        Some(_) if !output.fields.is_empty() => {
            Err(Failure::Usage("--fields applies to snapshot, stream and history only".into()))
        }
        Some(Command::Doctor) => doctor::run(&settings()?, format),
        Some(Command::Check(args)) => Err(Failure::Exit(check::run(&settings()?, &args, format)?)),
        Some(Command::Why { device, window }) => why::run(&settings()?, device, window, format),
        Some(Command::Events { follow, range }) => events::run(&settings()?, follow, range, format),
        Some(Command::Report(flags)) => report::run(&settings()?, &flags, format),
        Some(Command::Run { html, command }) => run::run(settings, command, html, format),
        Some(Command::Fleet(flags)) => fleet::run(settings()?, &flags, format),
        Some(Command::Explain { metric }) => explain::run(metric.as_deref(), format),
        Some(Command::Free { count, min_memory, wait }) => free::run(
            &settings()?,
            &free::FreeArgs { count, min_memory: min_memory.unwrap_or(0), wait },
            format,
        ),
        Some(Command::Ring(action)) => ring::run(action, settings, format),
        Some(_) if !plain => Err(Failure::Usage(
            "this command prints no data, so it takes no --json or --csv".into(),
        )),
        Some(Command::Acknowledge { device }) => acknowledge::run(settings()?, device),
        Some(Command::Agent(flags)) => agent::run(settings()?, flags),
        Some(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "xpulse", &mut script);
            Ok(crate::output::print(&String::from_utf8_lossy(&script))?)
        }
        Some(Command::ManPages { folder }) => Ok(clap_mangen::generate_to(Cli::command(), folder)?),
        Some(Command::Capture { file }) => capture::run(&settings()?, &file),
        Some(Command::KeepAwake(flags)) => {
            let mut settings = settings()?;
            flags.apply(&mut settings.keep_awake);
            keep_awake::run(&settings, flags.dry_run)
        }
    }
}

fn has_screen() -> bool {
    io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// A snapshot from elsewhere, cut down to what is to be shown.
fn chosen(snapshot: Snapshot, filter: &Filter) -> Result<Arc<Snapshot>, Failure> {
    filter.warn_of_hidden_users(snapshot.processes.iter());
    check_devices(&snapshot.accelerators, &snapshot.collectors, &filter.devices)?;
    Ok(filter.apply(snapshot.into()))
}

fn check_selection(sample: &xpulse_model::Sample, selection: &Selection) -> Result<(), Failure> {
    check_devices(&sample.accelerators, &sample.collectors, selection)
}

/// Refuses a name that fits no device, once it is clear that none is still to come.
fn check_devices(
    accelerators: &[Accelerator],
    collectors: &[xpulse_model::Collector],
    selection: &Selection,
) -> Result<(), Failure> {
    let Some(word) = selection.unmatched(accelerators) else { return Ok(()) };
    if collectors.iter().any(|collector| collector.status == CollectorStatus::Starting)
        || accelerators.iter().any(|device| device.state == State::Starting)
    {
        return Ok(());
    }
    let names = |device: &Accelerator| match device.readings.text(DeviceMetric::PciBusId) {
        Ok(address) if address != device.id() => {
            format!("{} ({address}, {})", device.index(), device.id())
        }
        _ => format!("{} ({})", device.index(), device.id()),
    };
    let known: Vec<_> = accelerators.iter().map(names).collect();
    Err(Failure::Usage(if known.is_empty() {
        format!("unknown device '{word}': none was found here, and xpulse doctor says why")
    } else {
        format!(
            "unknown device '{word}'. Allowed, by index, PCI address or id: {}",
            known.join(", ")
        )
    }))
}
