//! Feeds the screen from a recording, which the user can pause, speed up and seek in.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use xpulse_model::Snapshot;
use xpulse_monitor::{Filter, Snapshots, check_selection};
use xpulse_tui::{Controls, Feed, Playback};

use super::screen;
use crate::failure::Failure;
use crate::settings::Settings;

/// After a seek, this much of the recording before the target is played at once, to fill the charts.
const PREROLL: SignedDuration = SignedDuration::from_mins(5);

/// A gap in the recording is shortened to this.
const MAX_WAIT: Duration = Duration::from_secs(5);

pub(super) fn run(settings: &Settings) -> Result<(), Failure> {
    let mut snapshots = settings.monitor().unfiltered().snapshots()?;
    snapshots.enable_seeking()?;
    // A bad file or device name is reported before the screen opens.
    let first = snapshots.require_next()?;
    check_selection(&first, &settings.config.filter.devices)?;
    snapshots.seek_before(Timestamp::MIN)?;

    let (feed, inbox) = xpulse_tui::channel();
    let playback =
        Mutex::new(Playback { speed: 1.0, is_paused: false, has_ended: false, seek: None });
    let mut controls =
        PlaybackState { shared: Arc::new((playback, Condvar::new())), start: first.time };
    let mut player = Player {
        snapshots,
        controls: controls.clone(),
        feed,
        filter: settings.config.filter.clone(),
        warning: None,
    };
    let (failed, failure) = std::sync::mpsc::channel();
    thread::Builder::new().name("replay".into()).spawn(move || {
        _ = failed.send(player.play());
        player.feed.end();
    })?;
    screen::show(&settings.screen, inbox, &mut controls)?;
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

    /// Waits for this much of the recording's time, and for as long as playback is paused. With `None`,
    /// it waits until a seek. Returns the target of a seek that ended the wait.
    fn wait(&self, time: Option<Duration>) -> Option<Timestamp> {
        let state = self.state();
        let changed = &self.shared.1;
        let speed = state.speed;
        let time = time.map(|it| it.div_f64(speed).min(MAX_WAIT));
        let unchanged = |it: &mut Playback| it.seek.is_none() && it.speed == speed;
        let state = changed
            .wait_timeout_while(state, time.unwrap_or_default(), unchanged)
            .unwrap_or_else(PoisonError::into_inner)
            .0;
        let is_halted = |it: &mut Playback| it.seek.is_none() && (it.is_paused || time.is_none());
        changed.wait_while(state, is_halted).unwrap_or_else(PoisonError::into_inner).seek.take()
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
        // The next key press may count from this target, so it must not lie before the start.
        let seek = playback.seek.map(|time| time.max(self.start));
        *state = Playback { has_ended: state.has_ended, seek, ..playback };
        self.shared.1.notify_all();
    }
}

struct Player {
    snapshots: Snapshots,
    controls: PlaybackState,
    feed: Feed,
    filter: Filter,
    /// The warning about skipped lines that was last shown.
    warning: Option<String>,
}

impl Player {
    fn play(&mut self) -> Result<(), Failure> {
        // Everything up to `target` is shown at once, and so is the first line after a seek.
        let mut target = Timestamp::MIN;
        let mut shown = None::<Timestamp>;
        loop {
            let snapshot = self.next()?;
            let seek = match (&snapshot, shown) {
                (None, _) => {
                    self.controls.state().has_ended = true;
                    self.feed.say(self.snapshots.skipped_lines_warning().unwrap_or_default());
                    self.controls.wait(None)
                }
                (Some(it), Some(shown)) if it.time > target => self
                    .controls
                    .wait(Some(it.time.duration_since(shown).try_into().unwrap_or_default())),
                _ => None,
            };
            if let Some(time) = seek {
                self.snapshots.seek_before(time.saturating_sub(PREROLL).unwrap_or(time))?;
                shown = None;
                target = time;
                self.controls.state().has_ended = false;
                self.feed.successor();
            } else if let Some(snapshot) = snapshot {
                shown = Some(snapshot.time);
                self.feed.show(self.filter.apply(snapshot));
            }
        }
    }

    fn next(&mut self) -> Result<Option<Arc<Snapshot>>, Failure> {
        let snapshot = self.snapshots.next().transpose()?;
        let warning = self.snapshots.skipped_lines_warning();
        if warning != self.warning {
            self.feed.say(warning.clone().unwrap_or_default());
            self.warning = warning;
        }
        Ok(snapshot)
    }
}
