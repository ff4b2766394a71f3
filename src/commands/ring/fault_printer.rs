//! What a rank prints of the job's faults: little, since every rank prints it.

use xpulse_ring::{Fault, FaultKind, Status, Uid};

use super::say;

/// Whether the job cannot go on while this stands.
pub(super) fn is_fatal(fault: &Fault) -> bool {
    matches!(fault.kind, FaultKind::Exited | FaultKind::Lost | FaultKind::Isolated)
}

#[derive(Default)]
pub(super) struct FaultPrinter {
    first_cause: Option<(FaultKind, Uid)>,
    has_told_of_the_end: bool,
}

impl FaultPrinter {
    /// Prints what has changed. A rank that was `dismissed` knows that the job is being ended.
    pub(super) fn tell(&mut self, status: &Status, own: &Uid, is_dismissed: bool) {
        let first = status.first_cause();
        let name = first.map(|fault| (fault.kind, fault.culprit.clone()));
        match (std::mem::replace(&mut self.first_cause, name), first) {
            (before, _) if before == self.first_cause => {}
            (_, Some(fault)) => say(format_args!("[{own}] first cause: {fault}")),
            (_, None) => say(format_args!("[{own}] the fault has cleared")),
        }
        // An old error that did no harm must not hide that a rank is gone.
        let fatal =
            status.faults.iter().find(|it| is_fatal(it) && !(it.is_consequence && is_dismissed));
        let was_told = std::mem::replace(&mut self.has_told_of_the_end, fatal.is_some());
        if let Some(fault) = fatal.filter(|fault| !was_told && Some(*fault) != first) {
            say(format_args!("[{own}] {}{fault}", if first.is_some() { "then: " } else { "" }));
        }
    }
}
