//! Prints history as a table with sparklines, as JSON or as CSV.

use std::io;

use serde_json::{Value, json};
use xpulse_model::catalog::{Entry, Scope, Unit};
use xpulse_model::history::{Bucket, DeviceSeries, HistoryRange, Stat};
use xpulse_model::{State, human};

use super::{Align, Format, Table, csv, json};
use crate::when;

const SPARKS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const SPARKLINE_WIDTH: i64 = 32;

/// A device, one of its buckets, and the host's bucket for the same time. A row of host metrics has no
/// device, and has the host's bucket twice.
type Row<'a> = (Option<&'a DeviceSeries>, &'a Bucket, Option<&'a Bucket>);

pub(crate) fn print(range: &HistoryRange, fields: &[Entry], format: Format) -> io::Result<()> {
    let host = |bucket: &Bucket| {
        range.host.binary_search_by_key(&bucket.time, |it| it.time).ok().map(|at| &range.host[at])
    };
    let mut rows: Vec<Row> = match !fields.is_empty()
        && fields.iter().all(|it| it.scope == Scope::Host)
    {
        true => range.host.iter().map(|it| (None, it, Some(it))).collect(),
        false => range
            .devices
            .iter()
            .flat_map(|series| series.buckets.iter().map(move |it| (Some(series), it, host(it))))
            .collect(),
    };
    rows.sort_by_key(|row| row.1.time);
    match format {
        Format::Text => super::print(&table(range, fields)),
        Format::Json => {
            super::print("[")?;
            for (number, row) in rows.iter().enumerate() {
                super::print(
                    &[
                        if number == 0 { "\n" } else { ",\n" },
                        json::line(&object(range, row, fields))?.trim_end(),
                    ]
                    .concat(),
                )?;
            }
            super::print("\n]\n")
        }
        Format::Csv => {
            let start = [
                "time",
                "device.index",
                "device.id",
                "state",
                "seconds",
                "sample.throttle_reasons",
            ]
            .map(String::from);
            let stats = fields
                .iter()
                .flat_map(|it| ["mean", "min", "max"].map(|part| format!("{}.{part}", it.name())));
            let header = start.into_iter().chain(stats).collect();
            let rows = rows.iter().map(|row| cells(row, fields));
            super::print(&csv::table(Some(header), rows, range.node.simulated)?)
        }
    }
}

fn stat((_, own, host): &Row, field: &Entry) -> Option<Stat> {
    if field.scope == Scope::Host { *host } else { Some(*own) }?.values.get(field.spec.key)
}

fn object(range: &HistoryRange, row @ &(series, bucket, _): &Row, fields: &[Entry]) -> Value {
    let mut object = json!({ "time": human::rfc3339(bucket.time), "step_s": range.step_s, "seconds": human::round(bucket.seconds), "node": range.node });
    if let Some(series) = series {
        object["device"] = json!({ "id": series.id(), "index": series.index() });
        object["state"] = json!(bucket.state);
        object["sample"]["throttle_reasons"] =
            json!(bucket.throttle_reasons.map(|it| it.names().collect::<Vec<_>>()));
    }
    for field in fields {
        let value = stat(row, field)
            .map(|it| json!({ "mean": human::round(it.mean), "min": it.min, "max": it.max }));
        *field.name().split('.').fold(&mut object, |object, part| &mut object[part]) = value.into();
    }
    object
}

fn cells(row @ &(series, bucket, _): &Row, fields: &[Entry]) -> Vec<String> {
    let reasons = bucket
        .throttle_reasons
        .map(|it| if it.0 == 0 { "none".into() } else { it.names().collect::<Vec<_>>().join("|") });
    let start = [
        Some(human::rfc3339(bucket.time)),
        series.and_then(DeviceSeries::index).map(|index| index.to_string()),
        series.map(|it| csv::text_cell(it.id())),
        series.map(|_| bucket.state.to_string()),
        Some(human::round(bucket.seconds).to_string()),
        reasons,
    ];
    let figures =
        |field| stat(row, field).map_or([None; 3], |it| [it.mean, it.min, it.max].map(Some));
    let figures =
        fields.iter().flat_map(figures).map(|it| it.map(|it| human::round(it).to_string()));
    start.into_iter().chain(figures).map(Option::unwrap_or_default).collect()
}

fn table(range: &HistoryRange, fields: &[Entry]) -> String {
    let name = |series: &DeviceSeries| {
        series.index().map_or(series.id().into(), |index| index.to_string())
    };
    let devices = range.devices.iter().map(|it| (name(it), Scope::Device, &it.buckets));
    let all_series: Vec<_> = devices.chain([("host".into(), Scope::Host, &range.host)]).collect();
    let times = || all_series.iter().flat_map(|it| it.2).map(|it| it.time);
    let Some((first, last)) = times().min().zip(times().max()) else { return String::new() };
    let seconds = first.as_second()..last.as_second() + range.step_s;

    let titles = [
        ("METRIC", Align::Left),
        ("#", Align::Right),
        ("MEAN", Align::Right),
        ("MIN", Align::Right),
        ("MAX", Align::Right),
        ("TREND", Align::Left),
    ];
    let mut table = Table::new(titles.map(|(title, align)| (title.into(), align)));
    for Entry { scope, spec, .. } in fields {
        let all_series = || all_series.iter().filter(|it| it.1 == *scope);
        let highest = all_series()
            .flat_map(|it| it.2)
            .filter_map(|it| it.values.get(spec.key))
            .fold(0.0, |high, it| it.mean.max(high));
        for (number, (name, _, buckets)) in all_series().enumerate() {
            let whole = sum(buckets.iter()).values.get(spec.key);
            let figures = whole.map_or([None; 3], |it| [it.mean, it.min, it.max].map(Some));
            let figures = figures
                .map(|it| it.map_or(human::ABSENT.into(), |it| human::quantity(it, spec.unit)));
            let trend = sparkline(
                buckets,
                spec.key,
                if spec.unit == Unit::Percent { 100.0 } else { highest },
                &seconds,
                range.step_s,
            );
            let label = if number == 0 { spec.label } else { "" };
            table.push([label.into(), name.clone()].into_iter().chain(figures).chain([trend]));
        }
    }
    let label = if range.node.simulated { "SIMULATED  " } else { "" };
    let end = jiff::Timestamp::from_second(seconds.end).unwrap_or(last).min(range.until);
    let heading = format!(
        "{label}{}  {} to {}",
        range.node.hostname.as_deref().unwrap_or_default(),
        when::local(first),
        when::local(end)
    );
    format!("{}\n\n{table}", human::printable(heading.trim_start()))
}

fn sum<'a>(buckets: impl Iterator<Item = &'a Bucket>) -> Bucket {
    let mut sum = Bucket::empty(Default::default());
    buckets.for_each(|bucket| sum.absorb(bucket, 1.0));
    sum
}

/// The line is blank where nothing was recorded, and has `✖` where the device had failed.
fn sparkline(
    buckets: &[Bucket],
    key: &str,
    top: f64,
    seconds: &std::ops::Range<i64>,
    step: i64,
) -> String {
    let width =
        ((seconds.end - seconds.start) / step + SPARKLINE_WIDTH - 1) / SPARKLINE_WIDTH * step;
    let spark = |start: i64| {
        let at = |second| buckets.partition_point(|it| it.time.as_second() < second);
        let sum = sum(buckets.get(at(start)..at(start + width)).unwrap_or_default().iter());
        match (sum.state, sum.values.get(key)) {
            (State::Lost | State::Unresponsive, _) => '✖',
            (_, Some(stat)) => SPARKS[((stat.mean / top * 7.0).round() as usize).min(7)],
            (_, None) => ' ',
        }
    };
    seconds.clone().step_by(width as usize).map(spark).collect()
}
