//! The library, used as another program would use it.

use std::thread;
use std::time::Duration;

use xpulse::{DeviceMetric, Error, HistoryError, Monitor, MonitorBuilder, Timestamp};

use crate::*;

const RECORDING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/recording-1.jsonl");

fn demo() -> MonitorBuilder {
    Monitor::builder()
        .demo("healthy")
        .timeout(Duration::from_secs(60))
        .worker_program(env!("CARGO_BIN_EXE_xpulse"))
}

#[test]
fn a_program_that_names_no_worker_is_told_both_ways_to_do_it() {
    let error = Monitor::builder().demo("healthy").build().err().unwrap();
    assert!(matches!(error, Error::NoWorkerProgram), "{error}");
    assert_contains(&error.to_string(), &["run_worker_if_requested", "worker_program"]);
}

#[test]
fn wrong_options_are_refused_when_the_monitor_is_built() {
    let error = |builder: MonitorBuilder| builder.build().err().unwrap();
    for program in ["/bin/true", "/no/such/program"] {
        assert!(matches!(
            error(demo().worker_program(program)),
            Error::InvalidWorkerProgram { .. }
        ));
    }
    assert!(matches!(error(demo().interval(Duration::ZERO)), Error::InvalidInterval(_)));
    assert!(matches!(error(demo().demo("no-such")), Error::UnknownScenario(_)));
    assert!(matches!(error(demo().remote("ftp://127.0.0.1")), Error::Agent(_)));
}

#[test]
fn a_snapshot_has_the_selected_devices_and_an_unknown_one_is_an_error() {
    let snapshot = demo().devices(["1"]).build().unwrap().snapshot().unwrap();
    let [device] = &snapshot.accelerators[..] else { panic!("{:?}", snapshot.accelerators) };
    assert_eq!(device.index(), 1);
    assert!(device.readings.number(DeviceMetric::Power).unwrap() > 0.0);

    let error = demo().devices(["99"]).build().unwrap().snapshot().unwrap_err();
    assert!(matches!(&error, Error::UnknownDevice(unknown) if unknown.name == "99"), "{error}");
}

#[test]
fn another_thread_can_stop_an_iterator_that_is_waiting() {
    let monitor = demo().interval(Duration::from_hours(1)).build().unwrap();
    let mut snapshots = monitor.snapshots().unwrap();
    assert!(snapshots.next().unwrap().unwrap().node.simulated);
    let control = snapshots.control();
    let remaining = thread::spawn(move || snapshots.count());
    control.stop();
    assert!(remaining.join().unwrap() <= 1);
}

#[test]
fn a_recording_gives_snapshots_and_history_without_a_worker() {
    let monitor = Monitor::builder().replay(RECORDING).build().unwrap();
    let times: Vec<_> = monitor.snapshots().unwrap().map(|it| it.unwrap().time).collect();
    assert_eq!(times.len(), 2);
    assert_eq!(monitor.snapshot().unwrap().time, times[1]);

    let history = monitor.history(times[0] - Duration::from_hours(1), times[1]).unwrap();
    assert!(!history.devices.is_empty());
    assert!(history.events.iter().any(|event| event.message.contains("Xid 119")));
}

#[test]
fn an_agent_gives_snapshots_and_its_loss_ends_the_iterator_with_one_error() {
    let node = node();
    let agent = node.agent("--no-history");
    agent.wait_for("/metrics", "index=\"3\",state=\"ok\"");
    let monitor = Monitor::builder().remote(&agent.address).build().unwrap();
    assert_eq!(monitor.snapshot().unwrap().accelerators.len(), 4);
    let history = monitor.history(Timestamp::UNIX_EPOCH, Timestamp::now());
    assert!(matches!(history, Err(Error::History(HistoryError::NotKept(_)))));

    let mut snapshots = monitor.snapshots().unwrap();
    let first = snapshots.next().unwrap().unwrap();
    assert!(snapshots.next().unwrap().unwrap().time > first.time);
    drop(agent);
    let errors: Vec<_> = snapshots.filter_map(Result::err).collect();
    assert!(matches!(errors[..], [Error::Agent(_)]), "{errors:?}");
}
