//! The key hints in the footer.

use crossterm::event::KeyCode;
use unicode_width::UnicodeWidthStr;

#[derive(Clone, Copy)]
pub(crate) struct Hint {
    pub(crate) keys: &'static str,
    pub(crate) does: &'static str,
    pub(crate) click: Option<KeyCode>,
}

impl Hint {
    pub(crate) const fn key(keys: &'static str, does: &'static str, click: KeyCode) -> Self {
        Self { keys, does, click: Some(click) }
    }

    /// Two keys with opposite effects, which a click cannot stand for.
    pub(crate) const fn pair(keys: &'static str, does: &'static str) -> Self {
        Self { keys, does, click: None }
    }

    pub(crate) fn width(&self) -> usize {
        self.keys.width() + self.does.width() + 3
    }
}
