//! Messages for the user, on standard error.

use std::io::{self, Write};

use xpulse_model::human;

use crate::locale;

/// Prints a message with the program's name in front.
pub(crate) fn warn(message: impl AsRef<str>) {
    print_message(&format!("xpulse: {}", message.as_ref()));
}

/// Prints a line in one write, because a job or other ranks may share the stream. Control characters
/// become visible escapes.
pub(crate) fn print_message(line: &str) {
    let line = format!("{}\n", locale::adapt(&human::printable(line)));
    // There is nowhere left to report a failure of standard error.
    _ = io::stderr().write_all(line.as_bytes());
}
