//! The binary tables in `gpu_metrics` and in a partition's `xcp_metrics`, whose layouts differ from
//! chip to chip.

use xpulse_model::Missing;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Field {
    EdgeTemp,
    HotspotTemp,
    MemoryTemp,
    Activity,
    MemoryActivity,
    VideoActivity,
    Power,
    Energy,
    /// An energy counter whose unit depends on the chip.
    EnergySteps,
    /// In a partition's table, the load of each of its dies.
    DieActivity,
    CoreClock,
    MemoryClock,
    PcieLanes,
    /// In tenths of a GT/s.
    PcieSpeed,
    PcieReplays,
    /// KiB, for each link.
    XgmiRead,
    XgmiWritten,
    XgmiStatus,
    /// Bits that mean the same on every chip.
    CommonThrottle,
    /// MI300's own bits, in the order of its residencies.
    ChipThrottle,
    /// Time spent throttled, for each cause.
    Residencies,
}

use Field::*;

/// A field, the offset of its first value, the bytes in each value, the number of values, and the
/// divisor that converts a value to the metric's unit.
type FieldLayout = (Field, usize, usize, usize, f64);

const fn word(field: Field, offset: usize) -> FieldLayout {
    (field, offset, 2, 1, 1.0)
}

const fn list(field: Field, offset: usize, width: usize, count: usize) -> FieldLayout {
    (field, offset, width, count, 1.0)
}

const fn scaled(field: Field, offset: usize, width: usize, divisor: f64) -> FieldLayout {
    (field, offset, width, 1, divisor)
}

const ENERGY_STEPS_PER_JOULE: f64 = 65_536.0;

/// Versions 1.1 and 1.2 are prefixes of this layout.
#[rustfmt::skip]
const V1_3: &[FieldLayout] = &[
    word(EdgeTemp, 4), word(HotspotTemp, 6), word(MemoryTemp, 8), word(Activity, 16),
    word(MemoryActivity, 18), word(VideoActivity, 20), word(Power, 22), word(CoreClock, 40),
    word(MemoryClock, 58), word(PcieLanes, 74), word(PcieSpeed, 76),
    list(EnergySteps, 24, 8, 1), list(CommonThrottle, 112, 8, 1),
];

#[rustfmt::skip]
const MI300: &[FieldLayout] = &[
    word(HotspotTemp, 4), word(MemoryTemp, 6), word(Power, 10), word(Activity, 12),
    word(MemoryActivity, 14),
];

/// The offsets of energy, the core and memory clocks, PCIe lanes and replays, and XGMI reads.
const fn mi300(offsets: [usize; 6]) -> [FieldLayout; 8] {
    let [energy, core, memory, lanes, replays, xgmi] = offsets;
    [
        scaled(Energy, energy, 8, ENERGY_STEPS_PER_JOULE),
        list(CoreClock, core, 2, 8),
        word(MemoryClock, memory),
        word(PcieLanes, lanes),
        word(PcieSpeed, lanes + 2),
        list(PcieReplays, replays, 8, 1),
        list(XgmiRead, xgmi, 8, 8),
        list(XgmiWritten, xgmi + 64, 8, 8),
    ]
}

/// Activity and power are left out: their units depend on the firmware, and sysfs has both.
const V2: &[FieldLayout] = &[
    scaled(EdgeTemp, 4, 2, 100.0),
    word(CoreClock, 64),
    word(MemoryClock, 68),
    list(CommonThrottle, 120, 8, 1),
];

#[rustfmt::skip]
const V3_0: &[FieldLayout] = &[
    scaled(EdgeTemp, 4, 2, 100.0), word(Activity, 42), word(VideoActivity, 44),
    scaled(Power, 112, 4, 1000.0), word(CoreClock, 174), word(MemoryClock, 186),
    list(Residencies, 228, 4, 7),
];

/// The ids of version 1.9, whose records describe themselves. Version 1.1 of a partition's table
/// shares them.
#[rustfmt::skip]
const V1_9: &[(u64, Field)] = &[
    (0, HotspotTemp), (1, MemoryTemp), (3, Power), (4, Activity), (5, MemoryActivity), (7, Energy),
    (10, Residencies), (11, Residencies), (12, Residencies), (13, Residencies), (14, Residencies),
    (16, PcieLanes), (17, PcieSpeed), (25, PcieReplays), (29, XgmiRead), (30, XgmiWritten),
    (31, XgmiStatus), (33, CoreClock), (37, MemoryClock), (40, DieActivity),
];

#[derive(Clone, Debug)]
pub(super) struct Table {
    bytes: Vec<u8>,
    layouts: Vec<FieldLayout>,
    /// The offset of the partition count, that of the first partition's block, and a block's size.
    partitions: Option<[usize; 3]>,
}

impl Table {
    pub(super) fn parse(mut bytes: Vec<u8>) -> Result<Self, Missing> {
        let [low, high, format, content] = *bytes.first_chunk().ok_or(Missing::Invalid)?;
        let size = usize::from(u16::from_le_bytes([low, high]));
        let later = |offsets, extra: &[FieldLayout]| [MI300, &mi300(offsets), extra].concat();
        let video = list(VideoActivity, 16, 2, 4);
        let status = list(XgmiStatus, 264, 2, 8);
        let (expected, layouts, partitions) = match (format, content) {
            (1, 1..=3) => ([96, 104, 120][usize::from(content) - 1], V1_3.into(), None),
            (1, 4) => (
                288,
                later([24, 240, 280, 48, 88, 104], &[video, list(ChipThrottle, 40, 4, 1)]),
                None,
            ),
            (1, 5) => (
                360,
                later([88, 312, 352, 112, 152, 176], &[video, list(ChipThrottle, 104, 4, 1)]),
                None,
            ),
            (1, 6) => (
                1664,
                later([16, 264, 304, 60, 104, 128], &[list(Residencies, 36, 4, 5)]),
                Some([306, 312, 168]),
            ),
            (1, 7 | 8) => {
                let (size, block) = if content == 7 { (2208, 232) } else { (3872, 440) };
                (
                    size,
                    later([24, 296, 336, 68, 112, 136], &[list(Residencies, 44, 4, 5), status]),
                    Some([338, 344, block]),
                )
            }
            (1, 9) => (
                size,
                self_described_layouts(bytes.get(..size).ok_or(Missing::Invalid)?)
                    .ok_or(Missing::Invalid)?,
                None,
            ),
            (2, 1..=4) => ([120, 128, 152, 168][usize::from(content) - 1], V2.into(), None),
            (3, 0) => (264, V3_0.into(), None),
            _ => return Err(Missing::Unsupported),
        };
        if size != expected || bytes.len() < size {
            return Err(Missing::Invalid);
        }
        bytes.truncate(size);
        Ok(Self { bytes, layouts, partitions })
    }

    /// The table in a partition's `xcp_metrics`.
    pub(super) fn parse_partition(mut bytes: Vec<u8>) -> Result<Self, Missing> {
        let [low, high, format, content] = *bytes.first_chunk().ok_or(Missing::Invalid)?;
        let size = usize::from(u16::from_le_bytes([low, high]));
        let whole = bytes.get(..size).ok_or(Missing::Invalid)?;
        let layouts = match (format, content) {
            (1, 0) if size == 488 => vec![list(DieActivity, 48, 4, 8)],
            (1, 0) => return Err(Missing::Invalid),
            (1, 1) => self_described_layouts(whole).ok_or(Missing::Invalid)?,
            _ => return Err(Missing::Unsupported),
        };
        bytes.truncate(size);
        Ok(Self { bytes, layouts, partitions: None })
    }

    pub(super) fn is_of_an_apu(&self) -> bool {
        self.bytes[2] >= 2
    }

    /// Each of a field's values as it is stored; `None` where the firmware has not filled it in.
    pub(super) fn raw(&self, field: Field) -> Vec<Option<u64>> {
        let values = |&(_, offset, width, count, _): &FieldLayout| {
            (0..count).map(move |n| integer(&self.bytes, offset + n * width, width))
        };
        self.layouts.iter().filter(|layout| layout.0 == field).flat_map(values).collect()
    }

    pub(super) fn integer(&self, field: Field) -> Result<u64, Missing> {
        self.raw(field).first().copied().flatten().ok_or(Missing::Unsupported)
    }

    /// A field's value in the metric's unit. If each die or engine has its own value, this is the
    /// highest.
    pub(super) fn number(&self, field: Field) -> Result<f64, Missing> {
        let divisor =
            self.layouts.iter().find(|layout| layout.0 == field).map_or(1.0, |layout| layout.4);
        match self.raw(field).into_iter().flatten().max() {
            None => Err(Missing::Unsupported),
            Some(0) if matches!(field, EdgeTemp | HotspotTemp | MemoryTemp | Energy) => {
                Err(Missing::Invalid)
            }
            Some(raw) => Ok(raw as f64 / divisor),
        }
    }

    /// The mean over the partition's dies, in percent.
    pub(super) fn partition_activity(&self, partition: usize) -> Result<f64, Missing> {
        let [count, first, size] = self.partitions.ok_or(Missing::Unsupported)?;
        integer(&self.bytes, count, 2)
            .filter(|&count| count > partition as u64)
            .ok_or(Missing::Unsupported)?;
        mean((0..8).map(|die| integer(&self.bytes, first + partition * size + die * 4, 4)))
    }

    /// The mean load over the dies in a partition's own table, in percent.
    pub(super) fn die_activity(&self) -> Result<f64, Missing> {
        mean(self.raw(DieActivity))
    }
}

/// The mean of the values that the firmware has filled in.
fn mean(values: impl IntoIterator<Item = Option<u64>>) -> Result<f64, Missing> {
    let known: Vec<_> = values.into_iter().flatten().map(|value| value as f64).collect();
    if known.is_empty() {
        Err(Missing::Unsupported)
    } else {
        Ok(known.iter().sum::<f64>() / known.len() as f64)
    }
}

/// The kernel fills the table with ones first, so a value of all ones was not provided.
fn integer(bytes: &[u8], offset: usize, width: usize) -> Option<u64> {
    let bytes =
        bytes.get(offset..offset + width).filter(|bytes| bytes.iter().any(|&byte| byte != 0xff))?;
    Some(bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
}

fn self_described_layouts(bytes: &[u8]) -> Option<Vec<FieldLayout>> {
    let mut found = Vec::new();
    let mut offset = 8;
    for _ in 0..integer(bytes, 4, 4)? {
        let tag = integer(bytes, offset, 8)?;
        let count = (tag & 0x3ff) as usize;
        let id = tag >> 10 & 0x3ff;
        let kind = tag >> 20 & 0xf;
        let width = [1, 2, 4, 8].get(kind as usize / 2).copied()?;
        if let Some(&(_, field)) = V1_9.iter().find(|known| known.0 == id) {
            let divisor = if field == Energy { ENERGY_STEPS_PER_JOULE } else { 1.0 };
            found.push((id, (field, offset + 8, width, count, divisor)));
        }
        offset += 8 + count * width;
    }
    found.sort_by_key(|&(id, _)| id);
    (offset <= bytes.len()).then(|| found.into_iter().map(|(_, layout)| layout).collect())
}

#[cfg(fuzzing)]
pub(crate) fn fuzz(bytes: &[u8]) {
    _ = Table::parse_partition(bytes.into()).and_then(|table| table.die_activity());
    let Ok(table) = Table::parse(bytes.into()) else { return };
    for layout in &table.layouts {
        _ = (table.raw(layout.0), table.integer(layout.0), table.number(layout.0));
    }
    (0..9).for_each(|partition| _ = table.partition_activity(partition));
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_table_is_read_only_if_it_is_whole(
            (format, content, size) in prop::sample::select(&[(1, 1, 96), (1, 3, 120), (1, 5, 360), (1, 8, 3872), (2, 1, 120), (3, 0, 264)][..]),
            missing in 0usize..3,
            fill: u8,
        ) {
            let mut bytes = vec![fill; size - missing];
            bytes[..4].copy_from_slice(&[size as u8, (size >> 8) as u8, format, content]);
            let table = Table::parse(bytes);
            prop_assert_eq!(table.as_ref().err(), (missing > 0).then_some(&Missing::Invalid));
            prop_assert!(table.is_err() || table.unwrap().number(CoreClock).is_ok() == (fill != 0xff));
        }

        #[test]
        fn a_partitions_load_is_the_mean_of_its_dies_if_its_table_is_whole(loads in prop::collection::vec(0u32..=100, 1..=8), missing in 0usize..3) {
            let mut bytes = vec![0xff; 488 - missing];
            bytes[..4].copy_from_slice(&[0xe8, 1, 1, 0]);
            for (die, load) in loads.iter().enumerate() {
                bytes[48 + die * 4..][..4].copy_from_slice(&load.to_le_bytes());
            }
            let mean = f64::from(loads.iter().sum::<u32>()) / loads.len() as f64;
            let read = Table::parse_partition(bytes).and_then(|table| table.die_activity());
            prop_assert_eq!(read, if missing == 0 { Ok(mean) } else { Err(Missing::Invalid) });
        }

        #[test]
        fn records_that_describe_themselves_stay_inside_the_table(records in 0u8..4, body in prop::collection::vec(0u8..40, 0..60)) {
            let bytes = |content| [&[8 + body.len() as u8, 0, 1, content, records, 0, 0, 0], &body[..]].concat();
            for table in [Table::parse(bytes(9)), Table::parse_partition(bytes(1))].into_iter().flatten() {
                prop_assert!(table.layouts.iter().all(|layout| layout.1 + layout.2 * layout.3 <= table.bytes.len()));
            }
        }
    }
}
