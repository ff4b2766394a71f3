//! A snapshot's processes, and which of them are on a device.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut, Range};
use std::sync::OnceLock;

use crate::Process;

#[derive(Clone, Debug, Default)]
pub struct Processes {
    rows: Vec<Process>,
    /// An index of each device's rows. Without it, listing them for all devices would take time in
    /// proportion to devices times processes.
    by_device: OnceLock<BTreeMap<Box<str>, Vec<Range<usize>>>>,
}

impl Processes {
    pub(crate) fn on(&self, device_id: &str) -> impl Iterator<Item = &Process> + use<'_> {
        let by_device = self.by_device.get_or_init(|| {
            let mut by_device = BTreeMap::<_, Vec<_>>::new();
            let mut end = 0;
            for run in self.rows.chunk_by(|a, b| a.device_id() == b.device_id()) {
                by_device.entry(run[0].device_id().into()).or_default().push(end..end + run.len());
                end += run.len();
            }
            by_device
        });
        by_device.get(device_id).into_iter().flatten().flat_map(|run| &self.rows[run.clone()])
    }
}

impl Deref for Processes {
    type Target = Vec<Process>;

    fn deref(&self) -> &Vec<Process> {
        &self.rows
    }
}

impl DerefMut for Processes {
    fn deref_mut(&mut self) -> &mut Vec<Process> {
        self.by_device.take();
        &mut self.rows
    }
}

impl From<Vec<Process>> for Processes {
    fn from(rows: Vec<Process>) -> Self {
        Self { rows, by_device: OnceLock::new() }
    }
}

impl FromIterator<Process> for Processes {
    fn from_iter<I: IntoIterator<Item = Process>>(rows: I) -> Self {
        Vec::from_iter(rows).into()
    }
}

impl<'a> IntoIterator for &'a Processes {
    type Item = &'a Process;
    type IntoIter = std::slice::Iter<'a, Process>;

    fn into_iter(self) -> Self::IntoIter {
        self.rows.iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{MonoTime, ProcessMetric, Source};

    #[test]
    fn a_devices_rows_are_found_wherever_they_stand_and_after_a_change() {
        let row = |(pid, device): (u32, &str)| {
            let mut row = Process::default();
            row.set(ProcessMetric::Pid, Ok(pid), Source::Nvml, MonoTime(0));
            row.set(ProcessMetric::DeviceId, Ok(device), Source::Nvml, MonoTime(0));
            row
        };
        let pids = |all: &Processes, id| all.on(id).map(Process::pid).collect::<Vec<_>>();
        let mut all: Processes = (1..).zip(["b", "a", "a", "b", "a"]).map(row).collect();
        assert_eq!(["a", "b", "c"].map(|id| pids(&all, id)), [&[2, 3, 5][..], &[1, 4], &[]]);
        all.retain(|row| row.pid() > 2);
        assert_eq!(pids(&all, "a"), [3, 5]);
    }
}
