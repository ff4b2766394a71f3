//! Cross-checks with independent programs: NVIDIA's binding, a schema validator and the kernel.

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
    let machine = worn_node().without_root();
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
    let blocked = names.iter().filter(|name| name.trim() == "blocking").count();
    assert!((1..=mounts.len()).contains(&blocked), "{names:?}");
}

#[test]
fn real_utilization_and_the_classes_agree_with_kempnerpulse() {
    // Beside each boundary, and not on it, where fractions and percentages round differently.
    let levels = [
        0.0, 4.5, 5.5, 14.5, 15.5, 19.5, 20.5, 24.5, 25.5, 29.5, 30.5, 39.5, 40.5, 49.5, 50.5,
        59.5, 60.5, 79.5, 80.5, 100.0,
    ];
    let (mut state, mut pairs) = (1u64, std::collections::BTreeSet::new());
    for preset in ["ai", "hpc", "mem"] {
        let mut row = |gpu: usize| {
            let mut pick = |among: usize| {
                state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
                (state >> 33) as usize % among
            };
            let mut row = [0; 6].map(|_| levels[pick([2, 5, 20, 20, 20, 20][gpu % 6])]);
            row[5] = [0.0, 950.0, 960.0][pick(3)];
            row
        };
        let rows: Vec<_> = (0..128).map(&mut row).collect();
        let mut node = node();
        let gpu = |(gpu, [sm, tensor, dram, engine, fp64, pcie]): (usize, &[f64; 6])| {
            format!(
                "only.{gpu}.gpm = {{ 2 = {sm}, 5 = {tensor}, 10 = {dram}, 1 = {engine}, 11 = {fp64}, 20 = 0, 21 = {pcie} }}\n"
            )
        };
        node.script(&format!(
            "count = 128\ngpu.nvlink = false\n{}",
            rows.iter().enumerate().map(gpu).collect::<String>()
        ));
        node.freeze_script();
        let ours = node.json(&format!("--weights {preset} --fields derived --timeout 60"));
        let mut python = node.program("python3");
        python
            .arg(in_repository("tests/system/classify_with_kempnerpulse.py"))
            .arg(preset)
            .arg(serde_json::json!(rows).to_string());
        let theirs: Vec<(f64, String)> = serde_json::from_str(&output_of(&mut python)).unwrap();
        for (gpu, (real, class)) in theirs.into_iter().enumerate() {
            let derived = &ours["accelerators"][gpu]["derived"];
            assert!(
                (derived["real_util_percent"].as_f64().unwrap() - real).abs() < 1e-3,
                "{:?}",
                rows[gpu]
            );
            pairs.insert(format!(
                "{}={}",
                derived["workload"].as_str().unwrap(),
                class.to_lowercase()
            ));
        }
    }
    let expected = "busy_low_sm=busy_low_sm_use compute_active=compute_active compute_heavy=compute_heavy
        fp64_compute=fp64_hpc_compute idle=idle io=io_or_data_loading low_utilization=low_utilization
        memory_active=memory_active memory_bound=memory_bound mixed=mixed_or_moderate
        tensor_compute=tensor_compute tensor_heavy=tensor_heavy_compute";
    assert_eq!(Vec::from_iter(pairs), Vec::from_iter(expected.split_whitespace()));
}
