//! `xpulse keep-awake`: holds off sleep while the machine is busy.

mod flags;
mod logind;
pub(crate) mod rules;

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::time::Instant;

use jiff::Timestamp;
use xpulse_analyze::Vigil;
use xpulse_collect::Supervisor;
use xpulse_model::{Missing, Snapshot, human};

pub(crate) use self::flags::Flags;
use self::logind::Lock;
use self::rules::Rules;
use crate::failure::Failure;
use crate::settings::Settings;

pub(super) fn run(settings: &Settings, dry_run: bool) -> Result<(), Failure> {
    let (rules, selection) = (&settings.keep_awake, &settings.collect.devices);
    if !dry_run {
        // Better to hear of it now than when a job is running.
        Lock::take(&rules.what, "Checking that a lock can be taken").map_err(Failure::Refused)?;
    }
    let mut supervisor = Supervisor::new(settings.collect.clone())?;
    let (mut analyzer, mut vigil) = (settings.analyzer(), Vigil::new(rules.pace));
    analyzer.take_baseline(supervisor.read_all(true, settings.timeout));
    let mut keeper = Keeper { rules, dry_run, wanted: None, lock: None, is_failing: false };
    let (mut blind, started) = (BTreeSet::new(), Instant::now());
    loop {
        let reading = supervisor.next_interval();
        super::check_selection(&reading, selection)?;
        super::check_selection(&reading, &rules.named_devices())?;
        let snapshot = settings.filter.apply(analyzer.complete(reading));
        warn_of_blind_spots(&snapshot, &mut blind);
        keeper.follow(vigil.observe(&rules.demands(&snapshot), started.elapsed()));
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

struct Keeper<'a> {
    rules: &'a Rules,
    dry_run: bool,
    wanted: Option<String>,
    lock: Option<Lock>,
    is_failing: bool,
}

impl Keeper<'_> {
    fn follow(&mut self, cause: Option<&str>) {
        let has_changed = cause != self.wanted.as_deref();
        self.wanted = cause.map(Into::into);
        let what = &self.rules.what;
        let Some(cause) = cause else {
            (self.lock, self.is_failing) = (None, false);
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
        if self.dry_run || !has_changed && self.lock.as_ref().is_some_and(Lock::is_in_force) {
            return;
        }
        // The old lock goes only once there is a new one, so that there is no gap to sleep in.
        match Lock::take(what, &why) {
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
    _ = writeln!(
        io::stderr(),
        "{} {}",
        human::rfc3339(Timestamp::now()),
        human::printable(message)
    );
}
