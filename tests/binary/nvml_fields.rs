//! Every NVML field, its fallback, and what happens to a value that cannot be true.

use serde_json::{Value, json};

use crate::*;

const MIB: u64 = 1 << 20;

#[test]
fn inventory_is_read() {
    let node = node();
    let card = node.add_card("0000:02:1a.0", (0x10de, 0x2330), "nvidia");
    node.write(&format!("{card}/numa_node"), "1\n");
    let snapshot = node.snapshot();
    assert_includes(
        &snapshot["system"],
        &json!({
            "driver_version": "590.48.01", "library_version": "13.590.48.01", "runtime_version": "13.1"
        }),
    );
    assert_includes(
        at(&snapshot, "accelerators.2.device"),
        &json!({
            "id": uuid(2), "index": 2, "vendor_index": 2, "vendor": "nvidia", "kind": "gpu",
            "name": "NVIDIA H100 80GB HBM3", "brand": "NVIDIA", "architecture": "Hopper",
            "compute_capability": "9.0", "serial": "1654923000002", "part_number": "692-2G520-0200-000",
            "firmware_version": "96.00.A5.00.01", "numa_node": 1,
            "pci": { "bus_id": "0000:02:1a.0", "device_id": "10de:2330" },
            "memory_total_bytes": 81559 * MIB, "memory_shared": false, "persistence_mode": true,
            "compute_mode": "exclusive_process", "ecc_enabled": true, "power_limit_default_w": 700,
            "power_limit_min_w": 200, "power_limit_max_w": 710, "temp_slowdown_c": 92,
            "temp_shutdown_c": 95, "temp_max_operating_c": 87, "memory_temp_max_c": 94,
            "clock_core_max_mhz": 1980, "clock_mem_max_mhz": 2619, "pcie_max_gen": 4,
            "pcie_max_width": 16, "pcie_device_max_gen": 5, "link_count": 18,
            "mig": { "enabled": false, "pending": true, "max_instances": 7 }
        }),
    );
}

#[test]
fn samples_and_counters_are_read() {
    let snapshot = worn_node().snapshot();
    assert_includes(
        at(&snapshot, "accelerators.1.sample"),
        &json!({
            "util_percent": 87, "memory_bandwidth_util_percent": 41, "encoder_util_percent": 11,
            "decoder_util_percent": 12, "jpeg_util_percent": 13, "ofa_util_percent": 14,
            "memory_total_bytes": 81559 * MIB, "memory_used_bytes": 61440 * MIB,
            "memory_free_bytes": 19640 * MIB, "memory_reserved_bytes": 479 * MIB, "temp_c": 68,
            "hotspot_temp_c": null, "memory_temp_c": 72, "fan_percent": 46, "power_w": 642.1,
            "power_limit_w": 690, "energy_j": 22_000_000.5, "clock_core_mhz": 1755,
            "clock_mem_mhz": 2593, "pstate": 2, "throttle_reasons": ["sw_power_cap"], "pcie_gen": 3,
            "pcie_width": 8, "pcie_tx_bps": 3092 * 1024, "pcie_rx_bps": 24_000_000u64 * 1024
        }),
    );
    assert_includes(
        at(&snapshot, "accelerators.1.health_counters"),
        &json!({
            "ecc_corrected_volatile": 21, "ecc_uncorrected_volatile": 22,
            "ecc_corrected_aggregate": 54_731_746_511u64, "ecc_uncorrected_aggregate": 24,
            "remapped_rows_correctable": 3, "remapped_rows_uncorrectable": 2, "remap_pending": true,
            "remap_failure": false, "retired_pages_sbe": null, "pcie_replay_counter": 9,
            "pcie_correctable_errors": 31, "pcie_nonfatal_errors": 32, "pcie_fatal_errors": 33,
            "recovery_action": "none", "violation_power_ns": 7_000_000_000u64,
            "violation_thermal_ns": 8_000_000_000u64
        }),
    );
}

#[test]
fn links_and_topology_are_read() {
    let mut node = node();
    node.script(
        "only.3.nvlink = { count = 18, state = 1, remote_type = 0, remote = '00000000:02:1A.0' }",
    );
    let snapshot = node.snapshot();
    assert_includes(
        at(&snapshot, "accelerators.0.links.5"),
        &json!({
            "index": 5, "state": "up", "version": "4.0", "remote_pci_bus_id": "0000:c5:00.0",
            "remote_type": "switch", "remote_id": null, "tx_bytes": 5000 * 1024, "rx_bytes": 6000 * 1024,
            "err_replay": 41, "err_recovery": 42, "err_crc_flit": 43, "err_crc_data": 44
        }),
    );
    assert_includes(
        at(&snapshot, "accelerators.0.links.17"),
        &json!({ "state": "down", "tx_bytes": 17 * 1024 }),
    );
    assert_eq!(at(&snapshot, "accelerators.3.links.0.remote_id"), &uuid(2));
    let edge = json!({ "a": uuid(0), "b": uuid(1), "pcie": "single_switch", "fabric_links": 17 });
    assert_eq!(at(&snapshot, "topology.0"), &edge);
    assert_includes(
        at(&snapshot, "topology.2"),
        &json!({ "b": uuid(3), "pcie": "numa_node", "fabric_links": 0 }),
    );
}

#[test]
fn every_value_has_a_source_and_every_null_a_reason() {
    fn leaves(value: &Value, name: String, found: &mut Vec<(String, bool)>) {
        match value.as_object() {
            Some(object) => {
                object.iter().for_each(|(key, inner)| leaves(inner, format!("{name}.{key}"), found))
            }
            None => found.push((name, value.is_null())),
        }
    }
    let mut node = node();
    node.script("faults = [{ gpu = 1, error = 15 }]");
    for device in node.snapshot()["accelerators"].as_array().unwrap() {
        let mut found = Vec::new();
        ["device", "sample", "health_counters"]
            .iter()
            .for_each(|&group| leaves(&device[group], group.into(), &mut found));
        assert!(found.len() > 70);
        for (name, is_null) in found {
            let listed = ["unavailable", "sources"].map(|list| device[list].get(&name).is_some());
            assert_eq!(listed, [is_null, !is_null], "{name}");
        }
    }
}

#[test]
fn an_old_library_is_read_through_the_older_calls() {
    let mut node = node();
    node.hide_symbols(&[
        "nvmlDeviceGetMemoryInfo_v2",
        "nvmlDeviceGetTemperatureV",
        "nvmlDeviceGetCurrentClocksEventReasons",
        "nvmlDeviceGetRemappedRows",
        "nvmlDeviceGetJpgUtilization",
        "nvmlDeviceGetHandleByPciBusId_v2",
    ]);
    node.script("gpu = { fields = false, RetiredPages = [70, 1], RetiredPagesPendingStatus = 1 }");
    let snapshot = node.snapshot();
    let device = at(&snapshot, "accelerators.0");
    assert_includes(
        device,
        &json!({
            "device": { "link_count": 18 },
            "sample": { "memory_used_bytes": (61440 + 479) * MIB, "temp_c": 68, "throttle_reasons": ["sw_power_cap"] },
            "health_counters": { "retired_pages_sbe": 70, "retired_pages_dbe": 1, "retired_pages_pending": true }
        }),
    );
    for name in [
        "sample.memory_reserved_bytes",
        "sample.jpeg_util_percent",
        "health_counters.remap_pending",
    ] {
        assert_absent(device, name, "unsupported");
    }
}

#[test]
fn throttle_time_comes_from_the_field_that_this_driver_uses() {
    let mut node = node();
    node.hide_symbols(&["nvmlDeviceGetViolationStatus"]);
    node.script("gpu.fields = { power_cap_ns = 74, 251 = 251, 269 = 269 }");
    for (driver, field) in [("580.65.06", 251), ("580.82.07", 269)] {
        node.script(&format!("system.DriverVersion = '{driver}'"));
        let expected = json!({ "violation_power_ns": 74, "violation_thermal_ns": field });
        assert_includes(at(&node.snapshot(), "accelerators.0.health_counters"), &expected);
    }
}

#[test]
fn placeholders_and_impossible_values_are_absent_everywhere() {
    let mut node = node();
    node.script(
        r#"
        [only.1]
        UtilizationRates = [0x7ffffff0, 101]
        Temperature = 0xFFFF
        PowerUsage = 0xFFFF
        EnforcedPowerLimit = 0x7ffffff0
        FanSpeed = -1
        ClockInfo = [0xFFFF, 0, 0x7ffffff0]
        TotalEnergyConsumption = 0x800000000000
        MemoryInfo = { total = "81559 MiB", reserved = 0, used = 0x800000000000, free = -1 }
        PcieThroughput = [0x7ffffff0, -1]
        TotalEccErrors = [[-1, 0x7ffffffffffffff0], [0, 0]]
        fields = { memory_temp = 0xFFFF, pcie_fatal = -1 }
        processes = [{ pid = 4100, memory = -1, load = [0xFFFF, 0, 0, 0] }]
    "#,
    );
    let snapshot = node.snapshot();
    for name in [
        "sample.util_percent",
        "sample.memory_bandwidth_util_percent",
        "sample.temp_c",
        "sample.power_w",
        "sample.power_limit_w",
        "sample.fan_percent",
        "sample.clock_core_mhz",
        "sample.clock_mem_mhz",
        "sample.energy_j",
        "sample.memory_used_bytes",
        "sample.memory_free_bytes",
        "sample.pcie_tx_bps",
        "sample.pcie_rx_bps",
        "sample.memory_temp_c",
        "health_counters.ecc_corrected_volatile",
        "health_counters.ecc_uncorrected_volatile",
        "health_counters.pcie_fatal_errors",
    ] {
        assert_absent(at(&snapshot, "accelerators.1"), name, "invalid");
    }
    assert_absent(at(&snapshot, "processes.3"), "memory_used_bytes", "invalid");
    assert_absent(at(&snapshot, "processes.3"), "sm_util_percent", "invalid");
    assert_eq!(
        node.text("snapshot --csv -d 1 --fields index,power_w,state").lines().nth(1),
        Some("1,,ok")
    );

    let mut screen = node.screen("", (120, 40));
    screen.wait_until("all four", |text| text.matches("power limit").count() == 4);
    let is_blank = |label: &str| {
        let line = screen.lines().into_iter().find(|line| line.starts_with(label)).unwrap();
        line.matches("N/A").count() >= 3 && !line.contains(['%', 'W', '°'])
    };
    assert!(is_blank("   1") && is_blank(" all") && !is_blank("   2"));
}

#[test]
fn mig_has_partitions_and_no_utilization() {
    let mut machine = machine().with_nvml("h200-mig");
    let snapshot = machine.snapshot();
    let device = at(&snapshot, "accelerators.0");
    assert_absent(device, "sample.util_percent", "unsupported");
    assert_eq!(each(&snapshot["accelerators"], "sample.power_w"), json!([295.01]));
    assert_eq!(
        each(&device["partitions"], "profile"),
        json!(["1c.3g.71gb", "2c.3g.71gb", "2g.35gb", "1g.18gb", "1g.18gb"])
    );
    assert_includes(
        at(device, "partitions.2"),
        &json!({
            "gpu_instance_id": 3, "compute_instance_id": 0, "memory_total_bytes": 33280 * MIB, "memory_used_bytes": 17 * MIB
        }),
    );
    assert_absent(at(&snapshot, "processes.0"), "sm_util_percent", "unsupported");

    // Without privileges, only the MIG instances can be queried.
    machine.script("gpu = { processes = { error = 4 }, MemoryInfo = { error = 4 } }");
    for snapshot in [snapshot, machine.snapshot()] {
        assert_eq!(each(&snapshot["processes"], "pid"), json!([12249, 12250, 12267]));
        assert_eq!(
            at(&snapshot, "processes.2.partition_id"),
            at(&snapshot, "accelerators.0.partitions.1.id")
        );
        assert_eq!(at(&snapshot, "accelerators.0.processes_complete"), true);
    }
    assert_contains(&machine.screen("", (80, 24)).wait_for("MIG × 5"), &["N/A"]);
}

#[test]
fn a_new_mig_instance_inherits_nothing_from_the_one_whose_number_it_has() {
    let mut machine = machine().with_nvml("h200-mig");
    let instance = |name: &str, pid| {
        let numbers = "GpuInstanceId = 2, ComputeInstanceId = 0";
        format!(
            "gpu = {{ processes = [], mig = [{{}}, {{ UUID = '{name}', {numbers}, processes = [{{ pid = {pid}, memory = 1 }}] }}] }}"
        )
    };
    machine.script(&instance("MIG-old", 100));
    let mut stream = machine.stream();
    let owners = |snapshot: &Value| {
        json!([
            each(at(snapshot, "accelerators.0.partitions"), "id"),
            each(&snapshot["processes"], "partition_id")
        ])
    };
    stream.until("the first", |snapshot| owners(snapshot) == json!([["MIG-old"], ["MIG-old"]]));
    machine.script(&instance("MIG-new", 200));
    let snapshot = stream
        .until("the second", |snapshot| owners(snapshot) == json!([["MIG-new"], ["MIG-new"]]));
    assert_eq!(each(&snapshot["processes"], "pid"), json!([200]));

    machine.script("gpu = { MigMode = [0, 0], UtilizationRates = [55, 5] }");
    let snapshot = stream
        .until("utilization", |snapshot| at(snapshot, "accelerators.0.sample.util_percent") == 55);
    assert_eq!(at(&snapshot, "accelerators.0.partitions"), &json!([]));
}

#[test]
fn unified_memory_is_labelled_and_has_no_link() {
    for memory in [
        "false",
        "{ total = 0, reserved = 0, used = 0, free = 0 }",
        "{ total = '131072 MiB', reserved = 0, used = 9, free = 9 }",
    ] {
        let mut node = node();
        node.script(&format!("count = 1\nonly.0 = {{ MemoryInfo = {memory}, CurrPcieLinkGeneration = 1, CurrPcieLinkWidth = 1 }}"));
        let snapshot = node.snapshot();
        let device = at(&snapshot, "accelerators.0");
        assert_includes(
            device,
            &json!({
                "device": { "memory_shared": true },
                "sample": { "memory_total_bytes": 131072 * MIB, "memory_used_bytes": 61440 * MIB, "memory_free_bytes": 98304 * MIB }
            }),
        );
        assert_eq!(device["sources"]["sample.memory_free_bytes"], "host");
        assert_absent(device, "sample.pcie_width", "unsupported");
        assert!(
            !node.screen("", (80, 24)).wait_for("60.0 GiB shared, 96.0 GiB free").contains('▲')
        );
    }
}
