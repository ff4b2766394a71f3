//! Counters, and the rates that are made of them.

use crate::*;

fn only_counters() -> Machine {
    let mut node = node();
    node.script(
        "
        count = 1
        gpu.PowerUsage = false
        gpu.TotalEnergyConsumption = { start = 22_000_000_000, per_second = 300_000 }
        gpu.nvlink.sent_kib = { start = 4_000_000_000, per_second = 1_048_576 }
    ",
    );
    node
}

#[test]
fn one_snapshot_takes_two_samples_and_agrees_with_the_screen() {
    let node = only_counters();
    let snapshot = node.json("snapshot --window 2s");
    let device = at(&snapshot, "accelerators.0");
    assert!(
        is_near(at(device, "sample.power_w"), 300.0)
            && is_near(at(device, "links.0.tx_bps"), 1_073_741_824.0),
        "{device}"
    );
    assert_eq!(device["sources"]["sample.power_w"], "derived");
    assert!(at(&node.snapshot(), "accelerators.0.sample.power_w").is_number());
    node.screen("", (80, 24)).wait_for("300/690 W");
}

#[test]
fn a_window_of_zero_skips_rates() {
    let node = only_counters();
    let snapshot = node.json("snapshot --window 0");
    assert_absent(at(&snapshot, "accelerators.0"), "sample.power_w", "warming_up");
    assert_absent(at(&snapshot, "accelerators.0"), "sample.pcie_tx_bps", "warming_up");
    assert_eq!(node.count_calls("PcieThroughput 0"), 0);
}

#[test]
fn a_counter_that_falls_or_wraps_gives_no_rate_and_then_a_new_baseline() {
    let mut node = only_counters();
    let mut stream = node.stream();
    let (power, traffic) = ("accelerators.0.sample.power_w", "accelerators.0.links.0.tx_bps");
    stream.until("rates", |snapshot| {
        is_near(at(snapshot, power), 300.0) && at(snapshot, traffic).is_number()
    });

    node.script("gpu.TotalEnergyConsumption = { start = 200_000, per_second = 100_000 }");
    let snapshot = stream.until("the fall", |snapshot| {
        at(snapshot, "accelerators.0.sample.energy_j").as_f64().is_some_and(|joules| joules < 1e6)
    });
    assert_absent(at(&snapshot, "accelerators.0"), "sample.power_w", "invalid");
    stream.until("a new rate", |snapshot| is_near(at(snapshot, power), 100.0));
    assert_eq!(stream.events("gpu_reset").len(), 1);

    node.script("gpu.nvlink.sent_kib.start = 0");
    let snapshot = stream.until("the wrap", |snapshot| {
        at(snapshot, "accelerators.0.links.0.tx_bytes")
            .as_u64()
            .is_some_and(|bytes| bytes < 1 << 40)
    });
    assert_absent(at(&snapshot, "accelerators.0.links.0"), "tx_bps", "invalid");
    stream.until("a new rate", |snapshot| is_near(at(snapshot, traffic), 1_073_741_824.0));
}
