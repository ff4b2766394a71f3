//! What the job starts with, and that nothing in xpulse keeps it from starting.

use super::variant::*;
use crate::*;

/// The script's standard output.
fn printed(variant: &Variant, script: &str) -> String {
    String::from_utf8(variant.script(script).output().unwrap().stdout).unwrap()
}

#[test]
fn the_job_inherits_what_it_would_on_its_own() {
    let script = "for setup in : 'trap \"\" HUP INT PIPE CHLD' 'exec <&- 7</dev/null'; do (
        eval \"$setup\"
        $WRAP grep -E '^(Sig(Blk|Ign)|Umask)' /proc/self/status
        $WRAP ls /proc/self/fd
        $WRAP cat /proc/self/limits
    ) done";
    let inherited = same_for_all(|variant| printed(variant, script));
    assert_contains(&inherited, &["11003\n", "\n7\n", "Max processes"]);
}

#[test]
fn the_job_is_found_and_started_as_a_shell_would() {
    let script = "echo 'echo no first line: $1' >plain; chmod +x plain
        for job in './plain word' ./missing missing /dev/null / false; do $WRAP $job; echo $?; done
        $WRAP sh -c 'kill -TERM $$'; echo $?";
    let expected = "no first line: word\n0\n127\n127\n126\n126\n1\n143\n";
    assert_all_give(expected.into(), |variant| printed(variant, script));
}

#[test]
fn the_job_runs_under_low_limits() {
    let limits = ["-u 2", "-u 8", "-n 4", "-n 6", "-n 8", "-n 12", "-s 64", "-f 0", "-v 120000"];
    assert_all_give(limits.map(|limit| (limit, "ran\n".into(), Change::Exited(0))), |variant| {
        limits.map(|limit| {
            let script = format!("ulimit {limit}; exec $WRAP echo ran");
            let output = variant.script(&script).output().unwrap();
            (limit, String::from_utf8(output.stdout).unwrap(), Change::from(output.status))
        })
    });
}

#[test]
fn the_job_runs_whatever_is_wrong_with_xpulses_files() {
    let script = "mkdir -p $HOME/.config/xpulse; cd $HOME/.config/xpulse
        job() { $WRAP sh -c 'exit 7'; echo $?; }
        echo 'no_such_key = 1' >config.toml; job
        echo '[[' >config.toml; job
        rm config.toml; mkdir config.toml; job
        rmdir config.toml; TMPDIR=/no/such/folder job
        job 2>/dev/full
        (ulimit -f 0 -u 8; job 2>log)";
    assert_all_give("7\n".repeat(6), |variant| printed(variant, script));
}

#[test]
fn run_names_a_bad_setting_and_still_reports() {
    let machine = machine();
    machine.write("/etc/xpulse/config.toml", "no_such_key = 1");
    let output = machine.run("run --html /no/such/folder/page.html -- false");
    assert_eq!(output.status.code(), Some(1));
    assert_contains(
        &String::from_utf8_lossy(&output.stderr),
        &["no_such_key", "/no/such/folder/page.html", "false, which exited with status 1"],
    );
}
