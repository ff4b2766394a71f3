//! Reads what `xpulse stream --json` wrote, a line at a time.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::path::Path;

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use xpulse_model::Snapshot;
use xpulse_serve::MAX_LINE;

/// Input that starts with this many bad lines is not a recording, and may never end.
const MAX_LEADING_BAD_LINES: u64 = 1000;

/// The text with which every snapshot starts.
const SNAPSHOT_START: &str = r#"{"schema":"#;

/// The time between two entries of the index for seeking.
const INDEX_STEP: SignedDuration = SignedDuration::from_secs(30);

/// Why a recording could not be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RecordingError {
    /// The file could not be opened.
    #[error("{name}: {cause}")]
    Open { name: String, cause: io::Error },
    /// Reading failed.
    #[error("{name}: {cause}")]
    Read { name: String, cause: io::Error },
    /// The input is in some other format.
    #[error(transparent)]
    WrongFormat(BadLine),
    /// No line holds a snapshot. This is the first of them.
    #[error("{0}, and no snapshot was found")]
    OnlyBadLines(BadLine),
    /// The input has only blank lines and comments.
    #[error("{name} holds no snapshot")]
    Empty { name: String },
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{name}, line {number}: {problem}")]
pub struct BadLine {
    name: String,
    number: u64,
    problem: LineProblem,
}

#[derive(Clone, Debug, thiserror::Error)]
enum LineProblem {
    #[error("it is longer than the limit of 16 MiB")]
    TooLong,
    #[error("it is cut short")]
    Truncated,
    #[error("a recording has one snapshot a line, as xpulse stream --json writes it")]
    PrettyPrinted,
    #[error("it is compressed; use zcat FILE | xpulse --replay -")]
    Compressed,
    #[error("it is UTF-16 text; save it as UTF-8")]
    Utf16,
    /// The message of the JSON reader.
    #[error("{0}")]
    NotASnapshot(String),
}

#[derive(Default)]
struct SkippedLines {
    count: u64,
    first: Option<BadLine>,
    /// The offset up to which lines have been counted, because they are read again after a seek.
    counted_until: u64,
}

/// Where a line starts.
#[derive(Clone, Copy, Default)]
struct Position {
    offset: u64,
    lines_before: u64,
}

pub(crate) struct Recording {
    name: String,
    input: BufReader<File>,
    /// A temporary copy of what has come through a pipe, which makes seeking possible.
    spool: Option<BufReader<File>>,
    /// Some times and their positions, in order. `None` unless seeking is enabled.
    index: Option<Vec<(Timestamp, Position)>>,
    line: Vec<u8>,
    start: Position,
    next: Position,
    has_snapshot: bool,
    skipped: SkippedLines,
}

impl Recording {
    /// The path `-` means standard input.
    pub(crate) fn open(path: &Path) -> Result<Self, RecordingError> {
        let is_stdin = path == "-";
        let name = if is_stdin { "standard input".into() } else { path.display().to_string() };
        let file = if is_stdin {
            io::stdin().as_fd().try_clone_to_owned().map(File::from)
        } else {
            File::open(path)
        };
        match file {
            Ok(file) => Ok(Self::from_file(name, file)),
            Err(cause) => Err(RecordingError::Open { name, cause }),
        }
    }

    pub(super) fn from_file(name: String, file: File) -> Self {
        Self {
            name,
            input: BufReader::with_capacity(64 << 10, file),
            spool: None,
            index: None,
            line: Vec::new(),
            start: Position::default(),
            next: Position::default(),
            has_snapshot: false,
            skipped: SkippedLines::default(),
        }
    }

    pub(crate) fn enable_seeking(&mut self) -> io::Result<()> {
        if !self.input.get_ref().metadata()?.is_file() {
            self.spool = Some(BufReader::new(tempfile::tempfile()?));
        }
        self.index = Some(Vec::new());
        Ok(())
    }

    /// Returns `None` at the end. A recording without any snapshot is an error.
    pub(crate) fn next_snapshot(&mut self) -> Result<Option<Snapshot>, RecordingError> {
        let snapshot = self.next_valid_snapshot()?;
        match &snapshot {
            Some(snapshot) => self.add_to_index(snapshot.time),
            None => self.require_snapshot()?,
        }
        Ok(snapshot)
    }

    /// Advances to the next line that is neither blank nor a comment. Returns false at the end.
    fn next_line(&mut self) -> Result<bool, RecordingError> {
        loop {
            self.start = self.next;
            let mut length = self.read_part()?;
            let is_too_long = length > MAX_LINE;
            if is_too_long && !self.has_snapshot {
                return Err(RecordingError::WrongFormat(self.bad_line(LineProblem::TooLong)));
            }
            while is_too_long && self.line.last().is_some_and(|&last| last != b'\n') {
                length += self.read_part()?;
            }
            self.next = Position {
                offset: self.start.offset + length as u64,
                lines_before: self.start.lines_before + 1,
            };
            if is_too_long {
                self.skip(LineProblem::TooLong)?;
            } else if length == 0 || !matches!(self.text(), [] | [b'#', ..] | [b'/', b'/', ..]) {
                return Ok(length > 0);
            }
        }
    }

    /// Reads a line, or the next part of one that is too long.
    fn read_part(&mut self) -> Result<usize, RecordingError> {
        self.read_line().map_err(|cause| RecordingError::Read { name: self.name.clone(), cause })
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

    /// Skips the lines that hold no snapshot. Returns `None` at the end.
    pub(super) fn next_valid_snapshot(&mut self) -> Result<Option<Snapshot>, RecordingError> {
        while self.next_line()? {
            let snapshot = match Snapshot::from_json(self.text()) {
                Ok(snapshot) => Some(snapshot),
                Err(error) => {
                    self.refuse_other_formats()?;
                    self.skip(if self.is_cut_short() {
                        LineProblem::Truncated
                    } else {
                        LineProblem::NotASnapshot(error.to_string())
                    })?;
                    self.appended_snapshot()
                }
            };
            if snapshot.is_some() {
                self.has_snapshot = true;
                return Ok(snapshot);
            }
        }
        Ok(None)
    }

    /// If a writer was killed in the middle of a line, the next writer appends a snapshot to that line.
    fn appended_snapshot(&self) -> Option<Snapshot> {
        let text = self.text();
        let start = SNAPSHOT_START.as_bytes();
        let offset = text.windows(start.len()).rposition(|it| it == start).filter(|&at| at > 0)?;
        Snapshot::from_json(&text[offset..]).ok()
    }

    fn is_cut_short(&self) -> bool {
        let parsed = serde_json::from_slice::<serde::de::IgnoredAny>(self.text());
        self.text().starts_with(b"{") && parsed.is_err_and(|error| error.is_eof())
    }

    fn refuse_other_formats(&self) -> Result<(), RecordingError> {
        let problem = match self.text() {
            _ if self.has_snapshot => return Ok(()),
            b"{" => LineProblem::PrettyPrinted,
            [0x1f, 0x8b, ..] => LineProblem::Compressed,
            [0xff, 0xfe, ..] => LineProblem::Utf16,
            _ => return Ok(()),
        };
        Err(RecordingError::WrongFormat(self.bad_line(problem)))
    }

    fn skip(&mut self, problem: LineProblem) -> Result<(), RecordingError> {
        if self.next.offset > self.skipped.counted_until {
            let line = self.bad_line(problem);
            tracing::debug!("skipping {line}");
            self.skipped.first.get_or_insert(line);
            self.skipped.count += 1;
            self.skipped.counted_until = self.next.offset;
        }
        if self.skipped.count > MAX_LEADING_BAD_LINES { self.require_snapshot() } else { Ok(()) }
    }

    pub(crate) fn skipped_lines_warning(&self) -> Option<String> {
        let first = self.skipped.first.as_ref()?;
        Some(match self.skipped.count {
            1 => format!("{first}. That was left out"),
            count => format!("{first}. That and {} more were left out", count - 1),
        })
    }

    /// Moves to the last indexed line before `time`, after indexing any lines up to there.
    pub(crate) fn seek_before(&mut self, time: Timestamp) -> Result<(), RecordingError> {
        self.seek_in_index(time)?;
        while self.next_line()? {
            match self.line_time() {
                Some(line_time) if line_time < time => self.add_to_index(line_time),
                Some(_) => break,
                None => {}
            }
        }
        self.seek_in_index(time)
    }

    fn seek_in_index(&mut self, time: Timestamp) -> Result<(), RecordingError> {
        let entry = self.index.iter().flatten().rfind(|(indexed, _)| *indexed < time);
        self.next = entry.map(|(_, position)| *position).unwrap_or_default();
        let file = self.spool.as_mut().unwrap_or(&mut self.input);
        match file.seek(SeekFrom::Start(self.next.offset)) {
            Ok(_) => Ok(()),
            Err(cause) => Err(RecordingError::Read { name: self.name.clone(), cause }),
        }
    }

    fn add_to_index(&mut self, time: Timestamp) {
        if let Some(index) = &mut self.index
            && index.last().is_none_or(|(last, _)| time.duration_since(*last) >= INDEX_STEP)
        {
            index.push((time, self.start));
        }
    }

    /// Parses only the time of the current line, which is much faster than the whole snapshot.
    fn line_time(&self) -> Option<Timestamp> {
        #[derive(Deserialize)]
        struct LineTime {
            time: Timestamp,
        }
        serde_json::from_slice::<LineTime>(self.text()).ok().map(|it| it.time)
    }

    fn require_snapshot(&self) -> Result<(), RecordingError> {
        match &self.skipped.first {
            _ if self.has_snapshot => Ok(()),
            Some(first) => Err(RecordingError::OnlyBadLines(first.clone())),
            None => Err(RecordingError::Empty { name: self.name.clone() }),
        }
    }

    fn bad_line(&self, problem: LineProblem) -> BadLine {
        BadLine { name: self.name.clone(), number: self.start.lines_before + 1, problem }
    }
}
