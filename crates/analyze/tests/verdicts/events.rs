//! Which changes become events, and how often.

use xpulse_model::DeviceMetric::*;
use xpulse_model::{EventKind, Source, State, ThrottleReasons};

use crate::node::Node;

#[test]
fn throttling_must_start_or_end_for_three_seconds_to_be_an_event() {
    let mut node = Node::new();
    let mut counts_after = |reasons, seconds| {
        node.set(1, Throttle, reasons);
        node.run(seconds);
        [EventKind::ThrottleStart, EventKind::ThrottleEnd].map(|kind| node.events(kind).len())
    };
    let hot = ThrottleReasons::SW_THERMAL;
    let clear = ThrottleReasons::default();
    assert_eq!(counts_after(hot, 3), [0, 0]);
    assert_eq!(counts_after(clear, 1), [0, 0]);
    assert_eq!(counts_after(hot, 4), [1, 0]);
    assert_eq!(counts_after(clear, 3), [1, 0]);
    assert_eq!(counts_after(hot, 60), [1, 0]);
    assert_eq!(counts_after(clear, 4), [1, 1]);
}

#[test]
fn a_reason_that_flickers_is_one_degradation_and_one_recovery() {
    let mut node = Node::new();
    for _ in 0..20 {
        node.set(1, Temp, 86u64);
        node.run(1).set(1, Temp, 60u64);
        node.run(5);
    }
    node.run(10);
    for kind in [EventKind::HealthDegraded, EventKind::HealthRecovered] {
        let codes: Vec<_> = node.events(kind).iter().map(|it| it.attr("code")).collect();
        assert_eq!(codes, ["near_temp_limit"], "{kind:?}");
    }
}

#[test]
fn an_outage_is_one_event_however_its_symptoms_change() {
    let mut node = Node::new();
    for state in
        [State::Ok, State::Unresponsive, State::Lost, State::Starting, State::Lost, State::Ok]
    {
        node.sample.accelerators[2].state = state;
        node.run(5);
    }
    for kind in [EventKind::GpuUnavailable, EventKind::GpuRecovered] {
        let devices: Vec<_> = node.events(kind).iter().map(|it| it.device_id.as_deref()).collect();
        assert_eq!(devices, [Some("GPU-2")], "{kind:?}");
    }
}

#[test]
fn an_xid_from_two_sources_is_one_event_unless_they_are_ten_seconds_apart() {
    for (seconds, events) in [(9, 1), (10, 2)] {
        let mut node = Node::new();
        node.report_xid(0, 31);
        node.run(seconds).report_xid(0, 31).source = Source::Kmsg;
        assert_eq!(node.run(1).events(EventKind::Xid).len(), events);
    }
}

#[test]
fn a_steady_stream_of_corrected_errors_is_reported_once_a_minute_with_its_count() {
    let mut node = Node::new();
    for errors in 0..=121u64 {
        node.set(1, EccCorrectedVolatile, errors);
        node.run(1);
    }
    let counts: Vec<_> = node.events(EventKind::EccSingleBit).iter().map(|it| it.count()).collect();
    assert_eq!(counts, [1, 60, 60]);
}

#[test]
fn an_energy_counter_that_falls_is_a_reset() {
    let mut node = Node::new();
    for (joules, resets) in [(9_000_000u64, 0), (9_000_600, 0), (600, 1), (1200, 1)] {
        node.set(1, Energy, joules);
        assert_eq!(node.run(1).events(EventKind::GpuReset).len(), resets);
    }
}
