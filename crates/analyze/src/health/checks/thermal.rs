//! The rules about heat, and about the hardware's other reasons to slow a device.

use xpulse_model::DeviceMetric::{self, *};
use xpulse_model::{Accelerator, Missing, ThrottleReasons};

use super::{DeviceFacts, Verdict};

const NEAR_LIMIT_C: f64 = 3.0;

const SENSORS: [(&str, DeviceMetric, &[DeviceMetric]); 3] = [
    ("chip", Temp, &[TempMaxOperating, TempSlowdown, TempShutdown]),
    ("hotspot", HotspotTemp, &[HotspotTempMax]),
    ("memory", MemoryTemp, &[MemoryTempMax]),
];

struct Sensor {
    name: &'static str,
    celsius: f64,
    limit: Option<f64>,
}

/// How far the clock is below its maximum, as a percentage and as the end of a sentence.
pub(crate) fn clock_cost(device: &Accelerator) -> Option<(f64, String)> {
    let [clock, highest] =
        [ClockCore, ClockCoreMax].map(|metric| device.readings.number(metric).ok());
    let (clock, highest) = clock.zip(highest).filter(|(clock, highest)| clock < highest)?;
    let percent = 100.0 * (1.0 - clock / highest);
    Some((percent, format!("{clock:.0} of {highest:.0} MHz, which is {percent:.0}% slower")))
}

impl DeviceFacts<'_> {
    /// The sensor that is closest to its limit, or else the first one.
    fn hottest_sensor(&self) -> Option<Sensor> {
        let read = |(name, metric, limits): (_, _, &[DeviceMetric])| {
            let celsius = self.number(metric).ok()?;
            let by_headroom =
                self.number(TempHeadroom).ok().filter(|_| metric == Temp).map(|it| celsius + it);
            let limits = limits.iter().filter_map(|&it| self.number(it).ok()).chain(by_headroom);
            Some(Sensor { name, celsius, limit: limits.reduce(f64::min) })
        };
        let headroom = |it: &Sensor| it.limit.map_or(f64::INFINITY, |limit| limit - it.celsius);
        SENSORS.into_iter().filter_map(read).min_by(|a, b| headroom(a).total_cmp(&headroom(b)))
    }

    /// An idle GPU sets these bits while it changes its clock.
    pub(in crate::health) fn slowed(
        &self,
        by: ThrottleReasons,
        unless: ThrottleReasons,
    ) -> Verdict {
        let reasons = self.device.slowdown_reasons()?;
        let is_idle = self.number(Util).is_ok_and(|load| load < 10.0)
            && by != ThrottleReasons::HW_POWER_BRAKE;
        if is_idle || !reasons.intersects(by) || reasons.intersects(unless) {
            return Ok(None);
        }
        let cause = match (by, self.hottest_sensor()) {
            (ThrottleReasons::THERMAL, Some(Sensor { name, celsius, .. })) => {
                format!("The {name} is at {celsius:.0} °C, and heat")
            }
            (ThrottleReasons::THERMAL, None) => "Heat".into(),
            (ThrottleReasons::HW_POWER_BRAKE, _) => "The power supply's brake".into(),
            _ => "The hardware".into(),
        };
        Ok(Some(match clock_cost(self.device) {
            Some((_, clock)) => format!("{cause} holds the clock at {clock}."),
            None => format!("{cause} is slowing the device."),
        }))
    }

    pub(in crate::health) fn near_limit(&self) -> Verdict {
        let Some(Sensor { name, celsius, limit: Some(limit) }) = self.hottest_sensor() else {
            return Err(Missing::Unsupported);
        };
        Ok((celsius >= limit - NEAR_LIMIT_C)
            .then(|| format!("The {name} is at {celsius:.0} °C, and its limit is {limit:.0} °C.")))
    }
}
