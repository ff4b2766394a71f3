//! The screen's cells, and the bytes that turn one screenful into the next.
//!
//! A cell is 8 bytes where ratatui's is 48. A monitor finds the CPU's caches cold at every frame,
//! so with ratatui's buffer, clearing and comparing cells was a seventh of all that xpulse cost.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::hash::{DefaultHasher, Hash, Hasher};

use ratatui_core::layout::{Position, Rect};
use ratatui_core::style::{Color, Modifier, Style};
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

/// The glyph of the cell that a wide character's right half covers.
const COVERED: u32 = 0;
/// Set in a glyph that is the hash of several characters, such as an emoji sequence.
const CLUSTER: u32 = 1 << 31;

/// The terminal's own colour. No palette uses this index.
const DEFAULT: u8 = 0;

/// Moving a line takes about as many bytes as writing this many cells.
const SCROLL_COST: usize = 4;

const ATTRIBUTES: [(Modifier, &str); 3] =
    [(Modifier::BOLD, ";1"), (Modifier::UNDERLINED, ";4"), (Modifier::REVERSED, ";7")];

#[derive(Clone, Copy, Default, PartialEq)]
struct Look {
    ink: u8,
    ground: u8,
    attributes: Modifier,
}

impl Look {
    fn with(self, style: Style) -> Self {
        let index =
            |colour, kept| if let Some(Color::Indexed(index)) = colour { index } else { kept };
        let attributes = self.attributes | style.add_modifier;
        Self { ink: index(style.fg, self.ink), ground: index(style.bg, self.ground), attributes }
    }

    fn write_change(self, from: Self, out: &mut String) {
        if (self.ground, self.attributes) == (from.ground, from.attributes) && self.ink != DEFAULT {
            return out.extend(["\x1b[38;5;", itoa::Buffer::new().format(self.ink), "m"]);
        }
        out.push_str("\x1b[0");
        out.extend(
            ATTRIBUTES
                .iter()
                .filter(|known| self.attributes.contains(known.0))
                .map(|known| known.1),
        );
        for (layer, index) in [(";38;5;", self.ink), (";48;5;", self.ground)] {
            if index != DEFAULT {
                out.extend([layer, itoa::Buffer::new().format(index)]);
            }
        }
        out.push('m');
    }
}

#[derive(Clone, Copy, PartialEq)]
#[repr(align(8))]
struct Cell {
    glyph: u32,
    look: Look,
}

const BLANK: Cell = Cell {
    glyph: ' ' as u32,
    look: Look { ink: DEFAULT, ground: DEFAULT, attributes: Modifier::empty() },
};

/// Whether every terminal gives it one cell: Latin letters, lines, blocks and braille.
fn is_plain(c: char) -> bool {
    matches!(c, ' '..='~' | '\u{ae}'..='\u{2ff}' | '\u{2500}'..='\u{25fc}' | '\u{2800}'..='\u{28ff}')
}

/// The cells that [`Grid::write`] gives a text.
pub(crate) fn width(text: &str) -> usize {
    if text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
        text.len()
    } else if text.chars().all(is_plain) {
        text.chars().count()
    } else {
        text.graphemes(true).map(cluster_width).sum()
    }
}

fn cluster_width(cluster: &str) -> usize {
    if cluster.contains(char::is_control) { 0 } else { cluster.width().min(2) }
}

#[derive(Default)]
pub(crate) struct Grid {
    pub(crate) area: Rect,
    cells: Vec<Cell>,
    clusters: BTreeMap<u32, Box<str>>,
    /// The charts, and how far each has moved.
    pub(crate) scrolling: Vec<(Rect, i64)>,
}

impl Grid {
    pub(crate) fn reset(&mut self, width: u16, height: u16) {
        self.area = Rect::new(0, 0, width, height);
        self.cells.clear();
        self.cells.resize(self.area.area() as usize, BLANK);
        self.clusters.clear();
        self.scrolling.clear();
    }

    fn line(&mut self, y: u16) -> &mut [Cell] {
        let (y, width) = (usize::from(y), usize::from(self.area.width));
        self.cells.get_mut(y * width..(y + 1) * width).unwrap_or_default()
    }

    pub(crate) fn put(&mut self, at: Position, glyph: char, style: Style) {
        set(self.line(at.y), at.x.into(), glyph.into(), style);
    }

    /// Writes as much as fits left of column `end`. Returns the next column, and whether all did.
    pub(crate) fn write(
        &mut self,
        at: Position,
        end: u16,
        text: &str,
        style: Style,
    ) -> (u16, bool) {
        let mut x = at.x;
        if text.chars().all(is_plain) {
            let (line, mut glyphs) = (self.line(at.y), text.chars());
            for (column, glyph) in (at.x..end).zip(&mut glyphs) {
                set(line, column.into(), glyph.into(), style);
                x += 1;
            }
            return (x, glyphs.next().is_none());
        }
        for cluster in text.graphemes(true) {
            let cells = cluster_width(cluster) as u16;
            if x + cells > end {
                return (x, false);
            }
            let glyphs = [self.glyph_of(cluster), COVERED];
            for (column, glyph) in (x..x + cells).zip(glyphs) {
                set(self.line(at.y), column.into(), glyph, style);
            }
            x += cells;
        }
        (x, true)
    }

    fn glyph_of(&mut self, cluster: &str) -> u32 {
        if let Ok(single) = cluster.parse::<char>() {
            return single.into();
        }
        let mut hasher = DefaultHasher::new();
        cluster.hash(&mut hasher);
        let glyph = hasher.finish() as u32 | CLUSTER;
        self.clusters.insert(glyph, cluster.into());
        glyph
    }

    pub(crate) fn paint(&mut self, area: Rect, style: Style) {
        for y in area.top()..area.bottom() {
            let cells = self.line(y).iter_mut().skip(area.x.into()).take(area.width.into());
            cells.for_each(|cell| cell.look = cell.look.with(style));
        }
    }

    pub(crate) fn clear(&mut self, area: Rect) {
        for at in area.intersection(self.area).positions() {
            self.put(at, ' ', Style::new());
            self.line(at.y)[usize::from(at.x)] = BLANK;
        }
    }

    /// Replaces every character outside ASCII by one that takes a single cell.
    pub(crate) fn transliterate(&mut self, nearest: impl Fn(char) -> char) {
        for Cell { glyph, .. } in &mut self.cells {
            *glyph = match char::from_u32(*glyph) {
                Some('\0') => ' ',
                Some(ascii @ ..='~') => ascii,
                other => nearest(other.unwrap_or(char::REPLACEMENT_CHARACTER)),
            }
            .into();
        }
    }

    /// Has the terminal move the charts, which takes a tenth of the bytes that writing them does.
    fn write_scrolls(&self, shown: &mut Self, out: &mut String) {
        let width = usize::from(self.area.width);
        for (&(area, now), (same, before)) in
            self.scrolling.iter().zip(std::mem::take(&mut shown.scrolling))
        {
            let by = usize::try_from(now.saturating_sub(before)).unwrap_or(0);
            if area != same || !(1..area.width.into()).contains(&by) {
                continue;
            }
            let (left, right) = (usize::from(area.left()), usize::from(area.right()));
            for y in usize::from(area.top())..area.bottom().into() {
                let cells = y * width..(y + 1) * width;
                let (new, old) = (&self.cells[cells.clone()][left..right], &mut shown.cells[cells]);
                let differing = |old: &[Cell]| new.iter().zip(old).filter(|(a, b)| a != b).count();
                // Terminals disagree about moving anything else.
                let is_simple = |cell: &Cell| char::from_u32(cell.glyph).is_some_and(is_plain);
                if *new == old[left..right]
                    || differing(&old[left..right])
                        < differing(&old[left + by..right]) + by + SCROLL_COST
                    || !old[left..].iter().all(is_simple)
                {
                    continue;
                }
                old.copy_within(left + by..right, left);
                old[right - by..right].fill(BLANK);
                // Deleting pulls the rest of the line in, and inserting pushes it back.
                _ = write!(
                    out,
                    "\x1b[{};{}H\x1b[{by}P\x1b[{}G\x1b[{by}@",
                    y + 1,
                    left + 1,
                    right - by + 1
                );
            }
        }
    }

    /// Appends what turns `shown`, which has the same size and is of no use afterwards, into this.
    pub(crate) fn write_changes(&self, shown: &mut Self, out: &mut String) {
        self.write_scrolls(shown, out);
        let width = usize::from(self.area.width).max(1);
        let mut pen = Look::default();
        for (y, (line, old)) in self.cells.chunks(width).zip(shown.cells.chunks(width)).enumerate()
        {
            let mut cursor = None::<usize>;
            for (x, cell) in line
                .iter()
                .enumerate()
                .filter(|&(x, cell)| *cell != old[x] && cell.glyph != COVERED)
            {
                let [row, column] = &mut [itoa::Buffer::new(); 2];
                match cursor.map(|at| x - at) {
                    Some(0) => {}
                    Some(gap) => out.extend(["\x1b[", column.format(gap), "C"]),
                    None => {
                        out.extend(["\x1b[", row.format(y + 1), ";", column.format(x + 1), "H"])
                    }
                }
                if cell.look != pen {
                    cell.look.write_change(std::mem::replace(&mut pen, cell.look), out);
                }
                self.write_glyph(cell.glyph, out);
                // Terminals disagree about the width of the rest, so no column may depend on it.
                cursor = char::from_u32(cell.glyph).is_some_and(is_plain).then_some(x + 1);
            }
        }
        if pen != Look::default() {
            out.push_str("\x1b[0m");
        }
    }

    fn write_glyph(&self, glyph: u32, out: &mut String) {
        match char::from_u32(glyph) {
            Some(single) => out.push(single),
            None => out.extend(self.clusters.get(&glyph).map(|cluster| &**cluster)),
        }
    }

    #[cfg(test)]
    pub(crate) fn text(&self) -> String {
        let line = |cells: &[Cell]| {
            let mut line = String::new();
            cells
                .iter()
                .filter(|cell| cell.glyph != COVERED)
                .for_each(|cell| self.write_glyph(cell.glyph, &mut line));
            line.trim_end().to_owned() + "\n"
        };
        self.cells.chunks(self.area.width.max(1).into()).map(line).collect()
    }
}

/// A wide character that loses either half is gone.
fn set(line: &mut [Cell], x: usize, glyph: u32, style: Style) {
    let Some(cell) = line.get_mut(x) else { return };
    let was_covered = cell.glyph == COVERED;
    *cell = Cell { glyph, look: cell.look.with(style) };
    if was_covered {
        line[x - 1].glyph = BLANK.glyph;
    }
    if let Some(next) = line.get_mut(x + 1).filter(|next| next.glyph == COVERED) {
        next.glyph = BLANK.glyph;
    }
}

#[cfg(test)]
mod tests {
    use std::num::NonZero;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_chart_that_moves_is_shown_right_and_not_written_again(
            dots in prop::collection::vec(0x2801u32..0x2900, 60),
            steps in prop::collection::vec(1i64..4, 1..6),
            beside in "(│ ok|│山)",
        ) {
            let mut terminal = vt100::Parser::new(NonZero::new(2).unwrap(), NonZero::new(50).unwrap(), 0);
            let (mut shown, mut position) = (Grid::default(), 0);
            shown.reset(50, 2);
            for step in [0].into_iter().chain(steps) {
                position += step;
                let chart: String = dots[position as usize..][..40].iter().filter_map(|&it| char::from_u32(it)).collect();
                let (mut next, mut bytes) = (Grid::default(), String::new());
                next.reset(50, 2);
                next.write((0, 1).into(), 50, &format!("99%{chart}{beside}"), Style::new());
                next.scrolling.push((Rect::new(3, 1, 40, 1), position));
                next.write_changes(&mut shown, &mut bytes);
                terminal.process(bytes.as_bytes());
                prop_assert_eq!(terminal.screen().contents() + "\n", next.text());
                prop_assert_eq!(bytes.len() < 50, step > 0 && !beside.contains('山'));
                shown = next;
            }
        }

        #[test]
        fn a_terminal_ends_up_showing_each_frame(
            frames in prop::collection::vec(
                prop::collection::vec((0u16..12, 0u16..3, "(a| |■|山|🦀|e\u{301}|\x1b){0,6}", 0u8..3, any::<bool>()), 0..8),
                1..5,
            ),
        ) {
            let mut terminal = vt100::Parser::new(NonZero::new(2).unwrap(), NonZero::new(10).unwrap(), 0);
            let mut shown = Grid::default();
            shown.reset(10, 2);
            for strokes in frames {
                let (mut next, mut bytes) = (Grid::default(), String::new());
                next.reset(10, 2);
                for (x, y, text, ink, bold) in strokes {
                    let style = Style::new().fg(Color::Indexed(ink * 50));
                    next.write((x, y).into(), 10, &text, if bold { style.bold() } else { style });
                }
                next.write_changes(&mut shown, &mut bytes);
                terminal.process(bytes.as_bytes());

                let lines = terminal.screen().rows(0, 10).map(|line| line.trim_end().to_owned() + "\n");
                prop_assert_eq!(lines.collect::<String>(), next.text());
                for (at, cell) in next.area.positions().zip(&next.cells).filter(|(_, cell)| cell.glyph > BLANK.glyph) {
                    let seen = terminal.screen().cell(at.y, at.x).unwrap();
                    let ink = if let vt100::Color::Idx(index) = seen.fgcolor() { index } else { DEFAULT };
                    prop_assert_eq!((ink, seen.bold()), (cell.look.ink, !cell.look.attributes.is_empty()));
                }
                shown = next;
            }
        }
    }
}
