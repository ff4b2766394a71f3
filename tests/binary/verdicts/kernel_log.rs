//! Devices and drivers that did not start, and what drivers log when they give up on a device.

use serde_json::json;

use super::*;

const INIT_FAILED: &str = "NVRM: GPU 0000:aa:00.0: RmInitAdapter failed! (0x24:0x72:1500)";
const LOADING: &str = "NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  590.48.01";
const FATAL_SXID: &str = "nvidia-nvswitch0: SXid (PCI:0000:c4:00.0): 20034, Fatal, Link 7 LTSSM Fault Up
    nvidia-nvswitch0: SXid (PCI:0000:c4:00.0): 20034, Severity 1 Engine instance 07 Sub-engine instance 00
    nvidia-nvswitch0: SXid (PCI:0000:c4:00.0): 20034, Data {0x10000000, 0x00000000}";

/// Four GPUs that NVML lists, and a fifth card that it does not.
fn with_fifth_card(driver: &str, log: &str) -> Machine {
    let node = nvidia("");
    for bus in 0..4 {
        node.add_card(&format!("0000:{bus:02x}:1a.0"), H100, "nvidia");
    }
    node.add_card("0000:aa:00.0", H100, driver);
    log_ago(&node, 80_000, log);
    node
}

#[test]
fn an_nvidia_card_that_failed_to_start_is_critical() {
    let node = with_fifth_card("nvidia", &format!("{LOADING}\n{INIT_FAILED}"));
    assert_eq!(verdict(&node), "2: start_failed 4");
    assert_eq!(
        verdict_with(&node, "--expect-devices 5"),
        "2: start_failed 4, missing_devices node from start_failed"
    );
    assert_contains(&node.text("snapshot"), &["not started", "could not be started by its driver"]);

    // The driver announces itself only after it has probed the cards.
    let fell_off = r"NVRM: The NVIDIA GPU 0000:aa:00.0\x0aNVRM: (PCI ID: 10de:2330) installed in this system has\x0aNVRM: fallen off the bus and is not responding to commands.";
    assert_eq!(
        verdict(&with_fifth_card("nvidia", &format!("{fell_off}\n{LOADING}"))),
        "2: start_failed 4"
    );
}

#[test]
fn a_card_that_started_later_or_belongs_to_somebody_else_is_fine() {
    let retried = nvidia("");
    log_ago(&retried, 80_000, "NVRM: GPU 0000:02:1a.0: RmInitAdapter failed! (0x62:0x40:2015)");
    assert_eq!(verdict(&retried), "0");
    assert_eq!(verdict(&with_fifth_card("nvidia", LOADING)), "0");
    assert_eq!(verdict(&with_fifth_card("vfio-pci", INIT_FAILED)), "0");

    let in_another_job = with_fifth_card("nvidia", INIT_FAILED);
    in_another_job.write(
        "/proc/driver/nvidia/gpus/0000:aa:00.0/information",
        "Video BIOS: \t 96.00.a5.00.01\n",
    );
    assert_eq!(verdict(&in_another_job), "0");
}

#[test]
fn an_amd_card_that_failed_its_probe_is_critical_in_old_and_new_kernels() {
    for (log, expected) in [
        ("amdgpu: probe of 0000:83:00.0 failed with error -12", "2: start_failed 1"),
        ("amdgpu 0000:83:00.0: probe with driver amdgpu failed with error -110", "2: start_failed 1"),
        (
            "amdgpu 0000:83:00.0: amdgpu: RAS records:300 exceed threshold:256, GPU will not be initialized. Replace this GPU or increase the threshold
             amdgpu 0000:83:00.0: amdgpu: Fatal error during GPU init",
            "2: memory_unrepairable 1, start_failed 1 from memory_unrepairable",
        ),
        ("amdgpu: probe of 0000:83:00.0 failed with error -517", "0"),
        ("amdgpu: probe of 0000:03:00.0 failed with error -12", "0"),
        ("", "0"),
    ] {
        let machine = with_log(machine());
        machine.add_radeon("0000:03:00.0", 0);
        add_unbound_card(&machine, "0000:83:00.0", MI300X);
        log_ago(&machine, 80_000, log);
        assert_eq!(verdict(&machine), expected, "{log}");
    }
}

#[test]
fn an_unbound_card_is_a_warning_beside_a_working_twin_and_critical_if_all_are_unbound() {
    let machine = with_log(machine());
    add_unbound_card(&machine, "0000:83:00.0", MI300X);
    assert_eq!(verdict(&machine), "2: driver_failed 0");
    let working = machine.add_drm("0000:03:00.0", MI300X, "amdgpu", 0);
    machine.fill(&working, "gpu_busy_percent 0");
    assert_eq!(verdict(&machine), "1: no_driver 1");
    machine.add_card("0000:83:00.0", MI300X, "vfio-pci");
    assert_eq!(verdict(&machine), "0");
}

#[test]
fn a_driver_that_gives_up_on_a_device_makes_it_critical_until_a_reset_succeeds() {
    const FAILED: &str = "2: driver_error 0";
    #[rustfmt::skip]
    let cases = [
        ("xe", "xe @: [drm] *ERROR* CRITICAL: Xe has declared device @ as wedged.", FAILED),
        ("xe", "xe @: [drm] device wedged, needs recovery", FAILED),
        ("xe", "xe @: [drm] *ERROR* Tile0: GT0: reset failed (-ETIMEDOUT)", FAILED),
        ("xe", "xe @: [drm] GT0: Engine reset: engine_class=rcs, logical_mask: 0x1, guc_id=2\nxe @: [drm] GT0: reset done", "0"),
        ("xe", "xe @: [drm] *ERROR* CRITICAL: Xe has declared device @ as wedged.\n[drm] Initialized xe 1.1.0 for @ on minor 0", "0"),
        ("i915", "i915 @: [drm] *ERROR* GT0: Failed to reset chip", FAILED),
        ("i915", "i915 @: Failed to reset chip", FAILED),
        ("i915", "i915 @: [drm] *ERROR* GT0: Failed to initialize GPU, declaring it wedged!\n[drm] Initialized i915 1.6.0 for @ on minor 0", FAILED),
        ("i915", "[drm:i915_reset [i915]] *ERROR* GPU recovery failed", FAILED),
        ("i915", "i915 @: [drm] GPU HANG: ecode 12:1:85dffffb, in Xorg [1200]\ni915 @: [drm] Resetting chip for stopped heartbeat on rcs0", "1: device_hang 0"),
        ("amdgpu", "amdgpu @: amdgpu: GPU reset(1) failed\namdgpu @: amdgpu: GPU reset begin!", FAILED),
        ("amdgpu", "amdgpu: GPU reset(1) failed\namdgpu: GPU reset begin!", FAILED),
        ("amdgpu", "amdgpu @: amdgpu: GPU reset(1) failed\namdgpu @: amdgpu: GPU reset begin!\namdgpu @: amdgpu: GPU reset(2) succeeded!", "0"),
        ("amdgpu", "amdgpu @: amdgpu: GPU reset end with ret = -62", FAILED),
        ("amdgpu", "amdgpu @: amdgpu: GPU reset begin!", FAILED),
        ("amdgpu", "amdgpu @: amdgpu: GPU recovery disabled.", FAILED),
        ("amdgpu", "amdgpu @: amdgpu: amdgpu_device_ip_resume failed (-62).", FAILED),
        ("amdgpu", "amdgpu @: {1}uncorrectable hardware error(ERREVENT_ATHUB_INTERRUPT) detected!", FAILED),
        ("amdgpu", "amdgpu @: amdgpu: device lost from bus!", FAILED),
        ("amdgpu", "amdgpu @: amdgpu: 2 uncorrectable hardware errors detected in umc block", FAILED),
        ("amdgpu", "amdgpu @: amdgpu: 5 correctable hardware errors detected in umc block", "0"),
        ("amdgpu", "amdgpu @: amdgpu: Saved bad pages 256 reaches threshold value 256\namdgpu @: amdgpu: GPU reset(2) succeeded!", "2: memory_unrepairable 0"),
        ("amdgpu", "[drm:amdgpu_job_timedout [amdgpu]] *ERROR* ring gfx_0.0.0 timeout, signaled seq=9, emitted seq=11", "1: device_hang 0"),
        ("amdgpu", "amdgpu @: amdgpu: ring gfx_0.0.0 timeout, signaled seq=9, emitted seq=11\namdgpu @: amdgpu: GPU reset begin!\namdgpu @: amdgpu: GPU reset(1) succeeded!", "0"),
        ("amdgpu", "amdgpu @: amdgpu: ring gfx_0.0.0 timeout, but soft recovered", "0"),
    ];
    for (driver, log, expected) in cases {
        let machine = with_log(machine());
        let card = match driver {
            "amdgpu" => machine.add_radeon("0000:09:00.0", 0),
            _ => machine.add_drm("0000:09:00.0", (0x8086, 0xe20b), driver, 0),
        };
        machine.fill(&card, "aer_dev_fatal TOTAL_ERR_FATAL 0");
        log_ago(&machine, 900, &log.replace('@', "0000:09:00.0"));
        assert_eq!(verdict(&machine), expected, "{log}");
    }
}

#[test]
fn a_failed_reset_that_names_none_of_several_gpus_is_the_nodes() {
    let machine = with_log(machine());
    machine.add_radeon("0000:03:00.0", 0);
    machine.add_radeon("0000:04:00.0", 1);
    log_ago(&machine, 900, "amdgpu: GPU reset(1) failed");
    assert_eq!(verdict(&machine), "2: unattributed_error 01");
    log_ago(&machine, 899, "amdgpu 0000:04:00.0: amdgpu: GPU reset end with ret = -110");
    assert_eq!(verdict(&machine), "2: driver_error 1");
    log_ago(&machine, 800, "amdgpu 0000:04:00.0: amdgpu: GPU reset(2) succeeded!");
    assert_eq!(verdict(&machine), "0");
}

#[test]
fn loading_the_nvidia_driver_clears_only_the_gpus_that_it_then_lists() {
    let fell_off =
        |address| format!("NVRM: Xid (PCI:{address}): 79, GPU has fallen off the bus.\n{LOADING}");
    assert_eq!(verdict(&with_fifth_card("nvidia", &fell_off("0000:01:1a"))), "0");
    assert_eq!(verdict(&with_fifth_card("nvidia", &fell_off("0000:aa:00"))), "2: xid_reset 4");
    let gone = with_fifth_card("vfio-pci", &fell_off("0000:bb:00"));
    assert_eq!(verdict(&gone), "2: device_missing node");
    assert_contains(&stdout(&gone, "check"), &["The GPU at 0000:bb:00.0 logged Xid 79"]);
}

#[test]
fn a_fatal_switch_error_is_one_critical_finding_and_one_event() {
    let node = idle_nvidia("");
    log_ago(
        &node,
        30,
        "nvidia-nvswitch0: SXid (PCI:0000:c4:00.0): 12028, Non-fatal, Link 32 egress non-posted PRIV error",
    );
    assert_eq!(verdict(&node), "0");

    let node = idle_nvidia("");
    log_ago(&node, 30, FATAL_SXID);
    assert_eq!(verdict(&node), "2: nvswitch 0123");
    assert_eq!(each(&node.snapshot()["events"], "kind"), json!(["sxid", "health_degraded"]));
    assert_eq!(node.run("free").status.code(), Some(1));
    log_ago(&node, 10, LOADING);
    assert_eq!(verdict(&node), "0");
}

#[test]
fn xids_are_graded_as_nvidias_catalog_grades_them() {
    for (codes, expected) in [
        (&[11, 13, 25, 31, 38, 43, 45, 68, 106, 137, 157][..], "0"),
        (&[109], "0"),
        (&[92], "1: xid 1"),
        (&[777], "1: xid 1"),
        (&[175], "2: xid_reset 1"),
    ] {
        let node = nvidia("");
        codes.iter().for_each(|&code| log_ago(&node, 60, &xid(1, code)));
        assert_eq!(verdict(&node), expected, "{codes:?}");
    }
    let old_driver = nvidia("gpu.fields.recovery_action = false");
    log_ago(&old_driver, 7200, &xid(0, 777));
    log_ago(&old_driver, 60, &xid(1, 109));
    assert_eq!(verdict(&old_driver), "1: xid 1");
}

#[test]
fn a_driver_that_will_not_start_is_critical_and_one_that_xpulse_may_not_use_is_unknown() {
    for (code, expected) in [(18, "2: driver_failed 0"), (9, "2: driver_failed 0"), (4, "3")] {
        let node = nvidia(&format!("faults = [{{ call = 'Init', error = {code} }}]"));
        node.add_card("0000:00:1a.0", H100, "nvidia");
        assert_eq!(verdict(&node), expected, "NVML's code {code}");
    }
    let without_sysfs = nvidia("faults = [{ call = 'Init', error = 18 }]");
    assert_eq!(verdict(&without_sysfs), "2: driver_failed node");

    let for_virtual_machines = nvidia("faults = [{ call = 'Init', error = 9 }]");
    for_virtual_machines.add_card("0000:00:1a.0", H100, "vfio-pci");
    assert_eq!(verdict(&for_virtual_machines), "3");
}

#[test]
fn a_reset_that_began_a_moment_ago_is_no_fault() {
    let machine = with_log(machine());
    machine.add_radeon("0000:03:00.0", 0);
    log_ago(&machine, 5, "amdgpu 0000:03:00.0: amdgpu: GPU reset begin!");
    assert_eq!(verdict(&machine), "0");
}

#[test]
fn a_failed_probe_is_a_fault_unless_the_card_is_too_old_for_the_driver() {
    let legacy = r"NVRM: The NVIDIA GeForce GT 710 GPU installed in this system is\x0aNVRM:  supported through the NVIDIA 470.xx Legacy drivers. Please";
    let failed = "nvidia: probe of 0000:aa:00.0 failed with error -1";
    assert_eq!(verdict(&with_fifth_card("nvidia", &format!("{legacy}\n{failed}"))), "0");
    assert_eq!(verdict(&with_fifth_card("nvidia", failed)), "2: start_failed 4");
    let switch = "nvidia-nvswitch: probe of 0000:c4:00.0 failed with error -1";
    assert_eq!(verdict(&with_fifth_card("vfio-pci", switch)), "2: device_missing node");
    let cables = "NVRM: GPU 0000:aa:00.0: GPU does not have the necessary power cables connected.";
    let unpowered = with_fifth_card("nvidia", &format!("{cables}\n{INIT_FAILED}"));
    assert_contains(&stdout(&unpowered, "check"), &["power cables"]);
}

#[test]
fn a_card_that_worked_in_this_boot_and_has_left_the_bus_is_missed() {
    let mut node = with_fifth_card("vfio-pci", "");
    let state = node.state();
    assert_eq!(verdict_with(&node, &state), "0");
    node.script("count = 3");
    assert_eq!(verdict_with(&node, &state), "0");
    node.remove("/sys/bus/pci/devices/0000:03:1a.0");
    assert_eq!(verdict_with(&node, &state), "2: device_missing node");
    node.text(&format!("acknowledge {state}"));
    assert_eq!(verdict_with(&node, &state), "0");
}
