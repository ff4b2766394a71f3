//! Block devices. Partitions, loop devices and RAM disks are left out.

use xpulse_model::DiskMetric::{self, *};
use xpulse_model::{Missing, Record, Source};

use super::Host;
use crate::clock;
use crate::driver::Batch;
use crate::ipc::Update;
use crate::root::{list, parse, read_text};

/// /proc/diskstats counts sectors of this size, whatever the disk's own sector size is.
const SECTOR_BYTES: u64 = 512;

pub(super) fn read(host: &Host, batch: &mut Batch) {
    let Ok(table) = read_text(host.root.join("/proc/diskstats")) else { return };
    let mut disks = list(host.root.join("/sys/block"));
    disks.retain(|name| !["loop", "ram", "zram"].iter().any(|kind| name.starts_with(kind)));
    batch.list(Update::table(parse_table(&table, &disks)));
}

fn parse_table(table: &str, disks: &[String]) -> Vec<Record<DiskMetric>> {
    let now = clock::now();
    let row = |line: &str| {
        let words: Vec<_> = line.split_ascii_whitespace().collect();
        // sysfs writes ! where a disk's name has a slash.
        let name = *words.get(2).filter(|name| disks.contains(&name.replace('/', "!")))?;
        let mut disk = Record::default();
        disk.set(Name, Ok(name), Source::Host, now);
        for (metric, column, size) in [
            (Reads, 3, 1),
            (ReadBytes, 5, SECTOR_BYTES),
            (Writes, 7, 1),
            (WrittenBytes, 9, SECTOR_BYTES),
            (BusyTime, 12, 1),
        ] {
            let count = parse::<u64>(words.get(column).copied());
            let count = count.and_then(|count| count.checked_mul(size).ok_or(Missing::Invalid));
            disk.set(metric, count, Source::Host, now);
        }
        Some(disk)
    };
    table.lines().filter_map(row).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_counter_is_exact_or_absent(sectors: u64, columns in 0usize..12) {
            let counts = vec![sectors.to_string(); columns].join(" ");
            let rows = parse_table(&format!("8 0 sda {counts}\n8 1 sda1 {counts}"), &["sda".into()]);
            prop_assert_eq!(rows.len(), 1);
            let expected = sectors.checked_mul(512).filter(|_| columns >= 7);
            prop_assert_eq!(rows[0].integer(WrittenBytes).ok(), expected);
        }
    }
}
