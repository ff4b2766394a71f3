//! Bearer tokens. The agent keeps only their digests.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use ring::digest::{SHA256, digest};
use ring::rand::SystemRandom;
use subtle::{Choice, ConstantTimeEq};

const PREFIX: &str = "sha256:";

#[derive(Debug, thiserror::Error)]
#[error("{}, line {line}: this is not a token's digest. xpulse agent token adds one", path.display())]
pub struct TokenFileError {
    pub path: PathBuf,
    pub line: usize,
}

#[derive(Default)]
pub struct Tokens(Vec<[u8; 32]>);

impl Tokens {
    /// Parses the text of a token file, which may be empty. `path` only names the file in errors.
    pub fn parse(text: &str, path: &Path) -> Result<Self, TokenFileError> {
        let mut digests = Vec::new();
        for (number, line) in (1..).zip(text.lines()) {
            let line = line.split('#').next().unwrap_or(line).trim().to_lowercase();
            if line.is_empty() {
                continue;
            }
            let digest =
                line.strip_prefix(PREFIX).and_then(|it| hex::decode(it).ok()?.try_into().ok());
            digests.push(digest.ok_or_else(|| TokenFileError { path: path.into(), line: number })?);
        }
        Ok(Self(digests))
    }

    /// Makes a token, and adds its digest to the file.
    pub fn issue(path: &Path) -> io::Result<String> {
        let secret = ring::rand::generate::<[u8; 32]>(&SystemRandom::new())
            .map_err(|_| io::Error::other("no randomness"))?;
        let token = format!("xpulse_{}", hex::encode(secret.expose()));
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let mut file = OpenOptions::new().append(true).create(true).mode(0o600).open(path)?;
        let gap = if fs::read(path)?.last().is_some_and(|&last| last != b'\n') { "\n" } else { "" };
        file.write_all(
            format!("{gap}{PREFIX}{}\n", hex::encode(digest(&SHA256, token.as_bytes()))).as_bytes(),
        )?;
        Ok(token)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn accept(&self, token: &str) -> bool {
        let offered = digest(&SHA256, token.as_bytes());
        self.0.iter().fold(Choice::from(0), |any, known| any | known.ct_eq(offered.as_ref())).into()
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn an_issued_token_is_accepted_and_only_its_digest_is_stored() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("new/agent.tokens");
        let issued = [(); 2].map(|()| Tokens::issue(&path).unwrap());
        let text = fs::read_to_string(&path).unwrap();
        let tokens = Tokens::parse(&text, &path).unwrap();
        for token in &issued {
            assert!(tokens.accept(token));
            assert!(!text.contains(token.trim_start_matches("xpulse_")));
        }
        assert!(!tokens.accept(text.lines().next().unwrap()));
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    }

    #[test]
    fn comments_are_skipped_and_a_bad_line_is_named_by_its_number() {
        let path = Path::new("agent.tokens");
        assert!(Tokens::parse("# none yet\n\n", path).unwrap().is_empty());
        let text = format!("# for Prometheus\nSHA256:{} # old\nsha256:abcd\n", "AB".repeat(32));
        assert_eq!(Tokens::parse(&text, path).err().map(|error| error.line), Some(3));
    }
}
