//! Other people's programs as witnesses: NVIDIA's binding, a schema validator and the kernel.

use std::fs;

use serde_json::Value;

use crate::*;

#[test]
fn nvidias_python_binding_reads_the_same_values() {
    for scenario in ["node", "h100", "h200-mig", "l40s", "rtx-2080-super"] {
        let machine = machine().with_nvml(scenario);
        let theirs = output_of(
            machine.program("python3").arg(in_repository("tests/system/read_with_pynvml.py")),
        );
        assert_includes(&machine.snapshot(), &serde_json::from_str(&theirs).unwrap());
    }
}

#[test]
fn snapshots_follow_the_published_schema() {
    let mut failing = node();
    failing.script("faults = [{ gpu = 1, error = 15 }]");
    let mut wrong = node().snapshot();
    wrong["accelerators"][0]["sample"]["temp_c"] = "hot".into();
    for (snapshot, is_valid) in [
        (failing.snapshot(), true),
        (machine().snapshot(), true),
        (machine().with_nvml("h200-mig").snapshot(), true),
        (machine().without_root().snapshot(), true),
        (machine().without_root().json("--demo"), true),
        (wrong, false),
    ] {
        let file = failing.scratch("snapshot.json");
        fs::write(&file, snapshot.to_string()).unwrap();
        let mut validator = failing.program("python3");
        validator
            .args(["-m", "jsonschema", "-i"])
            .arg(file)
            .arg(in_repository("docs/snapshot.schema.json"));
        let verdict = validator.output().unwrap();
        assert_eq!(
            verdict.status.success(),
            is_valid,
            "{}",
            String::from_utf8_lossy(&verdict.stderr)
        );
    }
}

#[test]
fn a_dead_mount_stalls_nothing_and_is_asked_once() {
    let machine = node().without_root();
    let point = machine.scratch("dead");
    fs::create_dir(&point).unwrap();
    fs::write(machine.scratch("quick.toml"), "interval = 0.1\ntiers.slow = 0.2").unwrap();
    let xpulse = machine
        .command(&format!("stream --json --config {}", machine.scratch("quick.toml").display()));
    let mut command = machine.program("unshare");
    command
        .args(["--mount", "python3"])
        .arg(in_repository("tests/system/with_dead_mount.py"))
        .arg(&point);
    command.arg(xpulse.get_program()).args(xpulse.get_args());

    let mut stream = xpulse_testkit::Stream::start(command);
    let snapshot = stream.skip(40);
    let mounts = at(&snapshot, "host.filesystems").as_array().unwrap();
    let (dead, alive): (Vec<&Value>, _) =
        mounts.iter().partition(|mount| mount["device"] == "dead:/export");
    assert_absent(dead[0], "total_bytes", "timed_out");
    assert!(alive.iter().any(|mount| mount["total_bytes"].is_number()));
    assert_eq!(at(&snapshot, "accelerators.0.sample.util_percent"), 87);

    let workers = xpulse_testkit::children(xpulse_testkit::children(stream.pid())[0]);
    let threads =
        workers.iter().flat_map(|pid| fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten());
    let names: Vec<_> =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("comm")).ok()).collect();
    let errands = names.iter().filter(|name| name.trim() == "errand").count();
    assert!((1..=mounts.len()).contains(&errands), "{names:?}");
}
