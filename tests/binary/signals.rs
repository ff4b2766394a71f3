//! Signals go to real processes that these tests start.

use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command};

use crate::*;

struct Sleeper(Child);

impl Sleeper {
    fn start() -> Self {
        Self(Command::new("sleep").arg("600").spawn().unwrap())
    }

    /// Kills the process, and returns the signal that ended it, which may be an earlier one.
    fn end(&mut self) -> Option<i32> {
        self.0.kill().unwrap();
        self.0.wait().unwrap().signal()
    }
}

impl Drop for Sleeper {
    fn drop(&mut self) {
        self.end();
    }
}

fn put_on_gpu(machine: &mut Machine, processes: [(&Sleeper, u32); 2]) {
    let entries = processes.map(|(sleeper, gib)| {
        format!("{{ pid = {}, memory = '{} MiB' }}", sleeper.0.id(), gib * 1024)
    });
    machine.script(&format!("only.0.processes = [{}]", entries.join(",")));
}

#[test]
fn the_signal_follows_the_process_when_the_list_is_sorted_again() {
    let (mut chosen, mut bystander) = (Sleeper::start(), Sleeper::start());
    let mut machine = node().without_root();
    put_on_gpu(&mut machine, [(&chosen, 9), (&bystander, 5)]);
    let mut screen = machine.screen("", (100, 30));
    screen.wait_for("9.0 GiB");
    screen.press("3");
    screen.wait_for(&format!("Process {}", chosen.0.id()));
    put_on_gpu(&mut machine, [(&chosen, 1), (&bystander, 5)]);
    screen.wait_for("1.0 GiB");
    screen.press("x");
    screen.wait_for(&format!("Send SIGTERM to {}?", chosen.0.id()));
    screen.press("y");

    // In a container, the same keys must reach nobody.
    let on_the_host =
        std::fs::read_link("/proc/self/ns/pid").unwrap().as_os_str() == "pid:[4026531836]";
    screen.wait_for(if on_the_host { "Sent SIGTERM" } else { "its PID is the host's" });
    assert_eq!((chosen.end(), bystander.end()), (Some(if on_the_host { 15 } else { 9 }), Some(9)));
}

#[test]
fn nothing_is_sent_when_read_only_cancelled_pasted_or_under_root() {
    let (mut first, mut second) = (Sleeper::start(), Sleeper::start());
    for (mut machine, arguments, keys, answer) in [
        (node().without_root(), "--read-only", "3x", "xpulse is read-only"),
        (node(), "", "3x", "come from --root"),
        (node().without_root(), "", "3x\rn?", "Change the view"),
        (node().without_root(), "", "3\x1b[200~xy\x1b[201~?", "Change the view"),
    ] {
        put_on_gpu(&mut machine, [(&first, 9), (&second, 5)]);
        let mut screen = machine.screen(arguments, (100, 30));
        screen.wait_for("9.0 GiB");
        screen.press(keys);
        screen.wait_for(answer);
        screen.press("yq");
        screen.wait_for_exit();
    }
    assert_eq!((first.end(), second.end()), (Some(9), Some(9)));
}
