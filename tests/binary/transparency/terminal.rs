//! Signals from a terminal, and job control in a shell.

use libc::{SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTSTP, SIGWINCH};
use xpulse_testkit::Terminal;

use super::probe::{self, Probe};
use super::variant::*;

const SIZE: (u16, u16) = (200, 50);

fn interactive_shell(variant: &Variant) -> Terminal {
    let mut bash = variant.program("bash");
    bash.args(["--norc", "--noediting", "-i"]).env("PS1", "prompt $? > ").env("HISTFILE", "");
    let mut terminal = Terminal::start(bash, SIZE);
    terminal.wait_for("prompt 0 >");
    terminal
}

/// Waits for a prompt that follows the given text, and returns the status that it shows.
#[track_caller]
fn status_after(terminal: &mut Terminal, text: &str) -> i32 {
    let status = |screen: &str| {
        screen.rsplit_once(text)?.1.split_once("prompt ")?.1.split_once(" >")?.0.parse().ok()
    };
    status(&terminal.wait_until("a prompt", |screen| status(screen).is_some())).unwrap()
}

#[test]
fn each_signal_of_a_terminal_arrives_once() {
    let once = [SIGHUP, SIGINT, SIGQUIT, SIGCONT, SIGTSTP, SIGWINCH].map(|signal| (signal, 0));
    assert_all_give(once.to_vec(), |variant| {
        let probe = Probe::new(variant.machine.scratch("signals"));
        let mut terminal = Terminal::start(variant.command(&probe.words()), SIZE);
        probe.pid();
        for (key, signal) in [("\x03", SIGINT), ("\x1c", SIGQUIT), ("\x1a", SIGTSTP)] {
            terminal.press(key);
            probe.wait_for(signal);
        }
        terminal.resize((80, 24));
        probe.wait_for(SIGWINCH);
        // This sends SIGHUP and SIGCONT, to the session's leader alone.
        terminal.hang_up();
        probe.wait_for(SIGCONT);
        probe::ask_to_exit(terminal.pid().cast_signed());
        assert_eq!(terminal.wait_for_exit().code(), Some(0));
        probe.received()
    });
}

#[test]
fn ctrl_c_ends_a_scripts_loop() {
    // The second job does not wait, so that a loop which goes on fails the test at once.
    let script = "for seconds in 600 0; do
        $WRAP bash -c \"echo job $seconds; read -t $seconds\"; done; exit 0";
    assert_all_give(Change::Killed(SIGINT), |variant| {
        let mut terminal = Terminal::start(variant.script(script), SIZE);
        terminal.wait_for("job 600");
        terminal.press("\x03");
        terminal.wait_for_exit().into()
    });
}

#[test]
fn a_shell_suspends_and_resumes_the_job() {
    let job = "sh -c 'echo one$((1)); kill -TSTP $$; echo two$((2)); read a; echo $a$((3)); read a; exit 7'";
    assert_all_give([128 + SIGTSTP, 128 + SIGTSTP, 7], |variant| {
        let mut terminal = interactive_shell(variant);
        terminal.press(&format!("$WRAP {job}\n"));
        let stopped_itself = status_after(&mut terminal, "one1");
        terminal.press("fg\nthree\n");
        terminal.wait_for("three3");
        terminal.press("\x1a");
        let suspended = status_after(&mut terminal, "three3");
        terminal.press("echo four$((4)); fg\nlast\n");
        [stopped_itself, suspended, status_after(&mut terminal, "four4")]
    });
}

#[test]
fn a_job_that_makes_its_own_process_group_keeps_the_terminal() {
    let job = "timeout 600 sh -c 'read a; echo $a$((1)); exec sleep 600'";
    assert_all_give(128 + SIGINT, |variant| {
        let mut terminal = interactive_shell(variant);
        terminal.press(&format!("$WRAP {job}\none\n"));
        terminal.wait_for("one1");
        terminal.press("\x03");
        status_after(&mut terminal, "one1")
    });
}
