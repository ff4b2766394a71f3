//! Bearer tokens. The agent keeps only their digests.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use ring::digest::{SHA256, digest};
use ring::rand::SystemRandom;
use subtle::{Choice, ConstantTimeEq};

const PREFIX: &str = "sha256:";

#[derive(Default)]
pub struct Tokens(Vec<[u8; 32]>);

impl Tokens {
    /// `text` is that of the file at `path`. It may hold no token.
    pub fn parse(text: &str, path: &Path) -> Result<Self, String> {
        let lines = text.lines().map(|line| line.split('#').next().unwrap_or(line).trim());
        let parse = |(number, line): (usize, &str)| {
            let digest = line
                .to_lowercase()
                .strip_prefix(PREFIX)
                .and_then(|it| hex::decode(it).ok()?.try_into().ok());
            digest.ok_or(format!(
                "{}, line {number}: this is not a token's digest. xpulse agent token adds one",
                path.display()
            ))
        };
        let digests = (1..).zip(lines).filter(|it| !it.1.is_empty()).map(parse);
        digests.collect::<Result<_, _>>().map(Self)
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
