//! The verdict of `check` on faults that operators and vendors have described, each beside healthy
//! machines that resemble it.

mod agreement;
mod causes;
mod hardware;
mod kernel_log;
mod links;
mod resets;

use std::fs::OpenOptions;
use std::io::Write;

use serde_json::Value;

use crate::*;

const H100: (u16, u16) = (0x10de, 0x2330);
const MI300X: (u16, u16) = (0x1002, 0x74a1);

/// Every machine here has been up for a day.
const UPTIME_S: u64 = 86_400;

fn with_log(machine: Machine) -> Machine {
    machine.fill("", &format!("dev/kmsg\nproc/uptime {UPTIME_S}.0 100.0"));
    machine
}

/// Four H100s with `changes` laid over their scenario.
fn nvidia(changes: &str) -> Machine {
    let mut node = with_log(one_job());
    node.script(changes);
    node
}

/// The same with nothing running.
fn idle_nvidia(changes: &str) -> Machine {
    let mut node = nvidia(
        "only.0.processes = []
         [gpu]
         processes = []
         UtilizationRates = [0, 0]
         EncoderUtilization = 0
         DecoderUtilization = 0
         JpgUtilization = 0
         OfaUtilization = 0
         MemoryInfo = { used = '1 MiB', free = '81079 MiB' }",
    );
    node.script(changes);
    node
}

/// Appends lines that the kernel wrote this many seconds ago.
fn log_ago(machine: &Machine, seconds: u64, lines: &str) {
    let micros = (UPTIME_S - seconds) * 1_000_000;
    let records: String =
        lines.lines().map(|line| format!("3,1,{micros},-;{}\n", line.trim())).collect();
    let mut file = OpenOptions::new().append(true).open(machine.path("/dev/kmsg")).unwrap();
    file.write_all(records.as_bytes()).unwrap();
}

fn xid(gpu: u8, code: u32) -> String {
    format!("NVRM: Xid (PCI:0000:{gpu:02x}:1a): {code}, pid=7, name=python, some details")
}

fn add_unbound_card(machine: &Machine, address: &str, id: (u16, u16)) {
    let folder = machine.add_card(address, id, "none");
    machine.remove(&format!("{folder}/driver"));
}

/// The exit code and each reason with its devices, such as `2: xid_reset 1, xid 1 from xid_reset`.
#[track_caller]
fn verdict_with(machine: &Machine, flags: &str) -> String {
    let output = machine.run(&format!("check --json {flags}"));
    let report: Value =
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    let describe = |reason: &Value| {
        let devices = report["devices"].as_array().unwrap().iter();
        let affected =
            devices.filter(|it| reason["device_ids"].as_array().unwrap().contains(&it["id"]));
        let indices: String = affected.map(|it| it["index"].to_string()).collect();
        let cause =
            reason["caused_by"].as_str().map(|code| format!(" from {code}")).unwrap_or_default();
        let subject = if indices.is_empty() { "node" } else { &indices };
        format!("{} {subject}{cause}", reason["code"].as_str().unwrap())
    };
    let reasons: Vec<_> = report["reasons"].as_array().unwrap().iter().map(describe).collect();
    let code = output.status.code().unwrap();
    if reasons.is_empty() { code.to_string() } else { format!("{code}: {}", reasons.join(", ")) }
}

#[track_caller]
fn verdict(machine: &Machine) -> String {
    verdict_with(machine, "")
}

/// Each case is a change to the scenario of four H100s, and its verdict.
#[track_caller]
fn assert_verdicts(cases: &[(&str, &str)]) {
    let found: Vec<_> =
        cases.iter().map(|&(changes, _)| (changes, verdict(&nvidia(changes)))).collect();
    let wrong: Vec<_> = found.iter().zip(cases).filter(|(found, case)| found.1 != case.1).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

fn stdout(machine: &Machine, arguments: &str) -> String {
    String::from_utf8(machine.run(arguments).stdout).unwrap()
}
