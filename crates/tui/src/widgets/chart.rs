//! Charts of the recent past, in braille dots.

use std::time::Duration;

use ratatui_core::layout::Rect;
use ratatui_core::style::Style;
use ratatui_core::text::{Line, Span};
use xpulse_model::catalog::Unit;
use xpulse_model::{Accelerator, DeviceMetric, Severity, human, summary};

use crate::canvas::{Canvas, row, take_left};
use crate::history::Trace;
use crate::views::Scene;

/// A border, and three lines between it.
pub(crate) const LOWEST: usize = 5;
const NARROWEST: u16 = 36;
const AXIS_WIDTH: usize = 6;

/// For each column of a braille character, the bits of its top 0 to 4 dots.
const DOTS_ABOVE: [[u8; 5]; 2] = [[0, 0x01, 0x03, 0x07, 0x47], [0, 0x08, 0x18, 0x38, 0xb8]];

/// As many of the four charts as fit: of one device as an area, or of several as lines.
pub(crate) fn draw_all(canvas: &mut Canvas, area: Rect, devices: &[Accelerator], scene: &Scene) {
    let down = if usize::from(area.height) >= 2 * LOWEST + 2 { 2 } else { 1 };
    let across = (area.width / NARROWEST).clamp(1, 4 / down);
    let across = if across == 3 { 2 } else { across };
    let part =
        |whole: u16, part: u16, parts: u16| (whole * part / parts, whole * (part + 1) / parts);
    for (number, trace) in (0..across * down).zip(Trace::ALL) {
        let (left, right) = part(area.width, number % across, across);
        let (top, bottom) = part(area.height, number / across, down);
        let place = Rect::new(area.x + left, area.y + top, right - left, bottom - top);
        Chart { trace, devices, scene }.draw(canvas, place);
    }
}

struct Chart<'a> {
    trace: Trace,
    devices: &'a [Accelerator],
    scene: &'a Scene<'a>,
}

impl Chart<'_> {
    fn draw(&self, canvas: &mut Canvas, area: Rect) {
        let Scene { palette, history, preferences, .. } = self.scene;
        let mut plot = canvas.frame(area, self.title(), palette.faint);
        let axis = take_left(&mut plot, AXIS_WIDTH);
        let is_shared = self.devices.len() > 1;
        let mut labels = plot;
        let plot = take_left(
            &mut labels,
            usize::from(plot.width).saturating_sub(if is_shared { 3 } else { 1 }),
        );
        if plot.is_empty() {
            return;
        }

        // The selected device is drawn last, and so on top.
        let mut devices: Vec<_> = self.devices.iter().collect();
        devices.sort_by_key(|device| self.is_selected(device));
        let time = history.axis(preferences.window.as_secs() as usize, plot.width.into(), 2);
        canvas.scrolls(plot, time.last_cell);
        let series: Vec<_> = devices
            .iter()
            .map(|device| history.resample(device.index(), self.trace, &time))
            .collect();
        self.draw_time_axis(canvas, Rect { y: plot.bottom(), height: 1, ..plot });
        let mut extremes = (f32::INFINITY, f32::NEG_INFINITY);
        for &value in series.iter().flatten() {
            // NaN is neither.
            if value < extremes.0 {
                extremes.0 = value;
            }
            if value > extremes.1 {
                extremes.1 = value;
            }
        }
        if extremes.0 > extremes.1 {
            let line = Line::styled("no data", palette.dim).centered();
            return canvas.text(row(plot, usize::from(plot.height) / 2), &line);
        }

        let (low, high) = self.range(extremes.0.into(), extremes.1.into());
        self.draw_scale(canvas, axis, (low, high));
        let mut dots = Dots::new(plot);
        let dots_per_unit = (f64::from(plot.height) * 4.0 - 1.0) / (high - low);
        let depth = |value: f32| {
            (!value.is_nan())
                .then(|| ((high - f64::from(value)) * dots_per_unit + 0.5) as u32 as usize)
        };
        for (device, values) in devices.iter().zip(&series) {
            let depths = values.iter().copied().map(depth);
            if !is_shared {
                dots.fill(depths, |share| palette.ramp(self.trace, share));
                continue;
            }
            let mut style = palette.device(device.index());
            if self.is_selected(device) {
                style = style.patch(palette.strong);
            }
            dots.line(depths, style);
            if let Some(latest) = values.last().copied().and_then(depth) {
                canvas.text(
                    row(labels, latest / 4),
                    &Line::styled(format!(" {:<2}", device.index()), style),
                );
            }
        }
        dots.draw(canvas);
    }

    fn is_selected(&self, device: &Accelerator) -> bool {
        self.scene.selected().is_some_and(|selected| selected.index() == device.index())
    }

    fn unit(&self) -> Unit {
        match self.trace {
            Trace::Util | Trace::Memory => Unit::Percent,
            Trace::Power => Unit::Watts,
            Trace::Temp => Unit::Celsius,
        }
    }

    fn title(&self) -> Line<'static> {
        let palette = self.scene.palette;
        let name = ["Utilization", "Memory", "Power", "Temperature"][self.trace as usize];
        let mut title = Line::from(Span::styled(
            format!(" {name} "),
            palette.ramp(self.trace, 1.0).patch(palette.strong),
        ));
        if let Some(device) = self.devices.iter().find(|device| self.is_selected(device)) {
            if self.devices.len() > 1 {
                title.push_span(Span::styled(
                    format!(" {} ", device.title()),
                    palette.device(device.index()),
                ));
            }
            title.push_span(match self.trace {
                Trace::Util => human::metric(&device.readings, DeviceMetric::Util),
                Trace::Memory => summary::memory(device),
                Trace::Power => summary::power(device),
                Trace::Temp => human::metric(&device.readings, DeviceMetric::Temp),
            });
            title.push_span(" ");
        }
        title
    }

    /// A scale that holds every value, and that does not jump about as values come and go.
    fn range(&self, lowest: f64, highest: f64) -> (f64, f64) {
        let limits = self
            .devices
            .iter()
            .filter_map(|device| device.readings.number(DeviceMetric::PowerLimit).ok());
        let (usual, step) = match self.trace {
            Trace::Util | Trace::Memory => ((0.0, 100.0), 10.0),
            Trace::Power => {
                let limit = limits.fold(10.0, f64::max);
                ((0.0, limit), if limit >= 200.0 { 50.0 } else { 10.0 })
            }
            Trace::Temp => ((20.0, 100.0), 10.0),
        };
        let (low, high) = (lowest.min(usual.0), highest.max(usual.1));
        ((low / step).floor() * step, (high / step).ceil() * step)
    }

    fn draw_scale(&self, canvas: &mut Canvas, side: Rect, (low, high): (f64, f64)) {
        let (dim, last) = (self.scene.palette.dim, usize::from(side.height) - 1);
        let parts = if last >= 8 && last % 4 == 0 {
            4
        } else if last >= 4 {
            2
        } else {
            1
        };
        for part in 0..=parts {
            let value = high - (high - low) * part as f64 / parts as f64;
            let label = format!("{}{} ", value.round_ties_even() as i64, self.unit().name());
            canvas.text(row(side, last * part / parts), &Line::styled(label, dim).right_aligned());
        }
    }

    fn draw_time_axis(&self, canvas: &mut Canvas, foot: Rect) {
        let (dim, window) = (self.scene.palette.dim, self.scene.preferences.window);
        let ago = |span: Duration| match span.as_secs() {
            seconds if seconds % 60 != 0 => format!(" -{seconds} s "),
            _ => format!(" -{} ", human::span(span)),
        };
        canvas.text(foot, &Line::styled(ago(window), dim));
        if foot.width >= 28 {
            canvas.text(foot, &Line::styled(ago(window / 2), dim).centered());
        }
        let Scene { snapshot, timeline, palette, .. } = self.scene;
        let end = if self.scene.is_now { " now " } else { " then " };
        canvas.text(foot, &Line::styled(end, dim).right_aligned());

        let concerns = |id: &str| self.devices.iter().any(|device| device.id() == id);
        for severity in [Severity::Warning, Severity::Critical] {
            for event in timeline.iter().filter(|it| {
                it.severity == severity && it.device_id.as_deref().is_none_or(concerns)
            }) {
                let share = 1.0
                    - snapshot.time.duration_since(event.time).as_secs_f64() / window.as_secs_f64();
                if (0.0..=1.0).contains(&share) {
                    let ((mark, style), x) = (
                        palette.alarm(severity),
                        foot.x + (share * f64::from(foot.width - 1)) as u16,
                    );
                    canvas.text(Rect { x, width: 1, ..foot }, &Line::styled(mark, style));
                }
            }
        }
    }
}

/// Two dots across and four down in each cell. A cell belongs to the last line that crossed it.
struct Dots {
    area: Rect,
    /// Each cell's dots, and their place in `styles`.
    cells: Vec<(u8, u16)>,
    styles: Vec<Style>,
}

impl Dots {
    fn new(area: Rect) -> Self {
        Self { area, cells: vec![(0, 0); area.area() as usize], styles: Vec::new() }
    }

    /// Sets the dots of one column from `top` to `bottom`, a cell at a time.
    fn stroke(&mut self, x: usize, (top, bottom): (usize, usize), style: impl Fn(usize) -> usize) {
        for line in top / 4..bottom / 4 + 1 {
            let Some(cell) = self.cells.get_mut(line * usize::from(self.area.width) + x / 2) else {
                return;
            };
            let above = &DOTS_ABOVE[x % 2];
            let dots = above[(bottom + 1 - line * 4).min(4)] ^ above[top.saturating_sub(line * 4)];
            // Dots of another colour would pass for this line's own.
            let style = style(line) as u16;
            *cell = (dots | if cell.1 == style { cell.0 } else { 0 }, style);
        }
    }

    fn line(&mut self, depths: impl Iterator<Item = Option<usize>>, style: Style) {
        let (own, mut before) = (self.styles.len(), None);
        self.styles.push(style);
        for (x, depth) in depths.enumerate() {
            if let Some(depth) = depth {
                let from = before.unwrap_or(depth);
                self.stroke(x, (depth.min(from + 1), depth.max(from.saturating_sub(1))), |_| own);
            }
            before = depth;
        }
    }

    /// `shade` takes a share of the height.
    fn fill(&mut self, depths: impl Iterator<Item = Option<usize>>, shade: impl Fn(f64) -> Style) {
        let lines = usize::from(self.area.height);
        self.styles =
            (0..lines).map(|line| shade(1.0 - (line as f64 + 0.5) / lines as f64)).collect();
        for (x, top) in depths.enumerate().filter_map(|(x, depth)| Some((x, depth?))) {
            self.stroke(x, (top, lines * 4 - 1), |line| line);
        }
    }

    fn draw(self, canvas: &mut Canvas) {
        for (y, line) in (self.area.y..).zip(self.cells.chunks(self.area.width.into())) {
            for (x, &(dots, style)) in (self.area.x..).zip(line).filter(|cell| cell.1.0 != 0) {
                let glyph = char::from_u32(0x2800 + u32::from(dots)).unwrap_or(' ');
                canvas.glyph((x, y).into(), glyph, self.styles[usize::from(style)]);
            }
        }
    }
}
