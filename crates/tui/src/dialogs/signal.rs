//! Asks which signal to send. The dialog keeps its own copy of the process, so a change in the list
//! cannot redirect the signal.

use crossterm::event::KeyCode;
use ratatui_core::layout::Rect;
use ratatui_core::text::{Line, Span};
use rustix::process::Signal;
use xpulse_model::{Process, ProcessMetric, human, summary};

use super::{DialogResult, open_box};
use crate::action::Action;
use crate::canvas::{Canvas, row, styled, take_top};
use crate::hint::Hint;
use crate::palette::Palette;
use crate::widgets::{move_cursor, scroll_to};

const SIGNALS: &[(&str, Signal, &str)] = &[
    ("SIGTERM", Signal::TERM, "ask it to exit"),
    ("SIGINT", Signal::INT, "interrupt it, like Ctrl-C"),
    ("SIGKILL", Signal::KILL, "kill it at once, without cleanup"),
    ("SIGHUP", Signal::HUP, "hang up, like a closed terminal"),
    ("SIGSTOP", Signal::STOP, "pause it (it keeps its memory)"),
    ("SIGCONT", Signal::CONT, "resume it"),
    ("SIGUSR1", Signal::USR1, "defined by the program"),
    ("SIGUSR2", Signal::USR2, "defined by the program"),
];

pub(super) const HINTS: &[Hint] = &[
    Hint::key("y", "send", KeyCode::Char('y')),
    Hint::key("Esc", "cancel", KeyCode::Esc),
    Hint::pair("↑↓", "signal"),
];

pub(crate) struct SignalDialog {
    process: Process,
    choice: usize,
}

impl SignalDialog {
    pub(super) fn about(process: &Process) -> Self {
        Self { process: process.clone(), choice: 0 }
    }

    pub(super) fn press(&mut self, key: KeyCode) -> DialogResult {
        let (name, signal, _) = SIGNALS[self.choice];
        let chosen = match key {
            KeyCode::Char('y' | 'Y') => {
                return DialogResult::Send(self.process.clone(), name, signal);
            }
            KeyCode::Esc | KeyCode::Char('n' | 'N' | 'q') => return DialogResult::Close,
            KeyCode::Char(digit @ '1'..='8') => Some(digit as usize - '1' as usize),
            _ => move_cursor(key, self.choice, SIGNALS.len(), SIGNALS.len()),
        };
        self.choice = chosen.unwrap_or(self.choice);
        DialogResult::Stay
    }

    pub(super) fn draw(&self, canvas: &mut Canvas, area: Rect, palette: &Palette) {
        let title = format!("Send {} to {}?", SIGNALS[self.choice].0, self.process.pid());
        let mut inside = open_box(canvas, area, &title, (64, SIGNALS.len() + 4), palette);
        let user = Span::styled(
            format!("{}  ", human::metric(&self.process, ProcessMetric::User)),
            palette.strong,
        );
        canvas.text(
            take_top(&mut inside, 2),
            &Line::from(vec![user, summary::command(&self.process).into()]),
        );

        let list = take_top(&mut inside, SIGNALS.len() + 1);
        let first = scroll_to(0, self.choice, SIGNALS.len(), list.height.into());
        for ((position, (name, _, label)), digit) in
            SIGNALS.iter().enumerate().zip('1'..).skip(first)
        {
            let line = row(list, position - first);
            let is_chosen = position == self.choice;
            if is_chosen {
                canvas.paint(line, palette.selected);
            }
            let cursor = Span::styled(
                format!("{} {digit} ", if is_chosen { "▸" } else { " " }),
                palette.accent,
            );
            canvas.text(
                line,
                &Line::from(vec![
                    cursor,
                    format!("{name:<9}").into(),
                    Span::styled(*label, palette.dim),
                ]),
            );
            canvas.on_click(line, Action::Press(KeyCode::Char(digit)));
        }
        canvas.text(
            inside,
            &styled("Press y to send the signal, or Esc to cancel.", palette.warning),
        );
    }
}
