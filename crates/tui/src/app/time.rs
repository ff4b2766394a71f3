//! The keys that pause, step through time, zoom and change the interval. During a replay they
//! control the playback.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use xpulse_model::human;

use super::App;
use crate::Playback;
use crate::frames::LIVE_HISTORY_SPAN;

const INTERVALS_MS: &[u64] = &[100, 250, 500, 1000, 2000, 5000, 10_000, 30_000, 60_000];
const WINDOWS_MINUTES: &[u64] =
    &[1, 2, 5, 10, 30, 60, 3 * 60, 6 * 60, 12 * 60, 24 * 60, 7 * 24 * 60, 30 * 24 * 60];
const SPEEDS: std::ops::RangeInclusive<f64> = 0.25..=256.0;

impl App<'_> {
    pub(super) fn press_time_key(&mut self, key: char) {
        let window = self.preferences.window;
        let playback = self.controls.playback();
        let stride = SignedDuration::from_secs(
            window.as_secs() as i64 / if matches!(key, '<' | '>') { 1 } else { 4 },
        );
        let stride = if matches!(key, ',' | '<') { -stride } else { stride };
        let mut set_playback = |playback| self.controls.set_playback(playback);
        match (key, playback) {
            ('+' | '=' | '-', _) => {
                let windows = WINDOWS_MINUTES.iter().map(|&it| Duration::from_mins(it));
                self.preferences.window = step(
                    windows.filter(|&it| playback.is_none() || it <= LIVE_HISTORY_SPAN),
                    window,
                    key == '-',
                );
                self.notice =
                    Some(format!("The charts show {}.", human::span(self.preferences.window)));
            }
            (' ' | 'p', Some(it)) => set_playback(Playback { is_paused: !it.is_paused, ..it }),
            ('[' | ']', Some(it)) => {
                let speed = it.speed * if key == ']' { 2.0 } else { 0.5 };
                set_playback(Playback { speed: speed.clamp(*SPEEDS.start(), *SPEEDS.end()), ..it });
            }
            (',' | '.' | '<' | '>', Some(it)) => {
                set_playback(Playback {
                    seek: it.seek.unwrap_or(self.frames.now().time).checked_add(stride).ok(),
                    ..it
                });
            }
            ('0', Some(it)) => set_playback(Playback { seek: Some(Timestamp::MIN), ..it }),
            (' ' | 'p', None) => self.frames.toggle_pause(),
            (',' | '.' | '<' | '>', None) => self.frames.step(stride),
            ('0', None) => self.frames.return_to_now(),
            ('[' | ']', None) => {
                let Some(current) = self.controls.interval() else { return };
                let interval = step(
                    INTERVALS_MS.iter().copied().map(Duration::from_millis),
                    current,
                    key == ']',
                );
                self.controls.set_interval(interval);
                self.notice = Some(format!("Sampling every {}.", human::span(interval)));
            }
            _ => {}
        }
    }
}

/// Returns the step that comes after or before `current`.
fn step(
    mut steps: impl DoubleEndedIterator<Item = Duration>,
    current: Duration,
    longer: bool,
) -> Duration {
    let next = if longer {
        steps.find(|&step| step > current)
    } else {
        steps.rfind(|&step| step < current)
    };
    next.unwrap_or(current)
}
