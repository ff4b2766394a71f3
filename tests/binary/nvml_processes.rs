//! Who is on a GPU, as the driver and /proc tell it.

use serde_json::json;

use crate::*;

#[test]
fn the_three_lists_are_merged_and_described() {
    let snapshot = node().snapshot();
    assert_includes(
        &snapshot["processes"],
        &json!([
            {
                "pid": 4100, "device_id": uuid(0), "kind": "compute", "name": "python", "user": "ml",
                "command": "python train.py", "start_time": "2026-09-21T14:21:40.000Z", "cpu_time_s": 10,
                "host_memory_bytes": 2560 * rustix::param::page_size(), "memory_used_bytes": 60_000u64 << 20,
                "sm_util_percent": 80, "mem_util_percent": 35, "enc_util_percent": 5, "dec_util_percent": 6
            },
            { "pid": 4101, "kind": "compute+graphics", "memory_used_bytes": 1u64 << 30, "sm_util_percent": 0 },
            { "pid": 4102, "kind": "mps", "sm_util_percent": 7 }
        ]),
    );
    let device = at(&snapshot, "accelerators.0");
    assert_eq!(device["processes_complete"], true);
    assert_eq!(device["sources"]["processes.name"], "procfs");
}

/// More than the first buffer holds, so that it has to grow.
fn assert_reads_a_long_list(mut machine: Machine) {
    let pids: Vec<u64> = (5000..5200).collect();
    let entries: Vec<_> =
        pids.iter().map(|pid| format!("{{ pid = {pid}, memory = {} }}", pid * 4096)).collect();
    machine.script(&format!("only.0.processes = [{}]", entries.join(",")));
    let snapshot = machine.snapshot();
    assert_eq!(each(&snapshot["processes"], "pid"), json!(pids));
    assert_eq!(
        each(&snapshot["processes"], "memory_used_bytes"),
        json!(pids.iter().map(|pid| pid * 4096).collect::<Vec<_>>())
    );
    assert_eq!(collector(&snapshot, "nvml")["crashes"], 0);
}

#[test]
fn the_32_byte_entries_of_driver_535_54_are_read() {
    let mut node = node();
    node.script("library.wide_process_entries = true");
    node.hide_symbols(&["nvmlDeviceGetRunningProcessDetailList"]);
    assert_reads_a_long_list(node);
}

#[test]
fn each_generation_of_the_list_calls_is_read() {
    for hidden in [&[][..], &["_v3"], &["_v3", "_v2"]] {
        let node = node();
        for (kind, suffix) in ["Compute", "Graphics", "MPSCompute"]
            .iter()
            .flat_map(|kind| hidden.iter().map(move |it| (kind, it)))
        {
            node.hide_symbols(&[&format!("nvmlDeviceGet{kind}RunningProcesses{suffix}")]);
        }
        assert_reads_a_long_list(node);
    }
}

#[test]
fn a_host_pid_is_not_looked_up_in_a_container() {
    let node = node();
    node.link("/proc/self/ns/pid", "pid:[4026532501]");
    let snapshot = node.snapshot();
    let process = at(&snapshot, "processes.0");
    assert_includes(
        process,
        &json!({ "pid": 4100, "foreign_pid": true, "memory_used_bytes": 60_000u64 << 20 }),
    );
    for name in ["name", "user", "command", "cpu_percent", "host_memory_bytes"] {
        assert_absent(process, name, "denied");
    }
    assert_contains(&node.text("doctor"), &["nested PID namespace", "--pid=host"]);

    let mut screen = node.screen("", (80, 24));
    let text = screen.wait_for("nested PID namespace");
    assert!(text.contains("58.6 GiB") && !text.contains("python"), "{text}");
    screen.press("3x");
    screen.wait_for("No signal can be sent");
}

#[test]
fn a_pid_that_the_driver_translated_keeps_its_name_in_a_container() {
    let node = node();
    node.link("/proc/self/ns/pid", "pid:[4026532501]");
    node.link("/proc/4100/fd/9", "/dev/nvidia0");
    // This one only happens to have the number that a process of the host has.
    node.link("/proc/4101/fd/9", "/dev/null");
    let processes = node.snapshot()["processes"].take();
    let process = |pid| processes.as_array().unwrap().iter().find(|it| it["pid"] == pid).unwrap();
    assert_includes(
        process(4100),
        &json!({ "name": "python", "user": "ml", "command": "python train.py" }),
    );
    assert_absent(process(4101), "name", "denied");
    assert_eq!(each(&node.json("snapshot --user ml")["processes"], "pid"), json!([4100]));
}

#[test]
fn a_list_that_is_refused_is_not_an_empty_one() {
    let mut node = node();
    node.script("only.1.processes = { error = 4 }");
    assert_eq!(
        each(&node.snapshot()["accelerators"], "processes_complete"),
        json!([true, false, true, true])
    );
    node.screen("-d 1", (80, 24)).wait_for("No process can be seen");
    node.screen("-d 2", (80, 24)).wait_for("No process is using a device");
}

#[test]
fn a_command_line_that_never_comes_costs_only_itself() {
    let node = node();
    let cmdline = node.path("/proc/4100/cmdline");
    std::fs::remove_file(&cmdline).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, cmdline, rustix::fs::Mode::RUSR).unwrap();
    let mut stream = node.stream();
    let snapshot =
        stream.until("the others", |snapshot| snapshot["processes"][1]["command"] == "blender");
    assert_absent(at(&snapshot, "processes.0"), "command", "timed_out");
    assert_eq!(at(&snapshot, "processes.0.name"), "python");
}

#[test]
fn hostile_names_stay_text_in_every_output() {
    let node = node();
    node.add_process(
        4100,
        b"\x1b[2J\") R \n\xff",
        b"=cmd|' /C calc'!A0\0\"a,b\"\n\x1b]0;owned\x07\xc2\x9b\xfe\0",
    );
    node.add_process(4101, "", "");
    std::fs::remove_dir_all(node.path("/proc/4102")).unwrap();

    let snapshot = node.snapshot();
    assert_eq!(at(&snapshot, "processes.0.name"), "\x1b[2J\") R \n\u{fffd}");
    assert_eq!(at(&snapshot, "processes.0.cpu_time_s"), 10);
    assert_absent(at(&snapshot, "processes.1"), "command", "unsupported");
    assert_absent(at(&snapshot, "processes.2"), "name", "denied");
    for arguments in
        ["", "--json", "stream -n 1 --json", "--fields processes", "--csv --fields processes"]
    {
        let text = node.text(arguments);
        assert!(
            text.contains("calc") && !text.contains(|c: char| c.is_control() && c != '\n'),
            "{text:?}"
        );
    }
    let csv = node.text("--csv --fields processes.command,pid");
    let rows: Vec<_> =
        csv::Reader::from_reader(csv.as_bytes()).into_records().map(Result::unwrap).collect();
    assert_eq!((rows.len(), &rows[0][0][..5], &rows[0][1]), (3, "'=cmd", "4100"));

    let mut screen = node.screen("", (160, 40));
    screen.wait_for("\\e]0;owned");
    screen.press("3\r");
    screen.wait_for("\\e[2J\") R \\n");
    let written = String::from_utf8(screen.output.clone()).unwrap();
    assert!(!written.contains(['\x07', '\u{9b}']) && !written.contains("\x1b]"));
}
