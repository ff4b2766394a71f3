//! The frame buffer, and the escape sequences that turn one frame into the next.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::hash::{DefaultHasher, Hash, Hasher};

use ratatui_core::layout::{Position, Rect};
use ratatui_core::style::Style;
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use crate::cell::{Cell, CellStyle, StylePatch};

/// The glyph of the cell that a wide character's right half covers.
const COVERED: u32 = 0;
/// Set in a glyph that is the hash of several characters, such as an emoji sequence.
const CLUSTER: u32 = 1 << 31;

/// Moving a line takes about as many bytes as writing this many cells.
const SCROLL_COST: usize = 4;

/// Whether every terminal gives it one cell: Latin letters, lines, blocks and braille.
fn is_plain(c: char) -> bool {
    matches!(c, ' '..='~' | '\u{ae}'..='\u{2ff}' | '\u{2500}'..='\u{25fc}' | '\u{2800}'..='\u{28ff}')
}

/// Whether the character is a one-cell grapheme by itself, so that no Unicode lookup is needed.
fn is_single(c: char) -> bool {
    is_plain(c) || matches!(c, '←'..='↓')
}

fn is_printable_ascii(text: &str) -> bool {
    text.bytes().all(|byte| (b' '..=b'~').contains(&byte))
}

/// The number of cells that [`Grid::write`] uses for a text.
pub(crate) fn width(text: &str) -> usize {
    if is_printable_ascii(text) {
        text.len()
    } else if text.chars().all(is_single) {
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
    /// The area and scroll position of each chart.
    pub(crate) scrolling: Vec<(Rect, i64)>,
}

impl Grid {
    pub(crate) fn reset(&mut self, width: u16, height: u16) {
        self.area = Rect::new(0, 0, width, height);
        self.cells.clear();
        self.cells.resize(self.area.area() as usize, Cell::BLANK);
        self.clusters.clear();
        self.scrolling.clear();
    }

    fn line(&mut self, y: u16) -> &mut [Cell] {
        let y = usize::from(y);
        let width = usize::from(self.area.width);
        self.cells.get_mut(y * width..(y + 1) * width).unwrap_or_default()
    }

    /// Draws glyphs that take a cell each, left of column `end`. Returns the next column.
    pub(crate) fn run(
        &mut self,
        at: Position,
        end: u16,
        glyphs: impl Iterator<Item = u32>,
        patch: StylePatch,
    ) -> u16 {
        let line = self.line(at.y);
        let start = usize::from(at.x);
        let is_covered =
            |line: &[Cell], x: usize| line.get(x).is_some_and(|it| it.glyph() == COVERED);
        let was_covered = is_covered(line, start);
        let mut next = start;
        for (cell, glyph) in line.iter_mut().take(end.into()).skip(start).zip(glyphs) {
            cell.draw(glyph, patch);
            next += 1;
        }
        // If either half of a wide character is overwritten, blank the other half.
        if next > start && was_covered {
            line[start - 1].set_glyph(Cell::BLANK.glyph());
        }
        if next > start && is_covered(line, next) {
            line[next].set_glyph(Cell::BLANK.glyph());
        }
        next as u16
    }

    pub(crate) fn put(&mut self, at: Position, glyph: char, patch: StylePatch) {
        self.run(at, at.x.saturating_add(1), std::iter::once(glyph.into()), patch);
    }

    /// Writes as much as fits left of column `end`. Returns the next column, and whether the whole
    /// text fitted.
    pub(crate) fn write(
        &mut self,
        at: Position,
        end: u16,
        text: &str,
        patch: StylePatch,
    ) -> (u16, bool) {
        if is_printable_ascii(text) {
            let next = self.run(at, end, text.bytes().map(u32::from), patch);
            return (next, usize::from(next - at.x) == text.len());
        }
        if text.chars().all(is_single) {
            let mut glyphs = text.chars().map(u32::from);
            return (self.run(at, end, &mut glyphs, patch), glyphs.next().is_none());
        }
        let mut x = at.x;
        for cluster in text.graphemes(true) {
            let cells = cluster_width(cluster) as u16;
            if x + cells > end {
                return (x, false);
            }
            let glyphs = [self.glyph_of(cluster), COVERED];
            x = self.run((x, at.y).into(), x + cells, glyphs.into_iter(), patch);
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

    pub(crate) fn paint(&mut self, area: Rect, patch: StylePatch) {
        for y in area.top()..area.bottom() {
            let cells = self.line(y).iter_mut().skip(area.x.into()).take(area.width.into());
            cells.for_each(|cell| cell.draw(cell.glyph(), patch));
        }
    }

    pub(crate) fn clear(&mut self, area: Rect) {
        for at in area.intersection(self.area).positions() {
            self.put(at, ' ', Style::new().into());
            self.line(at.y)[usize::from(at.x)] = Cell::BLANK;
        }
    }

    /// Replaces every character outside ASCII by one that takes a single cell.
    pub(crate) fn transliterate(&mut self, nearest: impl Fn(char) -> char) {
        for cell in &mut self.cells {
            let ascii = match char::from_u32(cell.glyph()) {
                Some('\0') => ' ',
                Some(ascii @ ..='~') => ascii,
                other => nearest(other.unwrap_or(char::REPLACEMENT_CHARACTER)),
            };
            cell.set_glyph(ascii.into());
        }
    }

    /// Makes the terminal scroll the charts, which takes about a tenth of the bytes of redrawing
    /// them.
    fn write_scrolls(&self, shown: &mut Self, out: &mut String) {
        let width = usize::from(self.area.width);
        for (&(area, now), (same, before)) in
            self.scrolling.iter().zip(std::mem::take(&mut shown.scrolling))
        {
            let by = usize::try_from(now.saturating_sub(before)).unwrap_or(0);
            if area != same || !(1..area.width.into()).contains(&by) {
                continue;
            }
            let left = usize::from(area.left());
            let right = usize::from(area.right());
            for y in usize::from(area.top())..area.bottom().into() {
                let cells = y * width..(y + 1) * width;
                let new = &self.cells[cells.clone()][left..right];
                let old = &mut shown.cells[cells];
                let differing = |old: &[Cell]| new.iter().zip(old).filter(|(a, b)| a != b).count();
                // Terminals differ in how they scroll wide and combined characters.
                let is_simple = |cell: &Cell| char::from_u32(cell.glyph()).is_some_and(is_plain);
                if Cell::are_same(new, &old[left..right])
                    || differing(&old[left..right])
                        < differing(&old[left + by..right]) + by + SCROLL_COST
                    || !old[left..].iter().all(is_simple)
                {
                    continue;
                }
                old.copy_within(left + by..right, left);
                old[right - by..right].fill(Cell::BLANK);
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

    /// Appends the output that turns `shown` into this grid. `shown` must have the same size, and
    /// its content is unspecified afterwards.
    pub(crate) fn write_changes(&self, shown: &mut Self, out: &mut String) {
        self.write_scrolls(shown, out);
        let width = usize::from(self.area.width).max(1);
        let mut current_style = CellStyle::default();
        for (y, (line, old)) in self.cells.chunks(width).zip(shown.cells.chunks(width)).enumerate()
        {
            if Cell::are_same(line, old) {
                continue;
            }
            let mut cursor = None::<usize>;
            let cells = line.iter().zip(old).enumerate();
            for (x, (cell, _)) in
                cells.filter(|(_, (new, old))| new != old && new.glyph() != COVERED)
            {
                let [row, column] = &mut [itoa::Buffer::new(); 2];
                match cursor.map(|at| x - at) {
                    Some(0) => {}
                    Some(gap) => out.extend(["\x1b[", column.format(gap), "C"]),
                    None => {
                        out.extend(["\x1b[", row.format(y + 1), ";", column.format(x + 1), "H"])
                    }
                }
                if cell.style() != current_style {
                    cell.style()
                        .write_change(std::mem::replace(&mut current_style, cell.style()), out);
                }
                self.write_glyph(cell.glyph(), out);
                // Terminals differ in the width of other glyphs, so position the cursor absolutely
                // after one.
                cursor = char::from_u32(cell.glyph()).is_some_and(is_plain).then_some(x + 1);
            }
        }
        if current_style != CellStyle::default() {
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
                .filter(|cell| cell.glyph() != COVERED)
                .for_each(|cell| self.write_glyph(cell.glyph(), &mut line));
            line.trim_end().to_owned() + "\n"
        };
        self.cells.chunks(self.area.width.max(1).into()).map(line).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::num::NonZero;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use ratatui_core::style::Color;

    use super::*;
    use crate::cell::DEFAULT;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_chart_that_moves_is_shown_right_and_not_written_again(
            dots in prop::collection::vec(0x2801u32..0x2900, 60),
            steps in prop::collection::vec(1i64..4, 1..6),
            beside in "(│ ok|│山)",
        ) {
            let mut terminal = vt100::Parser::new(NonZero::new(2).unwrap(), NonZero::new(50).unwrap(), 0);
            let mut shown = Grid::default();
            let mut position = 0;
            shown.reset(50, 2);
            for step in [0].into_iter().chain(steps) {
                position += step;
                let chart: String = dots[position as usize..][..40].iter().filter_map(|&it| char::from_u32(it)).collect();
                let mut next = Grid::default();
                let mut bytes = String::new();
                next.reset(50, 2);
                next.write((0, 1).into(), 50, &format!("99%{chart}{beside}"), Style::new().into());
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
                prop::collection::vec((0u16..12, 0u16..3, "(a| |■|↓|山|🦀|e\u{301}|\x1b){0,6}", 0u8..3, any::<bool>()), 0..8),
                1..5,
            ),
        ) {
            let mut terminal = vt100::Parser::new(NonZero::new(2).unwrap(), NonZero::new(10).unwrap(), 0);
            let mut shown = Grid::default();
            shown.reset(10, 2);
            for strokes in frames {
                let mut next = Grid::default();
                let mut bytes = String::new();
                next.reset(10, 2);
                for (x, y, text, foreground, bold) in strokes {
                    let style = Style::new().fg(Color::Indexed(foreground * 50));
                    next.write((x, y).into(), 10, &text, if bold { style.bold() } else { style }.into());
                }
                next.write_changes(&mut shown, &mut bytes);
                terminal.process(bytes.as_bytes());

                let lines = terminal.screen().rows(0, 10).map(|line| line.trim_end().to_owned() + "\n");
                prop_assert_eq!(lines.collect::<String>(), next.text());
                for (at, cell) in next.area.positions().zip(&next.cells).filter(|(_, cell)| cell.glyph() > Cell::BLANK.glyph()) {
                    let seen = terminal.screen().cell(at.y, at.x).unwrap();
                    let foreground = if let vt100::Color::Idx(index) = seen.fgcolor() { index } else { DEFAULT };
                    prop_assert_eq!((foreground, seen.bold()), (cell.style().foreground(), !cell.style().attributes().is_empty()));
                }
                shown = next;
            }
        }
    }
}
