//! Reads what `xpulse stream --json` wrote, a line at a time.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::path::Path;

use jiff::Timestamp;
use serde::Deserialize;
use xpulse_model::Snapshot;
use xpulse_serve::MAX_LINE;

use crate::failure::Failure;

/// Input that starts with this many bad lines is no recording, and may never end.
const MAX_LEADING_BAD_LINES: u64 = 1000;

const TOO_LONG: &str = "it is longer than the limit of 16 MiB";

/// How every snapshot starts.
const SNAPSHOT_START: &str = r#"{"schema":"#;

/// The lines that were left out.
#[derive(Default)]
struct Skipped {
    count: u64,
    /// What was wrong with the first of them.
    first: Option<String>,
    /// The offset up to which they have been counted, since a seek reads lines again.
    counted_until: u64,
}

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
    skipped: Skipped,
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
        let (line, start, next, has_played, skipped) = Default::default();
        Self {
            name,
            input: BufReader::with_capacity(64 << 10, file),
            spool: None,
            line,
            start,
            next,
            has_played,
            skipped,
        }
    }

    /// Goes to the next line that is neither blank nor a comment. False at the end.
    pub(crate) fn next_line(&mut self) -> Result<bool, Failure> {
        loop {
            self.start = self.next;
            let mut length = self.read_part()?;
            let is_too_long = length > MAX_LINE;
            if is_too_long && !self.has_played {
                return Err(self.complaint(TOO_LONG));
            }
            while is_too_long && self.line.last().is_some_and(|&last| last != b'\n') {
                length += self.read_part()?;
            }
            self.next = Mark {
                offset: self.start.offset + length as u64,
                lines_before: self.start.lines_before + 1,
            };
            if is_too_long {
                self.skip(TOO_LONG)?;
            } else if length == 0 || !matches!(self.text(), [] | [b'#', ..] | [b'/', b'/', ..]) {
                return Ok(length > 0);
            }
        }
    }

    /// Reads a line, or the next part of one that is too long.
    fn read_part(&mut self) -> Result<usize, Failure> {
        self.read_line().map_err(|error| Failure::Refused(format!("{}: {error}", self.name)))
    }

    fn read_line(&mut self) -> io::Result<usize> {
        let read = |from: &mut BufReader<File>, line: &mut Vec<u8>| {
            from.take(MAX_LINE as u64 + 1).read_until(b'\n', line)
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

    /// Passes over the lines that hold no snapshot. `None` at the end.
    pub(crate) fn next_snapshot(&mut self) -> Result<Option<Snapshot>, Failure> {
        while self.next_line()? {
            let snapshot = match Snapshot::from_json(self.text()) {
                Ok(snapshot) => Some(snapshot),
                Err(why) => {
                    let why = why.to_string();
                    self.refuse_other_formats()?;
                    self.skip(if self.is_cut_short() { "it is cut short" } else { &why })?;
                    self.appended_snapshot()
                }
            };
            if snapshot.is_some() {
                self.has_played = true;
                return Ok(snapshot);
            }
        }
        Ok(None)
    }

    /// A writer that appends to a torn line puts a whole snapshot at its end.
    fn appended_snapshot(&self) -> Option<Snapshot> {
        let (text, start) = (self.text(), SNAPSHOT_START.as_bytes());
        let offset = text.windows(start.len()).rposition(|it| it == start).filter(|&at| at > 0)?;
        Snapshot::from_json(&text[offset..]).ok()
    }

    fn is_cut_short(&self) -> bool {
        let parsed = serde_json::from_slice::<serde::de::IgnoredAny>(self.text());
        self.text().starts_with(b"{") && parsed.is_err_and(|error| error.is_eof())
    }

    fn refuse_other_formats(&self) -> Result<(), Failure> {
        let why = match self.text() {
            _ if self.has_played => return Ok(()),
            b"{" => "a recording has one snapshot a line, as xpulse stream --json writes it",
            [0x1f, 0x8b, ..] => "it is compressed; use zcat FILE | xpulse --replay -",
            [0xff, 0xfe, ..] => "it is UTF-16 text; save it as UTF-8",
            _ => return Ok(()),
        };
        Err(self.complaint(why))
    }

    fn skip(&mut self, why: &str) -> Result<(), Failure> {
        if self.next.offset > self.skipped.counted_until {
            let complaint = self.complaint(why).to_string();
            self.skipped.first.get_or_insert(complaint);
            self.skipped.count += 1;
            self.skipped.counted_until = self.next.offset;
        }
        if self.skipped.count > MAX_LEADING_BAD_LINES { self.refuse_empty() } else { Ok(()) }
    }

    /// Tells of the lines that have been left out so far.
    pub(crate) fn warning(&self) -> Option<String> {
        let first = self.skipped.first.as_ref()?;
        Some(match self.skipped.count {
            1 => format!("{first}. That was left out"),
            count => format!("{first}. That and {} more were left out", count - 1),
        })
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

    pub(crate) fn refuse_empty(&self) -> Result<(), Failure> {
        match &self.skipped.first {
            _ if self.has_played => Ok(()),
            Some(first) => Err(Failure::Refused(format!("{first}, and no snapshot was found"))),
            None => Err(Failure::Refused(format!("{} holds no snapshot", self.name))),
        }
    }

    fn complaint(&self, why: &str) -> Failure {
        Failure::Refused(format!("{}, line {}: {why}", self.name, self.start.lines_before + 1))
    }
}
