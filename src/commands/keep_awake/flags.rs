//! The flags of `xpulse keep-awake`.

use std::time::Duration;

use crate::busy_rules::{self as rules, BusyRules, Threshold};
use crate::parse::duration;

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// The effective load above which a device is busy: 20, or 20,amd=40,0=5 to set it for a
    /// vendor or a device [default: 20]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = rules::threshold)]
    threshold: Vec<Threshold>,
    /// Also stay awake while the use of all cores together is above this
    #[arg(long, value_name = "PERCENT", value_parser = rules::percent)]
    cpu_threshold: Option<f64>,
    /// Also stay awake while an interface moves more than this in a second, such as 2MiB
    #[arg(long, value_name = "SIZE", value_parser = rules::byte_rate)]
    network_threshold: Option<f64>,
    /// Also stay awake while a disk moves more than this in a second
    #[arg(long, value_name = "SIZE", value_parser = rules::byte_rate)]
    disk_threshold: Option<f64>,
    /// The weight of the newest sample in each average; 1 for no smoothing [default: 0.3]
    #[arg(long, value_name = "NUMBER", value_parser = rules::alpha)]
    ema_alpha: Option<f64>,
    /// How long the machine must be busy before the lock is taken [default: 5s]
    #[arg(long, value_name = "DUR", value_parser = duration::window)]
    after: Option<Duration>,
    /// How long it must be idle before the lock is released [default: 60s]
    #[arg(long, value_name = "DUR", value_parser = duration::window)]
    cooldown: Option<Duration>,
    /// What to hold off, as systemd-inhibit names it [default: sleep:idle]
    #[arg(long, value_name = "LOCKS", value_parser = rules::what)]
    what: Option<String>,
    /// Say what would be done, and take no lock
    #[arg(long)]
    pub(crate) dry_run: bool,
}

impl Flags {
    pub(crate) fn apply(&self, rules: &mut BusyRules) {
        rules.thresholds.extend(self.threshold.iter().cloned());
        rules.cpu = self.cpu_threshold.or(rules.cpu);
        rules.network = self.network_threshold.or(rules.network);
        rules.disk = self.disk_threshold.or(rules.disk);
        rules.smoothing.alpha = self.ema_alpha.unwrap_or(rules.smoothing.alpha);
        rules.smoothing.after = self.after.unwrap_or(rules.smoothing.after);
        rules.smoothing.cooldown = self.cooldown.unwrap_or(rules.smoothing.cooldown);
        if let Some(what) = &self.what {
            rules.what.clone_from(what);
        }
    }
}
