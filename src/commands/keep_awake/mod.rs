//! `xpulse keep-awake`: blocks sleep while the machine is busy.

mod desktop;
mod flags;
mod logind;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use xpulse_analyze::BusyDetector;
use xpulse_model::{Missing, Snapshot, human};
use xpulse_monitor::{DEFAULT_WINDOW, FirstSnapshot, check_selection};

use self::desktop::DesktopInhibitor;
pub(crate) use self::flags::Flags;
use self::logind::Lock;
use crate::busy_rules::{self, BusyRules};
use crate::failure::Failure;
use crate::heap;
use crate::messages::print_message;
use crate::settings::Settings;

/// How often to look for a desktop that has started since the lock was taken.
const DESKTOP_RETRY_INTERVAL: Duration = Duration::from_secs(5);

pub(crate) fn run(settings: &Settings, dry_run: bool) -> Result<(), Failure> {
    let rules = &settings.keep_awake;
    if !dry_run {
        // A missing permission should show now, and not hours later when a job starts.
        Lock::take(&rules.what, "Checking that a lock can be taken").map_err(Failure::runtime)?;
    }
    let mut detector = BusyDetector::new(rules.smoothing);
    let mut inhibitor = Inhibitor {
        rules,
        dry_run,
        cause: None,
        lock: None,
        is_failing: false,
        desktop: None,
        desktop_retry_at: None,
    };
    let mut warned = BTreeSet::new();
    let started = Instant::now();
    // A threshold may name a device that the filter hides, so the names are checked first.
    let monitor = settings.monitor().unfiltered();
    for snapshot in monitor.snapshots_with(FirstSnapshot::Complete { window: DEFAULT_WINDOW })? {
        let snapshot = snapshot?;
        check_selection(&snapshot, &rules.named_devices())?;
        let snapshot = settings.config.filter.check_and_apply(snapshot)?;
        warn_of_unreadable_load(&snapshot, &mut warned);
        inhibitor.update(detector.observe(&rules.activities(&snapshot), started.elapsed()));
        heap::trim_periodically();
    }
    Ok(())
}

/// Warns once for each device whose load cannot be read, because its work would go unnoticed.
fn warn_of_unreadable_load(snapshot: &Snapshot, warned: &mut BTreeSet<u64>) {
    for device in &snapshot.accelerators {
        if let Err(reason @ (Missing::Unsupported | Missing::Denied)) = busy_rules::load(device)
            && warned.insert(device.index())
        {
            log(&format!(
                "The load of {} cannot be read ({reason}); xpulse doctor says more.",
                device.title()
            ));
        }
    }
}

struct Inhibitor<'a> {
    rules: &'a BusyRules,
    dry_run: bool,
    cause: Option<String>,
    lock: Option<Lock>,
    is_failing: bool,
    desktop: Option<DesktopInhibitor>,
    /// Set while no desktop has accepted the request.
    desktop_retry_at: Option<Instant>,
}

impl Inhibitor<'_> {
    /// `cause` names what is busy, and is `None` while the machine is idle.
    fn update(&mut self, cause: Option<&str>) {
        let has_changed = cause != self.cause.as_deref();
        self.cause = cause.map(Into::into);
        let what = &self.rules.what;
        let Some(cause) = cause else {
            self.lock = None;
            self.is_failing = false;
            self.desktop = None;
            self.desktop_retry_at = None;
            if has_changed {
                let verb = if self.dry_run { "Would release" } else { "Released" };
                log(&format!(
                    "{verb} the lock: idle for {}.",
                    human::span(self.rules.smoothing.cooldown)
                ));
            }
            return;
        };
        let why = format!("{} is busy", human::printable(cause));
        if self.dry_run && has_changed {
            log(&format!("Would block {what}: {why}."));
        }
        if self.dry_run {
            return;
        }
        if has_changed || !self.lock.as_ref().is_some_and(Lock::is_in_force) {
            self.take_lock(&why);
        }
        let is_due = || match &self.desktop {
            Some(desktop) => !desktop.is_in_force(),
            None => self.desktop_retry_at.is_none_or(|time| Instant::now() >= time),
        };
        if what.split(':').any(|lock| lock == "sleep") && (has_changed || is_due()) {
            self.ask_desktop(&why);
        }
    }

    fn ask_desktop(&mut self, why: &str) {
        self.desktop = DesktopInhibitor::take(why);
        let retry_at = self.desktop.is_none().then(|| Instant::now() + DESKTOP_RETRY_INTERVAL);
        let was_missing = std::mem::replace(&mut self.desktop_retry_at, retry_at).is_some();
        if self.desktop.is_some() {
            log("The desktop has agreed not to suspend.");
        } else if !was_missing && self.is_lock_weak() {
            log(
                "No desktop has agreed not to suspend, and before systemd 257 the lock does not stop \
                 your own programs from suspending. To stop them too, run xpulse as root, as the \
                 system unit xpulse-keep-awake does.",
            );
        }
    }

    /// Whether the lock fails to stop this user's own desktop. A lock held by root stops every user.
    fn is_lock_weak(&self) -> bool {
        self.lock.is_some() && !rustix::process::geteuid().is_root() && !logind::binds_own_user()
    }

    fn take_lock(&mut self, why: &str) {
        let what = &self.rules.what;
        // The old lock is dropped after the new one is taken, so the machine cannot sleep in between.
        match Lock::take(what, why) {
            Ok(lock) => {
                self.lock = Some(lock);
                self.is_failing = false;
                log(&format!("Blocking {what}: {why}."));
            }
            Err(problem) if !std::mem::replace(&mut self.is_failing, true) => {
                log(&format!("{why}, but {problem}. xpulse keeps trying."));
            }
            Err(error) => tracing::debug!("The lock still cannot be taken: {error}"),
        }
    }
}

fn log(message: &str) {
    print_message(&format!("{} {message}", human::rfc3339(Timestamp::now())));
}
