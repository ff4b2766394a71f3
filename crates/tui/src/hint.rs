//! The key hints in the footer.

use crossterm::event::KeyCode;
use unicode_width::UnicodeWidthStr;

#[derive(Clone, Copy)]
pub(crate) struct Hint {
    pub(crate) keys: &'static str,
    pub(crate) label: &'static str,
    pub(crate) click: Option<KeyCode>,
}

impl Hint {
    pub(crate) const fn key(keys: &'static str, label: &'static str, click: KeyCode) -> Self {
        Self { keys, label, click: Some(click) }
    }

    /// A hint for two keys with opposite effects. It cannot be clicked.
    pub(crate) const fn pair(keys: &'static str, label: &'static str) -> Self {
        Self { keys, label, click: None }
    }

    pub(crate) fn width(&self) -> usize {
        self.keys.width() + self.label.width() + 3
    }
}
