//! Warnings that the commands which read history share.

use std::sync::Once;

use xpulse_model::history::HistoryRange;
use xpulse_monitor::{Config, Filter, HistorySource, incomplete_notes};

use crate::messages::warn;

/// Says what is missing from a result, and where else to look for it.
pub(super) fn warn_of_gaps(history: &HistorySource, config: &Config, range: &HistoryRange) {
    incomplete_notes(range, &config.filter).for_each(warn);
    history.other_location_notes(config, range).iter().for_each(warn);
}

/// Says why `--user` matches nothing. It does so only once, although a report may read many nodes.
pub(super) fn warn_of_hidden_users(filter: &Filter, range: &HistoryRange) {
    static WARNING: Once = Once::new();
    if let Some(warning) =
        filter.hidden_users_warning(range.holdings.iter().map(|span| &span.process))
    {
        WARNING.call_once(|| warn(warning));
    }
}
