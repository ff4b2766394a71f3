//! One question that a driver asks a device, and how often it is asked.

use super::batch::Batch;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tier {
    Fast,
    Normal,
    Slow,
    Inventory,
    /// Each time that the device is opened.
    Once,
}

/// One question to a device: a call, or a few that belong together.
pub(crate) struct Probe<T> {
    pub(crate) plan: Plan,
    pub(crate) read: fn(&T, &mut Batch),
    pub(crate) skips_executor: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Plan {
    pub(crate) name: &'static str,
    pub(crate) tier: Tier,
    pub(crate) is_counter: bool,
}

impl<T> Probe<T> {
    pub(crate) const fn new(tier: Tier, name: &'static str, read: fn(&T, &mut Batch)) -> Self {
        Self { plan: Plan { name, tier, is_counter: false }, read, skips_executor: false }
    }

    /// Marks a slower probe that does not call the library, and so keeps off the library's thread.
    pub(crate) const fn without_executor(mut self) -> Self {
        self.skips_executor = true;
        self
    }

    /// Marks a probe that must be read twice to give a rate.
    pub(crate) const fn counter(mut self) -> Self {
        self.plan.is_counter = true;
        self
    }
}
