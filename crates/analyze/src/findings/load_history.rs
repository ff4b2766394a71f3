//! A device's recent load and power, which some patterns compare with its current ones.

use std::collections::VecDeque;
use std::time::Duration;

use jiff::Timestamp;
use xpulse_model::{Accelerator, DeviceMetric, Snapshot};

#[derive(Default)]
pub(super) struct LoadHistory {
    /// The processes that were on the device. The history starts again when all of them have gone.
    pids: Vec<u64>,
    loads: VecDeque<(Timestamp, f64)>,
    /// A moving average. It starts from 0, so that one spike cannot raise `usual_power`.
    recent_power: f64,
    /// The highest that `recent_power` has been.
    pub(super) usual_power: f64,
}

impl LoadHistory {
    /// Adds the device's current load and power, and drops the loads that are older than `span`.
    pub(super) fn update(&mut self, device: &Accelerator, snapshot: &Snapshot, span: Duration) {
        let now = snapshot.time;
        let pids = || snapshot.processes_on(device.id()).map(|it| it.pid());
        let Ok(load) = device.readings.number(DeviceMetric::Util) else {
            return self.loads.clear();
        };
        // It is still the same job if only a helper process has started or ended.
        if !pids().any(|pid| self.pids.contains(&pid)) {
            *self = Self::default();
        }
        self.pids.clear();
        self.pids.extend(pids());

        let age = |time: Timestamp| now.duration_since(time).unsigned_abs();
        if let Ok(power) = device.readings.number(DeviceMetric::Power)
            && let Some(&(previous, _)) = self.loads.back()
        {
            let weight = (2.0 * age(previous).div_duration_f64(span)).min(1.0);
            self.recent_power += (power - self.recent_power) * weight;
            self.usual_power = self.usual_power.max(self.recent_power);
        }
        self.loads.push_back((now, load));
        while self.loads.front().is_some_and(|oldest| age(oldest.0) > span) {
            self.loads.pop_front();
        }
    }

    pub(super) fn mean_load(&self) -> f64 {
        self.loads.iter().map(|&(_, load)| load).sum::<f64>() / self.loads.len().max(1) as f64
    }

    /// How often the load has dropped from busy to nearly idle.
    pub(super) fn dip_count(&self) -> usize {
        let loads = self.loads.iter().map(|&(_, load)| load);
        let extremes = loads.filter(|load| !(20.0..60.0).contains(load));
        let steps = extremes.clone().zip(extremes.skip(1));
        steps.filter(|&(before, after)| before >= 60.0 && after < 20.0).count()
    }
}
