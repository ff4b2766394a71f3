//! Secrets in command lines reach no output.

use std::fs;

use serde_json::{Value, json};

use crate::*;

const COMMAND: &str = "python\0t.py\0--hf-token=SECRET1\0--password\0SECRET2 SECRET3\0\
    postgres://u:SECRET4@db\0--max-tokens\x00512\0";
const MASKED: &str =
    "python t.py --hf-token=*** --password *** postgres://u:***@db --max-tokens 512";

#[test]
fn secrets_in_a_command_line_are_masked_in_every_output() {
    let node = one_job();
    node.add_process(4100, "t --key=SECRET5", COMMAND);
    for arguments in
        ["stream --json -n 1", "snapshot --json", "snapshot --csv --fields pid,command", "snapshot"]
    {
        let output = node.text(&format!("{arguments} --timeout 60"));
        assert!(!output.contains("SECRET"), "{arguments}: {output}");
        assert_contains(&output, &[if arguments == "snapshot" { "token=***" } else { MASKED }]);
    }
    let mut screen = node.screen(&node.state(), (250, 40));
    screen.click("Processes");
    screen.wait_for(MASKED);
    screen.press("q");
    assert!(screen.wait_for_exit().success());
    let report = node.text(&format!("report --json {}", node.state()));
    assert!(report.contains("--key=***") && !report.contains("SECRET"), "{report}");
}

#[test]
fn secrets_in_an_old_recording_are_masked_when_it_is_played() {
    let first_line = include_str!("../fixtures/recording-1.jsonl").lines().next().unwrap();
    let mut snapshot: Value = serde_json::from_str(first_line).unwrap();
    snapshot["processes"][0]["command"] =
        json!(COMMAND.replace(" SECRET3", "").replace('\0', " ").trim());
    let machine = machine().without_root();
    fs::write(machine.scratch("old"), snapshot.to_string()).unwrap();
    let played = machine.json(&format!("snapshot --replay {}", machine.scratch("old").display()));
    assert_eq!(at(&played, "processes.0.command"), MASKED);
}

#[test]
fn the_message_about_an_address_does_not_repeat_its_password() {
    let message =
        refusal(&machine().without_root(), "snapshot --remote http://u:SECRET@127.0.0.1:1");
    assert_contains(&message, &["'http://u:***@127.0.0.1:1' is not an address"]);
}
