//! Drawing that is clipped to the screen, and the places that answer a click.

use ratatui::buffer::Buffer;
use ratatui::layout::{Alignment, Position, Rect};
use ratatui::style::Style;
use ratatui::text::Line;
use ratatui::widgets::{Block, BorderType, Clear, Widget};

use crate::app::Action;

pub(crate) struct Canvas<'a> {
    buffer: &'a mut Buffer,
    /// Later ones lie on top.
    pub(crate) targets: Vec<(Rect, Action)>,
}

/// The line of `area` with this number; empty if there is none.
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
    (area.y, area.height) = (area.y + height, area.height - height);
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
    (area.x, area.width) = (area.x + width, area.width - width);
    left
}

impl<'a> Canvas<'a> {
    pub(crate) fn new(buffer: &'a mut Buffer) -> Self {
        Self { buffer, targets: Vec::new() }
    }

    /// Writes on the first line of `area`, and ends in an ellipsis if that is too short.
    pub(crate) fn text(&mut self, area: Rect, line: &Line) {
        let area = area.intersection(self.buffer.area);
        if area.is_empty() {
            return;
        }
        let spare = usize::from(area.width).checked_sub(line.width());
        let indent = match line.alignment {
            Some(Alignment::Right) => spare.unwrap_or(0),
            Some(Alignment::Center) => spare.unwrap_or(0) / 2,
            _ => 0,
        } as u16;
        let room = area.width - indent - u16::from(spare.is_none());
        let (end, _) = self.buffer.set_line(area.x + indent, area.y, line, room);
        if spare.is_none() {
            self.buffer[(end, area.y)].set_char('…');
        }
    }

    pub(crate) fn glyph(&mut self, at: Position, glyph: char, style: Style) {
        if let Some(cell) = self.buffer.cell_mut(at) {
            cell.set_char(glyph).set_style(style);
        }
    }

    pub(crate) fn paint(&mut self, area: Rect, style: Style) {
        self.buffer.set_style(area, style);
    }

    pub(crate) fn clear(&mut self, area: Rect) {
        // A wide character just outside would reach into it.
        for y in area.top()..area.bottom() {
            let left = area.x.checked_sub(1).and_then(|x| self.buffer.cell_mut((x, y)));
            if let Some(cell) = left.filter(|cell| Line::raw(cell.symbol()).width() > 1) {
                cell.set_char(' ');
            }
        }
        Clear.render(area.intersection(self.buffer.area), self.buffer);
    }

    /// Draws a titled box, and returns what is inside it.
    pub(crate) fn frame(&mut self, area: Rect, title: Line, style: Style) -> Rect {
        let block = Block::bordered().border_type(BorderType::Rounded).border_style(style);
        let inside = block.inner(area);
        block.render(area, self.buffer);
        let room = Rect { y: area.y, height: area.height.min(1), ..inside };
        // The title must not take the border's colour.
        self.clear(Rect { width: room.width.min(title.width() as u16), ..room });
        self.text(room, &title);
        inside
    }

    pub(crate) fn on_click(&mut self, area: Rect, action: Action) {
        self.targets.push((area, action));
    }
}
