//! Masks the secrets in a command line.
//!
//! This runs where a command line enters xpulse, from /proc or from a recording, so that no output
//! has to remember it. When in doubt it masks too much.

mod names;
#[cfg(test)]
mod tests;

use std::ops::Range;

const MASK: &str = "***";

/// Short options mean something else in each program, so `-p` is a password only after these words.
const PROGRAM_OPTIONS: [(&str, &[&str]); 10] = [
    ("sshpass", &["-p"]),
    ("login", &["-p"]),
    ("mongo", &["-p"]),
    ("mongosh", &["-p"]),
    ("mysql", &["-p"]),
    ("mysqldump", &["-p"]),
    ("mariadb", &["-p"]),
    ("redis-cli", &["-a"]),
    ("curl", &["-u", "--user"]),
    ("wandb", &["login"]),
];

/// Limits the search for the end of a password that has a slash in it, so that time stays linear.
const MAX_PASSWORD_BYTES: usize = 256;

/// A user name of this length in a URL is taken to be a token.
const MIN_TOKEN_BYTES: usize = 20;

/// Returns the command with `***` for each secret, and with spaces between its arguments.
///
/// The arguments are separated by NUL, as in /proc, or have already been joined by spaces.
pub fn mask_secrets(command: &str) -> String {
    let mut scanner = Scanner::new(command);
    let mut masked = String::with_capacity(command.len());
    let mut copied = 0;
    while let Some(secret) = scanner.next_secret() {
        masked.extend([&command[copied..secret.start], MASK]);
        copied = secret.end;
    }
    (masked + &command[copied..]).replace('\0', " ")
}

struct Scanner<'a> {
    text: &'a str,
    position: usize,
    argument_start: usize,
    /// Whether the current argument holds several words, as the script of `sh -c` does.
    is_script: bool,
    /// The options that take a secret in the program that was named last.
    program_options: &'static [&'static str],
}

impl<'a> Scanner<'a> {
    fn new(text: &'a str) -> Self {
        // A program that sets its own title puts all of it into the first argument.
        Self { text, position: 0, argument_start: 0, is_script: true, program_options: &[] }
    }

    fn next_secret(&mut self) -> Option<Range<usize>> {
        while self.position < self.text.len() {
            let word = self.position..self.find(self.position, |byte| !is_name_byte(byte));
            let secret = if word.is_empty() { None } else { self.secret_at(word.clone()) };
            let end = secret.as_ref().map_or(word.end, |secret| secret.end);
            self.advance_to(end.max(self.position + 1));
            if secret.is_some() {
                return secret;
            }
        }
        None
    }

    fn advance_to(&mut self, end: usize) {
        for at in self.position..end {
            match self.byte(at) {
                0 => {
                    self.is_script = precedes_script(&self.text[self.argument_start..at]);
                    self.argument_start = at + 1;
                }
                b';' | b'&' | b'|' if is_separator(self.byte(at + 1)) => self.program_options = &[],
                byte => self.is_script |= byte.is_ascii_whitespace(),
            }
        }
        self.position = end;
    }

    /// The secret that this word is, or that it introduces.
    fn secret_at(&mut self, word: Range<usize>) -> Option<Range<usize>> {
        let name = &self.text[word.clone()];
        let end = word.end;
        let before = word.start.checked_sub(1).map_or(0, |at| self.byte(at));
        if self.text[end..].starts_with("://") {
            return self.url_credentials(name, end + 3);
        }
        if names::is_known_token(name) {
            return Some(word);
        }
        let value = if name == "Bearer" {
            self.next_word(end)
        } else if matches!(before, b'?' | b'&') && self.byte(end) == b'=' {
            self.query_value(name, end + 1)
        } else {
            self.program_option_value(word.clone()).or_else(|| self.named_value(name, before, end))
        };
        value.filter(|value| {
            let value = &self.text[value.clone()];
            !is_setting(value) && !names::is_count(name, value)
        })
    }

    /// The value in `NAME=x`, `--name x`, `Name: x` or `"name": "x"`, or the password in `user:x@host`.
    fn named_value(&self, name: &str, before: u8, end: usize) -> Option<Range<usize>> {
        let is_secret = || {
            names::names_a_secret(name)
                || names::may_name_a_secret(name) && names::looks_random(self.value_start(end))
        };
        let after_quote = self.find(end, |byte| !is_quote(byte) && byte != b'\\');
        let after_spaces = self.find(after_quote, |byte| byte != b' ');
        match self.byte(after_spaces) {
            // The shell's own variables hold folders.
            b'=' if name.ends_with("PWD") && self.byte(end + 1) == b'/' => None,
            b'=' if after_spaces == end => is_secret().then(|| self.value(end + 1)),
            b'=' | b':' if before != b'/' && is_secret() => Some(self.field(after_spaces + 1)),
            b':' if after_spaces == end => self.bare_password(end + 1),
            _ if name.starts_with('-') && is_secret() => self.next_word(end),
            _ => None,
        }
    }

    /// The first word after a name and its punctuation, cut to a length that keeps time linear.
    fn value_start(&self, name_end: usize) -> &str {
        let start = self.find(name_end, |byte| !b"\0 =:\"'\\".contains(&byte));
        let rest = self.text.as_bytes()[start..].iter().take(MAX_PASSWORD_BYTES);
        let length = rest.take_while(|byte| byte.is_ascii_graphic()).count();
        &self.text[start..start + length]
    }

    fn program_option_value(&mut self, word: Range<usize>) -> Option<Range<usize>> {
        let name = &self.text[word.clone()];
        let is_used = |option: &&&str| match option.len() {
            2 => name.starts_with(**option),
            _ => name == **option,
        };
        let Some(option) = self.program_options.iter().find(is_used) else {
            let program = PROGRAM_OPTIONS.iter().find(|(program, _)| *program == name);
            if let Some((_, options)) = program.filter(|_| is_separator(self.byte(word.end))) {
                self.program_options = options;
            }
            return None;
        };
        self.program_options = &[];
        let end = word.start + option.len();
        self.next_word(end).or_else(|| Some(self.value(end)))
    }

    /// The word after an option, unless that is the next option.
    fn next_word(&self, end: usize) -> Option<Range<usize>> {
        let value = match self.byte(end) {
            0 if end < self.text.len() => end + 1..self.find(end + 1, |byte| byte == 0),
            byte if byte.is_ascii_whitespace() => {
                let start = self.find(end, |byte| !byte.is_ascii_whitespace() && byte != b'\\');
                self.shell_word(start)
            }
            _ => return None,
        };
        (!is_option(&self.text[value.clone()])).then_some(value)
    }

    fn value(&self, start: usize) -> Range<usize> {
        if self.is_script { self.shell_word(start) } else { start..self.find(start, |it| it == 0) }
    }

    /// The value of a header, or of a field in JSON or YAML.
    fn field(&self, after_separator: usize) -> Range<usize> {
        let start = self.find(after_separator, |byte| byte != b' ');
        let quote_at = self.find(start, |byte| byte != b'\\');
        if is_quote(self.byte(quote_at)) {
            let end = self.closing_quote(quote_at, quote_at > start);
            return quote_at + 1..end;
        }
        let first = self.shell_word(start);
        let is_scheme = ["bearer", "basic", "token", "digest", "negotiate", "apikey"]
            .iter()
            .any(|scheme| self.text[first.clone()].eq_ignore_ascii_case(scheme));
        match is_scheme && self.byte(first.end) == b' ' {
            true => self.value(self.find(first.end, |byte| byte != b' ')),
            false => self.value(start),
        }
    }

    fn query_value(&self, name: &str, start: usize) -> Option<Range<usize>> {
        let is_end = |byte| is_separator(byte) || is_quote(byte) || matches!(byte, b'&' | b'#');
        (names::names_a_secret(name) || names::names_a_signature(name))
            .then(|| start..self.find(start, is_end))
    }

    fn url_credentials(&self, scheme: &str, start: usize) -> Option<Range<usize>> {
        let end = self.find(start, |byte| is_separator(byte) || b"/?#".contains(&byte));
        let authority = &self.text[start..end];
        let user_end = authority.find(':').map(|colon| start + colon);
        let Some(at_sign) = authority.rfind('@').map(|at| start + at) else {
            // What follows the colon is a port, or else the start of a password with a slash in it.
            let password = user_end.filter(|_| !authority.starts_with('['))? + 1;
            let has_port = !self.text[password..end].contains(|c: char| c.is_ascii_alphabetic());
            let rest = self.text.as_bytes()[end..].iter().take(MAX_PASSWORD_BYTES);
            let length =
                rest.take_while(|&&byte| !is_separator(byte)).position(|&it| it == b'@')?;
            return (!has_port).then_some(password..end + length);
        };
        match user_end.filter(|&colon| colon < at_sign) {
            Some(colon) if colon - start < MIN_TOKEN_BYTES => Some(colon + 1..at_sign),
            // Over HTTP a user name without a password is a token.
            None if at_sign - start < MIN_TOKEN_BYTES && !scheme.contains("http") => None,
            _ => Some(start..at_sign),
        }
    }

    /// The password in an address that has no scheme.
    fn bare_password(&self, start: usize) -> Option<Range<usize>> {
        let end = self.find(start, |byte| is_separator(byte) || b":/".contains(&byte));
        let (password, host) = self.text[start..end].rsplit_once('@')?;
        // A container image is named as `image:tag@sha256:digest`.
        (host != "sha256").then_some(start..start + password.len())
    }

    /// One word as a shell would read it, with its quotes.
    fn shell_word(&self, start: usize) -> Range<usize> {
        let mut at = start;
        while !is_separator(self.byte(at)) {
            let is_escaped_opening = at == start && self.byte(at) == b'\\';
            let quote_at = at + usize::from(is_escaped_opening);
            let ends_the_word = at > start && is_separator(self.byte(at + 1));
            at = match self.byte(quote_at) {
                // This ends a command, or closes a quotation that began before the word.
                b';' | b'"' | b'\'' if ends_the_word => break,
                b'"' | b'\'' => {
                    let end = self.closing_quote(quote_at, is_escaped_opening);
                    let end = self.find(end, |byte| byte != b'\\');
                    end + usize::from(self.byte(end) != 0)
                }
                _ if self.byte(at) == b'\\' && self.byte(at + 1) != 0 => at + 2,
                _ => at + 1,
            };
        }
        start..at
    }

    /// Where the quoted text ends. A quotation that opens with `\"` also closes with it.
    fn closing_quote(&self, opening: usize, is_escaped: bool) -> usize {
        let quote = self.byte(opening);
        let mut at = opening + 1;
        loop {
            at += match (self.byte(at), self.byte(at + 1)) {
                (0, _) => return at,
                (byte, _) if byte == quote => return at,
                (b'\\', next) if next == quote && is_escaped => return at,
                (b'\\', next) if next != 0 && quote == b'"' => 2,
                _ => 1,
            };
        }
    }

    /// The end of the text reads as NUL, like the end of an argument.
    fn byte(&self, at: usize) -> u8 {
        self.text.as_bytes().get(at).copied().unwrap_or(0)
    }

    fn find(&self, start: usize, is_wanted: impl Fn(u8) -> bool) -> usize {
        let rest = &self.text.as_bytes()[start..];
        start + rest.iter().position(|&byte| is_wanted(byte)).unwrap_or(rest.len())
    }
}

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_-.".contains(&byte)
}

fn is_separator(byte: u8) -> bool {
    byte == 0 || byte.is_ascii_whitespace()
}

fn is_quote(byte: u8) -> bool {
    matches!(byte, b'"' | b'\'')
}

/// A random secret can start with a dash too, but it then has digits or capitals in it.
fn is_option(word: &str) -> bool {
    let name = word.split('=').next().unwrap_or_default();
    let is_plain = |c: char| c.is_ascii_lowercase() || c == '-' || c == '_';
    name.starts_with("--")
        || name.starts_with('-') && (name.len() == 2 || name.chars().all(is_plain))
}

/// Values such as those of `--auth none` and ffmpeg's `-pass 2` are worth seeing, and protect nothing.
fn is_setting(value: &str) -> bool {
    matches!(value.as_bytes(), [] | [b'0'..=b'9'])
        || ["true", "false", "none", "null"].iter().any(|word| value.eq_ignore_ascii_case(word))
}

/// Whether the next argument is a script, as after `sh -c`, `bash -lc` or `sbatch --wrap`.
fn precedes_script(argument: &str) -> bool {
    argument == "--wrap"
        || argument.len() <= 5 && argument.starts_with('-') && argument.ends_with('c')
}
