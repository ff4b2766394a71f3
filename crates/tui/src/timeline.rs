//! A bounded list of the most recent events.

use std::collections::VecDeque;

use xpulse_model::{Event, Severity};

const MAX_EVENTS: usize = 500;

#[derive(Clone, Default)]
pub(crate) struct Timeline(VecDeque<Event>);

impl Timeline {
    pub(crate) fn record(&mut self, events: &[Event]) {
        for event in events {
            match self.0.back_mut() {
                Some(last) if last.message == event.message => {
                    let count = last.count().saturating_add(event.count());
                    last.attrs.insert("count".into(), count.to_string());
                    last.time = event.time;
                }
                _ => self.0.push_back(event.clone()),
            }
            // Drop routine events first, so that they cannot push a fault out of the list.
            if self.0.len() > MAX_EVENTS {
                let routine =
                    self.0.iter().take(MAX_EVENTS / 2).position(|it| it.severity == Severity::Info);
                self.0.remove(routine.unwrap_or(0));
            }
        }
    }

    /// The oldest first.
    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = &Event> {
        self.0.iter()
    }
}
