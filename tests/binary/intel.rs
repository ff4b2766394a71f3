//! Intel GPUs, on built trees.

use serde_json::{Value, json};
use xpulse_testkit::{Stream, eventually};

use crate::*;

const UTIL: &str = "accelerators.0.sample.util_percent";
const POWER: &str = "accelerators.0.sample.power_w";

/// Returns the machine, and the paths of its idle and energy counters.
fn arc(driver: &str) -> (Machine, String, String) {
    let machine = machine();
    let folder = machine.add_drm("0000:03:00.0", (0x8086, 0xe20b), driver, 0);
    machine.fill(
        &folder,
        "hwmon/hwmon2/power1_max 190000000\ncurrent_link_speed 2.5 GT/s PCIe\ncurrent_link_width 1",
    );
    let idle = if driver == "xe" {
        "tile0/gt0/gtidle/idle_residency_ms"
    } else {
        "drm/card0/gt/gt0/rc6_residency_ms"
    };
    (machine, format!("{folder}/{idle}"), format!("{folder}/hwmon/hwmon2/energy1_input"))
}

fn await_load(stream: &mut Stream, percent: f64, source: &str) -> Value {
    stream.until(source, |snapshot| {
        is_near(at(snapshot, UTIL), percent)
            && snapshot["accelerators"][0]["sources"]["sample.util_percent"] == source
    })
}

#[test]
fn one_snapshot_makes_load_and_power_of_counters_and_agrees_with_the_screen() {
    for driver in ["i915", "xe"] {
        let (machine, idle, energy) = arc(driver);
        let _idle = machine.advance(&idle, |micros| (micros / 4000).to_string());
        let _energy = machine.advance(&energy, |micros| (5 + micros * 60).to_string());
        let snapshot = eventually("rates", || {
            Some(machine.snapshot())
                .filter(|it| is_near(at(it, UTIL), 75.0) && is_near(at(it, POWER), 60.0))
        });
        assert_absent(at(&snapshot, "accelerators.0"), "sample.pcie_gen", "unsupported");
        let instant = machine.json("snapshot --window 0");
        assert_absent(at(&instant, "accelerators.0"), "sample.util_percent", "warming_up");
        machine.screen("", (80, 24)).wait_for("60/190 W");
    }
}

#[test]
fn the_load_is_the_clients_while_they_can_be_seen_and_else_the_time_awake() {
    let (machine, idle, _) = arc("xe");
    let _idle = machine.advance(&idle, |micros| (micros / 10_000).to_string());
    let mut stream = machine.stream();
    await_load(&mut stream, 90.0, "sysfs");

    machine.add_client(500, 7, "dri/renderD128", "");
    let _client = machine.advance("/proc/500/fdinfo/7", |t| {
        format!("drm-client-id: 1|drm-cycles-rcs: {t}|drm-total-cycles-rcs: {0}|drm-cycles-vcs: {t}|drm-total-cycles-vcs: {0}|drm-engine-capacity-vcs: 2", t * 2)
    });
    let snapshot = await_load(&mut stream, 50.0, "fdinfo");
    assert_includes(
        &snapshot["processes"],
        &json!([{ "sm_util_percent": 50, "video_util_percent": 25 }]),
    );

    // This is how hidepid looks.
    machine.remove("/proc/1");
    assert_eq!(
        at(&await_load(&mut stream, 90.0, "sysfs"), "accelerators.0.processes_complete"),
        false
    );
}

#[test]
fn an_energy_counter_that_falls_gives_no_power_and_then_a_new_baseline() {
    let (machine, _, energy) = arc("i915");
    let before = machine.advance(&energy, |micros| (22_000_000_000_000 + micros * 60).to_string());
    let mut stream = machine.stream();
    stream.until("power", |snapshot| is_near(at(snapshot, POWER), 60.0));
    drop(before);
    let _after = machine.advance(&energy, |micros| (200_000_000 + micros * 20).to_string());
    let fallen = stream
        .until("the fall", |it| at(it, "accelerators.0.sample.energy_j").as_f64() < Some(1e6));
    assert_absent(at(&fallen, "accelerators.0"), "sample.power_w", "invalid");
    stream.until("new power", |snapshot| is_near(at(snapshot, POWER), 20.0));
}

#[test]
fn throttle_reasons_are_named_and_a_gt_that_may_not_idle_has_no_load() {
    let (machine, idle, _) = arc("i915");
    let gt = idle.rsplit_once('/').unwrap().0;
    machine.fill(gt, "rc6_enable 0\nrc6_residency_ms 0\nthrottle_reason_status 1\nthrottle_reason_pl1 1\nthrottle_reason_thermal 0\nthrottle_reason_prochot 1");
    machine.remove("/proc/1");
    let snapshot = machine.snapshot();
    assert_eq!(
        *at(&snapshot, "accelerators.0.sample.throttle_reasons"),
        json!(["sw_power_cap", "hw_thermal"])
    );
    assert_absent(at(&snapshot, "accelerators.0"), "sample.util_percent", "denied");
}

#[test]
fn vram_is_asked_of_the_render_node() {
    for (driver, used) in [("i915", 3u64 << 30), ("xe", 1 << 30)] {
        let (machine, ..) = arc(driver);
        machine.write("/dev/dri/renderD128", format!("{} {}", 4u64 << 30, 1 << 30));
        let mut command = machine.command("snapshot --json");
        let output =
            command.env("LD_PRELOAD", xpulse_testkit::built_library("ioctl")).output().unwrap();
        let snapshot: Value = serde_json::from_slice(&output.stdout).unwrap();
        let device = at(&snapshot, "accelerators.0");
        assert_includes(
            &device["sample"],
            &json!({ "memory_total_bytes": 4u64 << 30, "memory_used_bytes": used }),
        );
        assert_eq!(device["sources"]["sample.memory_used_bytes"], "ioctl");
    }
}

#[test]
fn an_integrated_gpu_has_what_its_clients_hold_of_the_hosts_memory() {
    let machine = machine();
    machine.add_drm("0000:00:02.0", (0x8086, 0x9b41), "i915", 0);
    machine.add_client(500, 7, "dri/card0", "drm-client-id: 1|drm-resident-system0: 512 MiB");
    assert_contains(&machine.text("snapshot"), &["512 MiB shared, 96.0 GiB free"]);
}

#[test]
fn the_fastest_fan_is_shown() {
    for (fans, rpm) in [([0, 418, 0], 418), ([1116, 1235, 0], 1235), ([0, 0, 0], 0)] {
        let (machine, ..) = arc("xe");
        for (channel, speed) in (1..).zip(fans) {
            let hwmon = "/sys/devices/pci0000:00/0000:03:00.0/hwmon/hwmon2";
            machine.fill(hwmon, &format!("fan{channel}_input {speed}\nfan{channel}_max 3000"));
        }
        assert_eq!(at(&machine.json("snapshot --window 0"), "accelerators.0.sample.fan_rpm"), rpm);
    }
}
