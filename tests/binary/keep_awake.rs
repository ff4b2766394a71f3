//! What `keep-awake` decides. Its lock is tested against systemd-logind, among the system tests.

use crate::*;

const QUICK: &str = "keep-awake --dry-run --interval 100ms --after 200ms --cooldown 300ms";

#[test]
fn it_logs_each_change_once_and_names_the_device() {
    let machine = machine();
    machine.write("/usr/share/misc/pci.ids", "1002  AMD\n\t73bf  Radeon Test\n");
    let folder = machine.add_radeon("0000:03:00.0", 0);
    let keeper = machine.daemon(QUICK);
    keeper.wait_for("Would block sleep:idle: GPU 0 (Radeon Test) is busy.");
    machine.fill(&folder, "gpu_busy_percent 20");
    machine.fill(&folder, "gpu_busy_percent 19");
    assert_eq!(keeper.wait_for("Would release").lines().count(), 2);
}

#[test]
fn a_devices_threshold_beats_its_vendors_which_beats_the_general_one() {
    let machine = machine();
    machine.add_radeon("0000:03:00.0", 0);
    machine.add_radeon("0000:04:00.0", 1);
    machine.write(
        "/etc/xpulse/config.toml",
        "[keep_awake]\nthreshold = ['04:00.0=35', 'AMD=60']\nwhat = 'idle'",
    );
    machine.daemon(&format!("{QUICK} --threshold 5")).wait_for("Would block idle: GPU 1");
}

#[test]
fn the_network_counts_only_when_asked_and_an_unreadable_load_is_told_of() {
    let machine = machine();
    machine.add_drm("0000:01:00.0", (0x10de, 0x1b80), "nouveau", 0);
    let _traffic = machine
        .advance("/proc/net/dev", |micros| format!("eth0: {} 0 0 0 0 0 0 0 0 0 0 0", micros * 9));
    let (plain, asked) =
        (machine.daemon(QUICK), machine.daemon(&format!("{QUICK} --network-threshold 2MiB")));
    asked.wait_for("The network is busy");
    assert_eq!(plain.wait_for("The load of GPU 0 cannot be read (unsupported)").lines().count(), 1);
}

#[test]
fn wrong_settings_and_a_missing_logind_are_named() {
    let machine = machine();
    for (flag, part) in [
        ("--threshold 120", "'120' is not a percentage"),
        ("--threshold nvida=5", "Did you mean 'nvidia'"),
        ("--threshold 7=5 --dry-run", "unknown device '7'"),
        ("--ema-alpha 0", "0.01 to 1"),
        ("--what sleep:nap", "unknown lock 'nap'"),
        ("--disk-threshold fast", "2MiB"),
    ] {
        assert_contains(&refusal(&machine, &format!("keep-awake {flag}")), &[part]);
    }
    let output = machine.run("keep-awake");
    assert_eq!(output.status.code(), Some(1));
    assert_contains(
        &String::from_utf8_lossy(&output.stderr),
        &["systemd-logind cannot be reached", "--dry-run"],
    );
}
