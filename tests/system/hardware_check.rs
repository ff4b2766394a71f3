//! Tests of `scripts/hardware-check`, with stand-ins for NVML, libcuda and nvidia-smi.
//!
//! The stand-in for nvidia-smi replays what the real one printed on four machines.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::captures::capture;
use crate::*;

const H100: (&str, &str) = ("h100", "h100-80gb-hbm3-590.48.01");
const H200_MIG: (&str, &str) = ("h200-mig", "h200-mig-590.48.01");
const L40S: (&str, &str) = ("l40s", "l40s-595.80");
const RTX_2080: (&str, &str) = ("rtx-2080-super", "geforce-rtx-2080-super-610.57.04");

/// The line with which nvidia-smi starts the output for the GPU of the H100 capture.
const H100_HEADING: &str =
    "GPU 0: NVIDIA H100 80GB HBM3 (UUID: GPU-00000000-0000-0000-0000-000000000000)\n";

/// All the processes in the capture of the RTX 2080, which also drove a display.
const DESKTOP_PROCESSES: &str = "gpu.processes = [
    { pid = 1720, memory = '173 MiB', kind = 'graphics' },
    { pid = 4556, memory = '3 MiB', kind = 'graphics' },
    { pid = 28511, memory = '230 MiB', load = [3, 1, 49, 0] },
    { pid = 28512, memory = '370 MiB', load = [3, 1, 49, 0] },
]";

/// The loads are real processes, so xpulse reads the real /proc. It must not see the kernel log, the
/// cards or the agent of the machine that runs the tests.
const ISOLATE: &str = r#"
    mkdir -p dev
    touch dev/null dev/urandom dev/kmsg dev/nvidiactl dev/nvidia0
    mount --bind /dev/null dev/null
    mount --bind /dev/urandom dev/urandom
    mount --rbind dev /dev
    mount -t tmpfs none /run
    mount -t tmpfs none /sys
    exec "$@"
"#;

struct GpuMachine {
    machine: Machine,
    capture: String,
}

struct Report {
    exit_code: Option<i32>,
    text: String,
}

impl GpuMachine {
    fn new((scenario, capture_name): (&str, &str)) -> Self {
        let mut machine = machine().without_root().with_nvml(scenario);
        machine.script(match scenario {
            "rtx-2080-super" => DESKTOP_PROCESSES,
            _ => "",
        });
        let capture = fs::read_to_string(capture(&format!("nvidia-smi/{capture_name}.txt")));
        let gpu = Self { machine, capture: capture.unwrap() };
        gpu.write("smi/0.txt", &gpu.capture);
        gpu.install("nvidia-smi", &format!("exec {} \"$@\"", python("replay_nvidia_smi.py")));
        gpu.install("simulate-load", &format!("exec {} \"$@\"", python("simulate_load.py")));
        gpu.install("xpulse", &format!("exec {:?} \"$@\"", env!("CARGO_BIN_EXE_xpulse")));
        output_of(
            Command::new("cc")
                .args(["-shared", "-fPIC", "-o"])
                .arg(gpu.machine.scratch("lib/libcuda.so.1"))
                .arg(in_repository("tests/system/hardware_check/libcuda.c")),
        );
        gpu
    }

    /// The H100, with made-up answers to what its capture lacks.
    fn complete_h100() -> Self {
        let mut gpu = Self::new(H100);
        gpu.machine.script(
            "[gpu]
             TotalEnergyConsumption = { start = 1_000_000, per_second = 631_950 }
             SupportedEventTypes = 0xc19f
             fields = { pcie_correctable = 31, pcie_nonfatal = 0, pcie_fatal = 0 }
             [gpu.nvlink]
             remote = '00000000:C5:00.0'
             sent_kib = 5000
             received_kib = 6000
             errors = [41, 42, 43, 44]",
        );
        gpu.answer_for_links("nvlink -R", &["Remote Device 00000000:C5:00.0: Link 32"]);
        gpu.answer_for_links("nvlink -gt d", &["Data Tx: 5000 KiB", "Data Rx: 6000 KiB"]);
        gpu.answer_for_links(
            "nvlink -e",
            &["Replay Errors: 41", "Recovery Errors: 42", "CRC Errors: 43"],
        );
        let errors = "  CORRECTABLE_ERRORS: 31\n  NON_FATAL_ERROR: 0\n  FATAL_ERROR: 0\n";
        gpu.write("smi/pci -gErrCnt", &format!("{H100_HEADING}{errors}"));
        gpu
    }

    fn write(&self, name: &str, content: &str) {
        let path = self.machine.scratch(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    fn install(&self, program: &str, script: &str) {
        let name = format!("bin/{program}");
        self.write(&name, &format!("#!/bin/sh\n{script}\n"));
        fs::set_permissions(self.machine.scratch(&name), fs::Permissions::from_mode(0o755))
            .unwrap();
    }

    fn answer_for_links(&self, command: &str, lines: &[&str]) {
        let mut text = H100_HEADING.to_owned();
        for link in 0..18 {
            text.extend(lines.iter().map(|line| format!("\t Link {link}: {line}\n")));
        }
        self.write(&format!("smi/{command}"), &text);
    }

    /// Changes what nvidia-smi says from its query with this number on.
    fn edit_capture(&self, query: usize, edits: &[(&str, &str)]) {
        let mut text = self.capture.clone();
        for (old, new) in edits {
            assert!(text.contains(old), "the capture has no {old:?}");
            text = text.replace(old, new);
        }
        self.write(&format!("smi/{query}.txt"), &text);
    }

    fn distort_snapshots(&self) {
        let (xpulse, filter) = (env!("CARGO_BIN_EXE_xpulse"), python("distort_snapshots.py"));
        self.install("xpulse", &format!("{xpulse:?} \"$@\" | {filter} \"$1\""));
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = self.machine.program("unshare");
        command.current_dir(self.machine.scratch(""));
        command.args(["--mount", "sh", "-ec", ISOLATE, "sh"]);
        command.arg(in_repository("scripts/hardware-check"));
        command.args(["--xpulse=bin/xpulse", "--output=output", "--seconds=2"]);
        command.args(arguments.split_whitespace());
        command
    }

    fn check(&self, arguments: &str) -> Report {
        Report::of(&mut self.command(arguments))
    }

    /// Reads the first file of raw output whose name has this ending.
    #[track_caller]
    fn saved(&self, ending: &str) -> String {
        let entries = fs::read_dir(self.machine.scratch("output")).unwrap();
        let paths = entries.map(|entry| entry.unwrap().path());
        let path = paths.filter(|path| path.to_string_lossy().ends_with(ending)).min();
        fs::read_to_string(path.unwrap_or_else(|| panic!("no {ending} was saved"))).unwrap()
    }
}

fn python(file: &str) -> String {
    format!("python3 -BS {:?}", in_repository("tests/system/hardware_check").join(file))
}

impl Report {
    fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(!text.contains("Traceback"), "{text}");
        Self { exit_code: output.status.code(), text }
    }

    /// The results that have this status, each without it.
    fn lines(&self, status: &str) -> Vec<&str> {
        let results = self.text.split("These checks failed").next().unwrap();
        results.lines().filter_map(|line| Some(line.strip_prefix(status)?.trim_start())).collect()
    }

    #[track_caller]
    fn assert_has(&self, status: &str, names: &[&str]) {
        for name in names {
            let is_there = self.lines(status).iter().any(|it| it.starts_with(&format!("{name}:")));
            assert!(is_there, "{name} is not {status} in:\n{}", self.text);
        }
    }

    #[track_caller]
    fn assert_passed(&self, names: &[&str]) {
        assert_eq!(self.exit_code, Some(0), "{}", self.text);
        self.assert_has("ok", names);
    }

    /// Asserts that these checks failed, and no others.
    #[track_caller]
    fn assert_failed(&self, names: &[&str]) {
        self.assert_has("FAILED", names);
        let outcome = (self.exit_code, self.lines("FAILED").len());
        assert_eq!(outcome, (Some(1), names.len()), "{}", self.text);
    }
}

#[test]
fn xpulse_says_what_nvidia_smi_said_of_four_real_gpus() {
    for (model, check) in [
        (H100, "readings: GPU 0 links that are up"),
        (H200_MIG, "readings: GPU 0 process 12267 compute_instance_id"),
        (L40S, "readings: GPU 0 device.temp_shutdown_c above temp_max_operating_c"),
        (RTX_2080, "readings: GPU 0 process 1720 kind"),
    ] {
        let report = GpuMachine::new(model).check("--only=readings,verdicts");
        report.assert_passed(&[check, "readings: GPU 0 device.temp_slowdown_c", "verdicts: check"]);
        assert!(report.lines("ok").len() > 45, "{}", report.text);
    }
}

#[test]
fn a_healthy_machine_passes_every_step_and_its_raw_output_is_saved() {
    let gpu = GpuMachine::complete_h100();
    gpu.install("dmesg", "echo 'NVRM: loading'");
    let report = gpu.check("--xid --record=recording.jsonl");
    report.assert_passed(&[
        "readings: GPU 0 links.err_replay",
        "readings: GPU 0 health_counters.pcie_correctable_errors",
        "loaded: GPU 0 health_counters.fabric_state",
        "loaded: why",
        "loaded: doctor",
        "energy: GPU 0 sample.energy_j",
        "names: command",
        "container: name",
        "events: process_start",
        "events: process_stop",
        "activity: one_warp sm_active_percent",
        "activity: tensor tensor_active_percent against dmon",
        "activity: upload pcie_rx_bps",
        "xid: xid",
        "xid: check",
    ]);
    assert_contains(&report.text, &["cost: A stream uses"]);
    assert_contains(&gpu.saved("raw-nvidia-smi-q.out"), &["Product Architecture"]);
    assert_contains(&gpu.saved("raw-nvidia-smi-q-x.err"), &["no output"]);
    assert_contains(&gpu.saved("raw-readlink-pid.out"), &["pid:["]);
    assert_contains(&gpu.saved("end-dmesg.out"), &["NVRM"]);
    assert_contains(&gpu.saved("verdicts-xpulse-doctor.out"), &["nvml"]);
    assert_contains(&gpu.saved("commands.tsv"), &["dmon --gpm-metrics", "nvlink -s"]);
    let recording = fs::read_to_string(gpu.machine.scratch("recording.jsonl")).unwrap();
    assert!(recording.contains("scrubbed") && !recording.contains("/cuda_load.py"), "{recording}");
}

#[test]
fn every_comparison_fails_when_the_value_is_wrong() {
    for (gpu, steps) in [
        (GpuMachine::complete_h100(), "readings,energy,names,container,activity"),
        (GpuMachine::new(H200_MIG), "readings"),
        (GpuMachine::new(RTX_2080), "readings"),
    ] {
        gpu.distort_snapshots();
        let report = gpu.check(&format!("--only={steps}"));
        // A process is found by its PID, which stays right. Another test hides the process.
        let mut passed = [report.lines("ok"), report.lines("absent")].concat();
        passed.retain(|line| !line.contains("the load's process"));
        assert!(passed.is_empty(), "{passed:#?}");
        assert!(report.lines("FAILED").len() > 70, "{}", report.text);
        assert!(!report.text.contains(": stopped:"), "{}", report.text);
    }
}

#[test]
fn wrong_readings_from_the_driver_fail_only_their_own_checks() {
    let mut gpu = GpuMachine::complete_h100();
    gpu.machine.script(
        "[gpu]
         PowerUsage = 400_000
         FanSpeed = 0
         GpuFabricInfo = [2, 0]
         JpgUtilization = { error = 999 }
         nvlink.17 = { state = 0 }
         nvlink.3 = { sent_kib = 5001 }",
    );
    gpu.check("--only=readings,energy").assert_failed(&[
        "readings: GPU 0 sample.power_w",
        "readings: GPU 0 sample.fan_percent",
        "readings: GPU 0 health_counters.fabric_state",
        "readings: GPU 0 sample.jpeg_util_percent",
        "readings: GPU 0 calls that failed",
        "readings: GPU 0 links that are up",
        "readings: GPU 0 links.tx_bytes",
        "energy: GPU 0 sample.energy_j",
    ]);
}

#[test]
fn a_fault_that_only_nvidia_smi_reports_fails() {
    let gpu = GpuMachine::new(H100);
    let line = |label: &str, value: &str| {
        let line = gpu.capture.lines().find(|line| line.trim_start().starts_with(label)).unwrap();
        (line.to_owned(), format!("{} : {value}", line.split_once(" :").unwrap().0))
    };
    let lines = [
        line("TPC Repair Pending", "Yes"),
        line("Unrepairable Memory", "Yes"),
        line("SRAM Threshold Exceeded", "Yes"),
        line("None  ", "3 bank(s)"),
        line("Route Unhealthy", "True"),
        line("GPU C2C Mode", "Enabled"),
    ];
    let mut edits: Vec<_> = lines.iter().map(|(old, new)| (old.as_str(), new.as_str())).collect();
    edits.push((", valid, None,", ", invalid, Reboot,"));
    gpu.edit_capture(0, &edits);
    gpu.check("--only=readings").assert_failed(&[
        "readings: GPU 0 health_counters.repair_pending",
        "readings: GPU 0 health_counters.memory_unrepairable",
        "readings: GPU 0 health_counters.sram_threshold_exceeded",
        "readings: GPU 0 health_counters.remap_banks_exhausted",
        "readings: GPU 0 health_counters.fabric_health",
        "readings: GPU 0 device.cpu_link_count > 0",
        "readings: GPU 0 health_counters.inforom_corrupt",
        "readings: GPU 0 health_counters.recovery_action",
    ]);
}

#[test]
fn the_error_counters_of_nvlink_5_are_compared() {
    let mut gpu = GpuMachine::complete_h100();
    gpu.answer_for_links(
        "nvlink -e",
        &[
            "Malformed packet Errors: 1",
            "Buffer overrun Errors: 2",
            "Rx Errors: 4",
            "Rx remote Errors: 8",
            "Rx General Errors: 16",
            "Tx discards: 32",
            "Local link integrity Errors: 5",
            "Total link recovery events: 42",
            "Symbol Errors: 7",
        ],
    );
    let report = gpu.check("--only=readings");
    report.assert_has("ok", &["readings: GPU 0 links.err_recovery"]);
    report.assert_failed(&[
        "readings: GPU 0 links.err_packets",
        "readings: GPU 0 links.err_integrity",
        "readings: GPU 0 links.err_symbols",
    ]);

    fs::remove_dir_all(gpu.machine.scratch("output")).unwrap();
    gpu.machine.script(
        "[gpu.nvlink]
         errors = false
         fields = { 206 = 1, 207 = 2, 208 = 4, 209 = 8, 210 = 16, 211 = 5, 212 = 32, 215 = 42, 221 = 7 }",
    );
    gpu.check("--only=readings").assert_has(
        "ok",
        &[
            "readings: GPU 0 links.err_recovery",
            "readings: GPU 0 links.err_packets",
            "readings: GPU 0 links.err_integrity",
            "readings: GPU 0 links.err_symbols",
        ],
    );
}

#[test]
fn a_throttle_reason_may_flicker_but_must_not_be_made_up_or_missed() {
    const REASONS: &str = "readings: GPU 0 sample.throttle_reasons";
    let active = ("01FF, 0x0000000000000000", "01FF, 0x0000000000000004");
    let counted = ("Not Active, 0 us,", "Not Active, 900 us,");
    let power_capped = || {
        let mut gpu = GpuMachine::new(H100);
        gpu.machine.script("gpu.ClocksEventReasons = 0x4");
        gpu
    };
    power_capped().check("--only=readings").assert_failed(&[REASONS]);

    let gpu = power_capped();
    gpu.edit_capture(1, &[counted]);
    gpu.check("--only=readings").assert_passed(&[REASONS]);

    let gpu = power_capped();
    gpu.edit_capture(1, &[]);
    gpu.edit_capture(2, &[active]);
    let report = gpu.check("--only=readings");
    report.assert_passed(&[REASONS]);
    assert_contains(&report.text, &["in attempt 2"]);

    let gpu = GpuMachine::new(H100);
    gpu.edit_capture(0, &[active]);
    gpu.check("--only=readings").assert_failed(&[REASONS]);
}

#[test]
fn a_verdict_of_ill_health_fails() {
    let mut gpu = GpuMachine::new(H100);
    gpu.machine.script("gpu.RemappedRows = [0, 0, 0, 1]");
    gpu.check("--only=verdicts").assert_failed(&[
        "verdicts: check",
        "verdicts: GPU 0 health",
        "verdicts: why",
    ]);

    let mut gpu = GpuMachine::new(H100);
    gpu.machine.script("faults = [{ call = 'Init', error = 18 }]");
    gpu.check("--only=verdicts").assert_has("FAILED", &["verdicts: doctor"]);
}

#[test]
fn a_process_that_xpulse_misses_and_an_unexpected_warning_fail() {
    let mut gpu = GpuMachine::complete_h100();
    gpu.machine.script(
        "faults = [{ call = 'RunningProcesses', error = 4 }]
         gpu.events = [[8, 92, { start = 0, per_second = 1 }]]",
    );
    gpu.check("--only=names,container,events").assert_failed(&[
        "names: the load's process",
        "container: the load's process",
        "events: process_start",
        "events: process_stop",
        "events: warnings",
    ]);
}

#[test]
fn an_xid_that_xpulse_misses_fails() {
    let mut gpu = GpuMachine::complete_h100();
    gpu.machine.script("gpu.SupportedEventTypes = false");
    gpu.check("--only=xid").assert_failed(&["xid: xid"]);
}

#[test]
fn a_pid_of_the_host_must_have_no_name_in_a_container() {
    let gpu = GpuMachine::new(H100);
    let report = Report::of(gpu.command("--only=container").env("HOST_PID_OFFSET", "5000"));
    report.assert_passed(&["container: name"]);
    assert_contains(&report.text, &["foreign_pid: xpulse True"]);
}

#[test]
fn errors_from_nvidia_smi_and_tools_that_fail_are_skipped() {
    let gpu = GpuMachine::new(H100);
    gpu.edit_capture(0, &[(" : 9\n", " : Unknown Error\n"), ("631.95 W", "[Unknown Error]")]);
    gpu.install("dmesg", "echo 'Operation not permitted' >&2; exit 1");
    let report = gpu.check("--only=raw,readings");
    report.assert_passed(&[]);
    report.assert_has(
        "skipped",
        &[
            "readings: GPU 0 health_counters.pcie_replay_counter",
            "readings: GPU 0 sample.power_w",
            "raw: dmesg",
        ],
    );
}

#[test]
fn a_failure_of_xpulse_or_of_the_load_is_shown_and_the_later_steps_still_run() {
    let gpu = GpuMachine::new(H100);
    gpu.install("xpulse", "echo 'the reason' >&2; exit 1");
    gpu.write("lib/libcuda.so.1", "");
    let report = gpu.check("--only=readings,energy");
    report.assert_failed(&["readings: stopped", "energy: stopped"]);
    assert_contains(&report.text, &["exited with 1: the reason", "libcuda.so.1"]);
}

#[test]
fn a_program_that_hangs_is_stopped_at_the_time_limit() {
    let gpu = GpuMachine::new(H100);
    gpu.install("xpulse", "exec sleep 600");
    let report = gpu.check("--only=verdicts,energy --time-limit=10");
    report.assert_has("FAILED", &["verdicts: check", "energy: stopped"]);
    assert_contains(&report.text, &["The time limit has been reached"]);
}

#[test]
fn a_machine_without_nvidia_smi_is_refused() {
    let machine = machine();
    let python =
        output_of(Command::new("python3").args(["-c", "import sys; print(sys.executable)"]));
    let mut command = machine.program(python.trim());
    command.arg(in_repository("scripts/hardware-check")).env("PATH", "/nowhere");
    let report = Report::of(command.arg("--output").arg(machine.scratch("output")));
    assert_eq!(report.exit_code, Some(1));
    assert_contains(&report.text, &["no NVIDIA GPU"]);
}
