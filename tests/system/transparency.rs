//! The cases of the differential test of `run` and `ring run` that need root or outside programs.

#[path = "../binary/transparency/probe.rs"]
mod probe;
#[path = "../binary/transparency/variant.rs"]
mod variant;

use std::fs;

use libc::{SIGCONT, SIGTERM, SIGUSR1, SIGUSR2};
use xpulse_testkit::{eventually, is_alive};

use self::probe::Probe;
use self::variant::*;
use crate::ring::slurm::Slurm;
use crate::*;

#[test]
fn each_signal_of_scancel_arrives_once() {
    // The first signals every descendant of a step, and the second signals its process group.
    for tracker in ["proctrack/linuxproc", "proctrack/pgid"] {
        let slurm = Slurm::tracking_with(tracker);
        let step = [("-s USR1", SIGUSR1), ("", SIGTERM)];
        assert_all_give(vec![(SIGUSR1, 0), (SIGTERM, 0), (SIGCONT, 0)], |variant| {
            signals_under(&slurm, variant, "srun -n1 -J NAME JOB", &step)
        });
        let batch = [("-s USR1 --batch", SIGUSR1), ("-s USR2 --full", SIGUSR2), ("", SIGTERM)];
        assert_all_give(vec![(SIGUSR1, 0), (SIGUSR2, 0), (SIGTERM, 0), (SIGCONT, 0)], |variant| {
            signals_under(&slurm, variant, "sbatch -J NAME -o /dev/null --wrap 'exec JOB'", &batch)
        });
    }
}

/// Submits the job, runs `scancel` with each set of flags, and returns what the job has received.
fn signals_under(
    slurm: &Slurm,
    variant: &Variant,
    submit: &str,
    cancels: &[(&str, i32)],
) -> Vec<(i32, usize)> {
    let probe = Probe::new(variant.machine.scratch("signals"));
    let words = [&variant.prefix[..], &probe.words()].concat().join(" ");
    let name = variant.name.replace(' ', "-");
    let _launcher = slurm.launch(0, &name, &submit.replace("NAME", &name).replace("JOB", &words));
    let job = probe.pid();
    let started = if variant.prefix.is_empty() { job } else { parent_of(job) };
    for &(flags, signal) in cancels {
        output_of(&mut slurm.command(0, &format!("scancel --name {name} {flags}")));
        probe.wait_for(signal);
    }
    probe::ask_to_exit(started);
    eventually("the job to end", || (!is_alive(started.unsigned_abs())).then_some(()));
    eventually("Slurm to notice", || {
        output_of(&mut slurm.command(0, &format!("squeue -h -n {name}"))).is_empty().then_some(())
    });
    probe.received()
}

fn parent_of(pid: i32) -> i32 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status.lines().find_map(|line| line.strip_prefix("PPid:")).unwrap().trim().parse().unwrap()
}

#[test]
fn the_first_process_of_a_container_passes_on_a_signal_from_outside() {
    assert_all_give((vec![(SIGTERM, 0)], Change::Exited(0)), |variant| {
        let probe = Probe::new(variant.machine.scratch("signals"));
        let script = format!("exec unshare -pf --mount-proc $WRAP {}", probe.words().join(" "));
        let mut unshare = variant.start(variant.script(&script));
        probe.pid();
        let first = process_tree(unshare.pid())[1];
        probe::send(first, SIGTERM);
        probe::ask_to_exit(first);
        let change = unshare.wait();
        (probe.received(), change)
    });
}

/// Starts as many processes as the limit allows, and then ends them.
const FILL_LIMIT: &str = "sh -c 'for _ in $(seq 2 $0); do sleep 600 >&- 2>&- & all=\"$all $!\"; done; kill $all; wait; echo ran'";

#[test]
fn the_job_gets_every_process_that_a_low_ulimit_allows() {
    // The limit does not apply to root, and it counts all of a user's processes.
    assert_all_give("ran\n".repeat(3), |variant| {
        let (copy, user) = (copy_for_other_users(&variant.machine), 61000 + variant.name.len());
        let wrap = variant.prefix.join(" ").replace(env!("CARGO_BIN_EXE_xpulse"), &copy);
        let script = format!(
            "for limit in 2 8 40; do setpriv --reuid={user} --regid={user} --clear-groups \
             prlimit --nproc=$limit {wrap} {FILL_LIMIT} $limit; done"
        );
        output_of(&mut variant.script(&script))
    });
}

#[test]
fn the_job_gets_every_process_that_a_small_cgroup_allows() {
    assert_all_give("ran\n".into(), |variant| {
        let script = format!(
            "top=/sys/fs/cgroup/pids; [ -d $top ] || top=/sys/fs/cgroup
             group=$top/xpulse-test-$$; mkdir -p $group/inner; echo 8 >$group/pids.max
             (echo $BASHPID >$group/inner/cgroup.procs; exec $WRAP {FILL_LIMIT} 8)
             xargs -r kill -KILL <$group/inner/cgroup.procs
             until rmdir $group/inner $group; do sleep 0.1; done"
        );
        output_of(&mut variant.script(&script))
    });
}

#[test]
fn run_reports_on_a_job_during_which_the_clock_is_set() {
    for offset in ["-1h", "+1h"] {
        let mut node = one_job();
        let (clock, done) = (node.scratch("clock"), node.scratch("done"));
        fs::write(&clock, "+0").unwrap();
        let mut command = node.command("run --json -i 100ms -- sh -c");
        command.arg(format!("echo pid $$; until [ -e {} ]; do sleep 0.1; done", done.display()));
        command.env("LD_PRELOAD", "/usr/$LIB/faketime/libfaketimeMT.so.1");
        command.env("FAKETIME_TIMESTAMP_FILE", &clock).env("FAKETIME_NO_CACHE", "1");
        command.env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
        let mut run = ring::job::Running::start(&mut command, node.scratch("log"));
        let job = run.printed_pid().as_raw_pid();
        node.script(&format!("only.3.processes = [{{ pid = {job}, memory = 1 }}]"));
        let await_readings = || {
            let before = node.count_calls("PowerUsage 3");
            eventually("readings", || {
                (node.count_calls("PowerUsage 3") > before + 15).then_some(())
            });
        };
        await_readings();
        fs::write(node.scratch("next"), offset).unwrap();
        fs::rename(node.scratch("next"), &clock).unwrap();
        await_readings();
        fs::write(&done, "").unwrap();
        assert_eq!(run.exit_code(), Some(0));

        let log = run.log();
        let report: serde_json::Value =
            serde_json::from_str(log.split_once('\n').unwrap().1).unwrap();
        assert_eq!(each(&report["devices"], "index"), serde_json::json!([3]), "{offset}");
        let seconds = at(&report, "total.device_seconds").as_f64().unwrap();
        assert!((2.0..1800.0).contains(&seconds), "{offset}: {seconds}");
    }
}
