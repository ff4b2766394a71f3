//! Reads what `xpulse stream --json` wrote, a line at a time.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::path::Path;

use jiff::Timestamp;
use serde::Deserialize;
use xpulse_model::Snapshot;
use xpulse_serve::LONGEST_LINE;

use crate::failure::Failure;

/// Where a line starts.
#[derive(Clone, Copy, Default)]
pub(crate) struct Mark {
    offset: u64,
    lines_before: u64,
}

pub(crate) struct Recording {
    name: String,
    input: BufReader<File>,
    /// What has come through a pipe, where it may be wanted again.
    spool: Option<BufReader<File>>,
    line: Vec<u8>,
    start: Mark,
    next: Mark,
    has_played: bool,
    was_torn: bool,
}

impl Recording {
    /// `-` is standard input.
    pub(crate) fn open(path: &Path, may_rewind: bool) -> Result<Self, Failure> {
        let (name, file) = match path == "-" {
            true => {
                ("standard input".into(), io::stdin().as_fd().try_clone_to_owned().map(File::from))
            }
            false => (path.display().to_string(), File::open(path)),
        };
        let file = file.map_err(|error| Failure::Usage(format!("{name}: {error}")))?;
        let spool =
            (may_rewind && !file.metadata()?.is_file()).then(tempfile::tempfile).transpose()?;
        Ok(Self { spool: spool.map(BufReader::new), ..Self::of(name, file) })
    }

    pub(super) fn of(name: String, file: File) -> Self {
        let (line, start, next, has_played, was_torn) = Default::default();
        Self {
            name,
            input: BufReader::with_capacity(64 << 10, file),
            spool: None,
            line,
            start,
            next,
            has_played,
            was_torn,
        }
    }

    /// Goes to the next line that is neither blank nor a comment. False at the end.
    pub(crate) fn next_line(&mut self) -> Result<bool, Failure> {
        loop {
            self.start = self.next;
            let length = self
                .read_line()
                .map_err(|error| Failure::Refused(format!("{}: {error}", self.name)))?;
            self.next = Mark {
                offset: self.start.offset + length as u64,
                lines_before: self.start.lines_before + 1,
            };
            if length > LONGEST_LINE {
                return Err(self.complaint("it is longer than the limit of 16 MiB"));
            }
            if length == 0 || !matches!(self.text(), [] | [b'#', ..] | [b'/', b'/', ..]) {
                return Ok(length > 0);
            }
        }
    }

    fn read_line(&mut self) -> io::Result<usize> {
        let read = |from: &mut BufReader<File>, line: &mut Vec<u8>| {
            from.take(LONGEST_LINE as u64 + 1).read_until(b'\n', line)
        };
        self.line.clear();
        let Some(spool) = &mut self.spool else { return read(&mut self.input, &mut self.line) };
        if read(spool, &mut self.line)? == 0 {
            read(&mut self.input, &mut self.line)?;
            spool.get_mut().write_all(&self.line)?;
        }
        Ok(self.line.len())
    }

    fn text(&self) -> &[u8] {
        self.line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.line).trim_ascii()
    }

    /// `None` for a last line whose writer was stopped within it.
    pub(crate) fn snapshot(&mut self) -> Result<Option<Snapshot>, Failure> {
        match Snapshot::from_json(self.text()) {
            Ok(snapshot) => {
                self.has_played = true;
                Ok(Some(snapshot))
            }
            Err(_) if self.has_played && self.is_torn() => {
                self.was_torn = true;
                Ok(None)
            }
            Err(_) if self.text() == b"{" => Err(self.complaint(
                "a recording has one snapshot a line, as xpulse stream --json writes it",
            )),
            Err(_) if self.text().starts_with(&[0x1f, 0x8b]) => {
                Err(self.complaint("it is compressed; use zcat FILE | xpulse --replay -"))
            }
            Err(_) if self.text().starts_with(&[0xff, 0xfe]) => {
                Err(self.complaint("it is UTF-16 text; save it as UTF-8"))
            }
            Err(why) => Err(self.complaint(&why)),
        }
    }

    /// An editor may have ended the torn line, or added blank ones after it.
    fn is_torn(&mut self) -> bool {
        let is_cut = serde_json::from_slice::<serde::de::IgnoredAny>(self.text())
            .is_err_and(|error| error.is_eof());
        let is_replayed = self
            .spool
            .as_mut()
            .is_some_and(|it| it.fill_buf().is_ok_and(|rest| !rest.trim_ascii().is_empty()));
        !self.line.ends_with(b"\n")
            || is_cut
                && !is_replayed
                && self.input.fill_buf().is_ok_and(|rest| rest.trim_ascii().is_empty())
    }

    /// Far quicker than the whole snapshot.
    pub(crate) fn time(&self) -> Option<Timestamp> {
        #[derive(Deserialize)]
        struct Timed {
            time: Timestamp,
        }
        serde_json::from_slice::<Timed>(self.text()).ok().map(|it| it.time)
    }

    pub(crate) fn mark(&self) -> Mark {
        self.start
    }

    pub(crate) fn rewind(&mut self, to: Mark) -> io::Result<()> {
        self.next = to;
        self.spool.as_mut().unwrap_or(&mut self.input).seek(SeekFrom::Start(to.offset)).map(drop)
    }

    pub(super) fn was_torn(&self) -> bool {
        self.was_torn
    }

    pub(crate) fn refuse_empty(&self) -> Result<(), Failure> {
        if self.has_played {
            Ok(())
        } else {
            Err(Failure::Refused(format!("{} holds no snapshot", self.name)))
        }
    }

    fn complaint(&self, why: &str) -> Failure {
        Failure::Refused(format!("{}, line {}: {why}", self.name, self.start.lines_before + 1))
    }
}
