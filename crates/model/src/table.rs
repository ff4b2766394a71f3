//! A list of records of one scope, such as a device's links or the host's disks.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::{Metric, Record};

/// Identifies one version of a table's raw readings.
///
/// Most tables are read less often than snapshots are made. Two tables of the same generation
/// hold the same raw readings, so whatever was derived from one is still true of the other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Generation(u64);

impl Generation {
    /// The counter is shared by all tables, so that a number is never reused when a worker or a
    /// supervisor is restarted. The default generation, 0, belongs to the empty table.
    fn next() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// Clones share their rows. Changing a table gives it a new [`Generation`].
#[derive(Clone, Debug)]
pub struct Table<M: Metric> {
    rows: Arc<[Record<M>]>,
    generation: Generation,
}

impl<M: Metric> Table<M> {
    pub fn generation(&self) -> Generation {
        self.generation
    }

    /// The rows, for adding derived values to them. The raw readings must be left as they are,
    /// because the table keeps its generation.
    pub fn rows_for_deriving(&mut self) -> &mut [Record<M>] {
        // `make_mut` would allocate for an empty table, because all of those share their rows.
        if self.rows.is_empty() { &mut [] } else { Arc::make_mut(&mut self.rows) }
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&Record<M>) -> bool) {
        *self = self.iter().filter(|row| keep(row)).cloned().collect();
    }

    pub fn clear(&mut self) {
        *self = Self::default();
    }
}

impl<M: Metric> Default for Table<M> {
    fn default() -> Self {
        Self { rows: Arc::default(), generation: Generation::default() }
    }
}

impl<M: Metric> Deref for Table<M> {
    type Target = [Record<M>];

    fn deref(&self) -> &[Record<M>] {
        &self.rows
    }
}

impl<M: Metric> DerefMut for Table<M> {
    fn deref_mut(&mut self) -> &mut [Record<M>] {
        self.generation = Generation::next();
        self.rows_for_deriving()
    }
}

impl<M: Metric> From<Vec<Record<M>>> for Table<M> {
    fn from(rows: Vec<Record<M>>) -> Self {
        Self { rows: rows.into(), generation: Generation::next() }
    }
}

impl<M: Metric> FromIterator<Record<M>> for Table<M> {
    fn from_iter<I: IntoIterator<Item = Record<M>>>(rows: I) -> Self {
        Vec::from_iter(rows).into()
    }
}

impl<'a, M: Metric> IntoIterator for &'a Table<M> {
    type Item = &'a Record<M>;
    type IntoIter = std::slice::Iter<'a, Record<M>>;

    fn into_iter(self) -> Self::IntoIter {
        self.rows.iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{LinkMetric, Missing};

    #[test]
    fn a_change_makes_a_new_generation_but_cloning_and_deriving_do_not() {
        let original = Table::<LinkMetric>::from(vec![Record::default()]);
        let mut copy = original.clone();
        copy.rows_for_deriving()[0][LinkMetric::TxRate] = Err(Missing::WarmingUp);
        assert_eq!(copy.generation(), original.generation());
        assert_eq!(original[0][LinkMetric::TxRate], Err(Missing::Unsupported));

        copy[0][LinkMetric::TxBytes] = Err(Missing::TimedOut);
        assert_ne!(copy.generation(), original.generation());
    }
}
