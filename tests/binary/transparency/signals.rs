//! Signals from other processes, and what the job's parent sees of them.

use std::fs;

use libc::{SIGCHLD, SIGCONT, SIGKILL, SIGSTOP, SIGTERM, SIGTSTP, SIGTTIN, SIGTTOU, SIGUSR1};
use xpulse_testkit::{children, eventually, in_parallel, is_alive};

use super::probe::{self, Probe};
use super::variant::*;

const JOB_CONTROL: [i32; 4] = [SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT];

/// The C library keeps the numbers between the ordinary and the real-time signals for itself.
fn catchable() -> impl Iterator<Item = i32> {
    let all = (1..=libc::SIGSYS).chain(libc::SIGRTMIN()..=libc::SIGRTMAX());
    all.filter(|signal| ![SIGKILL, SIGSTOP].contains(signal))
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    /// To the process that was started, as `kill` and `docker stop` do.
    Process,
    /// The same, with `sigqueue` and a value.
    Queued,
    /// As `killpg`, a shell and torchrun do.
    Group,
    /// To each process in turn, as systemd does with a cgroup.
    ParentsFirst,
    ChildrenFirst,
    /// To the job's own process, as someone does who found it in `ps`.
    Job,
}

impl Way {
    fn send(self, started: i32, job: i32, signal: i32) {
        let targets = match self {
            Self::Queued => return probe::send_with_value(started, signal, 7),
            Self::Process => vec![started],
            Self::Group => vec![-started],
            Self::ParentsFirst => process_tree(started),
            Self::ChildrenFirst => process_tree(started).into_iter().rev().collect(),
            Self::Job => vec![job],
        };
        targets.into_iter().for_each(|target| probe::send(target, signal));
    }
}

/// Starts a job that leaves every signal its default action. Returns the job's own pid too.
fn start_sleeper(variant: &Variant) -> (Started, i32) {
    let file = variant.machine.scratch("pid");
    _ = fs::remove_file(&file);
    let script = "ulimit -c 0; echo $$ >pid; exec sleep 600";
    let started = variant.start(variant.command(&["sh", "-c", script]));
    let job = eventually("the job", || fs::read_to_string(&file).ok()?.trim().parse().ok());
    eventually("sleep", || {
        fs::read_to_string(format!("/proc/{job}/comm")).ok().filter(|name| name == "sleep\n")
    });
    (started, job)
}

#[test]
fn every_signal_arrives_once_however_it_is_sent() {
    use Way::*;
    in_parallel([Process, Queued, Group, ParentsFirst, ChildrenFirst, Job], |way| {
        let once = catchable().map(|signal| (signal, if way == Queued { 7 } else { 0 }));
        assert_all_give((way, once.collect(), Change::Exited(0)), |variant| {
            let probe = Probe::new(variant.machine.scratch("signals"));
            let mut started = variant.start(variant.command(&probe.words()));
            let job = probe.pid();
            for signal in catchable().filter(|it| !JOB_CONTROL.contains(it)) {
                way.send(started.pid(), job, signal);
            }
            // The kernel discards a pending stop on SIGCONT, so these go one at a time.
            for signal in JOB_CONTROL {
                way.send(started.pid(), job, signal);
                probe.wait_for(signal);
            }
            probe::ask_to_exit(started.pid());
            let change = started.wait();
            (way, probe.received(), change)
        });
    });
}

/// A second copy would interrupt a job that saves a checkpoint when it gets the first.
#[test]
fn a_request_to_end_that_is_sent_to_the_group_is_not_repeated() {
    let requests = [libc::SIGHUP, libc::SIGINT, SIGUSR1, SIGTERM];
    assert_all_give(requests.to_vec(), |variant| {
        let probe = Probe::new(variant.machine.scratch("signals"));
        let started = variant.start(variant.command(&probe.words()));
        probe.pid();
        for signal in requests {
            probe::send(-started.pid(), signal);
            probe.wait_for(signal);
        }
        // Signals are forwarded in order, so any second copy arrives before this one.
        probe::send(started.pid(), libc::SIGALRM);
        probe.wait_for(libc::SIGALRM);
        let received = probe.received().into_iter().map(|(signal, _)| signal);
        received.filter(|&signal| signal != libc::SIGALRM).collect::<Vec<_>>()
    });
}

#[test]
fn the_parent_sees_death_by_each_fatal_signal() {
    let harmless = [SIGCHLD, libc::SIGURG, libc::SIGWINCH];
    let is_fatal = |signal: &i32| !harmless.contains(signal) && !JOB_CONTROL.contains(signal);
    let fatal: Vec<_> = catchable().filter(is_fatal).chain([SIGKILL]).collect();
    // How a signal is sent makes no difference to a death, so the ways take turns.
    let ways = [Way::Group, Way::Process, Way::Job, Way::ParentsFirst].into_iter().cycle();
    let cases: Vec<_> = fatal.into_iter().zip(ways).collect();
    in_parallel(cases.chunks(16), |cases| {
        assert_all_give(cases.iter().map(|case| Change::Killed(case.0)).collect(), |variant| {
            let kill = |&(signal, way): &(i32, Way)| {
                let (mut started, job) = start_sleeper(variant);
                way.send(started.pid(), job, signal);
                started.wait()
            };
            cases.iter().map(kill).collect::<Vec<_>>()
        });
    });
}

#[test]
fn sigkill_leaves_no_process_behind() {
    assert_all_give(Change::Killed(SIGKILL), |variant| {
        let (mut started, _) = start_sleeper(variant);
        let all = process_tree(started.pid());
        probe::send(started.pid(), SIGKILL);
        eventually("all to end", || all.iter().all(|it| !is_alive(*it as u32)).then_some(()));
        started.wait()
    });
}

#[test]
fn the_job_and_its_parent_agree_on_stopping_and_continuing() {
    use Way::*;
    let cases = [
        (SIGTSTP, Process, Process),
        (SIGTSTP, Group, Group),
        (SIGTTIN, Job, Group),
        (SIGTTOU, ParentsFirst, ChildrenFirst),
        (SIGTSTP, Group, Job),
        (SIGSTOP, Process, Process),
        (SIGSTOP, Group, Process),
        (SIGSTOP, Job, Job),
        (SIGSTOP, ChildrenFirst, ParentsFirst),
    ];
    let expected = cases.map(|case| (case, Change::Stopped(case.0), Change::Killed(SIGTERM)));
    assert_all_give(expected, |variant| {
        cases.map(|case @ (signal, stop, resume)| {
            let (mut started, job) = start_sleeper(variant);
            stop.send(started.pid(), job, signal);
            let stopped = started.wait();
            eventually(&format!("the job to stop in {case:?}"), || is_stopped(job).then_some(()));
            resume.send(started.pid(), job, SIGCONT);
            eventually(&format!("the job to continue in {case:?}"), || {
                (!is_stopped(job) && !is_stopped(started.pid())).then_some(())
            });
            probe::send(started.pid(), SIGTERM);
            (case, stopped, started.wait())
        })
    });
}

#[test]
fn a_job_in_a_session_of_its_own_still_gets_the_signals_of_its_callers_group() {
    assert_all_give(vec![(SIGUSR1, 0)], |variant| {
        let probe = Probe::new(variant.machine.scratch("signals"));
        // The bare job leads its group, so `setsid` would fork, and it has nothing to leave anyway.
        let setsid = (!variant.prefix.is_empty()).then(|| "setsid".into());
        let words: Vec<_> = setsid.into_iter().chain(probe.words()).collect();
        let mut started = variant.start(variant.command(&words));
        probe.pid();
        probe::send(-started.pid(), SIGUSR1);
        probe::ask_to_exit(started.pid());
        assert_eq!(started.wait(), Change::Exited(0));
        probe.received()
    });
}

#[test]
fn a_signal_from_the_job_to_its_parent_reaches_the_caller() {
    for rest in ["", "timeout 60 sh -c \"until [ -e got ]; do sleep 0.02; done\""] {
        let script = format!(
            "trap 'echo got it; touch got' USR1
             $WRAP sh -c 'kill -USR1 $PPID; {rest}' &
             for _ in {{1..3000}}; do [ -e got ] && break; sleep 0.02; done
             wait $!; echo status $?"
        );
        assert_all_give("got it\nstatus 0\n".into(), |variant| {
            String::from_utf8(variant.script(&script).output().unwrap().stdout).unwrap()
        });
    }
}

#[test]
fn a_crash_of_the_monitoring_does_not_reach_the_job() {
    assert_all_give((vec![(SIGUSR1, 0), (SIGTERM, 0)], Change::Exited(0)), |variant| {
        let probe = Probe::new(variant.machine.scratch("signals"));
        let mut started = variant.start(variant.command(&probe.words()));
        let (job, wrapper) = (probe.pid().unsigned_abs(), started.pid().unsigned_abs());
        let monitor = || children(wrapper).into_iter().find(|&child| child != job);
        if !variant.prefix.is_empty() {
            let first = monitor().unwrap();
            probe::send(first.cast_signed(), SIGKILL);
            eventually("a new monitor", || monitor().filter(|&it| it != first));
        }
        probe::send(-started.pid(), SIGUSR1);
        probe::send(started.pid(), SIGTERM);
        probe::ask_to_exit(started.pid());
        let change = started.wait();
        (probe.received(), change)
    });
}
