//! The commands, their output formats and their usage errors.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::*;

#[test]
fn without_a_terminal_the_table_is_printed() {
    let text = node().text("");
    assert_contains(
        &text,
        &[
            "gpu-17  4 × H100 80GB HBM3",
            "87%   N/A  60/80 GiB  68°C  642/690 W",
            "python train.py",
            "Host  CPU",
        ],
    );
}

#[test]
fn no_accelerator_is_success_and_says_what_was_looked_for() {
    let machine = machine();
    assert_contains(&machine.text("snapshot"), &["No accelerator was found", "nvml:", "--demo"]);
    assert_includes(
        &machine.snapshot(),
        &json!({ "schema": "xpulse.snapshot/v1", "accelerators": [], "events": [] }),
    );
    assert_includes(
        at(&machine.json("doctor"), "checks.0"),
        &json!({ "source": "nvml", "status": "absent", "device_id": null }),
    );
}

#[test]
fn under_root_the_library_loads_only_when_named() {
    let node = node();
    node.write("/etc/xpulse/config.toml", "drivers = ['nvml']");
    let output = node
        .program(env!("CARGO_BIN_EXE_xpulse"))
        .arg("--root")
        .arg(node.path("/"))
        .output()
        .unwrap();
    assert!(output.status.success());
    assert_eq!(node.calls(), [""; 0]);
}

#[test]
fn fields_choose_columns_and_rows() {
    let node = node();
    assert_eq!(
        node.text(
            "--csv snapshot -d 0,3 --fields index,Power_W,throttle_reasons,hotspot_temp_c,load1"
        ),
        "device.index,sample.power_w,sample.throttle_reasons,sample.hotspot_temp_c,host.cpu.load1\n\
         0,642.1,sw_power_cap,,1.5\n3,642.1,sw_power_cap,,1.5\n"
    );
    assert_eq!(
        node.text("--fields pid,index,user")
            .lines()
            .nth(1)
            .unwrap()
            .split_whitespace()
            .collect::<Vec<_>>(),
        ["4100", "0", "ml"]
    );
    assert_contains(
        &refusal(&node, "--csv --fields pid,links.state"),
        &["processes.pid", "links.state", "--json"],
    );

    let snapshot = node.json("-d 1 --fields temp_c,hotspot_temp_c");
    assert_eq!(
        snapshot["accelerators"],
        json!([{
            "state": "ok", "device": { "id": uuid(1), "index": 1 },
            "sample": { "temp_c": 68, "hotspot_temp_c": null },
            "sources": { "sample.temp_c": "nvml" }, "unavailable": { "sample.hotspot_temp_c": "unsupported" }
        }])
    );
    assert_eq!(snapshot.get("host"), None);
}

#[test]
fn devices_are_chosen_by_index_id_or_address() {
    let node = node();
    let snapshot = node.json(&format!("--devices 3,{},00000000:02:1A.0", uuid(1).to_lowercase()));
    assert_eq!(each(&snapshot["accelerators"], "device.index"), json!([1, 2, 3]));
    assert_eq!(snapshot["processes"], json!([]));
    for command in ["snapshot", "stream", "doctor"] {
        assert_contains(
            &refusal(&node, &format!("{command} --devices 1,7")),
            &["'7'", "0000:03:1a.0", &uuid(3)],
        );
    }
    let mut screen = node.screen("--devices 7", (80, 24));
    assert_eq!(screen.wait_for_exit().code(), Some(2));
    assert!(screen.is_restored() && screen.lines()[0].contains("unknown device '7'"));
}

#[test]
fn a_stream_has_one_header_and_lines_that_stand_alone() {
    let node = node();
    let csv = node.text("stream --count 3 --interval 100ms --csv -d 2");
    assert!(csv.starts_with("time,device.index,device.id,"));
    assert_eq!((csv.lines().count(), csv.matches(&uuid(2)).count()), (4, 3));
    let lines = node.text("--json -i 0.1 stream -n 2");
    let schemas: Vec<_> = lines
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap()["schema"].clone())
        .collect();
    assert_eq!(schemas, ["xpulse.snapshot/v1"; 2]);
}

#[test]
fn a_closed_pipe_is_success() {
    let node = node();
    let mut child = node
        .command("stream --json -i 0.1")
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &*output.stderr), (Some(0), &[][..]));
}

#[test]
fn the_demo_is_labelled_in_every_output() {
    let machine = machine().without_root();
    let snapshot = machine.json("--demo");
    assert_eq!(
        (at(&snapshot, "node.simulated"), states(&snapshot)),
        (&json!(true), json!(["ok"; 8].to_vec()))
    );
    let devices = snapshot["accelerators"].as_array().unwrap();
    for owner in devices.iter().chain([&snapshot["host"], &snapshot["system"]]) {
        assert!(
            owner["sources"].as_object().unwrap().values().all(|source| source == "simulated"),
            "{owner}"
        );
    }
    for arguments in [
        "--demo",
        "--demo=single --csv",
        "--demo --fields temp_c",
        "doctor --demo",
        "doctor --demo --csv",
        "why --demo --csv --window 1s",
        "events --demo --csv",
        "check --demo=healthy --csv",
        "stream -n 1 --demo",
    ] {
        assert_contains(&machine.text(arguments).to_lowercase(), &["simulated"]);
    }
    machine.screen("--demo", (40, 10)).wait_for("SIMULATED");
}

#[test]
fn explain_gives_meaning_unit_and_source() {
    let machine = machine();
    assert_contains(
        &machine.text("explain util_percent"),
        &["sample.util_percent (%, gauge)", "runs all the time", "nvmlDeviceGetUtilizationRates"],
    );
    assert_contains(
        &machine.text("explain"),
        &["health_counters.remap_failure", "host.infiniband.link_downed"],
    );
    assert_contains(&machine.text("explain power"), &["sample.power_w", "sample.power_limit_w"]);
    assert_eq!(at(&machine.json("explain sample.power_w"), "metrics.0.unit"), "watts");
}

#[test]
fn wrong_usage_names_the_mistake_and_what_is_allowed() {
    let machine = machine().without_root();
    for (arguments, words) in [
        ("--jsno", &["--jsno", "--json"][..]),
        ("snapsot", &["snapsot", "snapshot"]),
        ("--interval 5parsecs", &["5parsecs", "500ms, 2s, 1h30m"]),
        ("--interval -1", &["'-1'", "500ms"]),
        ("stream --interval 1ms", &["1ms", "100 ms to 1 h"]),
        ("snapshot --window 99999999999999999999h", &["--window", "out of range"]),
        ("stream --count 0", &["--count", "zero"]),
        ("--drivers cuda", &["'cuda'", "nvml"]),
        ("--demo=trainign", &["'trainign'", "Did you mean 'training'"]),
        ("--fields temp", &["'temp'", "sample.temp_c", "xpulse explain"]),
        ("--fields rx_bps", &["links.rx_bps", "host.network.rx_bps"]),
        ("explain bogus", &["'bogus'", "xpulse explain"]),
        ("--json snapshot --csv", &["--json", "--csv"]),
        ("--root /no/such/folder", &["/no/such/folder", "folder"]),
    ] {
        assert_contains(&refusal(&machine, arguments), words);
    }
}
