//! Takes the terminal over, and gives it back on every way out.

use std::io::{self, Write};

use crossterm::terminal::{self, disable_raw_mode, enable_raw_mode};
use rustix::process::{Signal, kill_current_process_group};
use rustix::termios::tcgetwinsize;

use crate::grid::Grid;

/// The alternate screen, no cursor, no wrapping, and marked pastes, whose text is then not keys.
const ENTER: &str = "\x1b[?1049h\x1b[?25l\x1b[?7l\x1b[?2004h";
/// Buttons and the wheel. Reports of mere movement would wake xpulse for nothing.
const MOUSE: &str = "\x1b[?1000h\x1b[?1006h";
const LEAVE: &str = "\x1b[0m\x1b[?1006l\x1b[?1000l\x1b[?2004l\x1b[?7h\x1b[?25h\x1b[?1049l";
/// Terminals that know these show a frame all at once.
const FRAME: [&str; 2] = ["\x1b[?2026h", "\x1b[?2026l"];
const CLEAR: &str = "\x1b[0m\x1b[2J";

/// Beyond any display. A terminal can claim 65,535 each way, which would take all memory.
const MAX_SIZE: (u16, u16) = (1000, 500);

pub(super) struct Terminal {
    mouse: bool,
    shown: Grid,
    next: Grid,
    frame: String,
}

impl Terminal {
    pub(super) fn enter(mouse: bool) -> io::Result<Self> {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            restore();
            report(panic);
        }));
        let mut terminal =
            Self { mouse, shown: Grid::default(), next: Grid::default(), frame: String::new() };
        terminal.initialize()?;
        Ok(terminal)
    }

    /// Sets every mode afresh, whatever a shell has done meanwhile, and forgets what is shown.
    pub(super) fn initialize(&mut self) -> io::Result<()> {
        disable_raw_mode()?;
        enable_raw_mode()?;
        self.shown = Grid::default();
        write(format!("{ENTER}{}", if self.mouse { MOUSE } else { "" }).as_bytes())
    }

    /// Returns once the shell has brought xpulse back.
    pub(super) fn suspend(&mut self) -> io::Result<()> {
        restore();
        // The whole job stops, as on any Ctrl-Z. Where no shell could bring it back, as under
        // ssh -t, the kernel drops this signal; SIGSTOP would freeze xpulse for good.
        kill_current_process_group(Signal::TSTP)?;
        self.initialize()
    }

    /// Writes the cells that differ from those shown, in one piece. If none does, writes nothing.
    pub(super) fn draw(&mut self, draw: impl FnOnce(&mut Grid)) -> io::Result<()> {
        let size = tcgetwinsize(io::stdout())?;
        let (width, height) = match (size.ws_col, size.ws_row) {
            // A serial line, or a container started without a size.
            (0, 0) => (80, 24),
            (width, height) => (width.min(MAX_SIZE.0), height.min(MAX_SIZE.1)),
        };
        self.next.reset(width, height);
        draw(&mut self.next);

        self.frame.replace_range(.., FRAME[0]);
        if self.shown.area != self.next.area {
            self.shown.reset(width, height);
            self.frame.push_str(CLEAR);
        }
        self.next.write_changes(&mut self.shown, &mut self.frame);
        std::mem::swap(&mut self.shown, &mut self.next);
        if self.frame == FRAME[0] {
            return Ok(());
        }
        self.frame.push_str(FRAME[1]);
        write(self.frame.as_bytes())
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        restore();
    }
}

fn restore() {
    if terminal::is_raw_mode_enabled().unwrap_or(false) {
        _ = disable_raw_mode();
        _ = write(LEAVE.as_bytes());
    }
}

fn write(bytes: &[u8]) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(bytes).and_then(|()| out.flush())
}
