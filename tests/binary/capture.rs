//! `xpulse capture`.

use std::fs;
use std::io::Read;

use serde_json::json;

use crate::*;

#[test]
fn a_capture_reads_the_same_under_root_and_names_nobody() {
    let mut machine = node().with_every_driver();
    machine.script("count = 1\ngpu.Serial = 'SECRET-1'");
    let folder = machine.add_radeon("0000:03:00.0", 0);
    machine
        .fill(&folder, "serial_number SECRET-2\nunique_id 5ec2e75ec2e75ec2\npcie_bw SECRET-unread");
    machine.fill(
        "/sys/class/kfd/kfd/topology/nodes/1",
        "gpu_id 11\nproperties location_id 768|hive_id 987654321|unique_id 987654322",
    );
    machine.add_drm("0000:00:02.0", (0x8086, 0x9b41), "i915", 1);
    machine.add_client(
        500,
        7,
        "dri/renderD128",
        "drm-client-id: 1|drm-client-name: SECRET-3|drm-resident-vram: 5 MiB",
    );
    machine.add_process(500, "python", "python\0--token=SECRET-4\0");
    machine.fill(
        "/",
        "
        etc/passwd SECRET-5:x:1000:1000::/home/SECRET-5:/bin/sh
        proc/sys/kernel/hostname SECRET-6
        proc/self/mountinfo 30 1 0:40 / /home/SECRET-5 rw - nfs4 SECRET-7:/home rw
        proc/net/dev enx5ec2e75ec2e7: 1 0 0 0 0 0 0 0 2 0 0 0
        sys/class/net/enx5ec2e75ec2e7/operstate down
        usr/share/misc/pci.ids 1002  AMD|\t73bf  Radeon Test|8086  Intel|\t9b41  UHD Test
    ",
    );
    let copy = machine.captured_again();

    let mut archive = Vec::new();
    flate2::read::GzDecoder::new(fs::File::open(machine.scratch("capture.tar.gz")).unwrap())
        .read_to_end(&mut archive)
        .unwrap();
    let archive = String::from_utf8_lossy(&archive);
    for secret in [
        "SECRET",
        "5ec2e7",
        "98765432",
        "train.py",
        &uuid(0),
        machine.scratch("").to_str().unwrap(),
    ] {
        assert!(!archive.contains(secret), "{secret} is in the archive");
    }
    assert_contains(&fs::read_to_string(copy.path("snapshot.json")).unwrap(), &["H100"]);

    let [original, copied] = [&machine, &copy].map(|it| it.json("snapshot --window 0"));
    for address in ["0000:00:02.0", "0000:03:00.0"] {
        let [original, copied] = [&original, &copied].map(|it| {
            let mut devices = it["accelerators"].as_array().unwrap().iter();
            let device = devices.find(|it| at(it, "device.pci.bus_id") == address).unwrap();
            [&device["sample"], at(device, "device.name")]
        });
        assert_eq!(original, copied);
    }
    assert_includes(
        &copied,
        &json!({
            "processes": [{ "pid": 500, "name": "python", "user": "1000", "command": null, "memory_used_bytes": 5 << 20 }],
            "host": { "network": [{ "state": "down", "tx_bytes": 2 }] }
        }),
    );
    assert_eq!(each(&copied["accelerators"], "processes_complete"), json!([true, true]));
}

#[test]
fn a_capture_of_this_machine_opens_and_no_file_is_overwritten() {
    let machine = machine().without_root();
    let copy = machine.captured_again();
    assert_eq!(
        at(&copy.snapshot(), "host.memory.total_bytes"),
        at(&machine.snapshot(), "host.memory.total_bytes")
    );

    let path = machine.scratch("notes.txt");
    fs::write(&path, "precious").unwrap();
    let output = machine.run(&format!("capture {}", path.display()));
    assert_eq!((output.status.code(), &*fs::read_to_string(path).unwrap()), (Some(1), "precious"));
    assert_contains(&String::from_utf8_lossy(&output.stderr), &["notes.txt", "exists"]);
}

#[test]
fn a_capture_holds_no_name_from_the_kernel_log_and_no_secret_from_a_title() {
    let node = one_job();
    node.add_process(4100, "t --key=hunter2", "t --key=hunter2\0");
    log(&node, "NVRM: Xid (PCI:0000:01:1a): 31, pid=7, name=secretproj, x");
    let snapshot = fs::read_to_string(node.captured_again().path("snapshot.json")).unwrap();
    assert!(snapshot.contains("Xid 31"), "{snapshot}");
    let mut archive = Vec::new();
    flate2::read::GzDecoder::new(fs::File::open(node.scratch("capture.tar.gz")).unwrap())
        .read_to_end(&mut archive)
        .unwrap();
    let archive = String::from_utf8_lossy(&archive);
    assert!(!archive.contains("secretproj"));
    assert!(!archive.contains("hunter2") && archive.contains("4100 (t --key=***) "));
}
