//! Drawing primitives that clip to the screen, and the areas that respond to clicks.

use std::borrow::Cow;

use ratatui_core::layout::{Alignment, Margin, Position, Rect};
use ratatui_core::style::Style;
use ratatui_core::text::{Line, Span};

use crate::action::Action;
use crate::cell::StylePatch;
use crate::grid::{self, Grid};

pub(crate) struct Canvas<'a> {
    grid: &'a mut Grid,
    /// The clickable areas. Where they overlap, the last one wins.
    pub(crate) targets: Vec<(Rect, Action)>,
}

/// Unlike `Line::styled`, this does not search the text for line ends and copy it.
pub(crate) fn styled<'a>(text: impl Into<Cow<'a, str>>, style: Style) -> Line<'a> {
    Line::from(Span::raw(text)).style(style)
}

pub(crate) fn plain<'a>(text: impl Into<Cow<'a, str>>) -> Line<'a> {
    styled(text, Style::new())
}

/// Returns one line of `area`, or an empty rectangle if `number` is out of range.
pub(crate) fn row(area: Rect, number: usize) -> Rect {
    match u16::try_from(number) {
        Ok(number) if number < area.height => Rect { y: area.y + number, height: 1, ..area },
        _ => Rect::ZERO,
    }
}

/// Takes up to `lines` off the top of `area`.
pub(crate) fn take_top(area: &mut Rect, lines: usize) -> Rect {
    let height = lines.min(area.height.into()) as u16;
    let top = Rect { height, ..*area };
    area.y += height;
    area.height -= height;
    top
}

/// Takes up to `lines` off the bottom of `area`.
pub(crate) fn take_bottom(area: &mut Rect, lines: usize) -> Rect {
    let height = lines.min(area.height.into()) as u16;
    area.height -= height;
    Rect { y: area.bottom(), height, ..*area }
}

/// Takes up to `columns` off the left of `area`.
pub(crate) fn take_left(area: &mut Rect, columns: usize) -> Rect {
    let width = columns.min(area.width.into()) as u16;
    let left = Rect { width, ..*area };
    area.x += width;
    area.width -= width;
    left
}

impl<'a> Canvas<'a> {
    pub(crate) fn new(grid: &'a mut Grid) -> Self {
        Self { grid, targets: Vec::new() }
    }

    /// Writes on the first line of `area`. Text that does not fit ends in an ellipsis.
    pub(crate) fn text(&mut self, area: Rect, line: &Line) {
        let area = area.intersection(self.grid.area);
        if area.is_empty() {
            return;
        }
        let spare = || {
            usize::from(area.width)
                .saturating_sub(line.iter().map(|span| grid::width(&span.content)).sum())
        };
        let mut x = area.x
            + match line.alignment {
                Some(Alignment::Right) => spare(),
                Some(Alignment::Center) => spare() / 2,
                _ => 0,
            } as u16;
        for span in line {
            let (next, fitted) = self.grid.write(
                (x, area.y).into(),
                area.right(),
                &span.content,
                line.style.patch(span.style).into(),
            );
            x = next;
            if !fitted {
                return self.grid.put(
                    (x.min(area.right() - 1), area.y).into(),
                    '…',
                    Style::new().into(),
                );
            }
        }
    }

    pub(crate) fn glyph(&mut self, at: Position, glyph: char, patch: StylePatch) {
        self.grid.put(at, glyph, patch);
    }

    pub(crate) fn paint(&mut self, area: Rect, style: Style) {
        self.grid.paint(area, style.into());
    }

    /// Declares that the content of `area` moves left by one cell whenever `position` grows by one,
    /// so that the terminal can scroll it.
    pub(crate) fn scrolls(&mut self, area: Rect, position: i64) {
        self.grid.scrolling.push((area.intersection(self.grid.area), position));
    }

    pub(crate) fn clear(&mut self, area: Rect) {
        self.grid.clear(area);
    }

    /// Draws a box with a title, and returns the area inside it.
    pub(crate) fn frame(&mut self, area: Rect, title: Line, style: Style) -> Rect {
        if area.width < 2 || area.height < 2 {
            return Rect::ZERO;
        }
        let inside = area.inner(Margin::new(1, 1));
        let patch = style.into();
        let left = area.x;
        let right = area.right() - 1;
        let top = area.y;
        let bottom = area.bottom() - 1;
        for (x, y, corner) in
            [(left, top, '╭'), (right, top, '╮'), (left, bottom, '╰'), (right, bottom, '╯')]
        {
            self.glyph((x, y).into(), corner, patch);
        }
        let after_title = left + 1 + title.width().min(inside.width.into()) as u16;
        for start in [(after_title, top), (left + 1, bottom)] {
            self.grid.run(start.into(), right, std::iter::repeat('─'.into()), patch);
        }
        (top + 1..bottom)
            .flat_map(|y| [(left, y), (right, y)])
            .for_each(|at| self.glyph(at.into(), '│', patch));
        self.text(Rect { y: top, height: 1, ..inside }, &title);
        inside
    }

    pub(crate) fn on_click(&mut self, area: Rect, action: Action) {
        self.targets.push((area, action));
    }
}
