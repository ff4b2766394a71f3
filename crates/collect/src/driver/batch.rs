//! What one probe has read.

use xpulse_model::catalog::Kind;
use xpulse_model::{
    DeviceMetric, HostMetric, Metric, Missing, MonoTime, Reading, Source, SystemMetric, Value,
};

use crate::clock;
use crate::ipc::{PollKind, PollRequest, Update};

/// A metric that is reported by itself, and not as part of a table's row.
pub(crate) trait ScalarMetric: Metric {
    fn update(self, reading: Reading) -> Update;
}

impl ScalarMetric for DeviceMetric {
    fn update(self, reading: Reading) -> Update {
        Update::Device(self, reading)
    }
}

impl ScalarMetric for SystemMetric {
    fn update(self, reading: Reading) -> Update {
        Update::System(self, reading)
    }
}

impl ScalarMetric for HostMetric {
    fn update(self, reading: Reading) -> Update {
        Update::Host(self, reading)
    }
}

/// How a probe went. If its calls went differently, the variant that is declared last counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Outcome {
    #[default]
    Unsupported,
    Undecided,
    Denied,
    Failed,
    Answered,
    Lost,
}

/// The readings of one run of a probe.
pub(crate) struct Batch {
    source: Source,
    /// The time of all readings but counters, whose rates need a more exact one.
    started: MonoTime,
    /// Whether a probe may wait while the driver measures a rate.
    pub(crate) may_wait: bool,
    /// Whether somebody looks at the values that a summary does not show.
    pub(crate) wants_details: bool,
    pub(crate) updates: Vec<Update>,
    pub(crate) outcome: Outcome,
    pub(crate) reconfigured: bool,
    /// The name of a probe that should run at the next poll.
    pub(crate) stale_probe: Option<&'static str>,
}

impl Batch {
    pub(crate) fn new(source: Source, started: MonoTime, request: &PollRequest) -> Self {
        Self {
            source,
            started,
            may_wait: request.kind != PollKind::WithoutRates,
            wants_details: request.wants_details,
            updates: Vec::new(),
            outcome: Outcome::default(),
            reconfigured: false,
            stale_probe: None,
        }
    }

    /// Makes the named probe run at the next poll, because something that it depends on has changed.
    pub(crate) fn refresh(&mut self, probe: &'static str) {
        self.stale_probe = Some(probe);
    }

    /// Makes this the usual source for the rest of the probe.
    pub(crate) fn read_from(&mut self, source: Source) {
        self.source = source;
    }

    /// Counts the probe as successful, although it reports no value itself.
    pub(crate) fn answered(&mut self) {
        self.outcome = self.outcome.max(Outcome::Answered);
    }

    /// Reports a value from the driver's usual source.
    pub(crate) fn set(
        &mut self,
        metric: impl ScalarMetric,
        value: Result<impl Into<Value>, Missing>,
    ) {
        self.set_from(self.source, metric, value);
    }

    pub(crate) fn set_from(
        &mut self,
        source: Source,
        metric: impl ScalarMetric,
        value: Result<impl Into<Value>, Missing>,
    ) {
        let spec = metric.spec();
        let at =
            if matches!(spec.kind, Kind::Info | Kind::Gauge) { self.started } else { clock::now() };
        let reading = spec.check(value.map(Into::into), source, at);
        self.outcome = self.outcome.max(match reading {
            Err(Missing::Unsupported) => Outcome::Unsupported,
            Err(Missing::Denied) => Outcome::Denied,
            Err(Missing::Error | Missing::TimedOut) => Outcome::Failed,
            Err(Missing::Lost) => Outcome::Lost,
            Ok(_) | Err(Missing::Invalid | Missing::Asleep | Missing::WarmingUp) => {
                Outcome::Answered
            }
        });
        self.updates.push(metric.update(reading));
    }

    /// Reports a value whose absence says nothing about the device's state.
    pub(crate) fn set_aside(
        &mut self,
        source: Source,
        metric: impl ScalarMetric,
        value: Result<impl Into<Value>, Missing>,
    ) {
        let outcome = self.outcome;
        self.set_from(source, metric, value);
        self.outcome = outcome;
    }

    /// Keeps the probe on its tier whatever it has read, but does not count it as a success.
    pub(crate) fn try_again(&mut self) {
        self.outcome = Outcome::Undecided;
    }

    /// Reports a whole list, which replaces the previous one.
    pub(crate) fn list(&mut self, update: Update) {
        self.answered();
        self.updates.push(update);
    }

    /// Says that the device's mode has changed, so that all probes run again.
    pub(crate) fn reconfigured(&mut self) {
        self.reconfigured = true;
    }
}
