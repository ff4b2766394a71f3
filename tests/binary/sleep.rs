//! A laptop's GPU is neither woken nor kept awake.

use serde_json::json;

use crate::*;

/// One idle GPU that may sleep. Returns its folder of power files too.
fn laptop(status: &str, slept_ms: u32) -> (Machine, String) {
    let mut machine = node();
    machine.script("count = 1\nonly.0 = { processes = [], UtilizationRates = [0, 0] }");
    let power = machine.add_card("0000:00:1a.0", (0x10de, 0x28e0), "nvidia") + "/power";
    machine.write(&format!("{power}/runtime_status"), status);
    machine.write(&format!("{power}/control"), "auto\n");
    machine.write(&format!("{power}/runtime_suspended_time"), slept_ms.to_string());
    (machine, power)
}

#[test]
fn a_suspended_gpu_is_not_touched_until_it_wakes() {
    let (laptop, power) = laptop("suspended\n", 9000);
    assert_absent(at(&laptop.snapshot(), "accelerators.0"), "sample.util_percent", "asleep");
    laptop.text("doctor");
    laptop.screen("", (80, 24)).wait_for("asleep");
    let mut stream = laptop.stream();
    assert_eq!(states(&stream.skip(15)), json!(["asleep"]));
    assert_eq!(laptop.calls(), [""; 0]);

    laptop.write(&format!("{power}/runtime_status"), "active\n");
    stream.until("it to be read", |snapshot| at(snapshot, "accelerators.0.sample.temp_c") == 68);
    assert!(stream.events("gpu_unavailable").is_empty());
}

#[test]
fn reading_one_gpu_does_not_wake_another() {
    let (mut laptop, _) = laptop("suspended\n", 9000);
    laptop.script("count = 2");
    laptop.add_card("0000:01:1a.0", (0x10de, 0x2684), "nvidia");
    assert_eq!(states(&laptop.snapshot()), json!(["asleep", "ok"]));
    assert_eq!(laptop.calls().iter().find(|call| call.ends_with(" 0")), None);
}

#[test]
fn an_idle_gpu_is_let_go_until_it_is_in_use() {
    let (mut laptop, power) = laptop("active\n", 9000);
    let mut stream = laptop.stream();
    stream.until("the release", |snapshot| {
        states(snapshot) == json!(["released"]) && laptop.calls().last().unwrap() == "Shutdown -"
    });
    laptop.write(&format!("{power}/runtime_status"), "suspended\n");
    stream.until("sleep", |snapshot| states(snapshot) == json!(["asleep"]));
    let calls = laptop.calls().len();
    stream.skip(15);
    assert_eq!(laptop.calls().len(), calls);

    laptop.script("only.0.processes = [{ pid = 4100, memory = '900 MiB' }]");
    laptop.write(&format!("{power}/runtime_status"), "active\n");
    stream.until("its client", |snapshot| snapshot["processes"][0]["pid"] == 4100);
    let shutdowns = laptop.count_calls("Shutdown -");
    assert_eq!(states(&stream.skip(20)), json!(["ok"]));
    assert_eq!(laptop.count_calls("Shutdown -"), shutdowns);
}

#[test]
fn a_laptops_gpu_is_let_go_before_its_first_sleep() {
    let (laptop, _) = laptop("active\n", 0);
    laptop.write("/sys/class/dmi/id/chassis_type", "10\n");
    laptop.stream().until("the release", |snapshot| {
        states(snapshot) == json!(["released"]) && laptop.calls().last().unwrap() == "Shutdown -"
    });
}

#[test]
fn a_servers_gpu_that_has_never_slept_is_never_let_go() {
    let (server, _) = laptop("active\n", 0);
    server.write("/sys/class/dmi/id/chassis_type", "23\n");
    let mut stream = server.stream();
    stream.until("it to be read", |snapshot| states(snapshot) == json!(["ok"]));
    assert_eq!(states(&stream.skip(25)), json!(["ok"]));
    assert_eq!(server.count_calls("Shutdown -"), 0);
}
