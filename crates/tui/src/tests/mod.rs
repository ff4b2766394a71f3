//! The screen drawn from fixed snapshots, with no terminal.

mod behaviour;
mod fleet;
mod looks;
pub(crate) mod machine;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use crossterm::event::{Event, KeyCode};
use jiff::tz::TimeZone;
use xpulse_model::{Process, ProcessMetric, Snapshot};

use crate::app::App;
use crate::grid::Grid;
use crate::{Controls, Preferences, Signal, SourceError};

/// The PID and start time of each process that a signal was sent to.
type Signalled = Rc<RefCell<Vec<(u64, u64)>>>;

struct Recorder(Signalled);

impl Controls for Recorder {
    fn interval(&self) -> Option<Duration> {
        Some(Duration::from_secs(1))
    }

    fn toggle_demo(&mut self) -> std::io::Result<()> {
        Ok(())
    }

    fn why_no_signals(&self) -> Option<&'static str> {
        None
    }

    fn send_signal(&mut self, process: &Process, _: Signal) -> Result<(), SourceError> {
        self.0
            .borrow_mut()
            .push((process.pid(), process.integer(ProcessMetric::StartTicks).unwrap()));
        Ok(())
    }
}

struct Screen {
    app: App<'static>,
    size: (u16, u16),
    signalled: Signalled,
}

impl Screen {
    fn new(size: (u16, u16), preferences: Preferences) -> Self {
        let signalled = Signalled::default();
        let controls = Box::leak(Box::new(Recorder(signalled.clone())));
        Self {
            app: App::new(preferences, xpulse_collect::vendors(), controls, TimeZone::UTC),
            size,
            signalled,
        }
    }

    fn showing(size: (u16, u16), snapshot: Snapshot) -> Self {
        let mut screen = Self::new(size, Preferences::default());
        screen.show(snapshot);
        screen
    }

    fn show(&mut self, snapshot: Snapshot) {
        self.app.show(0, snapshot.into());
    }

    /// Draws before each key, as the real loop would, and returns the screen after the last.
    fn press(&mut self, keys: &str) -> String {
        for key in keys.chars() {
            self.grid();
            let code = match key {
                '\r' => KeyCode::Enter,
                '\x1b' => KeyCode::Esc,
                key => KeyCode::Char(key),
            };
            self.app.input(Event::Key(code.into()));
        }
        self.text()
    }

    fn grid(&mut self) -> Grid {
        let mut grid = Grid::default();
        grid.reset(self.size.0, self.size.1);
        self.app.draw(&mut grid);
        grid
    }

    fn text(&mut self) -> String {
        self.grid().text()
    }
}
