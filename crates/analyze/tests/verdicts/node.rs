//! A node whose readings and clock a test sets.

use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use xpulse_analyze::Analyzer;
use xpulse_model::{
    Accelerator, Collector, CollectorStatus, DeviceMetric, Event, EventKind, HostMetric,
    LinkMetric, Metric, Missing, MonoTime, ProcessMetric, Record, Sample, Snapshot, Source, State,
    Value, Xid,
};

const GIB: u64 = 1 << 30;
const GPUS: u64 = 4;
const LINKS: u64 = 4;

fn id(gpu: u64) -> String {
    format!("GPU-{gpu}")
}

fn set<M: Metric>(record: &mut Record<M>, metric: M, value: impl Into<Value>) {
    record.set(metric, Ok(value), Source::Nvml, MonoTime::default());
}

fn gpu(index: u64, time: Timestamp) -> Accelerator {
    use DeviceMetric::*;
    let mut readings = Record::default();
    set(&mut readings, Id, id(index));
    set(&mut readings, Vendor, "nvidia");
    set(&mut readings, Class, "gpu");
    set(&mut readings, Name, "NVIDIA H100 80GB HBM3");
    for (metric, value) in [
        (Index, index),
        (Util, 90),
        (MemoryTotal, 80 * GIB),
        (MemoryUsed, 60 * GIB),
        (Temp, 60),
        (TempMaxOperating, 87),
        (Power, 600),
        (PowerLimitDefault, 700),
        (ClockCore, 1980),
        (ClockCoreMax, 1980),
        (EccUncorrectedVolatile, 0),
    ] {
        set(&mut readings, metric, value);
    }
    let link = |number: u64| {
        let mut link = Record::default();
        set(&mut link, LinkMetric::Index, number);
        set(&mut link, LinkMetric::State, "up");
        set(&mut link, LinkMetric::RemoteType, "switch");
        link
    };
    let mut device = Accelerator::new(State::Ok, time, readings);
    device.links = (0..LINKS).map(link).collect();
    device.processes_listed = true;
    device.processes_complete = true;
    device
}

/// Four healthy, busy GPUs that run one process.
pub(crate) struct Node {
    pub(crate) analyzer: Analyzer,
    /// The next sample.
    pub(crate) sample: Sample,
    /// The latest snapshot.
    pub(crate) snapshot: Arc<Snapshot>,
    events: Vec<Event>,
    monotonic_time: MonoTime,
}

impl Node {
    pub(crate) fn new() -> Self {
        let time = "2026-01-01T12:00:00Z".parse().unwrap();
        let kernel_log = Collector {
            name: "kmsg".into(),
            status: CollectorStatus::Ok,
            message: "".into(),
            cure: None,
            is_broken: false,
            crashes: 0,
            slow_calls: Vec::new(),
            cost: Record::default(),
        };
        let mut node = Self {
            analyzer: Analyzer::default(),
            sample: Sample {
                time,
                accelerators: (0..GPUS).map(|index| gpu(index, time)).collect(),
                collectors: vec![kernel_log],
                ..Sample::default()
            },
            snapshot: Arc::default(),
            events: Vec::new(),
            monotonic_time: MonoTime::default(),
        };
        node.start_process(4100);
        node
    }

    /// Replaces the process on all GPUs.
    pub(crate) fn start_process(&mut self, pid: u64) {
        let table = |gpu| {
            let mut process = Record::default();
            set(&mut process, ProcessMetric::Pid, pid);
            set(&mut process, ProcessMetric::DeviceId, id(gpu));
            set(&mut process, ProcessMetric::Usage, "compute");
            set(&mut process, ProcessMetric::Name, "python");
            set(&mut process, ProcessMetric::User, "ml");
            vec![process].into()
        };
        self.sample.processes = (0..GPUS).map(table).collect();
    }

    pub(crate) fn set(&mut self, gpu: usize, metric: DeviceMetric, value: impl Into<Value>) {
        let readings = &mut self.sample.accelerators[gpu].readings;
        readings.set(metric, Ok(value), Source::Nvml, self.monotonic_time);
    }

    pub(crate) fn set_on_all(&mut self, metric: DeviceMetric, value: u64) {
        (0..GPUS as usize).for_each(|gpu| self.set(gpu, metric, value));
    }

    pub(crate) fn set_missing(&mut self, gpu: usize, metric: DeviceMetric, reason: Missing) {
        self.sample.accelerators[gpu].readings[metric] = Err(reason);
    }

    pub(crate) fn set_link(&mut self, gpu: usize, link: usize, state: &str) {
        set(&mut self.sample.accelerators[gpu].links[link], LinkMetric::State, state);
    }

    pub(crate) fn set_uptime(&mut self, seconds: u64) {
        set(&mut self.sample.host.readings, HostMetric::Uptime, seconds);
    }

    /// Adds an event to the next sample, as the driver would report it.
    pub(crate) fn report(&mut self, gpu: u64, kind: EventKind) -> &mut Event {
        self.sample.events.push(Event {
            time: self.sample.time,
            kind,
            severity: xpulse_model::Severity::Warning,
            device_id: Some(id(gpu).into()),
            message: String::new(),
            source: Source::Nvml,
            attrs: Default::default(),
        });
        self.sample.events.last_mut().unwrap()
    }

    pub(crate) fn report_xid(&mut self, gpu: u64, code: u32) -> &mut Event {
        let event = self.report(gpu, EventKind::Xid);
        event.severity = Xid::of(code, "").severity;
        event.attrs.insert("code".into(), code.to_string());
        event
    }

    /// Moves only the wall clock, as NTP or an administrator would.
    pub(crate) fn set_clock_back(&mut self, seconds: i64) {
        self.sample.time -= SignedDuration::from_secs(seconds);
    }

    /// Analyzes a sample at the start of each of the next seconds. The last one is therefore taken
    /// `seconds - 1` after the first.
    pub(crate) fn run(&mut self, seconds: u64) -> &mut Self {
        for _ in 0..seconds {
            self.snapshot = self.analyzer.complete(self.sample.clone());
            self.events.extend_from_slice(&self.snapshot.events);
            self.sample.events.clear();
            self.skip(1);
        }
        self
    }

    /// Lets time pass without a sample.
    pub(crate) fn skip(&mut self, seconds: u64) -> &mut Self {
        self.sample.time += Duration::from_secs(seconds);
        self.monotonic_time = self.monotonic_time + Duration::from_secs(seconds);
        self
    }

    /// The codes of the health rules that apply to a GPU.
    pub(crate) fn reasons(&self, gpu: usize) -> Vec<&str> {
        self.snapshot.accelerators[gpu].health.reasons.iter().map(|it| &*it.code).collect()
    }

    pub(crate) fn is_unchecked(&self, gpu: usize, code: &str) -> bool {
        self.snapshot.accelerators[gpu].health.not_checked.iter().any(|it| it == code)
    }

    pub(crate) fn findings(&self) -> Vec<&str> {
        self.snapshot.findings.iter().map(|it| &*it.code).collect()
    }

    /// The events of one kind since the start.
    pub(crate) fn events(&self, kind: EventKind) -> Vec<&Event> {
        self.events.iter().filter(|it| it.kind == kind).collect()
    }
}

pub(crate) const NONE: [&str; 0] = [];
