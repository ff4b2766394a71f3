//! The screen's state, and the keys that mean the same in every view.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use crossterm::event::{
    Event, KeyCode, KeyEvent, KeyModifiers, MouseButton, MouseEvent, MouseEventKind,
};
use jiff::tz::TimeZone;

use ratatui_core::layout::Rect;
use xpulse_model::catalog::Entry;
use xpulse_model::{Snapshot, human};

use crate::canvas::{Canvas, take_bottom, take_top};
use crate::chrome::Chrome;
use crate::dialogs::{Dialog, Reply};
use crate::grid::Grid;
use crate::history::History;
use crate::palette::Palette;
use crate::timeline::Timeline;
use crate::views::{ProcessKey, Scene, Tab, Views};
use crate::{Choice, Controls, Preferences, ProcessColumn, Theme, ascii};

const INTERVALS_MS: &[u64] = &[100, 250, 500, 1000, 2000, 5000, 10_000, 30_000, 60_000];
const WINDOWS_MS: &[u64] = &[60_000, 120_000, 300_000, 600_000, 1_800_000, 3_600_000];

/// What a click, or a view's answer to a key, asks for.
#[derive(Clone)]
pub(crate) enum Action {
    Press(KeyCode),
    Open(Tab),
    /// By its position in the snapshot.
    SelectDevice(usize),
    OpenDevice(usize),
    SelectProcess(ProcessKey),
    DescribeProcess(ProcessKey),
    AskToSignal(ProcessKey),
    SortBy(ProcessColumn),
    PointAt(usize),
    Explain(Entry),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Outcome {
    Unchanged,
    Changed,
    /// Everything must be written again.
    Repaint,
    Suspend,
    Quit,
}

/// A machine as of one moment.
#[derive(Clone, Default)]
struct Picture {
    snapshot: Arc<Snapshot>,
    history: History,
    timeline: Timeline,
}

pub(crate) struct App<'a> {
    controls: &'a mut dyn Controls,
    preferences: Preferences,
    time_zone: TimeZone,
    source: u64,
    live: Picture,
    paused: Option<Picture>,
    tab: Tab,
    views: Views,
    device: usize,
    dialog: Option<Dialog>,
    /// Stands in the footer until the next key.
    notice: Option<String>,
    targets: Vec<(Rect, Action)>,
}

impl<'a> App<'a> {
    pub(crate) fn new(
        preferences: Preferences,
        controls: &'a mut dyn Controls,
        time_zone: TimeZone,
    ) -> Self {
        Self {
            controls,
            preferences,
            time_zone,
            source: 0,
            live: Picture::default(),
            paused: None,
            tab: Tab::Overview,
            views: Views::default(),
            device: 0,
            dialog: None,
            notice: None,
            targets: Vec::new(),
        }
    }

    pub(crate) fn show(&mut self, source: u64, snapshot: Arc<Snapshot>) -> Outcome {
        if source < self.source {
            return Outcome::Unchanged;
        }
        if source > self.source {
            (self.source, self.live, self.paused, self.device) =
                (source, Picture::default(), None, 0);
        }
        self.live.history.record(&snapshot, self.controls.interval());
        self.live.timeline.record(&snapshot.events);
        self.live.snapshot = snapshot;
        if self.paused.is_some() { Outcome::Unchanged } else { Outcome::Changed }
    }

    /// The scene, and the parts that change while it is looked at.
    fn split(&mut self) -> (Scene<'_>, &mut Views, &mut Option<Dialog>) {
        let Picture { snapshot, history, timeline } = self.paused.as_ref().unwrap_or(&self.live);
        self.device = self.device.min(snapshot.accelerators.len().saturating_sub(1));
        if !self.tab.has_content(snapshot) {
            self.tab = Tab::Overview;
        }
        let scene = Scene {
            snapshot,
            history,
            timeline,
            palette: Palette::of(self.preferences.theme),
            preferences: &self.preferences,
            time_zone: &self.time_zone,
            tab: self.tab,
            device: self.device,
            may_signal: self.controls.why_no_signals().is_none(),
        };
        (scene, &mut self.views, &mut self.dialog)
    }

    pub(crate) fn draw(&mut self, grid: &mut Grid) {
        let chrome = Chrome {
            paused: self.paused.is_some(),
            interval: self.controls.interval(),
            can_leave_demo: self.controls.can_leave_demo(),
            notice: self.notice.clone(),
        };
        let mut body = grid.area;
        let mut canvas = Canvas::new(grid);
        let (scene, views, dialog) = self.split();
        // On a sliver of a screen, the devices matter more than the frame around them.
        let (top, bottom) =
            if body.height >= 8 { (2, 1) } else { (usize::from(body.height >= 3), 0) };
        let (top, footer) = (take_top(&mut body, top), take_bottom(&mut body, bottom));
        chrome.draw_top(&mut canvas, top, &scene);
        let view = views.get(scene.tab);
        view.draw(&mut canvas, body, &scene);
        if let Some(dialog) = dialog {
            canvas.targets.clear();
            dialog.draw(&mut canvas, body, scene.palette);
            Chrome::draw_keys(&mut canvas, footer, dialog.hints(), scene.palette);
        } else {
            chrome.draw_footer(&mut canvas, footer, view, &scene);
        }
        self.targets = canvas.targets;
        if self.preferences.ascii {
            grid.transliterate(ascii::nearest);
        }
    }

    pub(crate) fn input(&mut self, event: Event) -> Outcome {
        match event {
            Event::Key(KeyEvent { code, modifiers, .. })
                if modifiers.contains(KeyModifiers::CONTROL) =>
            {
                match code {
                    KeyCode::Char('c' | '\\' | '4') => Outcome::Quit,
                    KeyCode::Char('z') => Outcome::Suspend,
                    KeyCode::Char('l') => Outcome::Repaint,
                    KeyCode::Char('h') => self.press(KeyCode::Backspace),
                    KeyCode::Char('f' | 'd') => self.press(KeyCode::PageDown),
                    KeyCode::Char('b' | 'u') => self.press(KeyCode::PageUp),
                    _ => Outcome::Unchanged,
                }
            }
            Event::Key(key) => self.press(key.code),
            Event::Mouse(MouseEvent { kind, column, row, .. }) => match kind {
                MouseEventKind::ScrollUp => self.press(KeyCode::Up),
                MouseEventKind::ScrollDown => self.press(KeyCode::Down),
                MouseEventKind::Down(MouseButton::Left) => {
                    let target =
                        self.targets.iter().rfind(|target| target.0.contains((column, row).into()));
                    target.cloned().map_or(Outcome::Unchanged, |(_, action)| self.perform(action))
                }
                _ => Outcome::Unchanged,
            },
            Event::Paste(text) if self.is_typing() => {
                text.chars()
                    .filter(|c| !c.is_control())
                    .for_each(|c| _ = self.press(KeyCode::Char(c)));
                Outcome::Changed
            }
            Event::Resize(..) => Outcome::Changed,
            _ => Outcome::Unchanged,
        }
    }

    fn is_typing(&mut self) -> bool {
        self.dialog.is_none() && self.views.get(self.tab).prompt().is_some()
    }

    fn press(&mut self, key: KeyCode) -> Outcome {
        self.notice = None;
        let is_typing = self.is_typing();
        let key = if is_typing { key } else { without_vi_keys(key) };
        let (scene, views, dialog) = self.split();
        if let Some(open) = dialog {
            match open.press(key) {
                Reply::Stay => {}
                Reply::Close => *dialog = None,
                Reply::Send(process, name, signal) => {
                    *dialog = None;
                    self.notice = Some(match self.controls.send_signal(&process, signal) {
                        Ok(()) => format!("Sent {name} to {}.", process.pid()),
                        Err(why) => format!("No signal was sent to {}: {why}.", process.pid()),
                    });
                }
            }
            return Outcome::Changed;
        }
        match views.get(scene.tab).press(key, &scene) {
            Ok(action) => action.map_or(Outcome::Changed, |action| self.perform(action)),
            Err(_) => self.press_anywhere(key),
        }
    }

    fn press_anywhere(&mut self, key: KeyCode) -> Outcome {
        let (scene, ..) = self.split();
        let tabs: Vec<_> = Tab::shown(scene.snapshot).collect();
        let place = tabs.iter().position(|&tab| tab == scene.tab).unwrap_or(0);
        let devices = scene.snapshot.accelerators.len();
        let offers_demo = devices == 0 && !scene.snapshot.node.simulated;
        match key {
            KeyCode::Char('q') | KeyCode::F(10) => return Outcome::Quit,
            KeyCode::Char('?') | KeyCode::F(1) => self.dialog = Some(Dialog::help()),
            KeyCode::Esc => self.tab = Tab::Overview,
            KeyCode::Tab => self.tab = tabs[(place + 1) % tabs.len()],
            KeyCode::BackTab => self.tab = tabs[(place + tabs.len() - 1) % tabs.len()],
            KeyCode::Char(digit @ '1'..='9') => {
                self.tab = tabs.get(digit as usize - '1' as usize).copied().unwrap_or(self.tab);
            }
            KeyCode::Left => self.device = self.device.saturating_sub(1),
            KeyCode::Right => self.device += 1,
            KeyCode::Char('/' | 'f') if devices > 0 => {
                self.tab = Tab::Processes;
                return self.press(key);
            }
            KeyCode::Char(' ' | 'p') => {
                self.paused = if self.paused.is_some() { None } else { Some(self.live.clone()) };
            }
            KeyCode::Char(key @ ('[' | ']')) => {
                let interval = step(INTERVALS_MS, self.controls.interval(), key == ']');
                self.controls.set_interval(interval);
                self.notice = Some(format!("Reading every {}.", human::span(interval)));
            }
            KeyCode::Char(key @ ('+' | '=' | '-')) => {
                self.preferences.window = step(WINDOWS_MS, self.preferences.window, key == '-');
                self.notice =
                    Some(format!("Charts span {}.", human::span(self.preferences.window)));
            }
            KeyCode::Char('t') => {
                self.preferences.theme =
                    Theme::ALL[(self.preferences.theme as usize + 1) % Theme::ALL.len()];
                self.notice = Some(format!("Theme: {}.", self.preferences.theme.name()));
            }
            KeyCode::Char('d') if offers_demo || self.controls.can_leave_demo() => {
                let failure = |error: io::Error| format!("That did not start: {error}.");
                self.notice = self.controls.toggle_demo().err().map(failure);
            }
            _ => {}
        }
        Outcome::Changed
    }

    fn perform(&mut self, action: Action) -> Outcome {
        self.notice = None;
        match action {
            Action::Press(key) => return self.press(key),
            Action::Open(tab) => self.tab = tab,
            Action::SelectDevice(device) => self.device = device,
            Action::OpenDevice(device) => (self.device, self.tab) = (device, Tab::Device),
            Action::SelectProcess(process) => {
                self.views.processes.select(process);
                self.tab = Tab::Processes;
            }
            Action::DescribeProcess(process) => {
                let (scene, _, dialog) = self.split();
                *dialog =
                    process.find(scene.snapshot).map(|process| Dialog::process(process, &scene));
            }
            Action::AskToSignal(process) => match self.controls.why_no_signals() {
                Some(why) => self.notice = Some(format!("No signal can be sent: {why}.")),
                None => {
                    let (scene, _, dialog) = self.split();
                    *dialog = process.find(scene.snapshot).map(Dialog::signal);
                }
            },
            Action::SortBy(column) => {
                let Preferences { sort, sort_reversed, .. } = &mut self.preferences;
                (*sort_reversed, *sort) = (*sort == column && !*sort_reversed, column);
            }
            Action::PointAt(row) => self.views.get(self.tab).point_at(row),
            Action::Explain(entry) => {
                self.dialog = Some(Dialog::explain(entry, &self.live.snapshot.accelerators))
            }
        }
        Outcome::Changed
    }
}

fn without_vi_keys(key: KeyCode) -> KeyCode {
    match key {
        KeyCode::Char('h') => KeyCode::Left,
        KeyCode::Char('j') => KeyCode::Down,
        KeyCode::Char('k') => KeyCode::Up,
        KeyCode::Char('l') => KeyCode::Right,
        KeyCode::Char('g') => KeyCode::Home,
        KeyCode::Char('G') => KeyCode::End,
        other => other,
    }
}

/// The next longer or shorter of the usual lengths of time.
fn step(millis: &[u64], current: Duration, longer: bool) -> Duration {
    let mut steps = millis.iter().copied().map(Duration::from_millis);
    let next = if longer {
        steps.find(|&step| step > current)
    } else {
        steps.rfind(|&step| step < current)
    };
    next.unwrap_or(current)
}
