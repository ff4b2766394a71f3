//! What the rules look at, and the evidence that they give.

use jiff::{SignedDuration, Timestamp};
use xpulse_model::DeviceMetric::{self, *};
use xpulse_model::catalog::Maker;
use xpulse_model::{Accelerator, Missing, Severity, State, ThrottleReasons, human};

use super::past::{Errors, Outages, Past, Sighting};

const BUSY_PERCENT: f64 = 50.0;
const XID_MEMORY: SignedDuration = SignedDuration::from_hours(1);

/// A reset leaves no line in the log. But a driver that needs one says so, given this long.
const ADVICE_DELAY: SignedDuration = SignedDuration::from_mins(10);

/// Counters are also late for a moment when a driver starts, or when xpulse was stopped.
const LONGEST_DELAY: SignedDuration = SignedDuration::from_secs(10);

/// The evidence if the rule applies; an error if it lacked data.
pub(super) type Verdict = Result<Option<String>, Missing>;

pub(super) struct Facts<'a> {
    pub(super) device: &'a Accelerator,
    pub(super) past: &'a Past,
    pub(super) ports: &'a Outages<String>,
    pub(super) sees_log: bool,
    pub(super) now: Timestamp,
}

/// What a slowdown costs, as the end of a sentence.
pub(crate) fn clock_cost(device: &Accelerator) -> Option<(f64, String)> {
    let [clock, highest] =
        [ClockCore, ClockCoreMax].map(|metric| device.readings.number(metric).ok());
    let (clock, highest) = clock.zip(highest).filter(|(clock, highest)| clock < highest)?;
    let percent = 100.0 * (1.0 - clock / highest);
    Some((
        percent,
        format!("{clock:.0} of {highest:.0} MHz, which costs {percent:.0}% of its clock"),
    ))
}

/// The first that has a value; or else why one that the device supports has none.
fn either<T>(first: Result<T, Missing>, second: Result<T, Missing>) -> Result<T, Missing> {
    match second {
        Err(Missing::Unsupported) => first,
        _ => first.or(second),
    }
}

impl Facts<'_> {
    fn number(&self, metric: DeviceMetric) -> Result<f64, Missing> {
        self.device.readings.number(metric)
    }

    /// The Xid that explains the most: the first of the worst.
    pub(super) fn cause(&self, severity: Severity) -> Option<&Sighting> {
        let is_well = self.device.readings.text(RecoveryAction) == Ok("none");
        let counts = |it: &&Sighting| match self.now.duration_since(it.last) {
            _ if it.severity != severity => false,
            age if severity == Severity::Critical => {
                !(is_well && it.is_from_before && age > ADVICE_DELAY)
            }
            age => age < XID_MEMORY,
        };
        self.past.xids.iter().find(counts)
    }

    pub(super) fn state(&self, state: State) -> Verdict {
        if !self.device.state.is_fault() {
            return self.device.state.absence().map_or(Ok(None), Err);
        }
        let detail = self.device.state_detail.as_deref().unwrap_or_default();
        let evidence =
            || self.cause(Severity::Critical).map_or(detail.into(), |xid| xid.describe(self.now));
        Ok((self.device.state == state).then(evidence))
    }

    pub(super) fn xid(&self, severity: Severity) -> Verdict {
        let Some(cause) = self.cause(severity) else {
            return if self.sees_log && Maker::of(self.device) == Maker::Nvidia {
                Ok(None)
            } else {
                Err(Missing::Denied)
            };
        };
        let later = self.past.xids.iter().skip_while(|it| it.code != cause.code).skip(1);
        let later: Vec<_> =
            later.take(4).map(|it| format!("{} × Xid {}", it.count, it.code)).collect();
        let sequel = if later.is_empty() {
            String::new()
        } else {
            format!(" Then came {}.", later.join(", "))
        };
        Ok(Some(cause.describe(self.now) + &sequel))
    }

    pub(super) fn driver_error(&self) -> Verdict {
        self.past
            .driver_error
            .clone()
            .map(Some)
            .map_or(if self.sees_log { Ok(None) } else { Err(Missing::Denied) }, Ok)
    }

    pub(super) fn flag(&self, metrics: &[DeviceMetric], evidence: &str) -> Verdict {
        let readings = &self.device.readings;
        metrics.iter().map(|&it| readings.value(it)).fold(Err(Missing::Unsupported), either)?;
        Ok(metrics.iter().any(|&metric| readings.is_set(metric)).then(|| evidence.into()))
    }

    pub(super) fn stuck_counters(&self) -> Verdict {
        self.device.state.absence().map_or(Ok(()), Err)?;
        let since = self.past.counters_late_since;
        Ok(since.filter(|&since| self.now.duration_since(since) >= LONGEST_DELAY).map(|since| {
            format!(
                "It gives samples, but its error counters have timed out for {}.",
                human::age(since, self.now)
            )
        }))
    }

    pub(super) fn word(&self, metric: DeviceMetric, bad: &[&str], start: &str) -> Verdict {
        let word = self.device.readings.text(metric)?;
        Ok(bad.contains(&word).then(|| format!("{start} {word}.")))
    }

    pub(super) fn vendor(&self, bad: &[&str]) -> Verdict {
        let codes = || human::metric(&self.device.readings, ErrorCodes);
        Ok(self
            .word(VendorHealth, bad, "Its driver's verdict is")?
            .map(|verdict| format!("{verdict} Error codes: {}.", codes())))
    }

    pub(super) fn recovery(&self) -> Verdict {
        let action = self.device.readings.text(RecoveryAction)?;
        Ok((action != "none").then(|| format!("Its driver asks for {action}.")))
    }

    pub(super) fn uncorrected(&self, contained: bool) -> Verdict {
        let count = either(self.number(RasUncorrected), self.number(EccUncorrectedVolatile))?;
        let saw = |code| self.past.xids.iter().any(|it| it.code == code);
        let applies = count > 0.0 && contained == (saw(94) && !saw(95));
        Ok(applies.then(|| format!("Uncorrectable errors since its driver was loaded: {count}.")))
    }

    pub(super) fn fatal_pcie(&self) -> Verdict {
        let count = self.number(PcieFatal)?;
        Ok((count > 0.0).then(|| format!("Fatal errors on its PCIe link: {count}.")))
    }

    /// An idle GPU sets these bits while it changes its clock.
    pub(super) fn slowed(&self, by: ThrottleReasons, unless: ThrottleReasons) -> Verdict {
        let reasons = self.device.throttle_reasons()?;
        let is_idle = self.number(Util).is_ok_and(|load| load < 10.0)
            && by != ThrottleReasons::HW_POWER_BRAKE;
        if is_idle || !reasons.intersects(by) || reasons.intersects(unless) {
            return Ok(None);
        }
        let cause = match self.number(Temp) {
            Ok(celsius) if by == ThrottleReasons::THERMAL => format!("At {celsius:.0} °C, heat"),
            _ if by == ThrottleReasons::THERMAL => "Heat".into(),
            _ if by == ThrottleReasons::HW_POWER_BRAKE => "The power supply's brake".into(),
            _ => "The hardware".into(),
        };
        Ok(Some(format!(
            "{cause} holds it {}.",
            clock_cost(self.device).map_or("back".into(), |cost| format!("at {}", cost.1))
        )))
    }

    pub(super) fn growth(&self, errors: Errors, limit: f64, what: &str) -> Verdict {
        let (growth, span) = self.past.growth(errors).ok_or(Missing::WarmingUp)?;
        let minutes = (span.as_secs_f64() / 60.0).max(1.0);
        Ok((growth / minutes > limit)
            .then(|| format!("It has had {growth} {what} in {}.", human::span(span))))
    }

    pub(super) fn links_down(&self) -> Verdict {
        let down = self.past.links.down(self.now).ok_or(Missing::WarmingUp)?;
        Ok((!down.is_empty())
            .then(|| format!("Links that were up and are down: {}.", down.join(", "))))
    }

    pub(super) fn ports_down(&self) -> Verdict {
        let down = self.ports.down(self.now).ok_or(Missing::WarmingUp)?;
        Ok((!down.is_empty())
            .then(|| format!("Ports that were active and are down: {}.", down.join(", "))))
    }

    /// A link takes a moment to speed up, so the load must have been there before.
    fn is_under_load(&self) -> bool {
        self.past.previous_util >= BUSY_PERCENT
            && self.number(Util).is_ok_and(|load| load >= BUSY_PERCENT)
    }

    pub(super) fn narrow_link(&self) -> Verdict {
        // The best generation is known only where the slot's limits are.
        let (lanes, most) =
            (self.number(PcieWidth)?, self.number(PcieMaxGen).and(self.number(PcieMaxWidth))?);
        // Desktop and laptop GPUs give up lanes while they idle.
        if lanes < most && !self.device.readings.is_set(EccEnabled) && !self.is_under_load() {
            return Err(Missing::WarmingUp);
        }
        Ok((lanes < most)
            .then(|| format!("Its PCIe link has {lanes} lanes, where card and slot allow {most}.")))
    }

    pub(super) fn slow_link(&self) -> Verdict {
        let (generation, best) = (self.number(PcieGen)?, self.number(PcieMaxGen)?);
        if generation < best && !self.is_under_load() {
            return Err(Missing::WarmingUp);
        }
        Ok((generation < best).then(|| {
            format!(
                "Under load its PCIe link is Gen{generation}, where card and slot allow Gen{best}."
            )
        }))
    }

    pub(super) fn near_limit(&self) -> Verdict {
        let sensors: [(_, _, &[_]); 3] = [
            ("chip", Temp, &[TempMaxOperating, TempSlowdown, TempShutdown]),
            ("hotspot", HotspotTemp, &[HotspotTempMax]),
            ("memory", MemoryTemp, &[MemoryTempMax]),
        ];
        let measure = |(name, metric, limits): (_, _, &[_])| {
            Some((
                name,
                self.number(metric).ok()?,
                limits.iter().filter_map(|&limit| self.number(limit).ok()).reduce(f64::min)?,
            ))
        };
        let closest = sensors
            .into_iter()
            .filter_map(measure)
            .min_by(|a, b| (a.2 - a.1).total_cmp(&(b.2 - b.1)));
        let (name, celsius, limit) = closest.ok_or(Missing::Unsupported)?;
        Ok((celsius >= limit - 3.0)
            .then(|| format!("Its {name} is at {celsius:.0} °C, and the limit is {limit:.0} °C.")))
    }
}
