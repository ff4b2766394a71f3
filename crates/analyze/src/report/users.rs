//! The device-hours that each user held, used and wasted.

use std::collections::BTreeMap;

use serde::Serialize;
use xpulse_model::DeviceMetric::Util;
use xpulse_model::ProcessMetric;
use xpulse_model::history::{HistoryRange, ProcessSpan};

use super::spans::{self, overlaps};

/// The time of a device that several users hold is divided among them.
#[derive(Default, Serialize)]
pub struct UserUse {
    /// This is null if the user could not be seen.
    pub user: Option<String>,
    pub held_device_hours: f64,
    /// The hours held, weighted by utilization.
    pub used_device_hours: f64,
    /// The rest of the hours in which utilization was known.
    pub wasted_device_hours: f64,
}

/// The user who wasted the most comes first.
pub fn by_user(ranges: &[HistoryRange], chosen: &dyn Fn(&ProcessSpan) -> bool) -> Vec<UserUse> {
    let mut users = BTreeMap::<Option<&str>, UserUse>::new();
    for (range, series) in
        ranges.iter().flat_map(|range| range.devices.iter().map(move |it| (range, it)))
    {
        let mut holders = BTreeMap::<_, Vec<_>>::new();
        for holding in range.holdings.iter().filter(|it| *it.device_id == *series.id()) {
            holders
                .entry((holding.process.text(ProcessMetric::User).ok(), chosen(holding)))
                .or_default()
                .push(holding);
        }
        let held: Vec<_> = holders
            .iter()
            .map(|(&key, own)| {
                (key, overlaps(series, range.step_s, &spans::held(own, series, range)))
            })
            .collect();
        for (at, bucket) in series.buckets.iter().enumerate() {
            let share = (bucket.seconds / held.iter().map(|it| it.1[at]).sum::<f64>()).min(1.0);
            for ((user, _), seconds) in held.iter().filter(|it| it.0.1 && it.1[at] > 0.0) {
                let sums = users.entry(*user).or_default();
                let hours = seconds[at] * share / 3600.0;
                sums.held_device_hours += hours;
                if let Some(load) = bucket.stat(Util).map(|it| it.mean / 100.0) {
                    sums.used_device_hours += hours * load;
                    sums.wasted_device_hours += hours * (1.0 - load);
                }
            }
        }
    }
    let mut users: Vec<_> = users
        .into_iter()
        .map(|(user, sums)| UserUse { user: user.map(Into::into), ..sums })
        .collect();
    users.sort_by(|a, b| b.wasted_device_hours.total_cmp(&a.wasted_device_hours));
    users
}
