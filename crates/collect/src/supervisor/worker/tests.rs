use std::process::ExitStatus;

use super::*;
use crate::drivers::DEMO;
use crate::protocol::{Identity, Pass, Report};

const START: Moment = Moment(1_000_000);

/// Its first slot is filled, and it runs no process.
fn worker(registry: &mut Registry) -> Worker {
    let setup = Setup {
        program: DEMO.name.into(),
        drivers: vec![DEMO.name.into()],
        root: None,
        may_load_library: false,
        scenario: None,
        tiers: Tiers::default(),
        capture: false,
        dcgm: None,
    };
    let identity = Identity {
        driver: "nvml".into(),
        vendor: "nvidia".into(),
        class: "gpu".into(),
        uuid: None,
        pci: Some("0000:18:00.0".into()),
        vendor_index: None,
        model: Default::default(),
        source: xpulse_model::Source::Sysfs,
    };
    let mut worker = Worker::new(DEMO, setup);
    worker.file(Report::Occupant(0, Some(identity)), registry, START);
    worker
}

#[test]
fn a_card_without_a_driver_stays_inaccessible_while_nobody_asks_it() {
    let mut registry = Registry::default();
    let mut worker = worker(&mut registry);
    worker.conclude(Verdict::Absent(Problem::new("None.", "Get one.")), &mut registry, START);
    let interval = Duration::from_secs(1);
    let round = Round { number: 2, at: START, interval, pass: Pass::Ordinary, skip: vec![] };
    worker.ask(&round, &mut registry, &[]);
    let timing = Timing {
        now: START + 100 * interval,
        wall: Default::default(),
        limit: 3 * interval,
        first_answer: 30 * interval,
        out_of_time: false,
    };
    assert_eq!(registry.snapshot(&timing, true).accelerators[0].state, State::Inaccessible);
}

#[test]
fn only_an_exit_code_that_names_a_device_cuts_the_backoff_short() {
    let later = START + Duration::from_secs(9);
    for (code, restart_at) in [(65, START), (127, later), (255, later)] {
        let mut registry = Registry::default();
        let mut worker = worker(&mut registry);
        worker.retire(START, true);
        worker.restart_at = later;
        worker.explain_crash(ExitStatus::from_raw(code << 8), &mut registry, START);
        assert_eq!(worker.restart_at, restart_at, "{code}");
    }
}
