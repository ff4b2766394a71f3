//! The layout for more devices than lines: a small tile for each device, and a full line for the
//! selected one.

use ratatui_core::layout::Rect;
use ratatui_core::text::{Line, Span};
use xpulse_model::{Accelerator, DeviceMetric, State, human};

use super::devices::DeviceTable;
use crate::action::Action;
use crate::canvas::{Canvas, row, take_bottom, take_left};
use crate::context::RenderContext;
use crate::history::Series;
use crate::widgets::meter::meter;
use crate::widgets::scroll_to;

const MIN_TILE_WIDTH: usize = 20;
const MAX_ACROSS: usize = 8;

fn across(width: u16) -> usize {
    (usize::from(width) / MIN_TILE_WIDTH).clamp(1, MAX_ACROSS)
}

pub(super) fn height(devices: usize, width: u16) -> usize {
    devices.div_ceil(across(width)) + 1
}

/// Tiles run down each column and then across, and the columns scroll sideways.
#[derive(Default)]
pub(super) struct Grid {
    first_column: usize,
    down: usize,
}

impl Grid {
    /// The number of tiles in a column in the last draw.
    pub(super) fn down(&self) -> usize {
        self.down
    }

    pub(super) fn draw(&mut self, canvas: &mut Canvas, mut area: Rect, context: &RenderContext) {
        let devices = &context.snapshot.accelerators;
        DeviceTable::new(context, area.width).draw_device(
            canvas,
            take_bottom(&mut area, 1),
            context.device,
        );
        self.down = area.height.into();
        if self.down == 0 {
            return;
        }
        let across = across(area.width);
        let columns = devices.len().div_ceil(self.down);
        self.first_column =
            scroll_to(self.first_column, context.device / self.down, columns, across);
        let width = usize::from(area.width) / across;
        for first in (self.first_column * self.down..devices.len()).step_by(self.down).take(across)
        {
            let column = take_left(&mut area, width);
            for (position, device) in devices.iter().enumerate().skip(first).take(self.down) {
                let place = row(column, position - first);
                let is_selected = position == context.device;
                if is_selected {
                    canvas.paint(place, context.palette.selected);
                }
                canvas.text(place, &tile(device, is_selected, width, context));
                canvas.on_click(
                    place,
                    if is_selected {
                        Action::OpenDevice(position)
                    } else {
                        Action::SelectDevice(position)
                    },
                );
            }
        }
    }
}

fn tile(
    device: &Accelerator,
    is_selected: bool,
    width: usize,
    context: &RenderContext,
) -> Line<'static> {
    let palette = context.palette;
    let mut line = context.device_label(device);
    line.spans.insert(0, Span::styled(if is_selected { "▸" } else { " " }, palette.accent));
    line.push_span(" ");
    if device.state != State::Ok {
        let style = if device.state.is_fault() { palette.critical } else { palette.dim };
        line.push_span(Span::styled(device.state.name(), style));
        return line;
    }
    let [util, temp] = [DeviceMetric::Util, DeviceMetric::Temp]
        .map(|metric| human::metric(&device.readings, metric));
    line.extend(meter(Series::Util.of(device), width.saturating_sub(15), Series::Util, palette));
    line.push_span(format!("{util:>4}"));
    line.push_span(Span::styled(format!("{temp:>5}"), palette.dim));
    line
}
