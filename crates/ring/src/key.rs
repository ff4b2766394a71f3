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

    /// Reads a key file as `xpulse ring` does. In a text file, line endings, white space around
    /// lines and lines that start with `#` are ignored, so saving it in an editor does not change
    /// the key. A binary file is used as it is.
    pub fn from_file_content(content: &[u8]) -> Result<Self, Error> {
        let Ok(text) = str::from_utf8(content) else { return Self::new(content) };
        let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
        Self::new(lines.filter(|line| !line.starts_with('#')).collect::<String>().as_bytes())
    }

    /// A well-known key for loopback rings without a secret, so that all frames have the same
    /// format.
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
