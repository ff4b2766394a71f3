//! When a health rule begins and ceases to apply.

use xpulse_model::DeviceMetric::*;
use xpulse_model::{EventKind, HealthStatus, Missing, Source, ThrottleReasons};

use crate::node::{NONE, Node};

const WARNING_XID: u32 = 92;
const CRITICAL_XID: u32 = 119;

#[test]
fn a_healthy_node_scores_100() {
    let mut node = Node::new();
    assert_eq!(node.run(600).findings(), NONE);
    for device in &node.snapshot.accelerators {
        assert_eq!((device.health.status, device.health.score), (HealthStatus::Ok, Some(100)));
    }
}

#[test]
fn a_warning_xid_counts_for_an_hour_after_its_last_occurrence() {
    let mut node = Node::new();
    node.report_xid(1, WARNING_XID);
    assert_eq!(node.run(1).reasons(1), ["xid"]);
    assert_eq!(node.reasons(0), NONE);
    node.skip(1800).report_xid(1, WARNING_XID);
    assert_eq!(node.run(1).skip(3598).run(1).reasons(1), ["xid"]);
    assert_eq!(node.run(1).reasons(1), NONE);
}

#[test]
fn a_critical_xid_counts_until_the_gpu_is_reset() {
    let mut node = Node::new();
    node.report_xid(1, CRITICAL_XID);
    assert_eq!(node.run(1).skip(30 * 86_400).run(1).reasons(1), ["xid_reset"]);
    node.report(0, EventKind::GpuReset);
    assert_eq!(node.run(1).reasons(1), ["xid_reset"]);
    node.report(1, EventKind::GpuReset);
    assert_eq!(node.run(1).reasons(1), NONE);
}

#[test]
fn an_acknowledgement_ends_the_faults_before_it_and_no_later_one() {
    let mut node = Node::new();
    node.report_xid(1, CRITICAL_XID);
    node.run(2);
    let acknowledgements = node.analyzer.acknowledge(&node.snapshot, true);
    node.analyzer.set_acknowledgements(acknowledgements);
    assert_eq!(node.run(1).reasons(1), NONE);
    node.report_xid(1, CRITICAL_XID);
    assert_eq!(node.run(1).reasons(1), ["xid_reset"]);
}

#[test]
fn a_new_xid_counts_although_the_clock_was_set_back_to_before_the_last_reset() {
    let mut node = Node::new();
    node.report(1, EventKind::GpuReset);
    node.run(10).set_clock_back(3600);
    node.report_xid(1, CRITICAL_XID);
    assert_eq!(node.run(1).reasons(1), ["xid_reset"]);
}

#[test]
fn a_logged_reset_ends_a_logged_xid_although_the_clock_was_set_back_between_them() {
    let mut node = Node::new();
    let xid = node.report_xid(1, CRITICAL_XID);
    xid.source = Source::Kmsg;
    xid.attrs.insert("log_position".into(), "100".into());
    assert_eq!(node.run(10).reasons(1), ["xid_reset"]);

    node.set_clock_back(3600);
    let reset = node.report(1, EventKind::GpuReset);
    reset.source = Source::Kmsg;
    reset.attrs.insert("log_position".into(), "200".into());
    reset.attrs.insert("stage".into(), xpulse_model::ResetStage::Done.name().into());
    assert_eq!(node.run(1).reasons(1), NONE);
}

#[test]
fn a_fabric_registration_may_take_five_minutes() {
    let mut node = Node::new();
    node.set(1, FabricState, "completed");
    node.run(1).set(1, FabricState, "in_progress");
    assert_eq!(node.run(300).reasons(1), NONE);
    assert!(node.is_unchecked(1, "fabric_failed"));
    assert_eq!(node.run(1).reasons(1), ["fabric_failed"]);
    node.set(1, FabricState, "completed");
    assert_eq!(node.run(1).reasons(1), NONE);
}

#[test]
fn a_registration_that_was_pending_at_the_start_is_timed_from_the_boot() {
    for (uptime, reasons) in [(299, &NONE[..]), (300, &["fabric_failed"])] {
        let mut node = Node::new();
        node.set_uptime(uptime);
        node.set(1, FabricState, "in_progress");
        assert_eq!(node.run(1).reasons(1), reasons);
    }
}

#[test]
fn links_have_a_minute_to_train_after_a_reset() {
    let mut node = Node::new();
    node.run(1).report(1, EventKind::GpuReset);
    node.set_link(1, 2, "down");
    assert_eq!(node.run(60).reasons(1), NONE);
    assert!(node.is_unchecked(1, "link_down"));
    assert_eq!(node.run(2).reasons(1), ["link_down"]);
}

#[test]
fn a_link_must_be_down_for_three_seconds_without_a_break() {
    let mut node = Node::new();
    for _ in 0..2 {
        node.set_link(1, 2, "up");
        node.run(1).set_link(1, 2, "down");
        assert_eq!(node.run(3).reasons(1), NONE);
    }
    assert_eq!(node.run(1).reasons(1), ["link_down"]);
    node.set_link(1, 2, "up");
    assert_eq!(node.run(1).reasons(1), NONE);
}

#[test]
fn a_slowdown_lingers_for_ten_seconds() {
    let mut node = Node::new();
    node.set(1, Throttle, ThrottleReasons::HW_POWER_BRAKE);
    node.run(1).set(1, Throttle, ThrottleReasons::default());
    assert_eq!(node.run(9).reasons(1), ["power_brake"]);
    assert_eq!(node.run(1).reasons(1), NONE);
}

#[test]
fn a_reason_stays_while_its_counter_cannot_be_read() {
    for failure in [Missing::Error, Missing::TimedOut] {
        let mut node = Node::new();
        node.set(1, EccUncorrectedVolatile, 2u64);
        node.run(1).set_missing(1, EccUncorrectedVolatile, failure);
        assert!(node.run(600).reasons(1).contains(&"ecc_uncorrected"), "{failure:?}");
        node.set(1, EccUncorrectedVolatile, 0u64);
        assert_eq!(node.run(1).reasons(1), NONE);
    }
}

#[test]
fn counters_may_fail_or_be_late_for_ten_seconds() {
    for (failure, code) in
        [(Missing::Error, "counters_failed"), (Missing::TimedOut, "counters_stuck")]
    {
        let mut node = Node::new();
        node.run(1).set_missing(1, EccUncorrectedVolatile, failure);
        assert_eq!(node.run(10).reasons(1), NONE);
        assert_eq!(node.run(1).reasons(1), [code]);
    }
}

#[test]
fn corrected_errors_count_above_100_a_minute() {
    for (per_second, reasons) in [(1, &NONE[..]), (2, &["ecc_corrected_rate"])] {
        let mut node = Node::new();
        let mut errors = 1_000_000u64;
        for _ in 0..300 {
            errors += per_second;
            node.set(1, EccCorrectedVolatile, errors);
            node.run(1);
        }
        assert_eq!(node.reasons(1), reasons);
        for _ in 0..60 {
            node.set(1, EccCorrectedVolatile, errors);
            node.run(1);
        }
        assert_eq!(node.reasons(1), NONE);
    }
}

#[test]
fn an_ignored_rule_lowers_no_score() {
    let mut node = Node::new();
    node.set(1, Temp, 86u64);
    assert_eq!(node.run(1).reasons(1), ["near_temp_limit"]);
    node.analyzer.ignore(vec!["near_temp_limit"]);
    assert_eq!(node.run(1).snapshot.accelerators[1].health.score, Some(100));
}

#[test]
fn a_link_stays_down_and_a_slowdown_ends_although_the_clock_is_set_back() {
    let mut node = Node::new();
    node.set_link(1, 2, "up");
    node.run(1).set_link(1, 2, "down");
    node.set(2, Throttle, ThrottleReasons::HW_POWER_BRAKE);
    assert_eq!(node.run(4).reasons(1), ["link_down"]);

    node.set_clock_back(3600);
    node.set(2, Throttle, ThrottleReasons::default());
    assert_eq!(node.run(1).reasons(1), ["link_down"]);
    assert_eq!(node.run(10).reasons(2), NONE);
}

#[test]
fn a_failing_counter_is_reported_in_time_although_the_clock_is_set_back() {
    for (failure, code) in
        [(Missing::Error, "counters_failed"), (Missing::TimedOut, "counters_stuck")]
    {
        let mut node = Node::new();
        node.run(1).set_missing(1, EccUncorrectedVolatile, failure);
        node.run(2).set_clock_back(3600);
        assert_eq!(node.run(11).reasons(1), [code]);
    }
}

#[test]
fn setting_the_clock_back_does_not_make_a_fabric_registration_late() {
    let mut node = Node::new();
    node.set(1, FabricState, "completed");
    node.run(1).set(1, FabricState, "in_progress");
    node.run(2).set_clock_back(3600);
    assert_eq!(node.run(2).reasons(1), NONE);
}
