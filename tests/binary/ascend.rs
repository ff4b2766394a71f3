//! Huawei Ascend, on the stand-in DCMI.

use serde_json::json;

use crate::*;

#[test]
fn every_field_of_a_910b_is_read() {
    let mut machine = machine().with_ascend();
    let folder = machine.add_card("0000:c2:00.0", (0x19e5, 0xd802), "devdrv_device_driver");
    machine
        .fill(&folder, "class 0x120000\ncurrent_link_speed 32.0 GT/s PCIe\ncurrent_link_width 16");
    machine.add_card("0000:02:00.0", (0x19e5, 0x1711), "hibmc-drm");
    machine.script("only.1 = { health = 2, error_codes = [0x80E18402] }");
    assert_includes(
        &machine.snapshot()["accelerators"],
        &json!([
            { "health_counters": { "vendor_health": "ok", "error_codes": "none" } },
            {
                "device": {
                    "id": "0ABCDEF1-00000002-00000003-00000004-00000001", "vendor": "huawei", "kind": "npu", "name": "Ascend 910B3",
                    "vendor_index": 1, "card_id": 6, "serial": "102300000001", "pci": { "bus_id": "0000:c2:00.0" },
                    "memory_type": "HBM", "clock_core_max_mhz": 1800, "ecc_enabled": true, "kernel_driver_version": "25.2.0"
                },
                "sample": {
                    "util_percent": 73, "memory_bandwidth_util_percent": 38, "memory_total_bytes": 64u64 << 30, "memory_used_bytes": 48u64 << 30,
                    "temp_c": 52, "memory_temp_c": 45, "power_w": 287.5, "clock_core_mhz": 1650, "clock_mem_mhz": 1600, "pcie_gen": 5
                },
                "health_counters": {
                    "vendor_health": "alarm", "error_codes": "80E18402 (AI Core bus error)", "ecc_corrected_volatile": 3,
                    "ecc_uncorrected_volatile": 0, "ecc_corrected_aggregate": 30, "retired_pages_dbe": 1
                }
            }
        ]),
    );
}

#[test]
fn a_310p_card_has_two_chips_with_ddr_and_its_power_counts_once() {
    let mut machine = machine().with_ascend();
    machine.script(
        "
        system.chips_per_card = 2
        [gpu]
        hbm_info = false
        power_info = false
        mcu_power = 720
        memory_info = { size = 44000, available = 43000, freq = 2133 }
    ",
    );
    let ddr = |card_power| {
        json!({
            "device": { "memory_type": "DDR", "card_id": 4 },
            "sample": { "memory_used_bytes": 1000 << 20, "memory_bandwidth_util_percent": 12, "power_w": null, "card_power_w": card_power },
            "health_counters": { "ecc_corrected_volatile": 3 }
        })
    };
    assert_includes(&machine.snapshot()["accelerators"], &json!([ddr(Some(72)), ddr(None)]));
    machine.script("gpu.die = false");
    assert_eq!(
        each(&machine.snapshot()["accelerators"], "device.id"),
        json!(["0000:c1:00.0", "ascend-1"])
    );
}

#[test]
fn sixty_four_processes_fit_and_a_failed_list_is_not_an_empty_one() {
    let mut machine = machine().with_ascend();
    let all: Vec<_> = (500..564).map(|pid| format!("{{ pid = {pid}, memory = {pid} }}")).collect();
    machine.script(&format!("only.0.processes = [{}]", all.join(",")));
    machine.add_process(563, "mindie", "mindie\0");
    let snapshot = machine.snapshot();
    assert_eq!(
        each(&snapshot["processes"], "memory_used_bytes"),
        json!((500..564).collect::<Vec<_>>())
    );
    assert_eq!(at(&snapshot, "processes.63.name"), "mindie");

    machine.script("only.0.process_count = 100_000\nonly.1.processes = { error = -8009 }");
    let snapshot = machine.snapshot();
    assert_eq!(
        (each(&snapshot["accelerators"], "processes_complete"), &snapshot["processes"]),
        (json!([false, false]), &json!([]))
    );
}

#[test]
fn a_chip_that_says_it_is_absent_is_lost() {
    let mut machine = machine().with_ascend();
    machine.script("only.0.health = 0xffff_ffff\nonly.1.health = { error = -8012 }");
    assert_eq!(states(&machine.snapshot()), json!(["lost", "lost"]));
}

#[test]
fn doctor_says_that_a_950_is_not_supported_yet() {
    let mut machine = machine().with_ascend();
    machine.script("faults = [{ call = 'Init', error = -8255 }]");
    assert_contains(&machine.text("doctor"), &["Ascend 950", "does not support yet"]);
}

#[test]
fn samples_that_outlast_the_interval_leave_room_for_the_other_calls() {
    let mut machine = machine().with_ascend();
    machine.script("faults = [{ delay_ms = 25 }]");
    machine.stream().until("the slower readings of both chips", |snapshot| {
        each(&snapshot["accelerators"], "health_counters.ecc_corrected_volatile") == json!([3, 3])
    });
}

#[test]
fn the_load_is_the_whole_chips_and_else_that_of_the_busier_cores() {
    let mut machine = machine().with_ascend();
    machine.script(
        "count = 3
        only.1.utilization_rate = { 2 = 0, 12 = 55 }
        only.2.utilization_rate = { 2 = 30, 12 = 55, 13 = 80 }",
    );
    let loads = |util, ai_core, vector: Option<u32>| json!({ "sample": { "util_percent": util, "ai_core_util_percent": ai_core, "vector_util_percent": vector } });
    assert_includes(
        &machine.snapshot()["accelerators"],
        &json!([loads(73, 73, None), loads(55, 0, Some(55)), loads(80, 30, Some(55))]),
    );
}

#[test]
fn the_network_test_is_ok_starting_or_failed() {
    const NAME: &str = "health_counters.network_health";
    let mut machine = machine().with_ascend();
    machine.script("count = 8");
    for (chip, answer) in (1..).zip(["1", "5", "6", "8", "7", "255", "false"]) {
        machine.script(&format!("only.{chip}.network_health = {answer}"));
    }
    let chips = machine.snapshot()["accelerators"].take();
    assert_eq!(
        each(&chips, NAME),
        json!(["ok", "failed", "failed", "starting", "starting", null, null, null])
    );
    for (chip, reason) in [(5, "error"), (6, "invalid"), (7, "unsupported")] {
        assert_absent(&chips[chip], NAME, reason);
    }
}
