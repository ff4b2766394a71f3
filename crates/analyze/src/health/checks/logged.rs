//! The rules about a device's state, and about the faults that its driver has reported.

use jiff::SignedDuration;
use xpulse_model::DeviceMetric::RecoveryAction;
use xpulse_model::{LoggedFault, Missing, Severity, State, Unavailability, Xid};

use super::{DeviceFacts, Verdict};
use crate::health::device_state::has_started;
use crate::health::fault_log::{Fault, FaultKind};

/// How long a fault that needs no reset stays a warning.
const WARNING_TIME: SignedDuration = SignedDuration::from_hours(1);

/// A reset that works is over well within this time.
const MAX_RESET_TIME: SignedDuration = SignedDuration::from_mins(5);

impl<'a> DeviceFacts<'a> {
    pub(in crate::health) fn faults(&self) -> impl Iterator<Item = &'a Fault> + use<'a> {
        // A card that is starting cannot be judged yet. A card that was passed to a virtual machine
        // was reset when it was handed over.
        let is_judged = self.device.state != State::Starting
            && self.device.unavailability != Some(Unavailability::OtherDriver);
        self.state.faults.open(has_started(self.device)).filter(move |_| is_judged)
    }

    /// The earliest Xid of this severity. Later ones are usually its consequences.
    pub(in crate::health) fn first_xid(&self, severity: Severity) -> Option<&'a Fault> {
        let needs_no_recovery = self.text(RecoveryAction) == Ok("none");
        self.faults().find(|fault| match fault.xid() {
            None => false,
            Some(Xid::CONTEXT_SWITCH_TIMEOUT) if needs_no_recovery => false,
            Some(_) => {
                fault.severity == severity
                    && (severity == Severity::Critical || fault.age(self.now) < WARNING_TIME)
            }
        })
    }

    pub(super) fn first_logged(&self, kind: LoggedFault) -> Option<&'a Fault> {
        self.faults().find(|it| it.kind == FaultKind::Logged(kind))
    }

    /// Without the log, finding no fault proves nothing.
    fn logged_verdict(&self, evidence: Option<String>) -> Verdict {
        if evidence.is_some() || self.node.sees_log { Ok(evidence) } else { Err(Missing::Denied) }
    }

    pub(in crate::health) fn is_in_state(&self, state: State) -> Verdict {
        if !self.device.state.is_fault() {
            return self.device.state.absence().map_or(Ok(None), Err);
        }
        let fault = self.first_xid(Severity::Critical).or(self.first_logged(LoggedFault::Failed));
        let detail = self.device.state_detail.as_deref().unwrap_or_default();
        let evidence = || fault.map_or(detail.into(), |it| it.describe(self.now));
        Ok((self.device.state == state).then(evidence))
    }

    pub(in crate::health) fn xid(&self, severity: Severity) -> Verdict {
        self.logged_verdict(self.first_xid(severity).map(|first| {
            let later = self.faults().skip_while(|it| !std::ptr::eq(*it, first)).skip(1);
            let mut later: Vec<_> = later
                .filter_map(|it| Some(format!("{} × Xid {}", it.count(), it.xid()?)))
                .take(4)
                .collect();
            later.dedup();
            match later.join(", ") {
                later if later.is_empty() => first.describe(self.now),
                later => format!("{} The driver then logged {later}.", first.describe(self.now)),
            }
        }))
    }

    pub(in crate::health) fn start_failed(&self) -> Verdict {
        if has_started(self.device) {
            return Ok(None);
        }
        self.logged(LoggedFault::StartFailed)
    }

    pub(in crate::health) fn driver_error(&self) -> Verdict {
        let is_stuck =
            |it: &&Fault| it.kind == FaultKind::ResetBegun && it.age(self.now) > MAX_RESET_TIME;
        let fault = self.first_logged(LoggedFault::Failed).or(self.faults().find(is_stuck));
        self.logged_verdict(fault.map(|it| it.describe(self.now)))
    }

    pub(in crate::health) fn logged(&self, kind: LoggedFault) -> Verdict {
        let is_current = |it: &&Fault| kind != LoggedFault::Hang || it.age(self.now) < WARNING_TIME;
        self.logged_verdict(
            self.first_logged(kind).filter(is_current).map(|it| it.describe(self.now)),
        )
    }

    /// A spare or integrated GPU is often left without a driver on purpose. One of several cards
    /// of the same model rarely is.
    pub(in crate::health) fn no_driver(&self) -> Verdict {
        if !self.is_unbound() {
            return Ok(None);
        }
        let twin = self.peers().find(|it| it.device.state == State::Ok);
        Ok(twin.map(|it| {
            format!(
                "No driver is bound to the card, although {} is of the same model and works.",
                it.device.title()
            )
        }))
    }

    /// Whether the card has no driver, and the log does not say why.
    pub(super) fn is_unbound(&self) -> bool {
        self.device.unavailability == Some(Unavailability::NoDriver)
            && self.first_logged(LoggedFault::StartFailed).is_none()
            && self.state.faults.acknowledged.time().is_none()
    }
}
