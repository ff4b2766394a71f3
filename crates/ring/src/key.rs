//! The secret that the members share.

use std::fmt;

use ring::hmac;

use crate::Error;

const MIN_BYTES: usize = 16;

/// The secret with which members authenticate their frames.
#[derive(Clone)]
pub struct Key(pub(crate) hmac::Key);

impl Key {
    /// Takes a secret of at least 16 bytes.
    pub fn new(secret: &[u8]) -> Result<Self, Error> {
        if secret.len() < MIN_BYTES {
            let problem = format!("a key needs {MIN_BYTES} bytes, and this has {}", secret.len());
            return Err(Error::Invalid(problem));
        }
        Ok(Self::of(secret))
    }

    /// Reads a key file as `xpulse ring` does. Text means the same however an editor has saved it:
    /// line ends, white space around lines and `#` lines do not count. Other bytes count as they are.
    pub fn from_file_content(content: &[u8]) -> Result<Self, Error> {
        let Ok(text) = str::from_utf8(content) else { return Self::new(content) };
        let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
        Self::new(lines.filter(|line| !line.starts_with('#')).collect::<String>().as_bytes())
    }

    /// Used on loopback when there is no secret, so that frames have one form.
    pub(crate) fn public() -> Self {
        Self::of(b"")
    }

    pub(crate) fn of(secret: &[u8]) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, secret))
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Key(..)")
    }
}
