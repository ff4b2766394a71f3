//! Rates, from two readings of a counter and the times at which they were made.

use std::sync::{Arc, Weak};

use xpulse_model::{
    CollectorMetric, DeviceMetric, DiskMetric, Host, InterfaceMetric, Link, LinkMetric, Metric,
    Missing, PortMetric, Process, ProcessMetric, Reading, Record, Snapshot, Source, Value,
};

/// A counter, the metric that is its growth per second, and the factor between their units.
type Rule<M> = (M, M, f64);

const LINK: &[Rule<LinkMetric>] = &[
    (LinkMetric::TxBytes, LinkMetric::TxRate, 1.0),
    (LinkMetric::RxBytes, LinkMetric::RxRate, 1.0),
];
const PROCESS: &[Rule<ProcessMetric>] = &[(ProcessMetric::CpuTime, ProcessMetric::Cpu, 100.0)];
const COLLECTOR: &[Rule<CollectorMetric>] =
    &[(CollectorMetric::CpuTime, CollectorMetric::Cpu, 100.0)];
const DISK: &[Rule<DiskMetric>] = &[
    (DiskMetric::ReadBytes, DiskMetric::ReadRate, 1.0),
    (DiskMetric::WrittenBytes, DiskMetric::WriteRate, 1.0),
    (DiskMetric::Reads, DiskMetric::ReadsRate, 1.0),
    (DiskMetric::Writes, DiskMetric::WritesRate, 1.0),
    (DiskMetric::BusyTime, DiskMetric::Busy, 0.1),
];
const INTERFACE: &[Rule<InterfaceMetric>] = &[
    (InterfaceMetric::RxBytes, InterfaceMetric::RxRate, 1.0),
    (InterfaceMetric::TxBytes, InterfaceMetric::TxRate, 1.0),
];
const PORT: &[Rule<PortMetric>] = &[
    (PortMetric::RxBytes, PortMetric::RxRate, 1.0),
    (PortMetric::TxBytes, PortMetric::TxRate, 1.0),
];

/// The kernel counts time in ticks this long, so a share of time can seem to pass its whole by one.
const TICK_SECONDS: f64 = 0.011;

/// A snapshot's rows as they came, which tell those that the next one has not read again.
#[derive(Default)]
pub(crate) struct RawCounters {
    /// Weak, so that their owner can write the next traffic into them without a copy.
    links: Vec<Weak<[Link]>>,
    processes: Vec<Process>,
    host: Host,
}

impl RawCounters {
    pub(crate) fn of(snapshot: &Snapshot) -> Self {
        let links =
            snapshot.accelerators.iter().map(|device| Arc::downgrade(&device.links)).collect();
        Self { links, processes: snapshot.processes.to_vec(), host: snapshot.host.clone() }
    }
}

/// `raw` is the previous snapshot as it came, and `before` is what was made of it.
pub(crate) fn derive(now: &mut Snapshot, raw: &RawCounters, before: &Snapshot, source: Source) {
    for (position, device) in now.accelerators.iter_mut().enumerate() {
        let all = || before.accelerators.iter().zip(&raw.links);
        let earlier = all().skip(position).chain(all()).find(|it| it.0.id() == device.id());
        if device.readings[DeviceMetric::Power] == Err(Missing::Unsupported) {
            let rule = (DeviceMetric::Energy, DeviceMetric::Power, 1.0);
            let power = rate(&device.readings, earlier.map(|it| &it.0.readings), rule, source);
            // No device runs on nothing: its counter has just not been updated yet.
            let stalled = power.as_ref().is_ok_and(|power| power.value == Value::Number(0.0));
            device.readings[DeviceMetric::Power] =
                if stalled { Err(Missing::WarmingUp) } else { power };
        }
        match earlier {
            Some((made, raw)) if std::ptr::addr_eq(raw.as_ptr(), Arc::as_ptr(&device.links)) => {
                device.links = made.links.clone()
            }
            _ => {
                let links = earlier.map(|(made, _)| &*made.links).unwrap_or_default();
                let rows = Arc::make_mut(&mut device.links);
                derive_rows(rows, [&[], links], &[LinkMetric::Index], LINK, source);
            }
        }
    }
    let same_process = [ProcessMetric::Pid, ProcessMetric::StartTicks, ProcessMetric::DeviceId];
    derive_rows(
        &mut now.processes,
        [&raw.processes, &before.processes],
        &same_process,
        PROCESS,
        source,
    );

    let (host, earlier) = (&mut now.host, [&raw.host, &before.host]);
    derive_rows(
        &mut host.block_devices,
        earlier.map(|it| &*it.block_devices),
        &[DiskMetric::Name],
        DISK,
        source,
    );
    derive_rows(
        &mut host.network,
        earlier.map(|it| &*it.network),
        &[InterfaceMetric::Name],
        INTERFACE,
        source,
    );
    let same_port = [PortMetric::Device, PortMetric::Port];
    derive_rows(&mut host.infiniband, earlier.map(|it| &*it.infiniband), &same_port, PORT, source);
    for collector in &mut now.collectors {
        let earlier = before.collectors.iter().find(|earlier| earlier.name == collector.name);
        apply(&mut collector.cost, earlier.map(|earlier| &earlier.cost), COLLECTOR, source);
    }
}

/// Rows are the same thing at two times if they agree on every metric of `key`.
fn derive_rows<M: Metric>(
    rows: &mut [Record<M>],
    [raw, before]: [&[Record<M>]; 2],
    key: &[M],
    rules: &[Rule<M>],
    source: Source,
) {
    for (position, row) in rows.iter_mut().enumerate() {
        if raw.get(position).is_some_and(|raw| raw.is_clone_of(row)) {
            *row = before[position].clone();
            continue;
        }
        let same =
            |other: &&Record<M>| key.iter().all(|&part| other.value(part) == row.value(part));
        let earlier = before.get(position).filter(same).or_else(|| before.iter().find(same));
        apply(row, earlier, rules, source);
    }
}

fn apply<M: Metric>(
    row: &mut Record<M>,
    before: Option<&Record<M>>,
    rules: &[Rule<M>],
    source: Source,
) {
    for &rule in rules {
        row[rule.1] = rate(row, before, rule, source);
    }
}

fn rate<M: Metric>(
    now: &Record<M>,
    before: Option<&Record<M>>,
    (counter, rate, factor): Rule<M>,
    source: Source,
) -> Reading {
    let current = now.measured(counter)?;
    let before = before.ok_or(Missing::WarmingUp)?;
    let earlier = before.measured(counter).or(Err(Missing::WarmingUp))?;
    if current == earlier {
        // The counter is on a slower tier, and has not been read again.
        return before[rate].clone();
    }
    let seconds = current.at.since(earlier.at).as_secs_f64();
    let growth = match (&current.value, &earlier.value) {
        (Value::Integer(current), Value::Integer(earlier)) => {
            current.checked_sub(*earlier).map(|growth| growth as f64)
        }
        (current, earlier) => current.as_number().zip(earlier.as_number()).map(|(a, b)| a - b),
    };
    let growth = growth.filter(|&growth| growth >= 0.0 && seconds > 0.0).ok_or(Missing::Invalid)?;
    let mut value = growth * factor / seconds;
    if *rate.spec().plausible.end() == 100.0 && value <= 100.0 * (1.0 + TICK_SECONDS / seconds) {
        value = value.min(100.0);
    }
    rate.spec().check(Ok(value.into()), source, current.at)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use xpulse_model::MonoTime;

    use super::*;

    /// The rates after each of a disk's readings, which are a time in milliseconds and a count.
    fn rates(rule: Rule<DiskMetric>, readings: &[(u64, u64)]) -> Vec<Result<f64, Missing>> {
        let mut before = None;
        let step = |&(millis, count): &(u64, u64)| {
            let mut row = Record::default();
            row.set(rule.0, Ok(count), Source::Host, MonoTime(millis * 1000));
            apply(&mut row, before.as_ref(), &[rule], Source::Derived);
            before.insert(row).number(rule.1)
        };
        readings.iter().map(step).collect()
    }

    #[test]
    fn a_counter_that_falls_or_shares_a_timestamp_gives_no_rate_and_then_a_new_baseline() {
        let readings = [(0, 100), (1000, 300), (2000, 5), (3000, 55), (3000, 60), (4000, 70)];
        let (invalid, first) = (Err(Missing::Invalid), Err(Missing::WarmingUp));
        assert_eq!(
            rates(DISK[0], &readings),
            [first, Ok(200.0), invalid, Ok(50.0), invalid, Ok(10.0)]
        );
    }

    #[test]
    fn a_counter_that_was_not_read_again_keeps_its_rate() {
        assert_eq!(rates(DISK[0], &[(0, 0), (2000, 8), (2000, 8)])[1..], [Ok(4.0), Ok(4.0)]);
    }

    #[test]
    fn a_share_of_time_may_pass_its_whole_by_one_tick_only() {
        assert_eq!(
            rates(DISK[4], &[(0, 0), (1000, 1008), (2000, 2100)])[1..],
            [Ok(100.0), Err(Missing::Invalid)]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn small_growth_of_a_huge_counter_is_exact(start in 0..u64::MAX - 999, growth in 0u64..999) {
            prop_assert_eq!(rates(DISK[0], &[(0, start), (1000, start + growth)])[1], Ok(growth as f64));
        }
    }
}
