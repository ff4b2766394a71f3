//! What is read from the integrated GPU, and how often.
//!
//! An idle Jetson powers its GPU off within a second, and on again for the next piece of work. The
//! device therefore stays `ok` while it sleeps, and only its clock and temperature are absent.

use std::time::Duration;

use parking_lot::Mutex;
use xpulse_model::DeviceMetric::*;
use xpulse_model::{Missing, MonoTime, Process, ProcessMetric, Source};

use super::discover::Gpu;
use super::nvmap;
use super::sensors::Sensors;
use crate::driver::Tier::{Fast, Inventory, Normal, Slow};
use crate::driver::{Batch, Probe};
use crate::hardware::sleep::RuntimePower;
use crate::host::HostMemory;
use crate::ipc::Update;
use crate::process::ProcessReader;
use crate::{Root, clock};

/// How long an idle GPU is left alone beyond its autosuspend delay, so that it can power off.
const SUSPEND_MARGIN: Duration = Duration::from_millis(250);

pub(super) const PROBES: &[Probe<Handle>] = &[
    Probe::new(Fast, "load", Handle::load),
    Probe::new(Fast, "clock", Handle::clock),
    Probe::new(Fast, "temperature", Handle::temperature),
    Probe::new(Fast, "power", Handle::power),
    Probe::new(Fast, "memory", |it, batch| HostMemory::read(&it.root).report_as_shared(batch)),
    Probe::new(Normal, "processes", Handle::processes),
    // The power mode sets the highest clock, and can be changed at any time.
    Probe::new(Slow, "highest clock", |it, batch| {
        batch.set(ClockCoreMax, it.gpu.devfreq.scaled("max_freq", 1e6));
    }),
    Probe::new(Inventory, "limits", |it, batch| {
        batch.set(TempShutdown, it.sensors.shutdown_temperature());
    }),
];

pub(super) struct Handle {
    root: Root,
    gpu: Gpu,
    pub(super) sensors: Sensors,
    runtime_power: RuntimePower,
    /// Until this time, reading the load would keep an idle GPU from powering off.
    leave_alone_until: Mutex<MonoTime>,
    process_reader: Mutex<ProcessReader>,
}

impl Handle {
    pub(super) fn new(root: &Root, gpu: Gpu, sensors: Sensors) -> Self {
        Self {
            root: root.clone(),
            runtime_power: RuntimePower::of(&gpu.device.0),
            gpu,
            sensors,
            leave_alone_until: Mutex::default(),
            process_reader: Mutex::new(ProcessReader::new(root)),
        }
    }

    /// Thor has neither a load in sysfs nor nvmap. NVML gives both.
    fn has_nvgpu_driver(&self) -> bool {
        self.gpu.pci.is_none()
    }

    /// `nvgpu` answers 0 for a GPU that is powered off, without waking it. For one that is on, each
    /// read restarts the autosuspend timer.
    fn load(&self, batch: &mut Batch) {
        if !self.has_nvgpu_driver() {
            return;
        }
        let mut leave_alone_until = self.leave_alone_until.lock();
        if clock::now() < *leave_alone_until {
            // The previous reading stands, with its own time.
            return batch.answered();
        }
        let percent = self.gpu.device.scaled("load", 10.0);
        let power = &self.runtime_power;
        if percent == Ok(0.0) && !power.is_suspended() && power.is_automatic() {
            *leave_alone_until = clock::now() + power.autosuspend_delay() + SUSPEND_MARGIN;
        }
        batch.set(Util, percent);
    }

    fn if_awake(&self, read: impl FnOnce() -> Result<f64, Missing>) -> Result<f64, Missing> {
        if self.runtime_power.is_suspended() { Err(Missing::Asleep) } else { read() }
    }

    fn clock(&self, batch: &mut Batch) {
        batch.set(ClockCore, self.if_awake(|| self.gpu.devfreq.scaled("cur_freq", 1e6)));
    }

    fn temperature(&self, batch: &mut Batch) {
        if self.sensors.has_thermal_zone() {
            batch.set(Temp, self.if_awake(|| self.sensors.temperature()));
        }
    }

    fn power(&self, batch: &mut Batch) {
        batch.set(Power, self.sensors.gpu_rail.watts());
        batch.set(SharedRailPower, self.sensors.shared_rail.watts());
        batch.set(SystemPower, self.sensors.input_rail.watts());
    }

    fn processes(&self, batch: &mut Batch) {
        if !self.has_nvgpu_driver() {
            return;
        }
        let holders = match nvmap::read(&self.root) {
            Ok(holders) => holders,
            Err(reason) => {
                batch.set(MemoryUsed, Err::<u64, _>(reason));
                return batch.list(Update::NoProcessList);
            }
        };
        let total = holders.values().try_fold(0u64, |sum, &bytes| sum.checked_add(bytes));
        batch.set(MemoryUsed, total.ok_or(Missing::Invalid));

        let now = clock::now();
        let row = |(pid, bytes): (u32, u64)| {
            let mut row = Process::default();
            row.set(ProcessMetric::Pid, Ok(pid), Source::Sysfs, now);
            row.set(ProcessMetric::MemoryUsed, Ok(bytes), Source::Sysfs, now);
            row
        };
        let mut rows: Vec<_> = holders.into_iter().map(row).collect();
        let mut reader = self.process_reader.lock();
        reader.describe_host_pids(&mut rows);
        batch.list(Update::Processes { rows, complete: !reader.is_nested() });
    }
}
