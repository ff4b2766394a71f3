//! The diagnostic log: `-v` and `XPULSE_LOG`.

use std::process::Command;

use crate::*;

const CONFIG_WAS_READ: &str = "The configuration file";

fn stderr_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    serde_json::from_slice::<serde_json::Value>(&output.stdout).expect("the output is only JSON");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn the_log_is_off_by_default_and_each_flag_adds_a_level() {
    let node = node();
    let log = |flags: &str| {
        stderr_of(&mut node.command(&format!("snapshot --json --timeout 60 {flags}")))
    };
    assert_eq!(log(""), "");
    let info = log("-v");
    assert_contains(&info, &["INFO", "worker=\"nvml\""]);
    assert!(!info.contains("DEBUG"), "{info}");
    // Only a worker process logs under this target.
    assert_contains(&log("-vv"), &["DEBUG xpulse_collect::worker:"]);
}

#[test]
fn the_variable_selects_targets_and_a_wrong_value_only_warns() {
    let node = node();
    node.write("/etc/xpulse/config.toml", "");
    let log =
        |filter| stderr_of(node.command("snapshot --json --timeout 60").env("XPULSE_LOG", filter));
    let of_collect = log("xpulse_collect=debug");
    assert_contains(&of_collect, &["DEBUG xpulse_collect"]);
    assert!(!of_collect.contains(CONFIG_WAS_READ), "{of_collect}");
    assert_contains(&log("info"), &[CONFIG_WAS_READ]);
    assert_contains(&log("xpulse=loud"), &["XPULSE_LOG is ignored"]);
}

#[test]
fn control_characters_in_an_event_become_visible_text() {
    let machine = machine();
    let file = machine.scratch("a\u{1b}[2J\r\nb.toml");
    std::fs::write(&file, "").unwrap();
    let log = stderr_of(machine.command("snapshot --json -v --config").arg(file));
    assert_contains(&log, &["[2J\\r\\nb.toml"]);
    assert!(!log.contains(['\u{1b}', '\r']), "{log:?}");
}

#[test]
fn the_live_screen_holds_the_log_back_until_it_closes() {
    let node = node();
    let mut terminal = node.screen("-v", (200, 50));
    let screen = terminal.wait_for("train.py");
    assert!(!screen.contains("INFO"), "{screen}");
    terminal.press("q");
    assert!(terminal.wait_for_exit().success());
    // The workers logged this while the screen was open, so it would have gone with the screen.
    terminal.wait_for("worker=\"nvml\"");
}

#[test]
fn a_wrapped_job_keeps_its_output_and_exit_code_under_the_log() {
    let output = node().command("-vv run -- sh -c").arg("echo out; exit 7").output().unwrap();
    assert_eq!((output.status.code(), &*output.stdout), (Some(7), &b"out\n"[..]), "{output:?}");
}
