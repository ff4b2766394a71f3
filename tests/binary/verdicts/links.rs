//! The fabric, the links between devices, and InfiniBand ports.

use super::*;

/// Links that lead to other GPUs, on a machine without NVSwitches.
const DIRECT: &str =
    "gpu.GpuFabricInfo = false\ngpu.nvlink = { remote_type = 0, 17 = { state = 1 } }";

#[test]
fn a_fabric_registration_must_finish_within_minutes() {
    assert_verdicts(&[
        ("gpu.GpuFabricInfo = [2, 0]", "2: fabric_failed 0123"),
        ("gpu.GpuFabricInfo = [1, 0]", "2: fabric_failed 0123"),
        ("gpu.GpuFabricInfo = [0, 0]", "0"),
        ("only.1.GpuFabricInfo = [3, 0, 0xaa]", "0"),
        ("only.1.GpuFabricInfo = [3, 0, 0xa9]", "1: fabric_degraded 1"),
        ("only.1.GpuFabricInfo = [3, 0, 0x9a]", "2: fabric_failed 1"),
    ]);
    let waiting = || nvidia("gpu = { GpuFabricInfo = [2, 0], nvlink = { state = 0 } }");
    assert_eq!(verdict(&waiting()), "2: fabric_failed 0123");
    assert_eq!(verdict_with(&waiting(), "--ignore fabric_failed"), "0");

    let just_booted = waiting();
    just_booted.write("/proc/uptime", "90.0 100.0\n");
    assert_eq!(verdict(&just_booted), "0");
    let just_loaded = waiting();
    log_ago(&just_loaded, 40, "NVRM: loading NVIDIA UNIX x86_64 Kernel Module  590.48.01");
    assert_eq!(verdict(&just_loaded), "0");

    let configured = waiting();
    configured.write("/etc/xpulse/config.toml", "health.ignore = ['fabric_failed']\n");
    assert_eq!(verdict(&configured), "0");
    assert_eq!(at(&configured.snapshot(), "accelerators.0.health.status"), "ok");
}

#[test]
fn nvlinks_that_are_down_from_the_start_are_compared_with_like_gpus() {
    let all_down = "only.2.nvlink = { count = 18, state = 0 }";
    let unlinked_a100 =
        "gpu = { Name = 'NVIDIA A100-SXM4-80GB', GpuFabricInfo = false, nvlink = { state = 0 } }";
    let twelve_wired =
        "gpu.nvlink = { 12.state = 0, 13.state = 0, 14.state = 0, 15.state = 0, 16.state = 0 }";
    assert_verdicts(&[
        (all_down, "1: link_down 2"),
        ("only.2.nvlink = { count = 18, state = 1, 4.state = 0, 17.state = 0 }", "1: link_down 2"),
        (
            &format!("count = 2\n{DIRECT}\nonly.1.nvlink = {{ count = 18, state = 0 }}"),
            "1: link_down 1",
        ),
        ("gpu.nvlink.state = 0", "1: link_down 0123"),
        (twelve_wired, "0"),
        (&format!("{all_down}\nonly.2.MigMode = [1, 1]"), "0"),
        (&format!("{DIRECT}\n{all_down}\nonly.3.MigMode = [1, 1]"), "0"),
        (&format!("count = 3\ngpu.Name = 'NVIDIA A100 80GB PCIe'\n{DIRECT}\n{all_down}"), "0"),
        ("count = 1\ngpu.nvlink.state = 0", "0"),
        (&format!("count = 8\n{unlinked_a100}"), "1: link_down 01234567"),
        (&format!("count = 2\n{unlinked_a100}"), "0"),
        ("gpu = { GpuFabricInfo = false, nvlink = { state = 0 } }", "0"),
    ]);
}

#[test]
fn a_link_that_was_up_in_this_boot_is_missed_by_the_next_run() {
    let mut node = nvidia(&format!("count = 2\ngpu.Name = 'NVIDIA RTX A6000'\n{DIRECT}"));
    let state = node.state();
    assert_eq!(verdict_with(&node, &state), "0");
    node.script("gpu.nvlink.3.state = 0");
    assert_eq!(verdict_with(&node, &state), "1: link_down 01");
    node.write("/proc/sys/kernel/random/boot_id", "another boot\n");
    assert_eq!(verdict_with(&node, &state), "0");
}

#[test]
fn xgmi_links_that_read_down_are_a_warning_and_unwired_ones_are_not() {
    for (third_link, expected) in [(0u16, "1: link_down 0"), (1, "0"), (u16::MAX, "0")] {
        let (machine, mut table) = (with_log(machine()), vec![0xff; 2208]);
        table[..4].copy_from_slice(&[0xa0, 0x08, 1, 7]);
        table[264..270].copy_from_slice(&[1, 1, third_link].map(u16::to_le_bytes).concat());
        machine.write(&format!("{}/gpu_metrics", machine.add_radeon("0000:03:00.0", 0)), table);
        assert_eq!(verdict(&machine), expected);
    }
}

#[test]
fn an_infiniband_port_that_is_down_counts_if_it_looks_cabled() {
    for (active, files, expected) in [
        (3, "phys_state 2: Polling", "1: port_down 0123"),
        (1, "phys_state 2: Polling\ncounters/link_downed 2", "1: port_down 0123"),
        (1, "phys_state 2: Polling\ncounters/link_downed 0", "0"),
        (3, "phys_state 3: Disabled", "0"),
        (3, "phys_state 2: Polling\nlink_layer Ethernet", "0"),
    ] {
        let node = nvidia("");
        let port = |number| format!("/sys/class/infiniband/mlx5_{number}/ports/1");
        for number in 0..active {
            node.fill(
                &port(number),
                "state 4: ACTIVE\nphys_state 5: LinkUp\nlink_layer InfiniBand",
            );
        }
        node.fill(&port(7), &format!("state 1: DOWN\nlink_layer InfiniBand\n{files}"));
        assert_eq!(verdict(&node), expected, "{files}");
    }
}
