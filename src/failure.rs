//! Why a command did not do its job, and the words for a name that is not known.

use std::io::{self, Write};

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    /// A wrong flag, name or configuration file.
    #[error("{0}")]
    Usage(String),
    /// Something outside xpulse would not do its part.
    #[error("{0}")]
    Refused(String),
    /// A verdict that has been printed, or the status of a command that xpulse wrapped.
    #[error("exit status {0}")]
    Exit(u8),
    #[error("the history: {0}")]
    History(#[from] xpulse_history::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// A message that ends nothing.
pub(crate) fn warn(message: impl AsRef<str>) {
    print_message(&format!("xpulse: {}", message.as_ref()));
}

/// Prints a line to standard error in one write, because a job or other ranks may share that stream.
pub(crate) fn print_message(line: &str) {
    let line = format!("{}\n", crate::locale::adapt(&xpulse_model::human::printable(line)));
    _ = io::stderr().write_all(line.as_bytes());
}

/// Finds the choice with this name, in any letter case.
pub(crate) fn choose<'a, T>(
    what: &str,
    word: &str,
    choices: impl IntoIterator<Item = (&'a str, T)>,
) -> Result<T, String> {
    let mut names = Vec::new();
    for (name, choice) in choices {
        if name.eq_ignore_ascii_case(word.trim()) {
            return Ok(choice);
        }
        names.push(name);
    }
    Err(format!("unknown {what} '{word}'.{} Allowed: {}", suggest(word, &names), names.join(", ")))
}

/// ` Did you mean …?`, if some name is close to `word`.
pub(crate) fn suggest(word: &str, names: &[impl AsRef<str>]) -> String {
    let word = word.to_lowercase();
    let likeness = |name: &str| {
        let last_part = name.rsplit('.').next().unwrap_or(name);
        strsim::jaro_winkler(&word, name).max(strsim::jaro_winkler(&word, last_part))
    };
    let scored = names.iter().map(|name| (likeness(name.as_ref()), name.as_ref()));
    // Of names that are equally close, the first is the more common.
    match scored.rev().max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((0.82.., name)) => format!(" Did you mean '{name}'?"),
        _ => String::new(),
    }
}
