//! Durations as people type them.

use std::ops::RangeInclusive;
use std::time::Duration;

use xpulse_model::human;

const HOUR: Duration = Duration::from_secs(3600);

const UNITS: &[(&str, f64)] = &[
    ("", 1.0),
    ("ms", 1e-3),
    ("s", 1.0),
    ("sec", 1.0),
    ("m", 60.0),
    ("min", 60.0),
    ("h", 3600.0),
    ("d", 86_400.0),
];

pub(crate) fn interval(text: &str) -> Result<Duration, String> {
    // The soak test packs days of readings into minutes.
    let shortest = if std::env::var_os("XPULSE_SOAK").is_some() {
        Duration::ZERO
    } else {
        Duration::from_millis(100)
    };
    within(text, shortest..=HOUR)
}

pub(crate) fn timeout(text: &str) -> Result<Duration, String> {
    within(text, Duration::from_millis(100)..=HOUR)
}

pub(crate) fn window(text: &str) -> Result<Duration, String> {
    within(text, Duration::ZERO..=HOUR)
}

pub(crate) fn chart_window(text: &str) -> Result<Duration, String> {
    within(text, Duration::from_secs(60)..=HOUR)
}

pub(crate) fn age(text: &str) -> Result<Duration, String> {
    within(text, Duration::ZERO..=HOUR * 24 * 3650)
}

fn within(text: &str, range: RangeInclusive<Duration>) -> Result<Duration, String> {
    let Some(duration) = parse(text) else {
        return Err(format!("'{text}' is not a duration. Write 500ms, 2s, 1m, 1h or bare seconds"));
    };
    if range.contains(&duration) {
        return Ok(duration);
    }
    let [shortest, longest] = [range.start(), range.end()].map(|end| human::span(*end));
    Err(format!("'{text}' is out of range. Allowed: {shortest} to {longest}"))
}

fn parse(text: &str) -> Option<Duration> {
    let text = text.trim();
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let number: f64 = text[..text.len() - unit.len()].parse().ok()?;
    let (_, seconds) =
        UNITS.iter().find(|known| known.0.eq_ignore_ascii_case(unit.trim_start()))?;
    // The cast saturates, which leaves an absurd length for the range check to refuse.
    Some(Duration::from_micros((number * seconds * 1e6).round() as u64))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn the_usual_spellings_are_understood() {
        for (text, millis) in
            [("500ms", 500), ("2s", 2000), ("1m", 60_000), ("0.1", 100), (" 2 MIN ", 120_000)]
        {
            assert_eq!(parse(text), Some(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "s", "-1", "1e3", "NaN", "inf", "1.2.3", "5 parsecs", "1m30s"] {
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
        fn any_text_is_in_range_or_named_in_the_error(text in "[0-9.]{0,400}[ a-zé]{0,3}") {
            match interval(&text) {
                Ok(duration) => prop_assert!(duration >= Duration::from_millis(100) && duration <= HOUR),
                Err(message) => prop_assert!(message.contains(&text)),
            }
        }
    }
}
