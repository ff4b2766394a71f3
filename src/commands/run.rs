//! `xpulse run`: like `time`, for accelerators.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::process::Command;
use std::sync::mpsc::channel;
use std::thread;
use std::time::Duration;

use jiff::Timestamp;
use xpulse_analyze::report::Report;
use xpulse_collect::{Options, Supervisor, Tiers};
use xpulse_history::Store;
use xpulse_model::past::{Holding, Past};
use xpulse_model::{ProcessMetric, State};

use crate::failure::{Failure, warn};
use crate::output::Format;
use crate::output::report::Document;
use crate::settings::Settings;
use crate::wrapped::{Event, Wrapped};

/// Tells a descendant whose parents have ended.
const MARK: &str = "XPULSE_RUN";

pub(super) fn run(
    settings: &Settings,
    words: &[OsString],
    html: Option<&Path>,
    format: Format,
) -> Result<(), Failure> {
    // A day's run must not end in finding that its page cannot be written.
    if let Some(file) = html {
        fs::File::options()
            .append(true)
            .create(true)
            .open(file)
            .map_err(|error| Failure::Usage(format!("{}: {error}", file.display())))?;
    }
    let (interval, tiers) = (settings.collect.interval, settings.collect.tiers);
    let supervisor = Supervisor::new(Options {
        tiers: Tiers { normal: tiers.normal.min(interval), ..tiers },
        ..settings.collect.clone()
    })?;
    let (remote, mark, (sender, events)) =
        (supervisor.remote(), std::process::id().to_string(), channel());
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).env(MARK, &mark);
    let wrapped =
        Wrapped::start(command, move |event| _ = sender.send(event)).map_err(|failure| {
            warn(failure.to_string());
            Failure::Exit(failure.status())
        })?;

    let family = Family {
        eldest: wrapped.pid(),
        mark: format!("{MARK}={mark}"),
        known: HashMap::new(),
        is_blind: false,
    };
    let (ending, watched) = thread::scope(|scope| {
        let watching = scope.spawn(|| watch(supervisor, settings, family));
        let ending = events
            .iter()
            .find_map(|event| if let Event::Ended(ending) = event { Some(ending) } else { None });
        remote.stop();
        (ending, watching.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    });
    let status = ending.map_or(1, |it| it.status());

    // Whatever becomes of the report, the status is the command's.
    let tell = || {
        let (past, family) = watched?;
        let is_own = |it: &Holding| family.known.get(&it.process.pid()) == Some(&true);
        let is_unknown = family.is_blind && !past.holdings.iter().any(is_own);
        let report = Report::of(&[past], (!is_unknown).then_some(&is_own));
        let note = match (is_unknown, report.devices.is_empty()) {
            (_, true) => Some("None of its processes was seen on a device."),
            (true, _) => Some(
                "Its processes cannot be told from others here, so these figures are of every device.",
            ),
            _ => None,
        };
        let program = Path::new(&words[0]).file_name().unwrap_or(&words[0]).to_string_lossy();
        let subject = ending
            .filter(|_| status != 0)
            .map_or(program.to_string(), |it| format!("{program}, which {it}"));
        let document = Document {
            subject: &subject,
            exit_status: Some(status),
            notes: note.into_iter().map(Into::into).collect(),
            report,
            users: None,
        };
        let start = if format == Format::Text { "\nxpulse: " } else { "" };
        _ = write!(io::stderr(), "{start}{}", document.render(format)?);
        html.map_or(Ok(()), |file| super::report::write_page(&document, file))
    };
    if let Err(failure) = tell() {
        warn(format!("no report: {failure}"));
    }
    Err(Failure::Exit(status))
}

fn watch(
    mut supervisor: Supervisor,
    settings: &Settings,
    mut family: Family,
) -> Result<(Past, Family), Failure> {
    let (mut analyzer, mut store, since) =
        (settings.analyzer(), Store::temporary()?, Timestamp::now());
    let (mut node, mut is_stopped, mut has_warned) = (Default::default(), false, false);
    while !is_stopped {
        let reading = supervisor.next_change();
        is_stopped = supervisor.is_stopped();
        if let Err(failure) = super::check_selection(&reading, &settings.collect.devices)
            && !std::mem::replace(&mut has_warned, true)
        {
            warn(failure.to_string());
        }
        let snapshot = analyzer.complete(reading);
        for process in &snapshot.processes {
            let is_foreign = process.is_set(ProcessMetric::ForeignPid);
            family.is_blind |= is_foreign;
            let is_own = family.known.get(&process.pid()).copied().unwrap_or_else(|| {
                snapshot.node.simulated || !is_foreign && family.has(process.pid())
            });
            family.known.insert(process.pid(), is_own);
        }
        let is_settled =
            |since| snapshot.time.duration_since(since).unsigned_abs() > Duration::from_secs(2);
        family.is_blind |= snapshot.accelerators.iter().any(|it| {
            it.state == State::Ok && !it.processes_complete && is_settled(it.state_since)
        });
        store.record(&snapshot, settings.collect.interval)?;
        node = snapshot.node.clone();
    }
    let mut past = Past { node, ..store.read(&super::report::query(since, Timestamp::now()))? };
    settings.filter.narrow(&mut past);
    Ok((past, family))
}

/// The command and its descendants.
struct Family {
    eldest: u32,
    mark: String,
    known: HashMap<u64, bool>,
    /// Whether some processes on the devices cannot be told.
    is_blind: bool,
}

impl Family {
    fn has(&self, pid: u64) -> bool {
        let environment = || fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        u32::try_from(pid).is_ok_and(|pid| crate::family::descends_from(pid, self.eldest))
            || environment().split(|&byte| byte == 0).any(|it| it == self.mark.as_bytes())
    }
}
