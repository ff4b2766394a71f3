//! Finds a name among the allowed ones, and suggests a correction for a typo.

use super::error::ParseError;

/// The Jaro-Winkler similarity from which a name is suggested.
const MIN_SIMILARITY: f64 = 0.82;

/// Returns the choice with this name, in any letter case. `what` says what kind of thing it is.
pub(crate) fn choose<'a, T>(
    what: &'static str,
    word: &str,
    choices: impl IntoIterator<Item = (&'a str, T)>,
) -> Result<T, ParseError> {
    let mut names = Vec::new();
    for (name, choice) in choices {
        if name.eq_ignore_ascii_case(word.trim()) {
            return Ok(choice);
        }
        names.push(name);
    }
    Err(ParseError::UnknownChoice {
        what,
        word: word.into(),
        suggestion: suggest(word, &names),
        allowed: names.join(", "),
    })
}

/// Returns ` Did you mean …?` if some name is close to `word`, and otherwise an empty string.
pub(crate) fn suggest(word: &str, names: &[impl AsRef<str>]) -> String {
    let word = word.to_lowercase();
    let similarity = |name: &str| {
        let last_part = name.rsplit('.').next().unwrap_or(name);
        strsim::jaro_winkler(&word, name).max(strsim::jaro_winkler(&word, last_part))
    };
    let scored = names.iter().map(|name| (similarity(name.as_ref()), name.as_ref()));
    // Common names are listed first, and reversing the list makes the first win a tie.
    match scored.rev().max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((MIN_SIMILARITY.., name)) => format!(" Did you mean '{name}'?"),
        _ => String::new(),
    }
}
