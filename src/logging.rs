//! The diagnostic log, which `-v` and `XPULSE_LOG` switch on. It goes to standard error.
//!
//! Nothing here starts a thread or installs a signal handler, so it is safe in the wrapper of a job.

use std::collections::VecDeque;
use std::env;
use std::io::{self, IsTerminal, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;

use crate::messages::{print_message, warn};

const VARIABLE: &str = "XPULSE_LOG";

/// Targets match by prefix, so this covers every crate of xpulse and none of its dependencies.
const OWN_TARGETS: &str = "xpulse";

const MAX_HELD_LINES: usize = 1000;

/// `Some` while the live screen is drawn on the terminal that the log would go to.
static HELD: Mutex<Option<HeldLines>> = Mutex::new(None);

#[derive(Default)]
struct HeldLines {
    lines: VecDeque<String>,
    dropped: u64,
}

/// `verbosity` is the number of `-v` flags. If there is any, it overrides the variable.
pub(crate) fn init(verbosity: u8) {
    let level = match verbosity {
        0 => None,
        1 => Some(Level::INFO),
        2 => Some(Level::DEBUG),
        _ => Some(Level::TRACE),
    };
    let from_flag = level.map(|level| Targets::new().with_target(OWN_TARGETS, level));
    let Some(targets) = from_flag.or_else(targets_from_environment) else { return };
    let format = tracing_subscriber::fmt::layer().with_writer(|| LineWriter);
    let subscriber = tracing_subscriber::registry().with(format).with(targets);
    if let Err(error) = tracing::subscriber::set_global_default(subscriber) {
        warn(format!("the log cannot be started: {error}"));
    }
}

/// A wrong value only gives a warning, because it must not keep a wrapped job from running.
fn targets_from_environment() -> Option<Targets> {
    let text = env::var(VARIABLE).ok().filter(|text| !text.trim().is_empty())?;
    let complain = |error: &_| {
        warn(format!(
            "{VARIABLE} is ignored: {error}. Write a level such as debug, or a list such as \
             warn,xpulse_collect=trace"
        ));
    };
    text.trim().parse().inspect_err(complain).ok()
}

/// Runs the live screen. If standard error is a terminal, the log is held back until the screen has
/// closed, because it would be written over the display.
pub(crate) fn hold_back_during<T>(run_screen: impl FnOnce() -> T) -> T {
    if !io::stderr().is_terminal() {
        return run_screen();
    }
    *held_lines() = Some(HeldLines::default());
    let result = run_screen();
    let HeldLines { lines, dropped } = held_lines().take().unwrap_or_default();
    if dropped > 0 {
        warn(format!(
            "{dropped} earlier lines of the log were dropped. To keep all of them, add 2>FILE"
        ));
    }
    lines.iter().for_each(|line| print_message(line));
    result
}

fn held_lines() -> MutexGuard<'static, Option<HeldLines>> {
    HELD.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The formatter writes each event with one call. An event can contain text from a driver, a process
/// or another node, so it goes through [`print_message`], which escapes control characters.
struct LineWriter;

impl Write for LineWriter {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let line = String::from_utf8_lossy(event.trim_ascii_end());
        match &mut *held_lines() {
            Some(held) => {
                if held.lines.len() == MAX_HELD_LINES {
                    held.lines.pop_front();
                    held.dropped += 1;
                }
                held.lines.push_back(line.into_owned());
            }
            None => print_message(&line),
        }
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
