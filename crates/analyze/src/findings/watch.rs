//! What the patterns have to remember of a device's load and power.

use std::collections::VecDeque;
use std::time::Duration;

use jiff::Timestamp;
use xpulse_model::{Accelerator, DeviceMetric, Snapshot};

#[derive(Default)]
pub(super) struct LoadHistory {
    /// The processes that the rest is of.
    pids: Vec<u64>,
    loads: VecDeque<(Timestamp, f64)>,
    recent_power: f64,
    /// The highest that the average power has been. It starts from 0, so a spike does not set it.
    pub(super) usual_power: f64,
}

impl LoadHistory {
    pub(super) fn note(&mut self, device: &Accelerator, snapshot: &Snapshot, span: Duration) {
        let (now, pids) = (snapshot.time, || snapshot.processes_on(device.id()).map(|it| it.pid()));
        let Ok(load) = device.readings.number(DeviceMetric::Util) else {
            return self.loads.clear();
        };
        // A helper that comes or goes does not make it another job.
        if !pids().any(|pid| self.pids.contains(&pid)) {
            *self = Self::default();
        }
        self.pids.clear();
        self.pids.extend(pids());

        let age = |time: Timestamp| now.duration_since(time).unsigned_abs();
        if let (Ok(power), Some(&(previous, _))) =
            (device.readings.number(DeviceMetric::Power), self.loads.back())
        {
            self.recent_power +=
                (power - self.recent_power) * (2.0 * age(previous).div_duration_f64(span)).min(1.0);
            self.usual_power = self.usual_power.max(self.recent_power);
        }
        self.loads.push_back((now, load));
        while self.loads.front().is_some_and(|oldest| age(oldest.0) > span) {
            self.loads.pop_front();
        }
    }

    /// The mean load of late, and how often it has dropped from busy to nearly nothing.
    pub(super) fn rhythm(&self) -> (f64, usize) {
        let loads = || self.loads.iter().map(|it| it.1);
        let extremes = || loads().filter(|load| !(20.0..60.0).contains(load));
        let dips = extremes()
            .zip(extremes().skip(1))
            .filter(|&(before, after)| before >= 60.0 && after < 20.0)
            .count();
        (loads().sum::<f64>() / self.loads.len().max(1) as f64, dips)
    }
}
