//! Lasting defects, counters that fail, PCIe links and heat.

use serde_json::json;

use super::*;

#[test]
fn every_lasting_defect_that_nvml_reports_is_found() {
    assert_verdicts(&[
        ("only.1.ValidateInforom = { error = 14 }", "1: inforom_corrupt 1"),
        ("only.1.UnrepairableMemoryFlag = 1", "2: memory_unrepairable 1"),
        ("only.1.SramEccErrorStatus = 1", "2: memory_unrepairable 1"),
        ("only.1.RepairStatus = [1, 0]", "1: remap_pending 1"),
        ("only.1.RepairStatus = [0, 1]", "1: remap_pending 1"),
        ("only.1.RowRemapperHistogram = [2559, 0, 0, 0, 1]", "1: spares_exhausted 1"),
        ("only.1 = { RemappedRows = false, RetiredPages = [48, 14] }", "1: spares_exhausted 1"),
        ("only.1 = { RemappedRows = false, RetiredPages = [3, 1] }", "0"),
        ("only.1.RowRemapperHistogram = [2557, 2, 0, 1, 0]", "0"),
        ("gpu.SramEccErrorStatus = { error = 4 }", "0"),
    ]);
}

#[test]
fn health_queries_that_fail_are_not_ok() {
    let failing =
        |code| format!("faults = [{{ gpu = 1, call = 'TotalEccErrors', error = {code} }}]");
    assert_verdicts(&[
        (&failing(999), "1: counters_failed 1"),
        (&failing(14), "1: inforom_corrupt 1, counters_failed 1 from inforom_corrupt"),
        (&failing(16), "2: recovery_action 1, counters_failed 1 from recovery_action"),
        (&failing(3), "0"),
    ]);
    let denied = nvidia(&failing(4));
    assert_contains(&denied.text("check"), &["Not checked: memory errors of GPU 1"]);
}

#[test]
fn what_the_driver_asks_for_is_named_and_graded() {
    assert_verdicts(&[("only.1.fields = { recovery_action = 3 }", "1: drain_p2p 1")]);
    for (number, name) in [(6, "reset_bus"), (7, "reboot_system")] {
        let node = nvidia(&format!("only.1.fields = {{ recovery_action = {number} }}"));
        assert_contains(&stdout(&node, "check"), &["CRITICAL", name]);
    }
    for (code, advice) in [(16, "reset"), (8, "cables")] {
        let node = nvidia(&format!("faults = [{{ gpu = 1, error = {code} }}]"));
        assert_contains(&stdout(&node, "check"), &["CRITICAL", advice]);
    }
}

#[test]
fn an_event_about_another_gpu_is_not_put_down_to_the_one_that_received_it() {
    assert_verdicts(&[(
        "only.1.events = [[8, 119, 1, 2]]\nonly.2.events = [[8, 119]]",
        "2: xid_reset 2",
    )]);
}

#[test]
fn amd_memory_errors_count_under_either_file_name() {
    for (files, expected) in [
        ("ras/aca_umc ue: 3|ce: 0|de: 0", "2: ecc_uncorrected 0"),
        ("ras/umc_err_count ue: 0|ce: 0|de: 5", "1: ecc_deferred 0"),
        ("ras/aca_umc ue: 0|ce: 40|de: 0", "0"),
    ] {
        let machine = with_log(machine());
        machine.fill(&machine.add_radeon("0000:03:00.0", 0), files);
        assert_eq!(verdict(&machine), expected, "{files}");
    }
}

#[test]
fn without_a_slot_a_link_is_compared_with_like_cards() {
    assert_verdicts(&[
        ("gpu = { Name = 'NVIDIA L4', CurrPcieLinkWidth = 8 }", "0"),
        ("count = 1\ngpu.CurrPcieLinkWidth = 8", "0"),
        ("gpu.CurrPcieLinkWidth = 8\nonly.2.CurrPcieLinkWidth = 4", "1: pcie_narrow 2"),
        ("gpu.CurrPcieLinkWidth = 8\nonly.2.CurrPcieLinkWidth = 16", "0"),
        ("only.2 = { Name = 'Tesla T4', CurrPcieLinkWidth = 8 }", "0"),
        ("gpu.CurrPcieLinkGeneration = 3", "0"),
        ("only.2.CurrPcieLinkGeneration = 3", "1: pcie_slow 2"),
        ("gpu.CurrPcieLinkGeneration = 1", "1: pcie_slow 0123"),
        ("gpu.fields.c2c_link_count = 10\nonly.2.CurrPcieLinkWidth = 1", "0"),
    ]);
}

#[test]
fn without_a_slot_a_link_is_compared_with_its_own_past_even_after_a_reboot() {
    let mut node = nvidia("count = 1");
    let state = node.state();
    assert_eq!(verdict_with(&node, &state), "0");
    node.write("/proc/sys/kernel/random/boot_id", "another boot\n");
    node.script("gpu.CurrPcieLinkWidth = 8");
    assert_eq!(verdict_with(&node, &state), "1: pcie_narrow 0");
    node.script("gpu.UUID = 'GPU-5c1f0000-0000-4000-8000-0000000000ff'");
    assert_eq!(verdict_with(&node, &state), "0");
}

#[test]
fn temperature_limits_come_from_the_headroom_where_the_driver_gives_no_others() {
    let ada = |celsius, margin| {
        format!(
            "count = 1\n[gpu]\nTemperatureThreshold = false\ntemperature_limit_offsets = [-5, -2, 0, 0]
             Temperature = {celsius}\nMarginTemperature = {margin}"
        )
    };
    assert_verdicts(&[(&ada(54, 34), "0"), (&ada(87, 1), "1: near_temp_limit 0")]);
    assert_includes(
        at(&nvidia(&ada(54, 34)).snapshot(), "accelerators.0.device"),
        &json!({ "temp_shutdown_c": 93, "temp_slowdown_c": 90, "temp_max_operating_c": 88 }),
    );
}

#[test]
fn a_cool_laptop_on_battery_is_throttled_and_not_too_hot() {
    let node = nvidia(
        "count = 1\ngpu = { Temperature = 38, fields = { memory_temp = 40 }, ClocksEventReasons = 0x20, ClockInfo = [900, 900, 2593, 1545] }",
    );
    assert_eq!(verdict(&node), "0");
    let found = node.stream().until("a finding", |it| it["findings"] != json!([]));
    assert_eq!(each(&found["findings"], "code"), json!(["throttled"]));
}

#[test]
fn a_gpu_without_health_sensors_passes_and_says_what_was_not_checked() {
    let guest = nvidia(
        "count = 1\n[gpu]\nTotalEccErrors = false\nRemappedRows = false\nfields = false\nnvlink = false\nGpuFabricInfo = false
         Temperature = false\nClocksEventReasons = false\nCurrPcieLinkWidth = false\nCurrPcieLinkGeneration = false
         PcieReplayCounter = false\nValidateInforom = false\nRowRemapperHistogram = false\nRepairStatus = false
         SramEccErrorStatus = false\nUnrepairableMemoryFlag = false",
    );
    assert_contains(
        &guest.text("check"),
        &["OK: 1 of 1", "Not checked: memory errors, temperature limits and links of GPU 0"],
    );
}

#[test]
fn a_restart_of_the_agent_keeps_the_best_link_of_every_card() {
    let mut node = nvidia("");
    for bus in 0..4 {
        node.add_card(&format!("0000:{bus:02x}:1a.0"), H100, "nvidia");
    }
    let state = node.state();
    assert_eq!(verdict_with(&node, &state), "0");
    // The name comes late, and until then the card goes by its name in pci.ids.
    node.script("gpu.CurrPcieLinkWidth = 8\nfaults = [{ call = 'Name', delay_ms = 600 }]");
    let mut agent = node.agent(&state);
    agent.wait_for("/api/v1/snapshot", "H100 80GB HBM3");
    agent.daemon.stop();
    assert_eq!(verdict_with(&node, &state), "1: pcie_narrow 0123");
}

#[test]
fn a_reading_that_fails_or_is_not_ready_is_named_as_not_checked() {
    for (change, words) in [
        ("only.3.GpuFabricInfo = { error = 999 }", "the fabric registration of GPU 3"),
        ("only.3.Temperature = { error = 999 }", "the temperature of GPU 3"),
        ("faults = [{ call = 'NvLinkState', gpu = 3, error = 999 }]", "the links of GPU 3"),
        ("gpu.GpuFabricInfo = [2, 0]", "still under way"),
    ] {
        let node = nvidia(change);
        node.write("/proc/uptime", "90.0 100.0\n");
        assert_contains(&node.text("check"), &["Not checked", words]);
    }
}
