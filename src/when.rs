//! Times as people type them.

use std::time::Duration;

use jiff::civil::{DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan, ZonedDateTime};

use crate::duration;
use crate::failure::Failure;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum When {
    Ago(Duration),
    Exact(Timestamp),
    Local(DateTime),
    /// The last time that the clock showed this.
    Clock(Time),
}

#[derive(Clone, Copy, Default, clap::Args)]
pub(crate) struct Stretch {
    /// From when: 2h, 3d, 03:10, "2026-12-25 03:10" or an RFC 3339 time
    #[arg(long, value_name = "TIME", value_parser = parse, allow_hyphen_values = true)]
    pub(crate) since: Option<When>,
    /// Until when [default: now]
    #[arg(long, value_name = "TIME", value_parser = parse, allow_hyphen_values = true)]
    pub(crate) until: Option<When>,
}

fn parse(text: &str) -> Result<When, String> {
    let word = text.trim().to_lowercase();
    let relative = word.trim_start_matches('-').trim_end_matches("ago").trim();
    let clock = || {
        format!("{word:0>5}")
            .parse()
            .or_else(|_| format!("0{word}").parse())
            .ok()
            .filter(|_| word.contains(':') && !word.contains(['+', '-', 'z']))
    };
    let is_local = !word.get(10..).is_some_and(|time| time.contains(['+', '-', 'z']));
    (word == "now").then_some(When::Ago(Duration::ZERO))
        .or_else(|| word.parse().ok().map(When::Exact))
        .or_else(|| word.parse().ok().filter(|_| is_local).map(When::Local))
        .or_else(|| duration::age(relative).ok().map(When::Ago))
        .or_else(|| clock().map(When::Clock))
        .ok_or(format!("'{text}' is not a time. Write 2h, 3d, 03:10, '2026-12-25 03:10' or 2026-12-25T03:10:00Z"))
}

impl When {
    fn resolve(self, now: &ZonedDateTime) -> Result<Timestamp, jiff::Error> {
        match self {
            Self::Ago(age) => now.timestamp().checked_sub(age),
            Self::Exact(time) => Ok(time),
            Self::Local(time) => now.time_zone().to_timestamp(time),
            Self::Clock(time) => {
                let day = if time > now.time() { now.date().yesterday()? } else { now.date() };
                now.time_zone().to_timestamp(day.to_datetime(time))
            }
        }
    }
}

impl Stretch {
    pub(crate) fn is_given(&self) -> bool {
        self.since.or(self.until).is_some()
    }

    /// With no `--since`, it is `usual` long.
    pub(crate) fn resolve(
        &self,
        now: Timestamp,
        usual: Duration,
    ) -> Result<(Timestamp, Timestamp), Failure> {
        let now = now.to_zoned_datetime(TimeZone::system());
        let both = || {
            let mut until = self.until.map_or(Ok(now.timestamp()), |it| it.resolve(&now))?;
            let since =
                self.since.map_or_else(|| until.checked_sub(usual), |it| it.resolve(&now))?;
            if until < since && matches!(self.until, Some(When::Clock(_))) {
                until = until
                    .to_zoned_datetime(now.time_zone().clone())
                    .checked_add(1.day())?
                    .timestamp();
            }
            Ok((since, until))
        };
        match both().map_err(|error: jiff::Error| Failure::Usage(error.to_string()))? {
            (since, until) if since > until => {
                Err(Failure::Usage(format!("--since ({since:.0}) is after --until ({until:.0})")))
            }
            both => Ok(both),
        }
    }
}

/// For people, in the local zone.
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
        Some(parse(text).ok()?.resolve(&now).unwrap().to_string())
    }

    #[test]
    fn every_form_is_understood() {
        for text in [
            "110m",
            "-110m",
            "110 min ago",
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
        assert_eq!(
            ["", "soon", "25:00", "12/25", "03:10+02:00"].map(resolved),
            [const { None }; 5]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_second_survives_being_printed(second in 0i64..4_000_000_000) {
            let time = Timestamp::from_second(second).unwrap();
            prop_assert_eq!(parse(&time.to_string()), Ok(When::Exact(time)));
        }
    }
}
