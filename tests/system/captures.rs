//! Data captured on real machines.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Command, Output};

use serde_json::json;

use crate::*;

pub(crate) fn capture(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("XPULSE_CAPTURES").expect("XPULSE_CAPTURES names the captures"))
        .join(name)
}

/// A machine whose root is one of the captured ones.
pub(crate) fn captured(root: &str) -> Machine {
    let machine = machine();
    output_of(
        Command::new("tar")
            .arg("-xf")
            .arg(capture("roots.tar.gz"))
            .arg("-C")
            .arg(machine.path("/"))
            .args(["--strip-components=1", root]),
    );
    machine
}

/// Runs the hardware check against what the real nvidia-smi printed.
fn check_against(machine: &Machine, output: &str) -> Output {
    let (folder, replay) =
        (machine.scratch("bin"), in_repository("tests/system/replay_nvidia_smi.py"));
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("nvidia-smi"), format!("#!/bin/sh\nexec python3 -S {replay:?} \"$@\"\n"))
        .unwrap();
    fs::set_permissions(folder.join("nvidia-smi"), fs::Permissions::from_mode(0o755)).unwrap();
    let mut check = machine.program(in_repository("scripts/hardware-check"));
    check.args(["--xpulse", env!("CARGO_BIN_EXE_xpulse"), "--no-load", "--seconds", "0.2"]);
    check.env("PATH", format!("{}:{}", folder.display(), std::env::var("PATH").unwrap()));
    check.env("CAPTURE", capture(&format!("nvidia-smi/{output}.txt"))).output().unwrap()
}

#[test]
fn xpulse_says_what_nvidia_smi_said_of_four_real_gpus() {
    for (scenario, output) in [
        ("h100", "h100-80gb-hbm3-590.48.01"),
        ("h200-mig", "h200-mig-590.48.01"),
        ("l40s", "l40s-595.80"),
        ("rtx-2080-super", "geforce-rtx-2080-super-610.57.04"),
    ] {
        let Output { status, stdout, stderr } =
            check_against(&machine().with_nvml(scenario), output);
        let report = String::from_utf8([stdout, stderr].concat()).unwrap();
        assert!(status.success() && report.matches("idle  ok").count() > 55, "{report}");
    }
}

#[test]
fn the_hardware_check_fails_on_a_difference_and_without_a_gpu() {
    let mut machine = machine().with_nvml("h100");
    machine.script("gpu = { PowerUsage = 500_000, FanSpeed = 0 }");
    let output = check_against(&machine, "h100-80gb-hbm3-590.48.01");
    assert_eq!(output.status.code(), Some(1));
    assert_contains(
        &String::from_utf8_lossy(&output.stdout),
        &["DIFFERS  GPU 0 sample.power_w", "2 differ"],
    );

    let python =
        output_of(Command::new("python3").args(["-c", "import sys; print(sys.executable)"]));
    let output = machine
        .program(python.trim())
        .arg(in_repository("scripts/hardware-check"))
        .env("PATH", "/nowhere")
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert_contains(&String::from_utf8_lossy(&output.stderr), &["no NVIDIA GPU"]);
}

#[test]
fn infiniband_ports_of_an_h100_server() {
    assert_includes(
        at(&captured("ib-mlx5-ndr").json("snapshot --window 0"), "host.infiniband"),
        &json!([
            {
                "device": "mlx5_0", "state": "active", "physical_state": "linkup", "link_layer": "InfiniBand",
                "speed_bps": 50_000_000_000u64, "tx_bytes": 921_770_677_727_356u64,
                "rx_bytes": 922_159_499_729_932u64, "rx_errors": 14, "rx_bps": null
            },
            { "device": "mlx5_1", "link_downed": 255 },
            { "device": "mlx5_bond_0", "link_layer": "Ethernet", "speed_bps": 25_000_000_000u64 }
        ]),
    );
}

#[test]
fn an_nvidia_card_without_its_library_is_listed_with_the_reason() {
    let snapshot = captured("nvidia-rtx4080").json("snapshot --window 0");
    assert_includes(
        &snapshot["accelerators"],
        &json!([{
            "state": "inaccessible", "device": { "id": "0000:09:00.0", "vendor": "nvidia" }, "sample": { "util_percent": null }
        }]),
    );
    assert_contains(
        at(&snapshot, "accelerators.0.state_detail").as_str().unwrap(),
        &["library", "Gen2 x16"],
    );
}
