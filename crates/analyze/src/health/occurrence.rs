//! When something last happened, in a form that survives a change of the clock.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use xpulse_model::Event;

/// The last time that something happened, or never.
///
/// Two lines of the kernel log are ordered by their positions in it, which are exact. Anything else
/// is ordered by the wall clock. The last occurrence of each sort is kept, because the two orders
/// cannot be merged into one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct LastOccurrence {
    logged: Option<(u64, Timestamp)>,
    unlogged: Option<Timestamp>,
}

impl LastOccurrence {
    pub(super) fn new(time: Timestamp, log_position: Option<u64>) -> Self {
        match log_position {
            Some(position) => Self { logged: Some((position, time)), unlogged: None },
            None => Self { logged: None, unlogged: Some(time) },
        }
    }

    pub(super) fn of(event: &Event) -> Self {
        Self::new(event.time, event.log_position())
    }

    pub(super) fn merge(&mut self, other: Self) {
        self.logged = self.logged.max(other.logged);
        self.unlogged = self.unlogged.max(other.unlogged);
    }

    pub(super) fn time(self) -> Option<Timestamp> {
        self.logged.map(|it| it.1).max(self.unlogged)
    }

    pub(super) fn is_logged(self) -> bool {
        self.logged.is_some()
    }

    /// Whether this has happened since `other` last did.
    pub(super) fn is_after(self, other: Self) -> bool {
        let logged_is_later = self.logged.is_some_and(|(position, time)| {
            Some(position) > other.logged.map(|it| it.0) && Some(time) > other.unlogged
        });
        logged_is_later || self.unlogged > other.time()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64, log_position: Option<u64>) -> LastOccurrence {
        LastOccurrence::new(Timestamp::from_second(second).unwrap(), log_position)
    }

    #[test]
    fn the_log_orders_its_own_lines_even_if_the_clock_was_set_back() {
        assert!(at(10, Some(2)).is_after(at(500, Some(1))));
        assert!(!at(500, Some(1)).is_after(at(10, Some(2))));
        assert!(!at(11, Some(2)).is_after(at(10, Some(2))));
    }

    #[test]
    fn a_later_reset_outside_the_log_is_not_hidden_by_an_earlier_one_in_it() {
        let mut resets = at(10, Some(1));
        resets.merge(at(30, None));
        assert!(!at(20, Some(2)).is_after(resets));
        assert!(at(40, Some(3)).is_after(resets));
        assert!(at(40, None).is_after(resets));
        assert!(!LastOccurrence::default().is_after(LastOccurrence::default()));
    }
}
