//! The views. Each has its own state, keys and drawing.

mod device;
mod fleet;
mod health;
mod host;
mod jobs;
mod links;
mod overview;
mod processes;

use crossterm::event::KeyCode;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use ratatui_core::layout::Rect;
use ratatui_core::text::{Line, Span};
use unicode_width::UnicodeWidthStr;
use xpulse_model::catalog::Vendors;
use xpulse_model::fleet::Fleet;
use xpulse_model::{Accelerator, Snapshot, summary};

pub(crate) use self::fleet::draw_summary as draw_fleet_summary;
pub(crate) use self::processes::{ProcessKey, describe as describe_process};
use crate::Preferences;
use crate::app::Action;
use crate::canvas::Canvas;
use crate::history::History;
use crate::palette::Palette;
use crate::timeline::Timeline;

/// Everything that a view draws from.
pub(crate) struct RenderContext<'a> {
    pub(crate) snapshot: &'a Snapshot,
    pub(crate) history: &'a History,
    pub(crate) timeline: &'a Timeline,
    pub(crate) fleet: Option<&'a Fleet>,
    /// False in a fleet, until a node has been opened.
    pub(crate) has_node: bool,
    /// Whether the snapshot was made from the store.
    pub(crate) is_past: bool,
    pub(crate) is_now: bool,
    pub(crate) palette: &'static Palette,
    pub(crate) preferences: &'a Preferences,
    pub(crate) vendors: &'a Vendors,
    pub(crate) time_zone: &'a TimeZone,
    pub(crate) tab: Tab,
    /// The selected device's position in the snapshot.
    pub(crate) device: usize,
    pub(crate) may_signal: bool,
}

impl RenderContext<'_> {
    pub(crate) fn selected(&self) -> Option<&Accelerator> {
        self.snapshot.accelerators.get(self.device)
    }

    pub(crate) fn clock(&self, time: Timestamp) -> String {
        self.time_zone.to_datetime(time).strftime("%H:%M:%S").to_string()
    }

    /// A device's index in its colour, after the mark of any trouble: `▲3`.
    fn device_label(&self, device: &Accelerator) -> Line<'static> {
        let (mark, alarm) = self.palette.alarm(summary::status(device).0);
        let index = Span::styled(device.index().to_string(), self.palette.device(device.index()));
        Line::from(vec![
            Span::styled(format!("{mark:>0$}", 3usize.saturating_sub(index.width())), alarm),
            index,
        ])
    }
}

/// A key that a view has no use for.
pub(crate) struct UnhandledKey;

pub(crate) type KeyResult = Result<Option<Action>, UnhandledKey>;

pub(crate) trait View {
    fn draw(&mut self, canvas: &mut Canvas, area: Rect, context: &RenderContext);

    fn press(&mut self, key: KeyCode, context: &RenderContext) -> KeyResult;

    /// The view's keys, the most useful first.
    fn hints(&self, context: &RenderContext) -> Vec<Hint>;

    /// What is being typed, while every key is text.
    fn prompt(&self) -> Option<String> {
        None
    }

    fn point_at(&mut self, _row: usize) {}
}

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
    pub(crate) fn shown(context: &RenderContext) -> impl Iterator<Item = Self> {
        let all = [
            Self::Overview,
            Self::Device,
            Self::Processes,
            Self::Jobs,
            Self::Links,
            Self::Health,
            Self::Host,
            Self::Fleet,
        ];
        all.into_iter().filter(|tab| tab.has_content(context))
    }

    pub(crate) fn has_content(self, context: &RenderContext) -> bool {
        match self {
            Self::Fleet => context.fleet.is_some(),
            Self::Overview | Self::Host => context.has_node,
            _ => !context.snapshot.accelerators.is_empty(),
        }
    }
}

#[derive(Default)]
pub(crate) struct Views {
    overview: overview::Overview,
    device: device::DeviceView,
    pub(crate) processes: processes::Processes,
    jobs: jobs::Jobs,
    links: links::Links,
    health: health::HealthView,
    host: host::HostView,
    fleet: fleet::FleetView,
}

impl Views {
    pub(crate) fn get(&mut self, tab: Tab) -> &mut dyn View {
        match tab {
            Tab::Overview => &mut self.overview,
            Tab::Device => &mut self.device,
            Tab::Processes => &mut self.processes,
            Tab::Jobs => &mut self.jobs,
            Tab::Links => &mut self.links,
            Tab::Health => &mut self.health,
            Tab::Host => &mut self.host,
            Tab::Fleet => &mut self.fleet,
        }
    }
}
