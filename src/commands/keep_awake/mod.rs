//! `xpulse keep-awake`: holds off sleep while the machine is busy.

mod desktop;
mod flags;
mod logind;
pub(crate) mod rules;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use xpulse_analyze::BusyDetector;
use xpulse_collect::Supervisor;
use xpulse_model::{Missing, Snapshot, human};

use self::desktop::DesktopInhibitor;
pub(crate) use self::flags::Flags;
use self::logind::Lock;
use self::rules::Rules;
use crate::failure::{Failure, print_message};
use crate::settings::Settings;

/// How often to look for a desktop that has started since the lock was taken.
const DESKTOP_RETRY_INTERVAL: Duration = Duration::from_secs(5);

pub(super) fn run(settings: &Settings, dry_run: bool) -> Result<(), Failure> {
    let (rules, selection) = (&settings.keep_awake, &settings.collect.devices);
    if !dry_run {
        // Better to hear of it now than when a job is running.
        Lock::take(&rules.what, "Checking that a lock can be taken").map_err(Failure::Refused)?;
    }
    let mut supervisor = Supervisor::new(settings.collect.clone())?;
    let (mut analyzer, mut detector) = (settings.analyzer(), BusyDetector::new(rules.pace));
    analyzer.take_baseline(supervisor.read_all(true, settings.timeout));
    let mut keeper = Inhibitor {
        rules,
        dry_run,
        wanted: None,
        lock: None,
        is_failing: false,
        desktop: None,
        desktop_retry_at: None,
    };
    let (mut blind, started) = (BTreeSet::new(), Instant::now());
    loop {
        let reading = supervisor.next_interval();
        super::check_selection(&reading, selection)?;
        super::check_selection(&reading, &rules.named_devices())?;
        let snapshot = settings.filter.apply(analyzer.complete(reading));
        warn_of_blind_spots(&snapshot, &mut blind);
        keeper.follow(detector.observe(&rules.demands(&snapshot), started.elapsed()));
    }
}

/// Says once of each device that its work would go unnoticed.
fn warn_of_blind_spots(snapshot: &Snapshot, known: &mut BTreeSet<u64>) {
    for device in &snapshot.accelerators {
        if let Err(reason @ (Missing::Unsupported | Missing::Denied)) = rules::load(device)
            && known.insert(device.index())
        {
            log(&format!(
                "The load of {} cannot be read ({reason}); xpulse doctor says more.",
                device.title()
            ));
        }
    }
}

struct Inhibitor<'a> {
    rules: &'a Rules,
    dry_run: bool,
    wanted: Option<String>,
    lock: Option<Lock>,
    is_failing: bool,
    desktop: Option<DesktopInhibitor>,
    /// Set while no desktop has accepted the request.
    desktop_retry_at: Option<Instant>,
}

impl Inhibitor<'_> {
    fn follow(&mut self, cause: Option<&str>) {
        let has_changed = cause != self.wanted.as_deref();
        self.wanted = cause.map(Into::into);
        let what = &self.rules.what;
        let Some(cause) = cause else {
            (self.lock, self.is_failing) = (None, false);
            (self.desktop, self.desktop_retry_at) = (None, None);
            if has_changed {
                let verb = if self.dry_run { "Would release" } else { "Released" };
                log(&format!(
                    "{verb} the lock: idle for {}.",
                    human::span(self.rules.pace.cooldown)
                ));
            }
            return;
        };
        let why = format!("{} is busy", human::printable(cause));
        if self.dry_run && has_changed {
            log(&format!("Would hold off {what}: {why}."));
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

    /// Root's lock binds every user of a desktop.
    fn is_lock_weak(&self) -> bool {
        self.lock.is_some() && !rustix::process::geteuid().is_root() && !logind::binds_own_user()
    }

    fn take_lock(&mut self, why: &str) {
        let what = &self.rules.what;
        // The old lock goes only once there is a new one, so that there is no gap to sleep in.
        match Lock::take(what, why) {
            Ok(lock) => {
                (self.lock, self.is_failing) = (Some(lock), false);
                log(&format!("Holding off {what}: {why}."));
            }
            Err(problem) if !std::mem::replace(&mut self.is_failing, true) => {
                log(&format!("{why}, but {problem}. xpulse keeps trying."));
            }
            Err(_) => {}
        }
    }
}

fn log(message: &str) {
    print_message(&format!("{} {message}", human::rfc3339(Timestamp::now())));
}
