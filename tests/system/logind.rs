//! `keep-awake` against systemd-logind, on a bus in a mount namespace of the test's own.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;
use xpulse_testkit::{Daemon, eventually};

use crate::*;

struct System {
    machine: Machine,
    card: String,
    bus: Daemon,
}

impl System {
    fn start() -> Self {
        let machine = machine();
        let card = machine.add_radeon("0000:03:00.0", 0);
        let mut bus = Command::new("unshare");
        bus.args(["-m", "sh", "-ec"]).arg(
            "mount -t tmpfs tmpfs /run
             mkdir -p /run/dbus /run/systemd/seats /run/systemd/users /run/systemd/sessions /run/systemd/inhibit
             exec dbus-daemon --system --nofork --nopidfile --print-address=2",
        );
        let bus = Daemon::start(bus, machine.scratch("bus.log"));
        bus.wait_for("unix:path");
        Self { machine, card, bus }
    }

    fn inside(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["-m", "-t", &self.bus.pid().to_string()]).arg(program);
        command
    }

    fn logind(&self) -> Daemon {
        let logind = Daemon::start(
            self.inside("/lib/systemd/systemd-logind"),
            self.machine.scratch("logind.log"),
        );
        eventually("logind", || self.locks());
        logind
    }

    fn keeper(&self) -> Daemon {
        let mut command = self.inside(env!("CARGO_BIN_EXE_xpulse"));
        command
            .args("keep-awake --interval 100ms --after 200ms --cooldown 1s --root".split(' '))
            .arg(self.machine.path("/"));
        Daemon::start(command, self.machine.scratch("xpulse.log"))
    }

    fn locks(&self) -> Option<String> {
        let output = self.inside("systemd-inhibit").arg("--list").output().unwrap();
        output.status.success().then(|| String::from_utf8(output.stdout).unwrap())
    }

    #[track_caller]
    fn await_locks(&self, count: usize) -> String {
        eventually("the locks", || {
            self.locks().filter(|list| list.matches("is busy").count() == count)
        })
    }
}

#[test]
fn the_lock_appears_under_load_and_goes_after_the_cooldown() {
    let system = System::start();
    let (_logind, keeper) = (system.logind(), system.keeper());
    assert_contains(&system.await_locks(1), &["xpulse", "sleep:idle", "GPU 0 (Radeon", "block"]);
    system.machine.fill(&system.card, "gpu_busy_percent 0");
    system.await_locks(0);
    assert_eq!(keeper.wait_for("Released").lines().count(), 2);
}

#[test]
fn the_lock_outlives_logind_but_not_xpulse() {
    let system = System::start();
    let (logind, keeper) = (system.logind(), system.keeper());
    system.await_locks(1);
    drop(logind);
    keeper.wait_for("keeps trying");
    let logind = system.logind();
    system.await_locks(1);

    drop(logind);
    output_of(system.inside("sh").args(["-c", "rm /run/systemd/inhibit/*"]));
    let _logind = system.logind();
    system.await_locks(1);
    keeper.signal(Signal::KILL);
    system.await_locks(0);
}

#[test]
fn a_user_who_may_not_take_the_lock_is_told_the_cure() {
    let system = System::start();
    let (_logind, binary) = (system.logind(), system.machine.scratch("xpulse"));
    fs::copy(env!("CARGO_BIN_EXE_xpulse"), &binary).unwrap();
    fs::set_permissions(system.machine.scratch(""), fs::Permissions::from_mode(0o755)).unwrap();
    let mut command = system.inside("setpriv");
    let output = command
        .args(["--reuid=65534", "--regid=65534", "--clear-groups"])
        .arg(binary)
        .arg("keep-awake")
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert_contains(
        &String::from_utf8_lossy(&output.stderr),
        &["does not let this user", "inhibit-block-sleep", "polkit"],
    );
}

#[test]
fn systemd_accepts_the_unit() {
    let machine = machine();
    let mut verify = machine.program("systemd-analyze");
    verify.env("XDG_RUNTIME_DIR", machine.scratch("")).args(["--user", "verify"]);
    let output =
        verify.arg(in_repository("deploy/systemd/xpulse-keep-awake.service")).output().unwrap();
    let complaints = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && !complaints.contains("xpulse"), "{complaints}");
}
