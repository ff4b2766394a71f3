//! A critical Xid counts until the GPU is known to have been reset, or an operator says so.

use serde_json::json;

use super::*;

#[test]
fn a_critical_xid_does_not_age_out() {
    for code in [48, 54, 64, 74, 95, 119] {
        for seconds in [660, 80_000] {
            let node = nvidia("");
            log_ago(&node, seconds, &xid(1, code));
            assert_eq!(verdict(&node), "2: xid_reset 1", "Xid {code}, {seconds} s ago");
        }
    }
}

#[test]
fn too_little_energy_for_the_time_since_an_xid_proves_a_reset() {
    // The counter is in millijoules. Even an idle H100 uses 5 MJ in a day.
    for (energy, expected) in
        [(40_000_000, "0"), (5_000_000_000u64, "2: xid_reset 1"), (0, "2: xid_reset 1")]
    {
        let node = nvidia(&format!(
            "gpu.fields.recovery_action = false\nonly.1.TotalEnergyConsumption = {energy}"
        ));
        log_ago(&node, 80_000, &xid(1, 119));
        assert_eq!(verdict(&node), expected, "{energy} mJ");
    }
}

#[test]
fn an_energy_counter_that_fell_between_two_runs_proves_a_reset() {
    let mut node = nvidia("gpu.fields.recovery_action = false");
    let state = node.state();
    log_ago(&node, 600, &xid(1, 119));
    assert_eq!(verdict_with(&node, &state), "2: xid_reset 1");
    node.script("only.1.TotalEnergyConsumption = 23_000_000_000");
    assert_eq!(verdict_with(&node, &state), "2: xid_reset 1");
    node.script("only.1.TotalEnergyConsumption = 90_000_000");
    assert_eq!(verdict_with(&node, &state), "0");
    node.script("only.1.TotalEnergyConsumption = 99_000_000_000");
    assert_eq!(verdict_with(&node, &state), "0");
    log_ago(&node, 5, &xid(1, 119));
    assert_eq!(verdict_with(&node, &state), "2: xid_reset 1");
}

#[test]
fn a_driver_that_asked_for_a_reset_and_no_longer_does_has_had_one() {
    let changed = |change| {
        format!("NVRM: Xid (PCI:0000:01:1a): 154, GPU recovery action changed from {change}")
    };
    let faulty = |changes, seconds| {
        let node = nvidia(changes);
        log_ago(
            &node,
            seconds,
            &format!("{}\n{}", xid(1, 119), changed("0x0 (None) to 0x1 (GPU Reset Required)")),
        );
        node
    };
    assert_eq!(
        verdict(&faulty("only.1.fields = { recovery_action = 1 }", 7200)),
        "2: xid_reset 1, recovery_action 1 from xid_reset"
    );
    assert_eq!(verdict(&faulty("", 7200)), "0");
    let recent = faulty("", 30);
    assert_eq!(verdict(&recent), "2: xid_reset 1");
    log_ago(&recent, 10, &changed("0x1 (GPU Reset Required) to 0x0 (None)"));
    assert_eq!(verdict(&recent), "0");
}

#[test]
fn an_acknowledgement_clears_the_logged_faults_of_one_device_until_the_next() {
    let node = nvidia("only.1.RemappedRows = [0, 1, 1, 0]");
    log_ago(&node, 600, &format!("{}\n{}", xid(1, 119), xid(2, 120)));
    assert_contains(
        &node.text("acknowledge 1"),
        &["Cleared: GPU 1: [xid_reset] Xid 119", "Still present: GPU 1: [remap_pending]"],
    );
    assert_eq!(verdict(&node), "2: xid_reset 2, remap_pending 1");
    node.text("acknowledge");
    assert_eq!(verdict(&node), "1: remap_pending 1");
    assert_contains(&node.text("acknowledge 0"), &["no logged fault"]);
    assert_contains(&refusal(&node, "acknowledge 9"), &["unknown device '9'"]);

    log_ago(&node, 0, &xid(2, 120));
    assert_eq!(verdict(&node), "2: xid_reset 2, remap_pending 1");
    node.write("/proc/sys/kernel/random/boot_id", "another boot\n");
    assert_eq!(verdict(&node), "2: xid_reset 1, xid_reset 2, remap_pending 1");
}

#[test]
fn an_acknowledgement_reaches_a_running_agent_and_the_nodes_own_faults() {
    let mut node = nvidia("");
    log_ago(
        &node,
        600,
        "nvidia-nvswitch0: SXid (PCI:0000:c4:00.0): 20034, Fatal, Link 7 LTSSM Fault Up",
    );
    let agent = node.agent(&node.state());
    agent.wait_for("/api/v1/snapshot", "\"code\":\"nvswitch\"");
    node.script("only.1.events = [[8, 119]]");
    agent.wait_for("/api/v1/snapshot", "\"code\":\"xid_reset\"");
    node.script("only.1.events = []");
    node.text("acknowledge");
    assert_eq!(agent.json("/api/v1/snapshot")["findings"], json!([]));
    assert_eq!(verdict(&node), "0");
}

#[test]
fn a_fault_and_its_reset_outlast_the_kernel_log_without_an_agent() {
    let node = nvidia("");
    let state = node.state();
    log_ago(&node, 600, &xid(1, 119));
    assert_eq!(verdict_with(&node, &state), "2: xid_reset 1");
    node.write("/dev/kmsg", "");
    assert_eq!(verdict_with(&node, &state), "2: xid_reset 1");
    log_ago(&node, 300, "NVRM: loading NVIDIA UNIX x86_64 Kernel Module  590.48.01");
    assert_eq!(verdict_with(&node, &state), "0");
    node.write("/dev/kmsg", "");
    assert_eq!(verdict_with(&node, &state), "0");
}
