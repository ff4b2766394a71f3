//! Prints the job's faults from one rank. It prints little, because every rank does the same.

use xpulse_ring::{Fault, FaultKind, Status, Uid};

use super::say;

/// Whether the job cannot continue while this fault lasts.
pub(super) fn is_fatal(fault: &Fault) -> bool {
    matches!(fault.kind, FaultKind::Exited | FaultKind::Lost | FaultKind::Isolated)
}

#[derive(Default)]
pub(super) struct FaultPrinter {
    first_cause: Option<(FaultKind, Uid)>,
    has_printed_fatal: bool,
}

impl FaultPrinter {
    /// Prints what has changed. A rank that has been told to end does not print the consequences of
    /// that.
    pub(super) fn print_changes(&mut self, status: &Status, own: &Uid, was_told_to_end: bool) {
        let first = status.first_cause();
        let name = first.map(|fault| (fault.kind, fault.culprit.clone()));
        match (std::mem::replace(&mut self.first_cause, name), first) {
            (before, _) if before == self.first_cause => {}
            (_, Some(fault)) => say(format_args!("[{own}] first cause: {fault}")),
            (_, None) => say(format_args!("[{own}] the fault has cleared")),
        }
        // An old error that did no harm must not hide that a rank is gone.
        let fatal =
            status.faults.iter().find(|it| is_fatal(it) && !(it.is_consequence && was_told_to_end));
        let had_printed_fatal = std::mem::replace(&mut self.has_printed_fatal, fatal.is_some());
        if let Some(fault) = fatal.filter(|fault| !had_printed_fatal && Some(*fault) != first) {
            say(format_args!("[{own}] {}{fault}", if first.is_some() { "then: " } else { "" }));
        }
    }
}
