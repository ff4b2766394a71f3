//! `xpulse report`: how well a job, a user or a stretch of time used the devices.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, thread};

use jiff::Timestamp;
use xpulse_analyze::report::{self, Report};
use xpulse_model::Metric;
use xpulse_model::history::{FAULT_GRACE, HistoryRange, ProcessSpan, Query};

use super::fleet::Hosts;
use crate::archive::{Archive, Book, incomplete_notes};
use crate::failure::{Failure, choose, warn};
use crate::filter::Filter;
use crate::output::report::Document;
use crate::output::{self, Format};
use crate::settings::Settings;
use crate::when::{self, TimeRange};

const MAX_AT_ONCE: usize = 32;

#[derive(clap::Args)]
pub(crate) struct Flags {
    #[command(flatten)]
    range: TimeRange,
    /// Use user to list the device-hours that each user held, used and wasted
    #[arg(long, value_name = "WHAT", value_parser = |word: &str| choose("grouping", word, [("user", "user")]))]
    by: Option<&'static str>,
    /// Also write the report to this file as a web page with plots
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    #[command(flatten)]
    hosts: Hosts,
}

pub(super) fn run(settings: &Settings, flags: &Flags, format: Format) -> Result<(), Failure> {
    let (filter, hosts) = (&settings.filter, flags.hosts.list()?);
    let usual = Duration::from_hours(if filter.job.is_some() { 30 * 24 } else { 24 });
    let (mut pasts, mut notes) = (Vec::new(), Vec::new());
    let (since, until);
    if hosts.is_empty() {
        let mut book = Book::open(settings)?;
        let (now, usual) = book.horizon(usual);
        (since, until) = flags.range.resolve(now, usual)?;
        pasts.push(read(&mut book, filter, since, until)?);
        let range =
            HistoryRange { files: pasts[0].files.clone(), since, until, ..HistoryRange::default() };
        notes.extend(book.other_places(settings, &range));
    } else if settings.origin.is_some() || settings.history.file.is_some() {
        return Err(Failure::Usage("--hosts takes no --replay, --remote or --history-file".into()));
    } else {
        (since, until) = flags.range.resolve(Timestamp::now(), usual)?;
        let credentials = settings.credentials()?;
        let ask = |host: &str| {
            let agent = xpulse_serve::Agent::at(host, &credentials, settings.timeout)
                .map_err(Failure::Usage)?;
            read(&mut Book::Archive(Archive::Agent(agent)), filter, since, until)
        };
        for some in hosts.chunks(MAX_AT_ONCE) {
            thread::scope(|scope| {
                for asking in some.iter().map(|host| scope.spawn(|| ask(host))).collect::<Vec<_>>()
                {
                    match asking.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)) {
                        Ok(past) => pasts.push(past),
                        Err(failure) => {
                            notes.push(format!("A node is missing from these figures. {failure}"))
                        }
                    }
                }
            });
        }
    }
    notes.extend(pasts.iter().flat_map(|past| incomplete_notes(past, filter)));
    if pasts.iter().any(|past| past.truncated) {
        notes.push(
            "There were too many processes or events to read them all; choose a shorter stretch."
                .into(),
        );
    }

    let is_chosen = |it: &ProcessSpan| filter.takes(&it.process);
    let report = Report::of(&pasts, filter.names_owners().then_some(&is_chosen));
    let named = [("Job", &filter.job), ("User", &filter.user), ("Namespace", &filter.namespace)];
    let subject = named.iter().find_map(|(what, name)| Some(format!("{what} {}", name.as_ref()?)));
    if report.devices.is_empty() {
        notes.iter().for_each(warn);
        let (what, [since, until]) = (
            subject.map_or(String::new(), |it| format!(" of {}", it.to_lowercase())),
            [since, until].map(when::local),
        );
        let is_incomplete = pasts.len() < hosts.len()
            || pasts.iter().any(|past| past.has_hidden_processes || !past.damaged.is_empty());
        return Err(Failure::Refused(if pasts.is_empty() {
            "no node's history could be read".into()
        } else if is_incomplete {
            format!("nothing{what} from {since} to {until} is in the history that could be read")
        } else {
            format!(
                "nothing{what} was recorded from {since} to {until}. History is kept while the screen or the agent runs"
            )
        }));
    }
    let subject = subject
        .or_else(|| Some(pasts[0].node.hostname.as_deref().filter(|_| pasts.len() == 1)?.into()));
    let users = flags.by.map(|_| report::by_user(&pasts, &is_chosen));
    let document = Document {
        subject: subject.as_deref().unwrap_or("All devices"),
        exit_status: None,
        notes,
        report,
        users,
    };
    // Rows have no place for them.
    document.all_notes().iter().filter(|_| format == Format::Csv).for_each(warn);
    flags.html.as_deref().map_or(Ok(()), |file| write_page(&document, file))?;
    Ok(output::print(&document.render(format)?)?)
}

pub(super) fn write_page(document: &Document, file: &Path) -> Result<(), Failure> {
    fs::write(file, output::report::page(document))
        .map_err(|error| Failure::Refused(format!("{}: {error}", file.display())))
}

pub(super) fn query(since: Timestamp, until: Timestamp) -> Query {
    Query {
        keys: Some(report::METRICS.iter().map(|it| it.spec().key).collect()),
        ..Query::finest(since, until)
    }
}

/// A short job in a long stretch is found first, so that its buckets can be narrow.
fn read(
    book: &mut Book,
    filter: &Filter,
    mut since: Timestamp,
    mut until: Timestamp,
) -> Result<HistoryRange, Failure> {
    let outline = book.read(&Query::without_samples(since, until))?;
    filter.warn_of_hidden_users(outline.holdings.iter().map(|it| &it.process));
    let own = || outline.holdings.iter().filter(|it| filter.takes(&it.process));
    if let Some((first, last)) = own()
        .map(|it| it.since)
        .min()
        .zip(own().map(|it| it.until).max())
        .filter(|_| filter.names_owners())
    {
        (since, until) =
            (since.max(first), until.min(last.saturating_add(FAULT_GRACE).unwrap_or(last)));
    }
    let mut past = book.read(&query(since, until))?;
    // Another host's file may have the job at any time in the whole stretch.
    if let (Some(files), Some(of_whole_stretch)) = (&mut past.files, outline.files) {
        files.other_hosts = of_whole_stretch.other_hosts;
    }
    filter.narrow(&mut past);
    Ok(past)
}
