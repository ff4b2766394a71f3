//! A device that its library would not read, and when to ask for it again.

use std::time::Duration;

use xpulse_model::{Missing, MonoTime, State};

use crate::clock;
use crate::ipc::DeviceError;

pub(crate) struct Retry {
    period: Duration,
    failure: Option<(Missing, MonoTime)>,
}

impl Retry {
    pub(crate) fn every(period: Duration) -> Self {
        Self { period, failure: None }
    }

    pub(crate) fn is_due(&self) -> bool {
        self.failure.is_none_or(|(_, at)| clock::now().since(at) >= self.period)
    }

    pub(crate) fn note(&mut self, reason: Missing) -> DeviceError {
        self.failure = Some((reason, clock::now()));
        failing(reason)
    }

    pub(crate) fn trouble(&self) -> DeviceError {
        failing(self.failure.map_or(Missing::Error, |(reason, _)| reason))
    }
}

pub(super) fn failing(reason: Missing) -> DeviceError {
    let (state, detail) = match reason {
        Missing::Denied => (State::Inaccessible, "This user, job or container may not open it."),
        Missing::Lost => (State::Lost, "Its driver says it is lost. Look in dmesg, then reboot."),
        _ => (State::Lost, "Its driver gives only errors. Look in dmesg, then reset it."),
    };
    DeviceError::new(state, detail)
}
