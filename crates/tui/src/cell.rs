//! A screen cell, packed into 64 bits.
//!
//! A cell takes 8 bytes, whereas ratatui's takes 48. The size matters because a monitor draws so
//! rarely that the CPU's caches are cold for every frame.

use ratatui_core::style::{Color, Modifier, Style};

/// The terminal's default colour. No palette uses this index.
pub(crate) const DEFAULT: u8 = 0;

const ATTRIBUTES: [(Modifier, &str); 3] =
    [(Modifier::BOLD, ";1"), (Modifier::UNDERLINED, ";4"), (Modifier::REVERSED, ";7")];

/// From the lowest byte up: the foreground colour, the background colour and two attribute bytes.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct CellStyle(u32);

impl CellStyle {
    pub(crate) fn foreground(self) -> u8 {
        self.0 as u8
    }

    fn background(self) -> u8 {
        (self.0 >> 8) as u8
    }

    pub(crate) fn attributes(self) -> Modifier {
        Modifier::from_bits_retain((self.0 >> 16) as u16)
    }

    pub(crate) fn write_change(self, from: Self, out: &mut String) {
        if (self.background(), self.attributes()) == (from.background(), from.attributes())
            && self.foreground() != DEFAULT
        {
            return out.extend(["\x1b[38;5;", itoa::Buffer::new().format(self.foreground()), "m"]);
        }
        out.push_str("\x1b[0");
        let attributes = ATTRIBUTES.iter().filter(|known| self.attributes().contains(known.0));
        out.extend(attributes.map(|known| known.1));
        for (layer, index) in [(";38;5;", self.foreground()), (";48;5;", self.background())] {
            if index != DEFAULT {
                out.extend([layer, itoa::Buffer::new().format(index)]);
            }
        }
        out.push('m');
    }
}

/// A style as bit masks, which are quick to apply to many cells. Whatever the style does not set
/// stays unchanged.
#[derive(Clone, Copy)]
pub(crate) struct StylePatch {
    cleared: u32,
    added: u32,
}

impl From<Style> for StylePatch {
    fn from(style: Style) -> Self {
        let mut patch = Self { cleared: 0, added: u32::from(style.add_modifier.bits()) << 16 };
        for (colour, shift) in [(style.fg, 0), (style.bg, 8)] {
            if let Some(Color::Indexed(index)) = colour {
                patch.cleared |= 0xff << shift;
                patch.added |= u32::from(index) << shift;
            }
        }
        patch
    }
}

/// The glyph is in the low 32 bits, and its [`CellStyle`] is in the high 32 bits.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Cell(u64);

impl Cell {
    pub(crate) const BLANK: Self = Self(' ' as u64);

    fn new(glyph: u32, style: CellStyle) -> Self {
        Self(u64::from(style.0) << 32 | u64::from(glyph))
    }

    pub(crate) fn glyph(self) -> u32 {
        self.0 as u32
    }

    pub(crate) fn style(self) -> CellStyle {
        CellStyle((self.0 >> 32) as u32)
    }

    pub(crate) fn set_glyph(&mut self, glyph: u32) {
        *self = Self::new(glyph, self.style());
    }

    pub(crate) fn draw(&mut self, glyph: u32, patch: StylePatch) {
        *self = Self::new(glyph, CellStyle(self.style().0 & !patch.cleared | patch.added));
    }

    /// Unlike `==`, this has no early exit, so the compiler can vectorize it.
    pub(crate) fn are_same(new: &[Self], old: &[Self]) -> bool {
        new.iter().zip(old).fold(0, |bits, (new, old)| bits | (new.0 ^ old.0)) == 0
    }
}
