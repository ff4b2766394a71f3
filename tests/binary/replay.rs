//! Recordings, as they are written and as they end up.

use std::fs;
use std::process::Stdio;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use xpulse_testkit::Terminal;

use crate::*;

/// Later versions must play it as it is.
const RECORDING: &str = include_str!("../fixtures/recording-1.jsonl");

fn play(command: &str, content: impl AsRef<[u8]>) -> (Option<i32>, String, String) {
    let machine = machine().without_root();
    fs::write(machine.scratch("file"), content).unwrap();
    let output = machine.run(&format!("{command} --replay {}", machine.scratch("file").display()));
    (
        output.status.code(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

/// A line each five seconds from 03:00, whose power counts the lines from 100.
fn long_recording(lines: i64) -> String {
    let mut snapshot: Value = serde_json::from_str(RECORDING.lines().next().unwrap()).unwrap();
    snapshot["accelerators"]
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .for_each(|device| device["links"] = json!([]));
    let line = |number: i64| {
        snapshot["time"] = json!(
            "2026-12-25T03:00:00Z".parse::<Timestamp>().unwrap()
                + SignedDuration::from_secs(5 * number)
        );
        snapshot["accelerators"][0]["sample"]["power_w"] = json!(100 + number);
        format!("{snapshot}\n")
    };
    (0..lines).map(line).collect()
}

#[test]
fn a_snapshot_is_read_back_exactly() {
    for recording in [
        worn_node().text("stream --json -n 2 -i 100ms"),
        machine().without_root().text("stream --json -n 1 --demo=mixed"),
    ] {
        let without_totals = |text: &str| -> Vec<Value> {
            let mut lines: Vec<Value> =
                text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
            // They are added up again, from values that have been rounded.
            lines.iter_mut().for_each(|line| line["totals"] = Value::Null);
            lines
        };
        assert_eq!(
            without_totals(&play("stream --json", &recording).1),
            without_totals(&recording)
        );
    }
}

#[test]
fn it_plays_however_it_was_saved() {
    let clean = play("stream --csv", RECORDING).1;
    assert_eq!(clean.lines().count(), 5);
    let torn = &RECORDING[..999];
    for saved in [
        format!("\u{feff}# last night\r\n// gpu-17\r\n{}", RECORDING.replace('\n', "\r\n\r\n  \n")),
        RECORDING.trim_end().into(),
        RECORDING.to_owned() + torn,
        format!("{RECORDING}{torn}\r\n"),
    ] {
        let (status, output, _) = play("stream --csv", saved);
        assert_eq!((status, &output), (Some(0), &clean));
    }
}

#[test]
fn a_stray_line_is_left_out_with_a_warning() {
    let (clean, torn) = (play("stream --csv", RECORDING).1, &RECORDING[..999]);
    let (first, second) = RECORDING.split_once('\n').unwrap();
    for (content, cause) in [
        (format!("nohup: ignoring input\n{RECORDING}"), "line 1: it is not JSON"),
        (format!("{first}\n{torn}\n[1]\n{second}"), "line 2: it is cut short. That and 1 more"),
        (format!("{first}\n{torn}{second}"), "line 2: it is"),
        (format!("{first}\n\0\0\0{second}"), "line 2: it is not JSON"),
        (format!("{RECORDING}[1]\n"), "line 3: its schema is not"),
        (format!("{first}\n{}\n{second}", "x".repeat(33 << 20)), "line 2: it is longer than"),
    ] {
        let (status, output, message) = play("stream --csv", content);
        assert_eq!((status, &output), (Some(0), &clean), "{cause}: {message}");
        assert_contains(&message, &[cause, "left out"]);
    }

    let machine = machine().without_root();
    fs::write(machine.scratch("file"), format!("nohup: ignoring input\n{RECORDING}")).unwrap();
    let mut screen =
        machine.screen(&format!("--replay {}", machine.scratch("file").display()), (200, 30));
    screen.wait_until("the warning", |it| it.contains("REPLAY ENDED") && it.contains("left out"));
}

#[test]
fn a_file_that_is_no_recording_is_refused_with_the_cause() {
    for (content, cause) in [
        ("{\n  \"schema\": 1\n}\n".into(), "line 1: a recording has one snapshot a line"),
        ("[".repeat(100_000) + "\n", "line 1: it is not JSON"),
        ("y\n".repeat(2000) + RECORDING, "no snapshot was found"),
        ("x".repeat(17 << 20), "line 1: it is longer than the limit"),
        ("\n".into(), "holds no snapshot"),
    ] {
        let (status, _, message) = play("why", content);
        assert!(status == Some(1) && message.contains(cause), "{cause}: {message}");
    }
}

#[test]
fn events_follow_the_owner_and_a_nameless_devices_id_stays_text() {
    assert_contains(&play("events --user ml", RECORDING).1, &["Xid 119"]);
    assert_eq!(play("events --user nobody", RECORDING).1, "");

    let mut snapshot: Value = serde_json::from_str(RECORDING.lines().next().unwrap()).unwrap();
    let device = &mut snapshot["accelerators"][0]["device"];
    (device["name"], device["pci"]["device_id"]) = (Value::Null, json!("\x1b]0;x\x07"));
    let table = play("snapshot", snapshot.to_string()).1;
    assert!(table.contains("\\e]0;x") && !table.contains('\x1b'), "{table}");
}

#[test]
fn it_feeds_why_check_report_and_events() {
    assert_contains(&play("why", RECORDING).1, &["1. GPU 1: needs reset", "Xid 119"]);
    assert_eq!(play("check", RECORDING).0, Some(2));
    assert_contains(&play("events", RECORDING).1, &["xid", "GPU 1 logged Xid 119"]);
    let report: Value =
        serde_json::from_str(&play("report --json --job 4412 -d 0", long_recording(121)).1)
            .unwrap();
    // The first line stands for one second at 100 W, and each other for five.
    let energy = 100.0 + 5.0 * (101..=220).sum::<i32>() as f64;
    assert_includes(
        &report["total"],
        &json!({ "device_seconds": 601.0, "util_percent": 87.0, "energy_j": energy, "idle_s": 0.0 }),
    );
    let csv = play("report --csv --job 4412 -d 0", long_recording(121)).1;
    let fields = report["devices"][0].as_object().unwrap().keys();
    assert!(csv.lines().next().unwrap().split(',').eq(fields), "{csv}");
}

#[test]
fn the_screen_pauses_seeks_and_speeds_up_from_a_file_or_a_pipe() {
    let machine = machine().without_root();
    fs::write(machine.scratch("file"), long_recording(200)).unwrap();
    for line in [r#"exec "$0" --replay "$1""#, r#"cat "$1" | "$0" --replay -"#] {
        let mut command = machine.program("sh");
        command
            .env("TZ", "UTC")
            .stdin(Stdio::null())
            .args(["-c", line, env!("CARGO_BIN_EXE_xpulse")])
            .arg(machine.scratch("file"));
        let mut screen = Terminal::start(command, (120, 30));
        screen.wait_for("REPLAY ×1");
        screen.press(" 0");
        screen.wait_for("REPLAY PAUSED 2026-12-25 03:00:00");
        screen.press("--->");
        screen.wait_until("the seek", |it| it.contains("03:10:00") && it.contains("220/690 W"));
        screen.press(",");
        screen
            .wait_until("the seek back", |it| it.contains("03:07:30") && it.contains("190/690 W"));
        screen.press("]]]]]]]] ");
        assert_contains(
            &screen.wait_until("the end", |it| it.contains("REPLAY ENDED 2026-12-25 03:16:35")),
            &["299/690 W"],
        );
        screen.press("q");
        assert!(screen.wait_for_exit().success());
    }
}
