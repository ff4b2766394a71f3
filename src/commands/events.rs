//! `xpulse events`: what is stored and what the kernel log holds, and then what happens.

use std::io;
use std::time::Duration;

use xpulse_collect::Supervisor;
use xpulse_model::history::{HistoryRange, Part, Query};
use xpulse_model::{Event, Snapshot, Source, human};

use super::snapshot::{self, DEFAULT_WINDOW};
use crate::alerts::Alerts;
use crate::archive::{Book, ReadError, incomplete_notes};
use crate::failure::{Failure, warn};
use crate::origin::Origin;
use crate::output::{self, Format};
use crate::settings::Settings;
use crate::when::{self, TimeRange};

pub(super) fn run(
    settings: &Settings,
    follow: bool,
    range: TimeRange,
    format: Format,
) -> Result<(), Failure> {
    let mut book = Book::open(settings)?;
    let (now, usual) = book.horizon(Duration::from_hours(24));
    let (since, until) = range.resolve(now, usual)?;
    let (mut stored, mut is_simulated) = (HistoryRange::default(), settings.collect.demo.is_some());
    match book.read(&Query::without_samples(since, until)) {
        Ok(mut past) => {
            incomplete_notes(&past, &settings.filter).for_each(warn);
            book.other_places(settings, &past).iter().for_each(warn);
            settings.filter.warn_of_hidden_users(past.holdings.iter().map(|it| &it.process));
            settings.filter.narrow(&mut past);
            settings.filter.keep_owners_events(&mut past);
            past.truncated
                .then(|| warn("there are too many to list them all; choose a shorter stretch"));
            (is_simulated, stored) = (past.node.simulated, past);
        }
        // What happens from now on is worth following even without the past.
        Err(ReadError::Unreadable(why)) if follow && settings.origin.is_none() => warn(why),
        Err(ReadError::NotKept(why)) if follow || settings.origin.is_none() => {
            range.is_given().then(|| warn(why));
        }
        Err(error) => return Err(error.into()),
    }
    let completeness = match stored.damaged.contains(&Part::Events) && !follow {
        true => Err(Failure::Refused("this list of events may be incomplete".into())),
        false => Ok(()),
    };
    let (mut printer, mut events) =
        (Printer { format, follow, is_simulated }, stored.events.clone());
    let alerts = Alerts::start(settings, follow)?;
    if settings.origin.is_some() || settings.history.file.is_some() {
        printer.start(&events)?;
        return match &settings.origin {
            Some(origin @ Origin::Remote(_)) if follow => origin.each(|snapshot| {
                let mut snapshot = Snapshot::clone(&*super::chosen(snapshot, &settings.filter)?);
                snapshot.events.retain(|event| !events.iter().any(|stored| stored.is_same(event)));
                events.clear();
                alerts.raise(&snapshot);
                printer.is_simulated = snapshot.node.simulated;
                Ok(printer.print(&snapshot.events).map(|()| true)?)
            }),
            _ => completeness,
        };
    }

    let mut supervisor =
        Supervisor::new(if follow { settings.collect.clone() } else { settings.one_shot() })?;
    let mut analyzer = settings.analyzer();
    let mut snapshot = snapshot::take(&mut supervisor, &mut analyzer, settings, DEFAULT_WINDOW)?;
    // What is wrong now is no event of the stretch that was asked for.
    let fits = |it: &&Event| {
        !range.is_given() || it.source == Source::Kmsg && (since..=until).contains(&it.time)
    };
    let new = snapshot.events.iter().filter(fits).filter(|event| {
        !stored.has_told(event, &snapshot) && !stored.events.iter().any(|it| it.is_same(event))
    });
    events.extend(new.cloned());
    events.sort_by_key(|event| event.time);
    printer.start(&events)?;
    completeness?;
    if events.is_empty() && format == Format::Text && !follow {
        warn(format!(
            "nothing is known to have happened from {} to {}",
            when::local(since),
            when::local(until)
        ));
    }
    if !follow {
        return Ok(());
    }
    loop {
        alerts.raise(&snapshot);
        snapshot = settings.filter.apply(analyzer.complete(supervisor.next_interval()));
        printer.print(&snapshot.events)?;
    }
}

struct Printer {
    format: Format,
    follow: bool,
    is_simulated: bool,
}

impl Printer {
    fn start(&self, events: &[Event]) -> io::Result<()> {
        match self.format {
            Format::Json if !self.follow => return output::print_json(&events),
            Format::Csv => output::print_csv(
                ["time", "severity", "kind", "device_id", "count", "source", "message"],
                std::iter::empty(),
                self.is_simulated,
            )?,
            _ => {}
        }
        self.print(events)
    }

    fn print(&self, events: &[Event]) -> io::Result<()> {
        let label = if self.is_simulated { "SIMULATED " } else { "" };
        events.iter().try_for_each(|event| {
            let Event { time, severity, kind, device_id, source, message, .. } = event;
            match self.format {
                Format::Json => output::print_json_line(event),
                Format::Csv => {
                    let (time, count) = (human::rfc3339(*time), event.count().to_string());
                    let device = device_id.as_deref().unwrap_or_default();
                    let row = [
                        &time,
                        severity.name(),
                        kind.name(),
                        device,
                        &count,
                        source.name(),
                        message,
                    ];
                    output::print_csv_rows([row.map(String::from)].into_iter(), self.is_simulated)
                }
                Format::Text => output::print(&format!(
                    "{label}{}  {severity:<8}  {kind:<19}  {}\n",
                    when::local(*time),
                    event.sentence()
                )),
            }
        })
    }
}
