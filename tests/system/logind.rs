//! `keep-awake` against systemd-logind and GNOME, on buses in a mount namespace of the test's own.

use std::ffi::OsStr;

use rustix::process::Signal;
use xpulse_testkit::{Daemon, eventually};

use crate::*;

const SESSION_BUS: &str = "unix:path=/run/session-bus";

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
        command.env("DBUS_SESSION_BUS_ADDRESS", SESSION_BUS);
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

    fn session_bus(&self) -> Daemon {
        let mut bus = self.inside("dbus-daemon");
        bus.args(["--session", "--nofork", "--print-address=2", "--address", SESSION_BUS]);
        let bus = Daemon::start(bus, self.machine.scratch("session-bus.log"));
        bus.wait_for("unix:path");
        bus
    }

    /// GNOME's session manager, with no shell and no display.
    fn gnome(&self) -> Daemon {
        let folder = self.machine.path("/gnome");
        let session = "[GNOME Session]\nName=Test\nRequiredComponents=\n";
        self.machine.write("/gnome/gnome-session/sessions/test.session", session);
        let mut gnome = self.inside("/usr/libexec/gnome-session-binary");
        gnome.args(["--builtin", "--disable-acceleration-check", "--session=test", "--autostart"]);
        gnome.arg(&folder).env("HOME", &folder).env("XDG_CONFIG_DIRS", &folder);
        Daemon::start(gnome, self.machine.scratch("gnome.log"))
    }

    /// Asks what GNOME's power manager asks before it suspends an idle machine.
    #[track_caller]
    fn await_gnome(&self, is_inhibited: bool) {
        let mut ask = self.inside("busctl");
        let (name, path) = ("org.gnome.SessionManager", "/org/gnome/SessionManager");
        ask.args(["--user", "call", name, path, name, "IsInhibited", "u", "4"]);
        let answer = format!("b {is_inhibited}\n");
        eventually(&answer, || (ask.output().unwrap().stdout == answer.as_bytes()).then_some(()));
    }

    fn keeper(&self) -> Daemon {
        self.start_keeper(self.inside(env!("CARGO_BIN_EXE_xpulse")))
    }

    fn start_keeper(&self, mut command: Command) -> Daemon {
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
    let (_logind, binary) = (system.logind(), copy_for_other_users(&system.machine));
    let output =
        system.inside("setpriv").args(AS_NOBODY).args([&binary, "keep-awake"]).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert_contains(
        &String::from_utf8_lossy(&output.stderr),
        &["does not let this user", "inhibit-block-sleep", "polkit"],
    );
}

#[test]
fn the_desktop_is_asked_too_even_if_it_starts_later_or_restarts() {
    let system = System::start();
    let (_logind, _bus, keeper) = (system.logind(), system.session_bus(), system.keeper());
    system.await_locks(1);
    let gnome = system.gnome();
    system.await_gnome(true);
    drop(gnome);
    let _gnome = system.gnome();
    system.await_gnome(true);

    system.machine.fill(&system.card, "gpu_busy_percent 0");
    system.await_gnome(false);
    system.machine.fill(&system.card, "gpu_busy_percent 90");
    system.await_gnome(true);
    keeper.signal(Signal::KILL);
    system.await_gnome(false);
}

#[test]
fn a_user_without_a_desktop_is_warned_that_the_lock_does_not_bind_their_own_programs() {
    let system = System::start();
    system.machine.write("/rules/all.rules", "polkit.addRule(function() { return 'yes'; });");
    let mut mount = system.inside("mount");
    output_of(mount.arg("--bind").arg(system.machine.path("/rules")).arg("/etc/polkit-1/rules.d"));
    let mut polkit = system.inside("sh");
    polkit.args(["-c", "exec /usr/lib/polkit-1/polkitd >&2"]);
    let polkit = Daemon::start(polkit, system.machine.scratch("polkit.log"));
    polkit.wait_for("Acquired the name");
    let (_logind, mut command) = (system.logind(), system.inside("setpriv"));
    command.args(AS_NOBODY).arg(copy_for_other_users(&system.machine));
    assert_contains(&system.start_keeper(command).wait_for("before systemd 257"), &["Blocking"]);
}

#[test]
fn systemd_accepts_the_units() {
    let machine = machine();
    for (manager, folder) in [("--user", "deploy/systemd"), ("--system", "deploy/systemd/system")] {
        let mut verify = machine.program("systemd-analyze");
        verify.env("XDG_RUNTIME_DIR", machine.scratch("")).args([manager, "verify"]);
        let unit = in_repository(folder).join("xpulse-keep-awake.service");
        let output = verify.arg(unit).output().unwrap();
        let complaints = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && !complaints.contains("xpulse"), "{complaints}");
    }
}
