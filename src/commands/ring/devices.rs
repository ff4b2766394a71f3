//! Gives the ring this node's critical device findings.
//!
//! One member on each node runs `xpulse check` as a child process. No driver stays loaded in a member,
//! and a driver that hangs or crashes cannot affect the heartbeat.

use std::process::{Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use serde_json::Value;
use xpulse_ring::Ring;

use crate::settings::Settings;

/// The minimum time between two checks, however many faults request one.
const MIN_PAUSE: Duration = Duration::from_secs(5);

/// `xpulse check`, on the devices that this run was told to read.
pub(super) fn check_command(settings: &Settings) -> Command {
    let options = &settings.config.collect;
    let mut check = Command::new("/proc/self/exe");
    check.args(["check", "--json"]).stdin(Stdio::null()).stderr(Stdio::null());
    check.args(options.demo.iter().map(|scenario| format!("--demo={scenario}")));
    if options.demo.is_none() {
        check.args(options.drivers.iter().map(|names| format!("--drivers={}", names.join(","))));
    }
    if !options.devices.0.is_empty() {
        check.arg(format!("--devices={}", options.devices.0.join(",")));
    }
    if let Some(root) = options.root.folder() {
        check.arg("--root").arg(root);
    }
    if let Some((own_file, true)) = settings.files.get(1) {
        check.arg("--config").arg(own_file);
    }
    check
}

/// Checks the devices each interval and on request, until the sender of the requests is dropped.
pub(super) fn watch(ring: &Ring, mut check: Command, interval: Duration, requests: &Receiver<()>) {
    let pause = interval.min(MIN_PAUSE);
    loop {
        if ring.speaks_for_node() {
            let report = run_check(&mut check)
                .inspect_err(|error| tracing::warn!("The devices could not be checked: {error}"))
                .ok();
            if let Some(findings) = report.as_ref().and_then(critical_findings) {
                ring.set_device_findings(&findings);
            }
            thread::sleep(pause);
        }
        if requests.recv_timeout((interval - pause).max(pause))
            == Err(RecvTimeoutError::Disconnected)
        {
            return;
        }
    }
}

fn run_check(check: &mut Command) -> std::io::Result<Value> {
    Ok(serde_json::from_slice(&check.output()?.stdout)?)
}

/// Returns `None` if the devices could not be checked, in which case earlier findings stay.
fn critical_findings(report: &Value) -> Option<Vec<String>> {
    let devices = report["devices"].as_array().filter(|_| report["status"] != "unknown")?;
    let label = if report["simulated"] == true { " (simulated)" } else { "" };
    let describe = |reason: &Value| {
        let ids = reason["device_ids"].as_array()?;
        let affected = devices.iter().filter(|device| ids.contains(&device["id"]));
        let indices: Vec<_> = affected.map(|device| device["index"].to_string()).collect();
        // The evidence is left out, as its figures would make every reading a new fault.
        let summary = reason["summary"].as_str()?;
        let code = reason["code"].as_str()?;
        let subject = if indices.is_empty() {
            "node".into()
        } else {
            format!("device {}", indices.join(","))
        };
        Some(format!("{subject}: {summary} [{code}]{label}"))
    };
    let critical = report["reasons"]
        .as_array()?
        .iter()
        .filter(|it| it["severity"] == "critical" && it["caused_by"].is_null());
    Some(critical.filter_map(describe).collect())
}
