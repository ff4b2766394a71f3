//! The latest readings, each until it expires.

use std::marker::PhantomData;

use xpulse_model::catalog::Kind;
use xpulse_model::{
    DiskMetric, FilesystemMetric, Host, HostMetric, InterfaceMetric, Metric, Missing, MonoTime,
    PortMetric, Reading, Record, Table,
};

use crate::ipc::Update;

pub(super) struct Store<M: Metric> {
    /// Each reading with its expiry, in catalog order; `None` where nothing has been reported.
    entries: Vec<Option<(Reading, MonoTime)>>,
    scope: PhantomData<M>,
}

impl<M: Metric> Default for Store<M> {
    fn default() -> Self {
        Self { entries: vec![None; M::ALL.len()], scope: PhantomData }
    }
}

impl<M: Metric> Store<M> {
    pub(super) fn put(&mut self, metric: M, reading: Reading, expires: MonoTime) {
        let entry = &mut self.entries[metric.position()];
        // A device that fails is still the same device, and its name is needed most now.
        let failed = matches!(reading, Err(Missing::Lost | Missing::Error | Missing::TimedOut));
        if !(failed && metric.spec().kind == Kind::Info && matches!(entry, Some((Ok(_), _)))) {
            *entry = Some((reading, expires));
        }
    }

    /// The readings as of `now`, with `unreported` in place of those that never came.
    pub(super) fn current(&self, now: MonoTime, unreported: Missing) -> Record<M> {
        Record::from_fn(|metric: M| match &self.entries[metric.position()] {
            None => Err(unreported),
            Some((reading, expiry)) if now > *expiry && goes_stale(metric, reading) => {
                Err(Missing::TimedOut)
            }
            Some((reading, _)) => reading.clone(),
        })
    }
}

fn goes_stale(metric: impl Metric, reading: &Reading) -> bool {
    metric.spec().kind != Kind::Info && *reading != Err(Missing::Unsupported)
}

/// Replaces a value by the reason for its absence, unless it is a fact that cannot go stale.
pub(super) fn withhold<M: Metric>(record: &mut Record<M>, metric: M, reason: Missing) {
    if goes_stale(metric, &record[metric]) {
        record[metric] = Err(reason);
    }
}

pub(super) struct Rows<M: Metric> {
    pub(super) rows: Table<M>,
    pub(super) expires: MonoTime,
}

impl<M: Metric> Default for Rows<M> {
    fn default() -> Self {
        Self::new(Vec::new(), MonoTime::default())
    }
}

impl<M: Metric> Rows<M> {
    pub(super) fn new(rows: Vec<Record<M>>, expires: MonoTime) -> Self {
        Self { rows: rows.into(), expires }
    }

    pub(super) fn edit(&mut self) -> &mut [Record<M>] {
        &mut self.rows
    }

    pub(super) fn current(&self, now: MonoTime) -> Table<M> {
        let mut rows = self.rows.clone();
        if now > self.expires {
            for row in rows.iter_mut() {
                M::ALL.iter().for_each(|&metric| withhold(row, metric, Missing::TimedOut));
            }
        }
        rows
    }
}

#[derive(Default)]
pub(super) struct HostStore {
    readings: Store<HostMetric>,
    filesystems: Rows<FilesystemMetric>,
    disks: Rows<DiskMetric>,
    interfaces: Rows<InterfaceMetric>,
    ports: Rows<PortMetric>,
    /// Whether everything has been read once.
    pub(super) is_fully_read: bool,
}

impl HostStore {
    pub(super) fn apply(&mut self, update: Update, expires: MonoTime) {
        match update {
            Update::Host(metric, reading) => self.readings.put(metric, reading, expires),
            Update::Filesystems(rows) => self.filesystems = Rows::new(rows, expires),
            Update::Disks(rows) => self.disks = Rows::new(rows, expires),
            Update::Interfaces(rows) => self.interfaces = Rows::new(rows, expires),
            Update::Ports(rows) => self.ports = Rows::new(rows, expires),
            _ => {}
        }
    }

    pub(super) fn current(&self, now: MonoTime) -> Host {
        let unreported = if self.is_fully_read { Missing::Unsupported } else { Missing::WarmingUp };
        Host {
            readings: self.readings.current(now, unreported),
            filesystems: self.filesystems.current(now),
            block_devices: self.disks.current(now),
            network: self.interfaces.current(now),
            infiniband: self.ports.current(now),
        }
    }
}
