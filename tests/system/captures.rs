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
