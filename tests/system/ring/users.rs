//! A ring on loopback, with members of two users.

use std::fs;

use super::job::*;
use crate::*;

/// Rank 0 is root's, and works until it is ended. Rank 1 is another user's, and fails at once.
fn start_both(job: &Job, flags: &str) -> (Running, Running) {
    let own = job.start(0, &format!("--on-fault terminate {flags}"), "exec sleep 600");
    job.await_faults([0], 1, &[]);
    let mut other = job.machine.program("setpriv");
    other.args(AS_NOBODY).arg(copy_for_other_users(&job.machine));
    other.args(job.command(1, flags, "exit 3").get_args());
    (own, job.launch(1, &mut other))
}

#[test]
fn another_user_cannot_join_a_ring_that_has_no_key() {
    let job = Job::on_loopback("a/0 a/1");
    let (own, mut other) = start_both(&job, "--join-within 1h");
    assert_eq!(other.exit_code(), Some(3));
    job.await_faults([0], 1, &[]);
    assert!(!own.wait_for("belongs to another user").contains("first cause"));
}

#[test]
fn another_user_who_has_the_key_can_join() {
    let job = Job::on_loopback("a/0 a/1");
    let key = job.machine.scratch("key");
    fs::write(&key, "a key that both users can read").unwrap();
    let (own, _other) = start_both(&job, &format!("--join-within 1h --key-file {}", key.display()));
    own.wait_for("first cause: EXITED a/1");
}
