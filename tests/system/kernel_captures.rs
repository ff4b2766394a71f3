//! The kernel's files, as captured on real machines.

use std::fs;

use serde_json::{Value, json};

use crate::captures::{capture, captured};
use crate::*;

const SAMPLES: [&str; 12] = [
    "util_percent",
    "memory_used_bytes",
    "memory_total_bytes",
    "temp_c",
    "hotspot_temp_c",
    "memory_temp_c",
    "power_w",
    "power_limit_w",
    "clock_core_mhz",
    "clock_mem_mhz",
    "pcie_gen",
    "pcie_width",
];

/// A root, its PCI id, the values of `SAMPLES` with a dash for none, and what else it must show.
#[rustfmt::skip]
const ROOTS: &[(&str, &str, &str, &str)] = &[
    ("amd-hd7870", "1002:6818", "- - - 27 - - - - 300 - 3 1", "device.kernel_driver=radeon device.id=0000:01:00.0"),
    ("amd-rx580", "1002:67df", "11 536870912 4294967296 44 - - 41.045 155 798.08 1750 3 16", "device.id=0000:09:00.0"),
    ("amd-rx5500xt", "1002:7340", "0 - - 48 48 - 16 130 31 875 3 8", "device.id=0000:04:00.0"),
    ("amd-rx6900xt", "1002:73bf", "3 668274688 17163091968 56 59 54 36 289 500 1000 4 16", "sample.throttle_reasons=[] device.id=0000:0c:00.0"),
    ("amd-rx7600s", "1002:7480", "0 - - 53 54 60 1 95 0 96 4 8", "sample.throttle_reasons=[]"),
    ("amd-rx9070", "1002:7550", "25 - - 48 52 72 49 200 900 1124 4 16", "sample.throttle_reasons=[] sample.fan_rpm=1944"),
    ("amd-phoenix", "1002:15bf", "0 1272893440 4294967296 25 - - 3.103 - 800 400 4 16",
        "device.memory_shared=true sample.gtt_used_bytes=211398656 sample.gtt_total_bytes=31433977856"),
    ("amd-strixpoint", "1002:150e", "3 514580480 536870912 38 - - 9.087 - 848 836 4 16",
        "device.memory_shared=true sample.gtt_used_bytes=3946811392 sample.gtt_total_bytes=16441004032"),
    ("intel-cometlake", "8086:9b41", "- - - - - - - - 300 - - -", "device.clock_core_max_mhz=1150 device.memory_shared=true"),
    ("intel-a380-i915", "8086:56a5", "- - - 55 - - - 55 600 - - -",
        "sample.idle_time_ms=6534 sample.energy_j=25637.162 device.clock_core_max_mhz=2450"),
    ("intel-b580", "8086:e20b", "- - - 54 - 56 - 190 0 - - -",
        "sample.fan_rpm=1235 sample.idle_time_ms=308607 sample.energy_j=11031.746 sample.clock_core_requested_mhz=400 device.clock_core_max_mhz=2850"),
];

fn words(value: &Value) -> String {
    value.to_string().replace('"', "").replace("null", "-")
}

#[test]
fn every_root_gives_its_known_readings_and_so_does_a_capture_of_it() {
    for &(root, id, samples, others) in ROOTS {
        let original = captured(root);
        original.remove("/proc");
        for machine in [original.captured_again(), original] {
            let snapshot = machine.json("snapshot --window 0");
            assert_eq!(each(&snapshot["accelerators"], "device.pci.device_id"), json!([id]));
            let device = at(&snapshot, "accelerators.0");
            assert_eq!(
                SAMPLES.map(|name| words(&device["sample"][name])).join(" "),
                samples,
                "{root}"
            );
            for (path, value) in others.split(' ').map(|other| other.split_once('=').unwrap()) {
                assert_eq!(words(at(device, path)), value, "{root}: {path}");
            }
        }
    }
}

#[test]
fn names_come_from_the_systems_pci_ids() {
    assert_contains(&captured("amd-rx6900xt").text("snapshot"), &["Radeon RX 6800"]);
    assert_contains(&captured("intel-a380-i915").text("snapshot"), &["Arc A380"]);
}

#[test]
fn two_mi308x_have_four_partitions_each_and_one_hive() {
    let snapshot = captured("amd-mi308x-kfd").json("snapshot --window 0");
    let devices = &snapshot["accelerators"];
    assert_eq!(each(devices, "device.id"), json!(["0000:0a:00.0", "0000:80:00.0"]));
    assert_eq!(each(devices, "device.fabric_group"), json!(["1", "1"]));
    for (device, first) in [(&devices[0], 128), (&devices[1], 136)] {
        assert_eq!(
            each(&device["partitions"], "name"),
            json!([0, 1, 2, 3].map(|n| format!("renderD{}", first + n)))
        );
        assert_eq!(at(device, "partitions.0.memory_total_bytes"), 48u64 << 30);
    }
}

#[test]
fn real_counters_give_rates_once_they_advance() {
    for (root, idle) in [
        ("intel-a380-i915", "gt/gt0/rc6_residency_ms"),
        ("intel-b580", "device/tile0/gt0/gtidle/idle_residency_ms"),
    ] {
        let (machine, card) = (captured(root), "/sys/class/drm/card1");
        let hwmon = fs::read_dir(machine.path(&format!("{card}/device/hwmon")))
            .unwrap()
            .next()
            .unwrap()
            .unwrap()
            .file_name();
        let energy = format!("{card}/device/hwmon/{}/energy1_input", hwmon.display());
        let _tickers = [
            machine.advance(&format!("{card}/{idle}"), |micros| (micros / 2000).to_string()),
            machine
                .advance(&format!("{card}/device/tile0/gt1/gtidle/idle_residency_ms"), |micros| {
                    (micros / 1000).to_string()
                }),
            machine.advance(&energy, |micros| (1 + micros * 40).to_string()),
        ];
        machine.stream().until("load and power", |snapshot| {
            let sample = at(snapshot, "accelerators.0.sample");
            is_near(&sample["util_percent"], 50.0) && is_near(&sample["power_w"], 40.0)
        });
    }
}

#[test]
fn each_drivers_fdinfo_gives_its_memory_and_an_idle_load() {
    for (file, driver, address, kib) in [
        ("amdgpu-standard-keys", "amdgpu", "0000:04:00.0", 544_428),
        ("amdgpu-legacy-keys", "amdgpu", "0000:08:00.0", 2068),
        ("i915-dg2", "i915", "0000:0a:00.0", 19_848),
        ("xe", "xe", "0000:03:00.0", 23_992),
        ("panfrost", "panfrost", "gpu", 36_496),
        ("panthor", "panthor", "gpu", 16_480),
        ("amdxdna", "amdxdna", "0000:c5:00.1", 0),
    ] {
        let (machine, text) =
            (machine(), fs::read_to_string(capture(&format!("fdinfo/{file}.txt"))).unwrap());
        machine.add_nodes(&format!("/sys/devices/{address}"), driver, &["renderD128"]);
        machine.add_client(500, 7, "dri/renderD128", &text);
        // xe's load is a share of a count of cycles, which stands still here.
        let load = if driver == "xe" { Value::Null } else { json!(0) };
        assert_includes(
            &machine.snapshot()["processes"],
            &json!([{ "memory_used_bytes": kib * 1024, "sm_util_percent": load }]),
        );
    }
}

/// The kernel's own clock event plays an engine that is always busy.
#[test]
fn the_pmu_is_used_where_it_is_permitted() {
    let machine = captured("intel-a380-i915");
    machine.fill(
        "/sys/bus/event_source/devices/i915_0000_0b_00.0",
        "type 1\ncpumask 0\nevents/rcs0-busy config=0x0\nevents/vcs0-busy config=0x9",
    );
    let mut stream =
        xpulse_testkit::Stream::start(machine.command("stream --json --drivers intel"));
    let snapshot =
        stream.until("the load", |it| is_near(at(it, "accelerators.0.sample.util_percent"), 100.0));
    let device = at(&snapshot, "accelerators.0");
    assert_eq!(
        (&device["sources"]["sample.util_percent"], at(device, "sample.video_util_percent")),
        (&json!("pmu"), &json!(0))
    );
}

#[test]
fn no_captured_machine_raises_an_alarm() {
    let listing =
        output_of(std::process::Command::new("tar").arg("-tf").arg(capture("roots.tar.gz")));
    let roots: std::collections::BTreeSet<_> =
        listing.lines().filter_map(|it| it.split('/').next()).collect();
    assert!(roots.len() > ROOTS.len());
    for root in roots {
        let machine = captured(root);
        let mut stream = machine.stream();
        stream.skip(18);
        for snapshot in &stream.seen {
            let alarms =
                ["findings", "events"].iter().flat_map(|list| snapshot[list].as_array().unwrap());
            // The library of a captured NVIDIA machine is not among its files.
            let alarms: Vec<_> = alarms
                .filter(|it| it["severity"] != "info" && it["kind"] != "collector_failed")
                .collect();
            assert!(
                alarms.is_empty() && snapshot["findings"] == json!([]),
                "{root}: {alarms:?} {}",
                snapshot["findings"]
            );
        }
    }
}

#[test]
fn real_kernel_logs_give_their_xids() {
    let domains = ["0008", "0009", "0018", "0019"].map(|domain| format!("{domain}:01:00.0"));
    for (log, addresses, expected) in [
        ("xid-119-gsp-timeout", &["0000:9b:00.0".to_owned()][..], &[("119", 5)][..]),
        ("xid-149-154-nvlink", &domains, &[("149", 5), ("154", 4)]),
    ] {
        let mut machine = machine().with_nvml("node");
        machine.script(&format!("count = {}", addresses.len()));
        for (gpu, address) in addresses.iter().enumerate() {
            machine.script(&format!(
                "only.{gpu}.PciInfo = {{ address = '0000{address}', id = 0x233010DE }}"
            ));
        }
        machine.write("/dev/kmsg", fs::read(capture(&format!("kernel-log/{log}.log"))).unwrap());
        let snapshot = machine.snapshot();
        let xids: Vec<_> = snapshot["events"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["kind"] == "xid")
            .collect();
        for &(code, count) in expected {
            assert_eq!(
                xids.iter().filter(|it| it["attrs"]["code"] == code).count(),
                count,
                "{log}"
            );
        }
        assert_eq!(xids.len(), expected.iter().map(|it| it.1).sum::<usize>());
        for (gpu, device) in snapshot["accelerators"].as_array().unwrap().iter().enumerate() {
            assert!(xids.iter().any(|it| it["device_id"] == uuid(gpu)));
            assert_eq!(at(device, "health.reasons.0.code"), "xid_reset");
        }
    }
}
