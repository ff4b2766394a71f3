//! The flags of `xpulse keep-awake`.

use std::time::Duration;

use crate::busy_rules::{self as rules, BusyRules, Threshold};
use crate::parse::duration;

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// A device is busy when its load is above this percentage. A list such as 20,amd=40,0=5 also sets it for a
    /// vendor and for one device [default: 20]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = rules::threshold)]
    threshold: Vec<Threshold>,
    /// Also stay awake while the average load of all CPU cores is above this
    #[arg(long, value_name = "PERCENT", value_parser = rules::percent)]
    cpu_threshold: Option<f64>,
    /// Also stay awake while a network interface transfers more than this per second, such as 2MiB
    #[arg(long, value_name = "SIZE", value_parser = rules::byte_rate)]
    network_threshold: Option<f64>,
    /// Also stay awake while a disk transfers more than this per second
    #[arg(long, value_name = "SIZE", value_parser = rules::byte_rate)]
    disk_threshold: Option<f64>,
    /// The weight of the newest sample in the moving average. Use 1 for no smoothing [default: 0.3]
    #[arg(long, value_name = "NUMBER", value_parser = rules::alpha)]
    ema_alpha: Option<f64>,
    /// Block sleep after the machine has been busy for this long [default: 5s]
    #[arg(long, value_name = "DUR", value_parser = duration::window)]
    after: Option<Duration>,
    /// Allow sleep again after the machine has been idle for this long [default: 60s]
    #[arg(long, value_name = "DUR", value_parser = duration::window)]
    cooldown: Option<Duration>,
    /// What to block, in the syntax of systemd-inhibit --what [default: sleep:idle]
    #[arg(long, value_name = "LOCKS", value_parser = rules::what)]
    what: Option<String>,
    /// Log what would happen, without blocking sleep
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
