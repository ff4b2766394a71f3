//! The rules about a device's error counters and its records of bad memory.

use jiff::SignedDuration;
use xpulse_model::DeviceMetric::{self, *};
use xpulse_model::{LoggedFault, Metric, Missing, human};

use super::{DeviceFacts, Verdict, counted, either};
use crate::health::device_state::{ConditionState, failing_counter};
use crate::health::error_rates::ErrorCategory;

/// Healthy counters can be late or fail briefly while a driver starts, or after xpulse was suspended.
const MAX_INTERRUPTION: SignedDuration = SignedDuration::from_secs(10);

/// A GPU can retire 64 pages, and NVIDIA replaces it from 60.
const MAX_RETIRED_PAGES: f64 = 60.0;

impl DeviceFacts<'_> {
    /// Gives the evidence of the first flag that is set.
    pub(in crate::health) fn flags(&self, flags: &[(DeviceMetric, &str)]) -> Verdict {
        let readings = &self.device.readings;
        if let Some((_, evidence)) = flags.iter().find(|it| readings.is_set(it.0)) {
            return Ok(Some((*evidence).into()));
        }
        // A flag whose call fails may still be set, so the others do not show that all is well.
        let values = || flags.iter().map(|it| readings.value(it.0));
        let failed = values().find(|it| matches!(it, Err(Missing::Error | Missing::TimedOut)));
        failed.unwrap_or_else(|| values().fold(Err(Missing::Unsupported), either)).map(|_| None)
    }

    pub(in crate::health) fn count(&self, metric: DeviceMetric, noun: &str) -> Verdict {
        let count = self.number(metric)?;
        Ok((count > 0.0).then(|| format!("The device has had {}.", counted(count, noun))))
    }

    pub(in crate::health) fn unrepairable(&self) -> Verdict {
        if let Ok(Some(evidence)) = self.logged(LoggedFault::Permanent) {
            return Ok(Some(evidence));
        }
        self.flags(&[
            (MemoryUnrepairable, "The device has bad memory that no spare part can replace."),
            (
                SramThresholdExceeded,
                "The device's SRAM has had more errors than the vendor allows.",
            ),
        ])
    }

    pub(in crate::health) fn spares_exhausted(&self) -> Verdict {
        let retired = self.number(RetiredSbe).and_then(|it| Ok(it + self.number(RetiredDbe)?));
        match (self.number(RemapBanksExhausted), retired) {
            (Ok(banks), _) if banks > 0.0 => Ok(Some(format!(
                "The GPU has no spare row left in {}.",
                counted(banks, "memory bank")
            ))),
            (_, Ok(pages)) if pages >= MAX_RETIRED_PAGES => Ok(Some(format!(
                "The GPU has retired {pages} memory pages, and can retire at most 64."
            ))),
            (banks, retired) => either(banks, retired).map(|_| None),
        }
    }

    pub(in crate::health) fn uncorrected(&self, contained: bool) -> Verdict {
        let count = either(self.number(RasUncorrected), self.number(EccUncorrectedVolatile))?;
        let saw = |code| self.faults().any(|it| it.xid() == Some(code));
        let applies = count > 0.0 && contained == (saw(94) && !saw(95));
        Ok(applies.then(|| {
            let errors = counted(count, "uncorrectable error");
            format!("The device has had {errors} since the driver was loaded.")
        }))
    }

    /// Draining the traffic between GPUs is the only action that needs no reset.
    pub(in crate::health) fn recovery(&self, needs_reset: bool) -> Verdict {
        let action = self.text(RecoveryAction)?;
        let applies = action != "none" && needs_reset == (action != "drain_p2p");
        Ok(applies.then(|| format!("The driver asks for the recovery action {action}.")))
    }

    pub(in crate::health) fn vendor(&self, bad: &[&str]) -> Verdict {
        let verdict = self.text(VendorHealth)?;
        Ok(bad.contains(&verdict).then(|| {
            let codes = human::metric(&self.device.readings, ErrorCodes);
            format!("The driver reports the chip's health as {verdict}. Error codes: {codes}.")
        }))
    }

    pub(in crate::health) fn stuck_counters(&self) -> Verdict {
        self.device.state.absence().map_or(Ok(()), Err)?;
        let since = self.state.counters_late_since;
        Ok(since.filter(|&since| self.now.duration_since(since) >= MAX_INTERRUPTION).map(|since| {
            let age = human::age(since, self.now);
            format!("Reading the device's error counters has timed out for {age}.")
        }))
    }

    pub(in crate::health) fn failing_counters(&self) -> Verdict {
        self.device.state.absence().map_or(Ok(()), Err)?;
        let has_lasted = match self.state.counters_failing {
            ConditionState::NotYetSeen | ConditionState::No => false,
            ConditionState::FromTheStart(_) => true,
            ConditionState::Since(since) => self.now.duration_since(since) >= MAX_INTERRUPTION,
        };
        let metric = failing_counter(self.device).filter(|_| has_lasted);
        Ok(metric
            .map(|it| format!("The driver returns an error when asked for {}.", it.spec().key)))
    }

    pub(in crate::health) fn growth(
        &self,
        errors: ErrorCategory,
        limit_per_minute: f64,
        what: &str,
    ) -> Verdict {
        let (growth, span) = self.state.rates.growth(errors).ok_or(Missing::WarmingUp)?;
        let minutes = (span.as_secs_f64() / 60.0).max(1.0);
        Ok((growth / minutes > limit_per_minute)
            .then(|| format!("The device has had {growth} {what} in {}.", human::span(span))))
    }
}
