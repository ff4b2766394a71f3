//! AMD and Intel devices that are on the PCI bus without a working driver.

use serde_json::{Value, json};

use crate::*;

const MI300X: (u16, u16) = (0x1002, 0x74a1);

fn add_function(machine: &Machine, address: &str, id: (u16, u16), class: &str) -> String {
    let folder = machine.add_card(address, id, "none");
    machine.remove(&format!("{folder}/driver"));
    machine.fill(&folder, &format!("class {class}"));
    folder
}

fn ids(snapshot: &Value) -> Value {
    each(&snapshot["accelerators"], "device.id")
}

#[test]
fn a_card_that_no_driver_has_started_gets_a_row() {
    let machine = machine();
    machine.add_radeon("0000:05:00.0", 0);
    add_function(&machine, "0000:26:00.0", MI300X, "0x120000");
    machine.add_card("0000:46:00.0", MI300X, "vfio-pci");
    add_function(&machine, "0000:09:00.0", (0x8086, 0xe20b), "0x030000");
    machine.add_card("0000:0a:00.0", (0x8086, 0xe20b), "xe");
    add_function(&machine, "0000:00:0b.0", (0x8086, 0x7d1d), "0x120000");
    let row = |id, vendor, kind, driver: Option<&str>| json!({ "device": { "id": id, "vendor": vendor, "kind": kind, "kernel_driver": driver } });
    let snapshot = machine.snapshot();
    assert_includes(
        &snapshot["accelerators"],
        &json!([
            row("0000:05:00.0", "amd", "gpu", Some("amdgpu")),
            row("0000:26:00.0", "amd", "gpu", None),
            row("0000:46:00.0", "amd", "gpu", Some("vfio-pci")),
            row("0000:00:0b.0", "intel", "npu", None),
            row("0000:09:00.0", "intel", "gpu", None),
            row("0000:0a:00.0", "intel", "gpu", Some("xe")),
        ]),
    );
    assert_eq!(states(&snapshot).as_array().unwrap().iter().filter(|it| *it == "ok").count(), 1);
    let assigned = at(&snapshot, "accelerators.2");
    assert_eq!(assigned["state"], "inaccessible");
    assert_contains(assigned["state_detail"].as_str().unwrap(), &["vfio-pci"]);
    assert_eq!(
        ids(&machine.json("snapshot --drivers intel")),
        json!(["0000:09:00.0", "0000:0a:00.0"])
    );
}

#[test]
fn the_only_card_gets_a_row_too() {
    let machine = machine();
    add_function(&machine, "0000:83:00.0", MI300X, "0x038000");
    let snapshot = machine.snapshot();
    assert_eq!(ids(&snapshot), json!(["0000:83:00.0"]));
    assert_ne!(states(&snapshot), json!(["ok"]));
    assert_contains(
        collector(&snapshot, "amdgpu")["message"].as_str().unwrap(),
        &["on the PCI bus"],
    );
}

#[test]
fn functions_that_need_no_gpu_driver_get_no_row() {
    let machine = machine();
    let radeon = machine.add_radeon("0000:03:00.0", 0);
    machine.fill(&radeon, "class 0x030000");
    // A second head, an audio function, a bridge, a server's console and an FPGA.
    add_function(&machine, "0000:03:00.1", (0x1002, 0x5b70), "0x038000");
    add_function(&machine, "0000:03:00.2", (0x1002, 0xab28), "0x040300");
    add_function(&machine, "0000:01:00.0", (0x1002, 0x1478), "0x060400");
    add_function(&machine, "0000:04:00.0", (0x1002, 0x515e), "0x030000");
    add_function(&machine, "0000:05:00.0", (0x8086, 0x0b30), "0x120000");
    // A GPU whose driver only hands out virtual functions, and one of those that is not assigned.
    machine.add_card("0000:06:00.0", MI300X, "gim");
    let function = add_function(&machine, "0000:06:02.0", (0x1002, 0x74b5), "0x120000");
    machine.link(&format!("{function}/physfn"), "../0000:06:00.0");
    assert_eq!(ids(&machine.snapshot()), json!(["0000:03:00.0"]));
    assert_eq!(ids(&machine.captured_again().snapshot()), json!(["0000:03:00.0"]));
}

#[test]
fn a_card_keeps_one_row_as_it_starts_and_then_goes_to_a_virtual_machine() {
    let machine = machine();
    machine.add_radeon("0000:03:00.0", 0);
    let folder = add_function(&machine, "0000:04:00.0", (0x1002, 0x73bf), "0x030000");
    let mut stream = machine.stream();
    stream.until("both rows", |it| ids(it) == json!(["0000:03:00.0", "0000:04:00.0"]));
    machine.add_radeon("0000:04:00.0", 1);
    stream.until("it to be read", |it| states(it) == json!(["ok", "ok"]));

    machine.link(&format!("{folder}/driver"), "../../../bus/pci/drivers/vfio-pci");
    machine.remove("/sys/class/drm/renderD129");
    machine.remove("/sys/class/drm/card1");
    stream.until("the handover", |it| states(it) == json!(["ok", "inaccessible"]));
    assert!(stream.events("gpu_disappeared").is_empty());
}
