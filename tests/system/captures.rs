//! Data captured on real machines.

use std::path::PathBuf;
use std::process::Command;

use serde_json::json;

use crate::*;

pub(crate) fn capture(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("XPULSE_CAPTURES").expect("XPULSE_CAPTURES names the captures"))
        .join(name)
}

/// A machine whose root is one of the captured ones.
pub(crate) fn captured(root: &str) -> Machine {
    unpacked("roots.tar.gz", root)
}

fn unpacked(archive: &str, root: &str) -> Machine {
    let machine = machine();
    output_of(
        Command::new("tar")
            .arg("-xf")
            .arg(capture(archive))
            .arg("-C")
            .arg(machine.path("/"))
            .args(["--strip-components=1", root]),
    );
    machine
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

/// The exit code of `check`, and the codes of its reasons.
fn verdict(machine: &Machine) -> (i32, serde_json::Value) {
    let output = machine.run("check --json");
    let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    (output.status.code().unwrap(), each(&report["reasons"], "code"))
}

#[test]
fn every_captured_machine_is_healthy_or_has_nothing_to_check() {
    let listing = output_of(Command::new("tar").arg("-tf").arg(capture("roots.tar.gz")));
    let roots: std::collections::BTreeSet<_> =
        listing.lines().filter_map(|it| it.split('/').next()).collect();
    assert!(roots.len() >= 14, "{roots:?}");
    for root in roots {
        // These hold only KFD's topology, only network adapters, and a card without its library.
        let has_no_readings = ["amd-mi308x-kfd", "ib-mlx5-ndr", "nvidia-rtx4080"].contains(&root);
        assert_eq!(
            verdict(&captured(root)),
            (if has_no_readings { 3 } else { 0 }, json!([])),
            "{root}"
        );
    }
    for scenario in ["h100", "h200-mig", "l40s", "rtx-2080-super"] {
        assert_eq!(verdict(&machine().with_nvml(scenario)), (0, json!([])), "{scenario}");
    }
}

#[test]
fn every_tree_that_was_built_from_the_kernels_source_gets_its_verdict() {
    for (root, code, reasons) in [
        ("built-mi210-order", 0, json!([])),
        ("built-mi250-second-die", 0, json!([])),
        ("built-mi300-aca", 2, json!(["ecc_uncorrected", "ecc_deferred"])),
        ("built-mi300-cpx", 0, json!([])),
        ("built-mi300-unbound", 2, json!(["memory_unrepairable", "start_failed"])),
        ("built-mi300-v15", 0, json!([])),
        ("built-mi300-x4", 1, json!(["pcie_narrow"])),
        ("built-mi300-xgmi-down", 1, json!(["link_down"])),
        ("built-rx7600s-91c", 0, json!([])),
    ] {
        assert_eq!(verdict(&unpacked("../findings/roots.tar.gz", root)), (code, reasons), "{root}");
    }
}
