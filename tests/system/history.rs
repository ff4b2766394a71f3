//! History on a disk that is full or read-only, through sqlite3, and its report in a browser.

use std::fs;

use xpulse_testkit::eventually;

use crate::*;

#[test]
fn a_full_or_read_only_disk_is_one_message_and_history_resumes_after() {
    for (options, cure) in [("size=1m", "rm state/filler"), ("ro", "mount -o remount,rw state")] {
        let node = one_job();
        let disk = Namespace::new(
            &node,
            "-m",
            &format!(
                "mkdir state; mount -t tmpfs -o {options} none state; cat /dev/zero >state/filler || true"
            ),
        );
        let agent = node.agent_from(
            disk.enter(&node.command(&format!("agent --listen 127.0.0.1:0 {}", node.state()))),
        );
        agent.daemon.wait_for("Monitoring goes on");
        agent.wait_for("/metrics", "xpulse_power_watts");

        let shell = |line: &str| {
            disk.enter(
                node.program("sh")
                    .args(["-c", &format!("cd {}; {line}", node.scratch("").display())]),
            )
            .output()
            .unwrap()
        };
        assert!(shell(cure).status.success());
        let query =
            "sqlite3 -readonly state/history-gpu-17.db 'SELECT DISTINCT power_w FROM samples_5s'";
        eventually("a sample", || (shell(query).stdout == b"642.1\n").then_some(()));
        assert_eq!(
            agent.daemon.log().matches("history").count(),
            2,
            "once, and in the file's name: {}",
            agent.daemon.log()
        );
    }
}

#[test]
fn the_page_shows_plots_in_chromium_and_markup_stays_text() {
    let (node, bare) = (one_job(), machine().without_root());
    node.add_process(
        4100,
        "<img src=x id=evil></title><script>document.title='owned'</script>",
        "x\0",
    );
    let [recording, page] =
        ["recording", "report.html"].map(|name| node.scratch(name).display().to_string());
    fs::write(&recording, node.text("stream --json -n 8")).unwrap();
    bare.text(&format!("report --replay {recording} --html {page}"));

    let mut chromium = node.program("unshare");
    chromium.args([
        "-n",
        "chromium",
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--dump-dom",
        &format!("file://{page}"),
    ]);
    let dom = output_of(&mut chromium);
    assert_contains(
        &dom,
        &["&lt;img src=x id=evil&gt;", "<title>xpulse: gpu-17</title>", "<td>87%</td>"],
    );
    assert_eq!(
        ["<svg", "<path d=\"M", "<img", "<script"].map(|tag| dom.matches(tag).count()),
        [4, 16, 0, 0]
    );
}
