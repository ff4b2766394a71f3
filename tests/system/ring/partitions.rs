//! Packets that nftables drops, and commands that are killed or stopped.

use rustix::process::{Signal, kill_process};
use xpulse_testkit::eventually;

use super::job::*;
use super::network::{Network, address};
use crate::*;

const WORK: &str = "echo pid $$; exec sleep 600";

/// Members are listed by host name, and have all found each other.
fn cluster(nodes: usize, ranks: usize, flags: &str) -> (Vec<Running>, Network, Job) {
    let each = |name: fn(usize, usize) -> String| -> Vec<_> {
        (0..nodes * ranks).map(|rank| name(rank / ranks, rank % ranks)).collect()
    };
    let uids = each(|node, rank| format!("node{node}/{rank}")).join(" ");
    let job = Job::at(&uids, each(|node, rank| format!("node{node}:700{rank}")));
    let network = Network::new(&job.machine, nodes);
    let start =
        |rank| job.launch(rank, &mut network.on(rank / ranks, &job.command(rank, flags, WORK)));
    let members = (0..nodes * ranks).map(start).collect();
    job.await_faults(0..nodes * ranks, nodes * ranks, &[]);
    (members, network, job)
}

#[test]
fn a_cut_link_is_reported_as_a_link_whether_it_drops_or_resets() {
    for verdict in ["drop", "meta l4proto tcp reject with tcp reset"] {
        let (members, network, job) = cluster(4, 1, "");
        network.filter(0, &format!("ip saddr {} {verdict}", address(1)));
        for rank in 0..4 {
            let status =
                eventually("a fault", || job.status(rank).filter(|it| !named(it).is_empty()));
            let mut ends = ["culprit", "informer"].map(|end| status["faults"][0][end].to_string());
            ends.sort();
            assert_eq!(ends.concat(), r#""node0/0""node1/0""#);
            assert_includes(
                &status,
                &serde_json::json!({ "alive": 4, "faults": [{ "kind": "link_down" }] }),
            );
        }
        network.heal(0);
        job.await_faults(0..4, 4, &[]);
        assert!(members.iter().all(|member| !member.log().contains("LOST")));
    }
}

#[test]
fn a_node_without_packets_is_named_once_calls_itself_isolated_and_returns() {
    let (members, network, job) = cluster(3, 2, "");
    network.filter(2, "drop");
    job.await_faults(0..4, 4, &["lost node2"]);
    job.await_faults(4..6, 2, &["isolated node2"]);
    network.heal(2);
    job.await_faults(0..6, 6, &[]);
    for log in members.iter().map(Running::log) {
        assert!(!log.contains("LOST node0") && !log.contains("LOST node1"), "{log}");
    }
}

#[test]
fn a_wrapped_command_that_is_stopped_is_lost_and_one_that_is_killed_has_exited() {
    let (mut members, _network, job) = cluster(2, 2, "--lost-after 2s");
    let command = members[2].printed_pid();
    kill_process(command, Signal::STOP).unwrap();
    job.await_faults(0..4, 3, &["lost node1/0"]);
    members[0].wait_for("first cause: LOST node1/0: its command is stopped");
    kill_process(command, Signal::CONT).unwrap();
    job.await_faults(0..4, 4, &[]);

    kill_process(command, Signal::KILL).unwrap();
    assert_eq!(members[2].exit_code(), Some(137));
    for rank in [0, 1, 3] {
        members[rank].wait_for("first cause: EXITED node1/0: its command was killed by SIGKILL");
    }
}

#[test]
fn terminate_frees_every_rank_of_a_job_whose_command_stays_stopped() {
    let (mut members, _network, _job) =
        cluster(2, 2, "--lost-after 2s --on-fault terminate --terminate-after 1s");
    kill_process(members[1].printed_pid(), Signal::STOP).unwrap();
    for member in &mut members {
        assert_eq!(member.exit_code(), Some(143));
        assert_contains(member.log().rsplit("first cause: ").next().unwrap(), &["LOST node0/1"]);
    }
}
