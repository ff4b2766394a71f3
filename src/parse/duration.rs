//! Durations as people type them.

use std::ops::RangeInclusive;
use std::time::Duration;

use jiff::SpanRelativeTo;
use jiff::fmt::friendly::SpanParser;
use xpulse_monitor::INTERVAL_RANGE;

use super::error::ParseError;

const HOUR: Duration = Duration::from_secs(3600);

static PARSER: SpanParser = SpanParser::new();

pub(crate) fn interval(text: &str) -> Result<Duration, ParseError> {
    within(text, if cfg!(feature = "soak") { Duration::ZERO..=HOUR } else { INTERVAL_RANGE })
}

pub(crate) fn timeout(text: &str) -> Result<Duration, ParseError> {
    within(text, Duration::from_millis(100)..=HOUR)
}

pub(crate) fn window(text: &str) -> Result<Duration, ParseError> {
    within(text, Duration::ZERO..=HOUR)
}

pub(crate) fn chart_window(text: &str) -> Result<Duration, ParseError> {
    within(text, Duration::from_secs(60)..=HOUR)
}

pub(crate) fn age(text: &str) -> Result<Duration, ParseError> {
    // Other programs use a capital M for months. Only an age can be long enough for that to matter.
    let mut units = text.split(|c: char| !c.is_ascii_alphabetic()).filter(|unit| !unit.is_empty());
    if units.next() == Some("M") {
        return Err(ParseError::MinutesOrMonths(text.into()));
    }
    within(text, Duration::ZERO..=HOUR * 24 * 3650)
}

fn within(text: &str, range: RangeInclusive<Duration>) -> Result<Duration, ParseError> {
    let Some(duration) = parse(text) else {
        return Err(ParseError::invalid(
            text,
            "a duration. Write 500ms, 2s, 1h30m, 7d or bare seconds",
        ));
    };
    if range.contains(&duration) {
        return Ok(duration);
    }
    Err(ParseError::DurationOutOfRange {
        text: text.into(),
        min: *range.start(),
        max: *range.end(),
    })
}

pub(crate) fn parse(text: &str) -> Option<Duration> {
    let text = text.trim().to_lowercase();
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let number: f64 = text[..text.len() - unit.len()].parse().ok()?;
    let unit = unit.trim_start();
    if !unit.chars().all(|c| c.is_alphabetic()) {
        return parse_span(&text);
    }
    // jiff takes neither a bare number nor a fraction of a day, so it is asked only for the unit.
    let unit =
        if unit.is_empty() { Duration::from_secs(1) } else { parse_span(&format!("1{unit}"))? };
    // The cast saturates, which leaves an absurd length for the range check to refuse.
    Some(Duration::from_micros((number * unit.as_secs_f64() * 1e6).round() as u64))
}

/// Months and years are refused, as their lengths vary.
fn parse_span(text: &str) -> Option<Duration> {
    // jiff would read 03:10:00 as three hours and ten minutes.
    let span = PARSER.parse_span(text).ok().filter(|_| !text.contains(':'))?;
    span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn the_usual_spellings_are_understood() {
        for (text, millis) in [
            ("500ms", 500),
            ("2s", 2000),
            ("1m", 60_000),
            ("0.1", 100),
            (" 2 MIN ", 120_000),
            ("1m30s", 90_000),
            ("1 hour, 2 minutes", 3_720_000),
            ("1.5d", 129_600_000),
            ("1w", 604_800_000),
        ] {
            assert_eq!(parse(text), Some(Duration::from_millis(millis)), "{text}");
        }
        for text in [
            "",
            "s",
            "-1",
            "1e3",
            "NaN",
            "inf",
            "1.2.3",
            "5 parsecs",
            "1 month",
            "1h30",
            "03:10:00",
            "2h ago",
        ] {
            assert_eq!(parse(text), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn milliseconds_and_fractional_seconds_agree(millis in 0u64..4_000_000) {
            let expected = Some(Duration::from_millis(millis));
            prop_assert_eq!(parse(&format!("{millis}ms")), expected);
            prop_assert_eq!(parse(&format!("{}.{:03}", millis / 1000, millis % 1000)), expected);
        }

        #[test]
        fn the_parts_of_a_duration_add_up(days in 0u64..99, hours in 0u64..99, minutes in 0u64..99, gap in " ?") {
            let expected = Duration::from_mins((days * 24 + hours) * 60 + minutes);
            prop_assert_eq!(age(&format!("{days}d{gap}{hours}{gap}hours{gap}{minutes}m")).unwrap(), expected);
        }

        #[test]
        fn any_text_is_in_range_or_named_in_the_error(text in "[0-9.]{0,400}[ a-zé]{0,3}") {
            match interval(&text) {
                Ok(duration) => prop_assert!(duration >= Duration::from_millis(100) && duration <= HOUR),
                Err(error) => prop_assert!(error.to_string().contains(&text)),
            }
        }
    }
}
