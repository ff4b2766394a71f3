//! Times as people type them.

use std::time::Duration;

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan, ZonedDateTime};

use crate::failure::Failure;
use crate::parse::{ParseError, duration};

const CLOCK_FORMATS: [&str; 6] =
    ["%H:%M", "%H:%M:%S", "%H:%M:%S%.f", "%I%p", "%I:%M%p", "%I:%M:%S%p"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum When {
    Ago(Duration),
    Exact(Timestamp),
    /// A time of day, in the local zone unless it is marked as UTC.
    Clock {
        day: Day,
        time: Time,
        is_utc: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Day {
    /// The most recent day on which that time of day has passed.
    Latest,
    Today,
    Yesterday,
    Date(Date),
}

#[derive(Clone, Copy, Default, clap::Args)]
pub(crate) struct TimeRange {
    /// Start at this time, such as 2h, yesterday, 3am, 03:10 or "2026-12-25 03:10"
    #[arg(long, value_name = "TIME", value_parser = parse, allow_hyphen_values = true)]
    pub(crate) since: Option<When>,
    /// End at this time [default: now]
    #[arg(long, value_name = "TIME", value_parser = parse, allow_hyphen_values = true)]
    pub(crate) until: Option<When>,
}

fn parse(text: &str) -> Result<When, ParseError> {
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    let lower = words.to_lowercase();
    if let Some(when) = parse_absolute(&lower) {
        return Ok(when);
    }
    let age = words.strip_prefix('-').unwrap_or(&words);
    let age = if lower.ends_with("ago") { &age[..age.len() - "ago".len()] } else { age }.trim();
    if could_be_clock_or_date(age) {
        return Err(ParseError::AmbiguousTime { text: text.into(), number: age.into() });
    }
    match duration::parse(age) {
        Some(_) => duration::age(age).map(When::Ago),
        None => Err(ParseError::invalid(
            text,
            "a time. Write 2h, 30d, yesterday, 3am, 03:10, '2026-12-25 03:10' or 2026-12-25T03:10:00Z",
        )),
    }
}

/// The text is in lower case, with single spaces.
fn parse_absolute(text: &str) -> Option<When> {
    if text == "now" {
        return Some(When::Ago(Duration::ZERO));
    }
    if let Ok(time) = text.parse().or_else(|_| Timestamp::strptime("@%s", text)) {
        return Some(When::Exact(time));
    }
    let without_zone = ["utc", "gmt", "z"].iter().find_map(|zone| text.strip_suffix(zone));
    let is_utc = without_zone.is_some();
    let text = without_zone.unwrap_or(text).trim_end();
    let (first, rest) = text.split_once(' ').unwrap_or((text, "midnight"));
    let on_day = parse_day(first).zip(parse_clock(rest));
    // jiff would silently drop an offset or a zone's name.
    let has_zone = text.contains('[') || text.get(10..).is_some_and(|it| it.contains(['+', '-']));
    let iso = text.parse::<DateTime>().ok().filter(|_| !has_zone);
    let (day, time) = on_day
        .or(iso.map(|it| (Day::Date(it.date()), it.time())))
        .or_else(|| Some((Day::Latest, parse_clock(text)?)))?;
    Some(When::Clock { day, time, is_utc })
}

fn parse_day(word: &str) -> Option<Day> {
    match word {
        "today" => Some(Day::Today),
        "yesterday" => Some(Day::Yesterday),
        // A year of fewer digits may be a day or a month.
        _ if word.find('-') == Some(4) => Date::strptime("%Y-%m-%d", word).ok().map(Day::Date),
        _ => None,
    }
}

fn parse_clock(text: &str) -> Option<Time> {
    let text = match text {
        "midnight" => "0:00".into(),
        "noon" => "12:00".into(),
        _ => text.replace(" am", "am").replace(" pm", "pm"),
    };
    CLOCK_FORMATS.iter().find_map(|format| Time::strptime(format, &text).ok())
}

/// Whether a number without a unit may mean something other than seconds, as 0310 and 03.10 do.
fn could_be_clock_or_date(text: &str) -> bool {
    let is_number =
        text.parse::<f64>().is_ok() && text.chars().all(|c| c.is_ascii_digit() || c == '.');
    let is_clock = matches!(text.len(), 4 | 6) && text.parse::<Time>().is_ok();
    let is_month = text.len() == 6 && text.starts_with("20");
    is_number
        && text != "0"
        && (text.starts_with('0') || text.contains('.') || is_clock || is_month)
}

impl When {
    fn resolve(self, now: &ZonedDateTime) -> Result<Timestamp, jiff::Error> {
        match self {
            Self::Ago(age) => now.timestamp().checked_sub(age),
            Self::Exact(time) => Ok(time),
            Self::Clock { day, time, is_utc } => {
                let zone = if is_utc { TimeZone::UTC } else { now.time_zone().clone() };
                let now = zone.to_datetime(now.timestamp());
                let date = match day {
                    Day::Date(date) => date,
                    Day::Today => now.date(),
                    Day::Latest if time <= now.time() => now.date(),
                    Day::Latest | Day::Yesterday => now.date().yesterday()?,
                };
                zone.to_timestamp(date.to_datetime(time))
            }
        }
    }
}

impl TimeRange {
    pub(crate) fn is_given(&self) -> bool {
        self.since.or(self.until).is_some()
    }

    /// Returns the start and the end. Without `--since`, the range is `default_span` long.
    pub(crate) fn resolve(
        &self,
        now: Timestamp,
        default_span: Duration,
    ) -> Result<(Timestamp, Timestamp), Failure> {
        let now = now.to_zoned_datetime(TimeZone::system());
        let both = || {
            let mut until = self.until.map_or(Ok(now.timestamp()), |it| it.resolve(&now))?;
            let since = self
                .since
                .map_or_else(|| until.checked_sub(default_span), |it| it.resolve(&now))?;
            if until < since && matches!(self.until, Some(When::Clock { day: Day::Latest, .. })) {
                until = until
                    .to_zoned_datetime(now.time_zone().clone())
                    .checked_add(1.day())?
                    .timestamp();
            }
            Ok((since, until))
        };
        match both().map_err(|error: jiff::Error| Failure::usage(error))? {
            (since, until) if since > until => {
                Err(Failure::Usage(format!("--since ({since:.0}) is after --until ({until:.0})")))
            }
            both => Ok(both),
        }
    }
}

/// Formats a time for people, in the local zone.
pub(crate) fn local(time: Timestamp) -> String {
    TimeZone::system().to_datetime(time).strftime("%F %T").to_string()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn resolved(text: &str) -> Option<String> {
        let now = "2026-12-25T04:00:00Z"
            .parse::<Timestamp>()
            .unwrap()
            .to_zoned_datetime(TimeZone::fixed(jiff::tz::offset(1)));
        Some(parse(text).ok()?.resolve(&now).ok()?.to_string())
    }

    #[test]
    fn every_form_is_understood() {
        for text in [
            "110m",
            "-110m",
            "110 min ago",
            "1h50m",
            "1 Hour 50 minutes AGO",
            "6600",
            "@1798164600",
            "3:10am",
            "3:10 AM",
            "today 3:10",
            "2:10 UTC",
            "2026-12-25 3:10",
            "2026-12-25  3:10 am",
            "2026-12-25T03:10",
            "2026-12-25 02:10 UTC",
            "2026-12-25 2:10Z",
            "03:10",
            "3:10",
            "3:10:00",
            "2026-12-25 03:10",
            "2026-12-25T02:10:00Z",
            "2026-12-25t04:10:00+02:00",
        ] {
            assert_eq!(resolved(text).as_deref(), Some("2026-12-25T02:10:00Z"), "{text}");
        }
        assert_eq!(resolved("23:30").unwrap(), "2026-12-24T22:30:00Z");
        assert_eq!(resolved("2026-12-20").unwrap(), "2026-12-19T23:00:00Z");
        assert_eq!(resolved("20261220"), resolved("2026-12-20"));
        for (text, same) in [
            ("yesterday", "2026-12-24"),
            ("Yesterday noon", "2026-12-24 12:00"),
            ("3am", "2026-12-25 03:00"),
            ("3 pm", "2026-12-24 15:00"),
            ("12am", "2026-12-25"),
            ("1w", "2026-12-18 05:00"),
            ("2026-1-5", "2026-01-05"),
        ] {
            assert_eq!(resolved(text).unwrap(), resolved(same).unwrap(), "{text}");
        }
    }

    #[test]
    fn what_is_unclear_is_refused_with_the_reason() {
        for (texts, reason) in [
            (&["03.10", "3.10", "0310", "1430", "202612", "202699"][..], "ambiguous"),
            (&["1M", "3 M ago"], "minutes or months"),
            (
                &["", "soon", "25:00", "12/25", "12-11-10", "03:10+02:00", "13pm", "yesterday 3"],
                "not a time",
            ),
            (
                &["2026-12-25 03:10 CET", "2026-12-25 03:10[Europe/Paris]", "2026-12-25 03.10"],
                "not a time",
            ),
        ] {
            for text in texts {
                let parsed = parse(text);
                assert!(
                    parsed.as_ref().is_err_and(|it| it.to_string().contains(reason)),
                    "{text}: {parsed:?}"
                );
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn both_clocks_agree(hour in 0i8..24, minute in 0i8..60, gap in " ?") {
            let half = if hour < 12 { "am" } else { "PM" };
            let short = format!("{}:{minute:02}{gap}{half}", (hour + 11) % 12 + 1);
            prop_assert_eq!(parse(&short).unwrap(), parse(&format!("{hour:02}:{minute:02}")).unwrap());
        }

        #[test]
        fn no_text_panics(text in "([0-9]{1,4}|[-:. @+éİ]|ago|AGO|am|utc|M|h|today){0,8}") {
            resolved(&text);
        }

        #[test]
        fn any_second_survives_being_printed(second in 0i64..4_000_000_000) {
            let time = Timestamp::from_second(second).unwrap();
            prop_assert_eq!(parse(&time.to_string()).unwrap(), When::Exact(time));
        }
    }
}
