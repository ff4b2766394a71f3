use std::time::Duration;

use jiff::Timestamp;
use xpulse_model::DeviceMetric::{self, *};
use xpulse_model::history::{HistoryRange, Query};
use xpulse_model::{
    Accelerator, Event, EventKind, MonoTime, ProcessMetric, Record, Severity, Snapshot, Source,
    State, ThrottleReasons, Value,
};

use crate::{DbLocation, Store};

const START: i64 = 1_790_000_040;
const DAY: i64 = 86_400;
const SECOND: Duration = Duration::from_secs(1);

fn time(second: i64) -> Timestamp {
    Timestamp::from_second(START + second).unwrap()
}

fn set(snapshot: &mut Snapshot, metric: DeviceMetric, value: impl Into<Value>) {
    snapshot.accelerators[0].readings.set(metric, Ok(value), Source::Nvml, MonoTime(0));
}

/// A snapshot that covers the second that ends at `second`.
fn reading(second: i64, load: f64) -> Snapshot {
    let mut process = Record::default();
    for (metric, value) in
        [(ProcessMetric::Pid, Value::from(7u64)), (ProcessMetric::DeviceId, "GPU-a".into())]
    {
        process.set(metric, Ok(value), Source::Nvml, MonoTime(0));
    }
    let accelerators = vec![Accelerator::new(State::Ok, time(0), Record::default())];
    let mut snapshot = Snapshot {
        time: time(second),
        accelerators,
        processes: vec![process].into(),
        ..Snapshot::default()
    };
    set(&mut snapshot, Id, "GPU-a");
    set(&mut snapshot, Util, load);
    set(&mut snapshot, Throttle, ThrottleReasons(0));
    snapshot
}

fn event(second: i64, kind: EventKind, attr: (&str, &str)) -> Event {
    let device_id = Some("GPU-a".into());
    let attrs = [(attr.0.into(), attr.1.into())].into();
    Event {
        time: time(second),
        kind,
        severity: Severity::Info,
        device_id,
        message: "x".repeat(200),
        source: Source::Nvml,
        attrs,
    }
}

fn feed(store: &mut Store, seconds: impl Iterator<Item = i64>, load: f64) {
    seconds.for_each(|second| store.record(&reading(second, load), SECOND).unwrap());
}

fn query(since: i64, until: i64, step: i64) -> Query {
    Query { step: Some(step), ..Query::finest(time(since), time(until)) }
}

/// Each bucket's start, its seconds, and the mean, minimum and maximum of its load.
fn loads(range: &HistoryRange) -> Vec<(i64, f64, [f64; 3])> {
    let buckets = range.devices.iter().flat_map(|it| &it.buckets);
    buckets
        .map(|it| {
            (
                it.time.as_second() - START,
                it.seconds,
                it.stat(Util).map(|it| [it.mean, it.min, it.max]).unwrap(),
            )
        })
        .collect()
}

fn location(max_bytes: u64) -> (tempfile::TempDir, DbLocation) {
    let folder = tempfile::tempdir().unwrap();
    let location = DbLocation::new(folder.path(), "../node", max_bytes);
    assert_eq!(location.path.parent(), Some(folder.path()));
    (folder, location)
}

#[test]
fn buckets_keep_extremes_and_bursts_and_a_gap_stays_a_gap() {
    let mut store = Store::temporary().unwrap();
    for (second, load) in (1..).zip([10.0, 20.0, 30.0, 40.0, 100.0]) {
        let mut snapshot = reading(second, load);
        set(&mut snapshot, Throttle, ThrottleReasons(if second == 3 { 0x40 } else { 0 }));
        store.record(&snapshot, SECOND).unwrap();
    }
    feed(&mut store, 31..=35, 0.0);
    feed(&mut store, 61..=62, 50.0);
    let fine = store.read(&query(0, 70, 1)).unwrap();
    assert_eq!(
        loads(&fine),
        [(0, 5.0, [40.0, 10.0, 100.0]), (30, 5.0, [0.0; 3]), (60, 2.0, [50.0; 3])]
    );
    assert_eq!(fine.holdings.len(), 3);

    let coarse = store.read(&query(0, 70, 60)).unwrap();
    assert_eq!(loads(&coarse), [(0, 10.0, [20.0, 0.0, 100.0]), (60, 2.0, [50.0; 3])]);
    let minute = &coarse.devices[0].buckets[0];
    assert_eq!(
        (minute.throttle_reasons, minute.throttled_s, minute.idle_s),
        (Some(ThrottleReasons(0x40)), 1.0, 5.0)
    );
    assert_eq!(minute.stat(Power), None);
}

#[test]
fn a_clock_that_steps_mixes_no_buckets_and_deletes_nothing() {
    let mut store = Store::temporary().unwrap();
    feed(&mut store, 1..=900, 10.0);
    feed(&mut store, 301..=400, 90.0);
    feed(&mut store, 400 * DAY..400 * DAY + 300, 50.0);
    feed(&mut store, 901..=960, 10.0);
    for (step, count) in [(5, 192), (60, 16)] {
        let loads = loads(&store.read(&query(0, 1000, step)).unwrap());
        assert!(
            loads.len() == count && loads.iter().all(|it| (it.1, it.2) == (step as f64, [10.0; 3])),
            "{loads:?}"
        );
    }
}

#[test]
fn fine_buckets_last_a_day_of_recording_and_coarse_ones_thirty() {
    let (_folder, location) = location(1 << 30);
    let mut store = Store::open(&location).unwrap();
    feed(&mut store, 1..=600, 10.0);
    let connection = rusqlite::Connection::open(&location.path).unwrap();
    // Records some days, and returns how many buckets and holdings are left of the first ten minutes.
    let mut left_after = |start_day: i64, days: i64| {
        let sql = "WITH RECURSIVE minutes(time) AS (SELECT ?1 UNION ALL SELECT time + 60 FROM minutes WHERE time < ?2)
            INSERT OR IGNORE INTO host_buckets_1m (time, device) SELECT time, 0 FROM minutes";
        let start = start_day * DAY;
        let end = (start_day + days) * DAY;
        connection.execute(sql, [START + start, START + end]).unwrap();
        // Coarse buckets are deleted on the hour.
        let hour = end + 3600 - START % 3600;
        feed(&mut store, hour - 120..=hour + 70, 10.0);
        let range = store.read(&query(0, 599, 5)).unwrap();
        (loads(&range).len(), range.holdings.len())
    };
    assert_eq!(left_after(365, 0), (120, 1));
    assert_eq!(left_after(400, 1), (10, 1));
    assert_eq!(left_after(500, 28), (10, 1));
    assert_eq!(left_after(600, 1), (0, 0));
}

#[test]
fn two_writers_store_no_row_twice() {
    let (_folder, location) = location(1 << 30);
    let mut stores = [(); 2].map(|()| Store::open(&location).unwrap());
    for second in 1..=120 {
        for (lag, store) in (0..).zip(&mut stores) {
            let mut snapshot = reading(second, 50.0);
            snapshot.events.extend(
                [20, 23]
                    .map(|at| event(at + lag, EventKind::Xid, ("code", "31")))
                    .into_iter()
                    .filter(|it| it.time == snapshot.time),
            );
            store.record(&snapshot, SECOND).unwrap();
        }
    }
    let range = location.read(&query(0, 200, 60)).unwrap();
    assert_eq!(loads(&range), [(0, 60.0, [50.0; 3]), (60, 60.0, [50.0; 3])]);
    assert_eq!((range.events.len(), range.holdings.len()), (2, 1));
}

#[test]
fn a_writer_that_is_never_flushed_loses_only_its_open_bucket() {
    let (_folder, location) = location(1 << 30);
    let mut store = Store::open(&location).unwrap();
    feed(&mut store, 1..=74, 50.0);
    std::mem::forget(store);
    for step in [5, 60] {
        assert_eq!(
            loads(&location.read(&query(0, 200, step)).unwrap()).iter().map(|it| it.1).sum::<f64>(),
            70.0
        );
    }
}

#[test]
fn the_size_cap_deletes_a_flood_of_events_before_any_samples() {
    let (_folder, location) = location(400_000);
    let mut store = Store::open(&location).unwrap();
    for second in 1..=300 {
        let mut snapshot = reading(second, 50.0);
        snapshot.events = vec![event(second, EventKind::Xid, ("code", "13")); 20];
        snapshot.events[0].severity = if second == 1 { Severity::Critical } else { Severity::Info };
        store.record(&snapshot, SECOND).unwrap();
    }
    let range = store.read(&query(0, 300, 5)).unwrap();
    drop(store);
    assert!(std::fs::metadata(&location.path).unwrap().len() <= 400_000);
    assert_eq!((loads(&range).len(), range.events[0].severity), (60, Severity::Critical));
    assert_eq!(range.events.last().unwrap().time, time(300));
}

#[test]
fn history_follows_a_device_to_its_uuid() {
    let mut store = Store::temporary().unwrap();
    for second in 1..=20 {
        let mut snapshot = reading(second, 50.0);
        set(&mut snapshot, Id, if second <= 10 { "0000:18:00.0" } else { "GPU-a" });
        snapshot.events.extend(
            (second == 11)
                .then(|| event(11, EventKind::IdChanged, ("previous_id", "0000:18:00.0"))),
        );
        store.record(&snapshot, SECOND).unwrap();
    }
    let range = store.read(&query(0, 30, 5)).unwrap();
    assert_eq!((range.devices.len(), range.devices[0].id(), loads(&range).len()), (1, "GPU-a", 4));
}

#[test]
fn a_sample_stands_for_its_whole_interval_however_long() {
    let mut store = Store::temporary().unwrap();
    for second in (0..=3600).step_by(300) {
        store.record(&reading(second, 50.0), 300 * SECOND).unwrap();
    }
    let range = store.read(&query(0, 3600, 3600)).unwrap();
    assert_eq!(loads(&range).iter().map(|it| it.1).sum::<f64>(), 3600.0);
}

#[test]
fn a_range_that_runs_backwards_still_has_a_step() {
    let mut store = Store::temporary().unwrap();
    feed(&mut store, 1..=130, 50.0);
    for max_buckets in [1, 30, 59, 60] {
        let backwards = Query { max_buckets, ..query(59, 0, 0) };
        assert!(store.read(&backwards).unwrap().step_s > 0);
    }
}
