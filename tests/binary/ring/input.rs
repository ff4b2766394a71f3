//! Files, flags and requests that are invalid, or that are valid but unusual.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;

use xpulse_testkit::eventually;

use super::job::*;
use crate::*;

fn mode(path: impl AsRef<std::path::Path>) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

#[test]
fn a_bad_members_file_is_refused_with_its_line() {
    let job = Job::on_loopback("a/0");
    let long = format!("a/0 127.0.0.1:1\n{} 127.0.0.1:2", "x".repeat(2049));
    for (content, expected) in [
        (&b"a/0 127.0.0.1:1\r\n\r\na/0 127.0.0.1:2"[..], "members: line 3: duplicate UID a/0"),
        (long.as_bytes(), "line 2: the UID 'xxx"),
        (b"# ranks\na/0 127.0.0.1:70000", "line 2: the address '127.0.0.1:70000' has a bad port"),
        (b"\xff\xfea\0/\0", "line 1: it is not UTF-8"),
        (b"a/00 127.0.0.1:1", "no line has the UID a/0 of --self. Did you mean 'a/00'?"),
        (b"a/0 127.0.0.1:1\nb/0 192.0.2.1:1", "needs a key. Make one with xpulse ring keygen"),
        (b"", "there are no members"),
    ] {
        fs::write(job.machine.scratch("members"), content).unwrap();
        assert_contains(&refusal(&job.machine, &job.arguments(0, "")), &[expected]);
    }
    let endless = refusal(&job.machine, "ring run --members /dev/zero --self a");
    assert_contains(&endless, &["limit of 16 MiB"]);
    assert_contains(&refusal(&job.machine, "ring run"), &["--members", "srun or torchrun"]);
}

#[test]
fn a_typo_in_status_is_neither_healthy_nor_a_fault() {
    for arguments in ["ring status --jsno", "ring status --csv", "ring status --socket /no/socket"]
    {
        assert_eq!(machine().run(arguments).status.code(), Some(3), "{arguments}");
    }
}

#[test]
fn keygen_makes_a_private_key_that_survives_an_editor_and_keeps_others_out() {
    let job = Job::on_loopback("a b c");
    let [own, copy, other] =
        ["home/.config/xpulse/ring.key", "copy", "other"].map(|it| job.machine.scratch(it));
    job.machine.text("ring keygen");
    job.machine.text(&format!("ring keygen --key-file {}", other.display()));
    let key = fs::read_to_string(&own).unwrap();
    assert_eq!(job.machine.run("ring keygen").status.code(), Some(1));
    assert_eq!((mode(&own), key.len(), &fs::read_to_string(&own).unwrap()), (0o600, 65, &key));

    fs::write(&copy, format!("\u{feff}# for the ring\r\n\r\n{}\r\n", key.trim())).unwrap();
    fs::set_permissions(&copy, fs::Permissions::from_mode(0o644)).unwrap();
    let with =
        |rank, key: &std::path::Path| job.start(rank, &format!("--key-file {}", key.display()), "");
    let members = [job.start(0, "", ""), with(1, &copy), with(2, &other)];
    members[0].wait_for("has another key");
    members[1].wait_for("chmod 600");
    job.await_faults(0..2, 2, &[]);
    job.await_faults([2], 1, &[]);

    fs::write(&copy, "short\n").unwrap();
    let flags = format!("--key-file {}", copy.display());
    assert_contains(&refusal(&job.machine, &job.arguments(0, &flags)), &["needs 16 bytes"]);
}

#[test]
fn the_socket_is_private_and_answers_every_line() {
    let job = Job::on_loopback("a");
    let _member = job.start_all("", "");
    assert_eq!(mode(job.socket(0)), 0o600);
    let mut socket = UnixStream::connect(job.socket(0)).unwrap();
    let mut replies = BufReader::new(socket.try_clone().unwrap()).lines();
    for (request, expected) in [
        ("\r\n{\"op\": \"progress\", \"step\": 3}\r", r#"{"ok":true}"#),
        (r#"{"op": "progress", "step": -1}"#, r#"{"error":"invalid value"#),
        (r#"{"op": "reboot"}"#, r#"{"error":"unknown variant"#),
        (r#"{"op": "status"}"#, r#""members":1,"alive":1,"faults":[]}"#),
        (&"[".repeat(20_000), "a line has at most"),
    ] {
        socket.write_all(format!("{request}\n").as_bytes()).unwrap();
        assert_contains(&replies.next().unwrap().unwrap(), &[expected]);
    }
    let second = job.machine.run(&job.arguments(0, ""));
    assert_contains(str::from_utf8(&second.stderr).unwrap(), &["another member"]);
    job.await_faults([0], 1, &[]);
}

#[test]
fn a_job_that_never_reads_its_replies_is_not_held_up() {
    let job = Job::on_loopback("a");
    let _member = job.start_all("--stuck-after 100ms --lost-after 500ms", "");
    let mut socket = UnixStream::connect(job.socket(0)).unwrap();
    socket.set_write_timeout(Some(std::time::Duration::from_secs(60))).unwrap();
    for step in 1..=5000 {
        socket.write_all(format!("{{\"op\":\"progress\",\"step\":{step}}}\n").as_bytes()).unwrap();
    }
    eventually("the last step", || job.status(0)?.to_string().contains("step 5000").then_some(()));
}
