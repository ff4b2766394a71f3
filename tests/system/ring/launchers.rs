//! Jobs under a real srun and a real torchrun, on two nodes, with no option but the command.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rustix::process::{Pid, Signal, kill_process};

use super::job::*;
use super::network::Network;
use super::slurm::Slurm;
use crate::*;

/// Each rank prints the pids of its member and its command once all four have found each other.
const SRUN: &str = r#"srun -N2 --ntasks-per-node=2 \
    $XPULSE ring run --on-fault terminate --terminate-after 1h -- sh -c '
    until $XPULSE ring status | grep -q "^4 of 4"; do sleep 0.1; done
    echo "rank $SLURM_PROCID: $PPID $$ $XPULSE_RING_SOCKET"; exec sleep 120'"#;

fn rank_of(job: &Running, rank: usize) -> (Pid, Pid, String) {
    let label = format!("rank {rank}: ");
    let log = job.wait_for(&label);
    let words: Vec<_> = log.split_once(&label).unwrap().1.split_whitespace().collect();
    let pid = |word: &str| Pid::from_raw(word.parse().unwrap()).unwrap();
    (pid(words[0]), pid(words[1]), words[2].into())
}

#[test]
fn two_jobs_at_once_under_srun_never_mix_and_survive_the_death_of_rank_0() {
    let slurm = Slurm::start();
    let [mut first, mut second] = ["first", "second"].map(|name| slurm.launch(0, name, SRUN));
    let [of_first, of_second] =
        [&first, &second].map(|job| [0, 1, 2, 3].map(|rank| rank_of(job, rank)));

    kill_process(of_first[0].0, Signal::KILL).unwrap();
    for survivor in ["node0/1", "node1/2", "node1/3"] {
        first.wait_for(&format!("[{survivor}] first cause: LOST node0/0"));
    }
    kill_process(of_first[3].1, Signal::KILL).unwrap();
    assert_ne!(first.exit_code(), Some(0));
    assert_eq!(first.log().matches("ending the command").count(), 2, "{}", first.log());

    let status = slurm.machine.text(&format!("ring status --socket {}", of_second[3].2));
    assert_eq!(status, "4 of 4 members alive, no fault\n");
    output_of(&mut slurm.command(0, "scancel --user root"));
    assert_ne!(second.exit_code(), Some(0));
    assert!(!second.log().contains("first cause"), "{}", second.log());
}

#[test]
fn the_prolog_and_the_health_check_act_on_a_critical_fault_only() {
    let slurm = Slurm::start();
    let (wrapper, folder) = (slurm.machine.scratch("bin/xpulse"), in_repository("deploy/slurm"));
    fs::create_dir_all(wrapper.parent().unwrap()).unwrap();
    for (scenario, is_critical) in
        [("healthy", false), ("pcie-narrow", false), ("no-such-scenario", false), ("lost", true)]
    {
        fs::write(&wrapper, format!("#!/bin/sh\nexec {XPULSE} --demo={scenario} \"$@\"\n"))
            .unwrap();
        fs::set_permissions(&wrapper, fs::Permissions::from_mode(0o755)).unwrap();
        let run = |script: &str| {
            slurm
                .command(1, &folder.join(script).display().to_string())
                .output()
                .unwrap()
                .status
                .success()
        };
        assert_eq!([run("prolog"), run("health-check")], [!is_critical, true], "{scenario}");
        let drained = output_of(&mut slurm.command(0, "sinfo -h -R -o %N,%E"));
        assert_eq!(
            drained.starts_with("node1,xpulse: CRITICAL: GPU 3: lost"),
            is_critical,
            "{drained}"
        );
        assert_eq!(drained.is_empty(), !is_critical);
    }
}

/// Returns all that the agents have printed.
fn torchrun(nodes: usize) -> String {
    let machine = machine();
    let network = Network::new(&machine, nodes);
    let agent = |node| {
        let mut torchrun = machine.program("torchrun");
        let shape = format!("--nnodes={nodes} --node_rank={node} --nproc_per_node={}", 4 / nodes);
        torchrun.args(shape.split(' ')).args(["--master_addr=node0", "--monitor_interval=0.1"]);
        // On Python 3.11, torchrun 1.13 cannot parse its own defaults for these.
        torchrun.args(["--redirects=1", "--tee=1"]);
        torchrun.args(["--no_python", XPULSE, "ring", "run", "--", "/usr/bin/python3"]);
        torchrun.args(["tests/system/ring/train.py", "docs/concepts/ring.md"].map(in_repository));
        torchrun.env("TMPDIR", machine.scratch(""));
        Running::start(
            &mut network.on(node, &torchrun),
            machine.scratch(&format!("agent{node}.log")),
        )
    };
    let mut agents: Vec<_> = (0..nodes).map(agent).collect();
    agents.iter_mut().for_each(|agent| assert_eq!(agent.exit_code(), Some(1)));
    agents.iter().map(Running::log).collect()
}

#[test]
fn every_rank_under_torchrun_names_the_one_that_died_first() {
    for nodes in [1, 2] {
        let (log, uid) = (torchrun(nodes), |rank| format!("node{}/{rank}", rank * nodes / 4));
        for rank in [0, 1, 3] {
            let last = log.rsplit(&format!("[{}] first cause: ", uid(rank))).next().unwrap();
            let cause = format!("EXITED {}: its command exited with status 9", uid(2));
            assert!(last.starts_with(&cause), "{log}");
        }
    }
}
