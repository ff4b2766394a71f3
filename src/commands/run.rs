//! `xpulse run`: like `time`, for accelerators.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc::Receiver;
use std::thread;
use std::time::Duration;

use xpulse_analyze::report::Report;
use xpulse_collect::{Options, Supervisor, Tiers};
use xpulse_history::Store;
use xpulse_model::history::{HistoryRange, ProcessSpan};
use xpulse_model::{ProcessMetric, State};

use crate::failure::{Failure, warn};
use crate::locale;
use crate::output::Format;
use crate::output::report::Document;
use crate::settings::Settings;
use crate::steady_clock::SteadyClock;
use crate::wrapped::{self, Ending, Event, Job};

/// This variable identifies a descendant of the job whose parents have ended.
const MARK: &str = "XPULSE_RUN";

/// Nothing that goes wrong here keeps the command from running, or changes its exit status.
pub(super) fn run(
    settings: impl FnOnce() -> Result<Settings, Failure> + Send + 'static,
    words: Vec<OsString>,
    html: Option<PathBuf>,
    format: Format,
) -> Result<(), Failure> {
    wrapped::ignore_file_size_signal();
    let mark = std::process::id().to_string();
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).env(MARK, &mark);
    let work = move |job: Job, events| {
        let family = Family {
            eldest: job.pid(),
            mark: format!("{MARK}={mark}"),
            known: HashMap::new(),
            is_blind: false,
        };
        let html = html.as_deref().inspect(|file| warn_if_unwritable(file));
        let reported = settings().and_then(|settings| {
            let (ending, past, family) = watch_until_end(&settings, family, &events)?;
            report(&words[0], ending, past, &family, html, format)
        });
        if let Err(failure) = reported {
            warn(format!("no report: {failure}"));
        }
    };
    Err(match wrapped::run(&mut command, work) {
        Ok(ending) => ending.reproduce(),
        Err(error) => {
            warn(format!("the command runs without monitoring: {error}"));
            wrapped::exec(&mut command)
        }
    })
}

/// The warning comes at the start, while there is time to create the folder or to start again.
fn warn_if_unwritable(file: &Path) {
    if let Err(error) = fs::File::options().append(true).create(true).open(file) {
        warn(format!("{}: {error}. The command runs all the same", file.display()));
    }
}

fn watch_until_end(
    settings: &Settings,
    family: Family,
    events: &Receiver<Event>,
) -> Result<(Ending, HistoryRange, Family), Failure> {
    let (interval, tiers) = (settings.collect.interval, settings.collect.tiers);
    let supervisor = Supervisor::new(Options {
        tiers: Tiers { normal: tiers.normal.min(interval), ..tiers },
        ..settings.collect.clone()
    })?;
    let remote = supervisor.control();
    thread::scope(|scope| {
        let watching =
            thread::Builder::new().spawn_scoped(scope, || watch(supervisor, settings, family))?;
        let ending = events
            .iter()
            .find_map(|event| if let Event::Ended(ending) = event { Some(ending) } else { None });
        remote.stop();
        let (past, family) =
            watching.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        Ok((ending.ok_or(Failure::Refused("xpulse was killed".into()))?, past, family))
    })
}

fn report(
    program: &OsStr,
    ending: Ending,
    past: HistoryRange,
    family: &Family,
    html: Option<&Path>,
    format: Format,
) -> Result<(), Failure> {
    if let Ending::NotStarted(_) = ending {
        return Ok(());
    }
    let is_own = |it: &ProcessSpan| family.known.get(&it.process.pid()) == Some(&true);
    let is_unknown = family.is_blind && !past.holdings.iter().any(is_own);
    let report = Report::of(&[past], (!is_unknown).then_some(&is_own));
    let note = match (is_unknown, report.devices.is_empty()) {
        (_, true) => Some("None of its processes was seen on a device."),
        (true, _) => Some(
            "Its processes cannot be told from others here, so these figures are of every device.",
        ),
        _ => None,
    };
    let program = Path::new(program).file_name().unwrap_or(program).to_string_lossy();
    let subject = match ending.status() {
        0 => program.into_owned(),
        _ => format!("{program}, which {ending}"),
    };
    let document = Document {
        subject: &subject,
        exit_status: Some(ending.status()),
        notes: note.into_iter().map(Into::into).collect(),
        report,
        users: None,
    };
    let rendered = document.render(format)?;
    let text = match format {
        Format::Text => format!("\nxpulse: {}", locale::adapt(&rendered)),
        _ => rendered,
    };
    _ = io::stderr().write_all(text.as_bytes());
    html.map_or(Ok(()), |file| super::report::write_page(&document, file))
}

fn watch(
    mut supervisor: Supervisor,
    settings: &Settings,
    mut family: Family,
) -> Result<(HistoryRange, Family), Failure> {
    let (mut analyzer, mut store, clock) =
        (settings.analyzer(), Store::temporary()?, SteadyClock::start());
    let (mut node, mut is_stopped, mut has_warned) = (Default::default(), false, false);
    while !is_stopped {
        let reading = clock.correct(supervisor.next_change());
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
    let mut past =
        HistoryRange { node, ..store.read(&super::report::query(clock.started(), clock.now()))? };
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
        u32::try_from(pid).is_ok_and(|pid| crate::process_tree::descends_from(pid, self.eldest))
            || environment().split(|&byte| byte == 0).any(|it| it == self.mark.as_bytes())
    }
}
