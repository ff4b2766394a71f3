//! The latest readings, each until it expires.

use std::any::Any;
use std::marker::PhantomData;

use xpulse_model::catalog::{Kind, Spec};
use xpulse_model::{
    AnyTable, HasTables, Host, HostMetric, Metric, Missing, MonoTime, Reading, Record, Table,
    UntypedRows,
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
            Some((reading, expiry)) if now > *expiry && goes_stale(metric.spec(), reading) => {
                Err(Missing::TimedOut)
            }
            Some((reading, _)) => reading.clone(),
        })
    }
}

pub(super) fn goes_stale(spec: &Spec, reading: &Reading) -> bool {
    spec.kind != Kind::Info && *reading != Err(Missing::Unsupported)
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
}

/// The latest version of each table of a device or the host, with its expiry.
#[derive(Default)]
pub(super) struct TableStore(Vec<(Box<dyn AnyTable>, MonoTime)>);

impl TableStore {
    pub(super) fn put(&mut self, rows: UntypedRows, expires: MonoTime) {
        self.0.retain(|(table, _)| table.scope() != rows.scope);
        let mut table = rows.scope.empty_table();
        table.set_rows(rows);
        self.0.push((table, expires));
    }

    /// The rows of one table, for updating them in place. The table gets the new expiry.
    pub(super) fn renew<M: Metric>(&mut self, expires: MonoTime) -> &mut [Record<M>] {
        for (table, expiry) in &mut self.0 {
            if let Some(table) = (&mut **table as &mut dyn Any).downcast_mut::<Table<M>>() {
                *expiry = expires;
                return table;
            }
        }
        &mut []
    }

    /// Gives `owner` its tables as of `now`.
    pub(super) fn fill(&self, owner: &mut impl HasTables, now: MonoTime) {
        for table in owner.tables_mut() {
            if let Some((stored, expires)) = self.0.iter().find(|it| it.0.scope() == table.scope())
            {
                table.share(&**stored);
                if now > *expires {
                    table.withhold(Missing::TimedOut, &goes_stale);
                }
            }
        }
    }
}

#[derive(Default)]
pub(super) struct HostStore {
    readings: Store<HostMetric>,
    tables: TableStore,
    /// Whether everything has been read once.
    pub(super) is_fully_read: bool,
}

impl HostStore {
    pub(super) fn apply(&mut self, update: Update, expires: MonoTime) {
        match update {
            Update::Host(metric, reading) => self.readings.put(metric, reading, expires),
            Update::Table(rows) => self.tables.put(rows, expires),
            _ => {}
        }
    }

    pub(super) fn current(&self, now: MonoTime) -> Host {
        let unreported = if self.is_fully_read { Missing::Unsupported } else { Missing::WarmingUp };
        let mut host = Host { readings: self.readings.current(now, unreported), ..Host::default() };
        self.tables.fill(&mut host, now);
        host
    }
}
