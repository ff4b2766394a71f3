//! The three ways to start a job, and the comparison between them. The system tests use this too.
#![allow(dead_code)]

use std::fmt::Debug;
use std::fs::{self, File};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus, Stdio};
use std::thread;

use rustix::process::{Pid, Signal, WaitOptions, kill_process_group, waitpid};
use xpulse_testkit::{children, eventually};

use crate::support::{Machine, machine};

const XPULSE: &str = env!("CARGO_BIN_EXE_xpulse");

pub(crate) struct Variant {
    pub(crate) name: &'static str,
    pub(crate) machine: Machine,
    /// The words that stand before the job's own. The bare variant has none.
    pub(crate) prefix: Vec<String>,
}

/// Runs `observe` on each variant, and checks that it returns `expected` for all of them.
#[track_caller]
pub(crate) fn assert_all_give<T: PartialEq + Debug + Send>(
    expected: T,
    observe: impl Fn(&Variant) -> T + Sync,
) {
    assert_eq!(same_for_all(observe), expected);
}

/// Runs `observe` on each variant, and returns the result on which they must all agree.
#[track_caller]
pub(crate) fn same_for_all<T: PartialEq + Debug + Send>(
    observe: impl Fn(&Variant) -> T + Sync,
) -> T {
    let observe = &observe;
    let [bare, run, ring_run] = thread::scope(|scope| {
        let start = |name: &'static str| {
            let thread = thread::Builder::new().name(name.into());
            thread.spawn_scoped(scope, move || observe(&Variant::new(name))).unwrap()
        };
        ["bare", "run", "ring run"].map(start).map(|thread| thread.join().unwrap())
    });
    assert_eq!(run, bare, "run (left) differs from the bare job (right)");
    assert_eq!(ring_run, bare, "ring run (left) differs from the bare job (right)");
    bare
}

impl Variant {
    fn new(name: &'static str) -> Self {
        let machine = machine();
        let (root, members) = (machine.path(""), machine.scratch("members"));
        fs::write(&members, format!("only {}\n", crate::ring::job::free_addresses(1)[0])).unwrap();
        let xpulse = format!("{XPULSE} --root {} {name}", root.display());
        let prefix = match name {
            "bare" => String::new(),
            "run" => format!("{xpulse} --"),
            _ => format!("{xpulse} --members {} --self only --", members.display()),
        };
        Self { name, machine, prefix: prefix.split_whitespace().map(Into::into).collect() }
    }

    /// The command that runs a job in this variant.
    pub(crate) fn command(&self, job: &[impl AsRef<str>]) -> Command {
        let mut words = self.prefix.iter().map(String::as_str).chain(job.iter().map(AsRef::as_ref));
        let mut command = self.program(words.next().unwrap());
        command.args(words);
        command
    }

    /// A shell script in which `$WRAP job` runs a job in this variant.
    pub(crate) fn script(&self, script: &str) -> Command {
        let mut command = self.program("bash");
        command.args(["-c", script]);
        command
    }

    pub(crate) fn program(&self, program: &str) -> Command {
        let (mut command, folder) = (self.machine.program(program), self.machine.scratch(""));
        command.env("WRAP", self.prefix.join(" ")).env("TMPDIR", &folder).current_dir(folder);
        reset_signals(&mut command);
        command
    }

    /// Starts a command in a process group of its own, as a shell does.
    pub(crate) fn start(&self, mut command: Command) -> Started {
        let log = File::options().create(true).append(true).open(self.machine.scratch("stderr"));
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log.unwrap()).process_group(0);
        let pid = command.spawn().map(|child| Pid::from_child(&child)).unwrap();
        Started { pid, has_ended: false }
    }
}

/// Tests that run under `nohup` or in a script's background would pass on that signals are ignored.
#[allow(unsafe_code)]
fn reset_signals(command: &mut Command) {
    let reset = || {
        for signal in 1..=libc::SIGSYS {
            // SAFETY: this sets no handler.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        Ok(())
    };
    // SAFETY: `signal` is safe to call between fork and exec.
    unsafe { command.pre_exec(reset) };
}

/// What a parent learns from `waitpid`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Change {
    Exited(i32),
    Killed(i32),
    Stopped(i32),
}

impl From<ExitStatus> for Change {
    fn from(status: ExitStatus) -> Self {
        let ended = status.code().map(Self::Exited).or(status.signal().map(Self::Killed));
        ended.or(status.stopped_signal().map(Self::Stopped)).unwrap()
    }
}

/// The process that the test started. Dropping it kills its process group.
pub(crate) struct Started {
    pid: Pid,
    has_ended: bool,
}

impl Started {
    pub(crate) fn pid(&self) -> i32 {
        self.pid.as_raw_pid()
    }

    #[track_caller]
    pub(crate) fn wait(&mut self) -> Change {
        let (_, status) = eventually("the command to end or stop", || {
            waitpid(Some(self.pid), WaitOptions::NOHANG | WaitOptions::UNTRACED).unwrap()
        });
        self.has_ended = !status.stopped();
        ExitStatus::from_raw(status.as_raw()).into()
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        if !self.has_ended {
            _ = kill_process_group(self.pid, Signal::KILL);
            _ = waitpid(Some(self.pid), WaitOptions::empty());
        }
    }
}

/// A process and all its descendants, with each parent before its children.
pub(crate) fn process_tree(root: i32) -> Vec<i32> {
    let descendants = children(root.unsigned_abs()).into_iter();
    [root].into_iter().chain(descendants.flat_map(|it| process_tree(it.cast_signed()))).collect()
}

pub(crate) fn is_stopped(pid: i32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(|it| it.contains("State:\tT"))
}
