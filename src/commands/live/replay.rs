//! Feeds the screen from a recording, at its own pace or another.

use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use xpulse_model::Snapshot;
use xpulse_tui::{Controls, Feed, Playback};

use crate::failure::Failure;
use crate::filter::Filter;
use crate::origin::recording::{Mark, Recording};
use crate::settings::Settings;

/// What is played at once before the point of a seek, to fill the charts.
const RUN_UP: SignedDuration = SignedDuration::from_mins(5);
const MARK_EVERY: SignedDuration = SignedDuration::from_secs(30);

/// A gap in the recording is not sat through.
const MAX_WAIT: Duration = Duration::from_secs(5);

pub(super) fn run(settings: &Settings, path: &Path) -> Result<(), Failure> {
    let mut recording = Recording::open(path, true)?;
    let first = recording.next_snapshot()?;
    let start = first.as_ref().map_or(Timestamp::MIN, |it| it.time);
    first.map_or_else(
        || recording.refuse_empty(),
        |it| {
            crate::commands::check_devices(
                &it.accelerators,
                &it.collectors,
                &settings.filter.devices,
            )
        },
    )?;
    recording.rewind(Mark::default())?;

    let (feed, inbox) = xpulse_tui::channel();
    let playback =
        Mutex::new(Playback { speed: 1.0, is_paused: false, has_ended: false, seek: None });
    let mut deck = PlaybackState { shared: Arc::new((playback, Condvar::new())), start };
    let mut player = Player {
        recording,
        marks: Vec::new(),
        deck: deck.clone(),
        feed,
        filter: settings.filter.clone(),
        warning: None,
    };
    let (failed, failure) = std::sync::mpsc::channel();
    thread::Builder::new().name("replay".into()).spawn(move || {
        _ = failed.send(player.play());
        player.feed.end();
    })?;
    xpulse_tui::run(settings.screen.clone(), xpulse_collect::vendors(), inbox, &mut deck)?;
    failure.try_recv().unwrap_or(Ok(()))
}

#[derive(Clone)]
struct PlaybackState {
    shared: Arc<(Mutex<Playback>, Condvar)>,
    start: Timestamp,
}

impl PlaybackState {
    fn state(&self) -> MutexGuard<'_, Playback> {
        self.shared.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for this much of the recording's time, or for ever. Returns a seek that cuts it short.
    fn wait(&self, time: Option<Duration>) -> Option<Timestamp> {
        let (state, bell) = (self.state(), &self.shared.1);
        let (speed, time) = (state.speed, time.map(|it| it.div_f64(state.speed).min(MAX_WAIT)));
        let unchanged = |it: &mut Playback| it.seek.is_none() && it.speed == speed;
        let state = bell
            .wait_timeout_while(state, time.unwrap_or_default(), unchanged)
            .unwrap_or_else(PoisonError::into_inner)
            .0;
        let stands = |it: &mut Playback| it.seek.is_none() && (it.is_paused || time.is_none());
        bell.wait_while(state, stands).unwrap_or_else(PoisonError::into_inner).seek.take()
    }
}

impl Controls for PlaybackState {
    fn why_no_signals(&self) -> Option<&'static str> {
        Some("this is a recording")
    }

    fn playback(&self) -> Option<Playback> {
        Some(*self.state())
    }

    fn set_playback(&mut self, playback: Playback) {
        let mut state = self.state();
        // The next key may count from a seek that has not been made yet.
        let seek = playback.seek.map(|time| time.max(self.start));
        *state = Playback { has_ended: state.has_ended, seek, ..playback };
        self.shared.1.notify_all();
    }
}

struct Player {
    recording: Recording,
    /// In the order of their times.
    marks: Vec<(Timestamp, Mark)>,
    deck: PlaybackState,
    feed: Feed,
    filter: Filter,
    /// The last one that was shown of the lines that were left out.
    warning: Option<String>,
}

impl Player {
    fn play(&mut self) -> Result<(), Failure> {
        // Everything up to `target` is shown at once, and so is the first line after a seek.
        let (mut shown, mut target) = (None::<Timestamp>, Timestamp::MIN);
        loop {
            let snapshot = self.next()?;
            let seek = match (&snapshot, shown) {
                (None, _) => {
                    self.deck.state().has_ended = true;
                    self.feed.say(self.recording.warning().unwrap_or_default());
                    self.deck.wait(None)
                }
                (Some(it), Some(shown)) if it.time > target => self
                    .deck
                    .wait(Some(it.time.duration_since(shown).try_into().unwrap_or_default())),
                _ => None,
            };
            if let Some(time) = seek {
                self.go_to(time)?;
                (shown, target, self.deck.state().has_ended) = (None, time, false);
                self.feed.successor();
            } else if let Some(snapshot) = snapshot {
                shown = Some(snapshot.time);
                self.feed.show(self.filter.apply(snapshot.into()));
            }
        }
    }

    fn next(&mut self) -> Result<Option<Snapshot>, Failure> {
        let snapshot = self.recording.next_snapshot()?;
        let warning = self.recording.warning();
        if warning != self.warning {
            self.feed.say(warning.clone().unwrap_or_default());
            self.warning = warning;
        }
        Ok(snapshot.inspect(|it| self.note(it.time)))
    }

    fn note(&mut self, time: Timestamp) {
        if self.marks.last().is_none_or(|last| time.duration_since(last.0) >= MARK_EVERY) {
            self.marks.push((time, self.recording.mark()));
        }
    }

    /// Stops short of `time` by the run-up, or of the recording's end.
    fn go_to(&mut self, time: Timestamp) -> Result<(), Failure> {
        let is_early = |other: Timestamp| time.duration_since(other) > RUN_UP;
        let last_early = |marks: &[(Timestamp, Mark)]| {
            marks.iter().rfind(|it| is_early(it.0)).map(|it| it.1).unwrap_or_default()
        };
        self.recording.rewind(last_early(&self.marks))?;
        while self.recording.next_line()? {
            match self.recording.time() {
                Some(time) if is_early(time) => self.note(time),
                Some(_) => break,
                None => {}
            }
        }
        Ok(self.recording.rewind(last_early(&self.marks))?)
    }
}
