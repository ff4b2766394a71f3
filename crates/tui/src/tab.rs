//! The tabs of the screen. Each shows one view.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tab {
    Overview,
    Device,
    Processes,
    Jobs,
    Links,
    Health,
    Host,
    Fleet,
}

impl Tab {
    pub(crate) const ALL: [Self; 8] = [
        Self::Overview,
        Self::Device,
        Self::Processes,
        Self::Jobs,
        Self::Links,
        Self::Health,
        Self::Host,
        Self::Fleet,
    ];
}
