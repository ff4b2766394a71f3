//! Runs the files in `tests/scenarios` through the real drivers.

use std::collections::BTreeMap;
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;

use serde::Deserialize;
use serde_json::Value;
use xpulse_testkit::Stream;

use crate::*;

pub(crate) const FAULTS: &str = include_str!("../scenarios/faults.toml");
pub(crate) const LOOK_ALIKES: &str = include_str!("../scenarios/look-alikes.toml");

/// At 200 ms each, more than any finding or debounce waits for under this configuration.
const LONG_ENOUGH: usize = 22;
const CONFIGURATION: &str = "interval = '200ms'\ntiers = { normal = '400ms', slow = '1s' }\nfindings = { sustained = '3s', stuck = '2s', idle = '3s' }";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Scenario {
    /// radeon, arc, gaudi or ascend. Left out, four NVIDIA GPUs that run one job.
    machine: Option<String>,
    /// Laid over the stand-in library's scenario.
    script: toml::Table,
    /// A path, a space and its text on each line. A relative path is in the card's folder.
    files: String,
    /// Lines for the kernel's log.
    log: String,
    gpu_metrics: Option<Table>,
    /// Later steps, each after the one before it has run for its `snapshots`.
    then: Vec<Scenario>,
    snapshots: Option<usize>,
    /// The code of the first finding, and a part of its evidence.
    first: Option<String>,
    says: String,
}

#[derive(Deserialize)]
struct Table {
    size: u8,
    version: [u8; 2],
    bytes: BTreeMap<String, u8>,
}

/// A line with no header of its own is the kernel's, from this moment.
pub(crate) fn log(machine: &Machine, lines: &str) {
    let record = |line: &str| match line.split_once(",-;") {
        Some(_) => format!("{line}\n"),
        None => format!("4,1,100000000,-;{line}\n"),
    };
    let mut file = OpenOptions::new().append(true).open(machine.path("/dev/kmsg")).unwrap();
    file.write_all(lines.lines().map(record).collect::<String>().as_bytes()).unwrap();
}

impl Scenario {
    fn build(&self) -> (Machine, String) {
        let mut machine = match self.machine.as_deref() {
            None => one_job(),
            Some("gaudi") => machine().with_gaudi(2),
            Some("ascend") => machine().with_ascend(),
            _ => machine(),
        };
        let card = match self.machine.as_deref() {
            Some("radeon") => machine.add_radeon("0000:03:00.0", 0),
            Some("arc") => machine.add_drm("0000:03:00.0", (0x8086, 0xe20b), "xe", 0),
            Some("gaudi") => {
                machine.fill(
                    "/sys/devices/pci0000:00",
                    "0000:10:00.0/current_link_width 16\n0000:11:00.0/current_link_width 16",
                );
                machine.script("gpu.current_clocks_throttle_reasons = 0");
                machine.hold_gaudi(4100, 0, "accel0");
                machine.hold_gaudi(4100, 1, "accel1");
                String::new()
            }
            _ => String::new(),
        };
        machine.fill("", "dev/kmsg\nproc/uptime 100.0 100.0");
        (machine, card)
    }

    fn apply(&self, machine: &mut Machine, card: &str) {
        log(machine, &self.log);
        if !self.script.is_empty() {
            machine.script(&self.script.to_string());
        }
        for line in self.files.lines() {
            machine.fill(if line.starts_with('/') { "" } else { card }, line);
        }
        if let Some(Table { size, version, bytes }) = &self.gpu_metrics {
            let mut table =
                [vec![*size, 0], version.to_vec(), vec![0; usize::from(*size) - 4]].concat();
            bytes.iter().for_each(|(at, &byte)| table[at.parse::<usize>().unwrap()] = byte);
            machine.write(&format!("{card}/gpu_metrics"), table);
        }
    }

    fn run(&self) {
        let (mut machine, card) = self.build();
        self.apply(&mut machine, &card);
        let file = machine.scratch("config.toml");
        fs::write(&file, CONFIGURATION).unwrap();
        let mut stream =
            Stream::start(machine.command(&format!("stream --json --config {}", file.display())));
        let mut step = self;
        for next in &self.then {
            stream.skip(step.snapshots.unwrap_or(LONG_ENOUGH));
            assert_quiet(&stream);
            next.apply(&mut machine, &card);
            step = next;
        }
        let Some(code) = &self.first else {
            let last = stream.skip(LONG_ENOUGH);
            assert_eq!(at(&last, "accelerators.0.health.status"), "ok");
            return assert_quiet(&stream);
        };
        let is_right =
            |it: &Value| it["code"] == **code && it["evidence"].to_string().contains(&self.says);
        stream
            .until(code, |snapshot| snapshot["findings"].as_array().unwrap().iter().any(is_right));
        let findings = &stream.skip(5)["findings"];
        assert!(is_right(&findings[0]) && findings[0]["action"] != "", "{findings}");
    }
}

fn assert_quiet(stream: &Stream) {
    for snapshot in &stream.seen {
        let alarms =
            snapshot["events"].as_array().unwrap().iter().filter(|it| it["severity"] != "info");
        let raised: Vec<_> =
            snapshot["findings"].as_array().unwrap().iter().chain(alarms).collect();
        assert!(raised.is_empty(), "{}", serde_json::json!(raised));
    }
}

/// They spend their time waiting, so several run at once.
fn run_all(file: &str) {
    let scenarios: BTreeMap<String, Scenario> = toml::from_str(file).unwrap();
    let (waiting, failed) = (Mutex::new(scenarios.iter()), Mutex::new(Vec::new()));
    std::thread::scope(|scope| {
        for _ in 0..5 {
            scope.spawn(|| {
                while let Some((name, scenario)) = { waiting.lock().unwrap().next() } {
                    if catch_unwind(AssertUnwindSafe(|| scenario.run())).is_err() {
                        _ = writeln!(std::io::stderr(), "the scenario {name} failed");
                        failed.lock().unwrap().push(name);
                    }
                }
            });
        }
    });
    assert_eq!(failed.into_inner().unwrap(), Vec::<&String>::new());
}

#[test]
fn each_fault_gets_the_right_first_finding() {
    run_all(FAULTS);
}

#[test]
fn no_healthy_look_alike_raises_anything() {
    run_all(LOOK_ALIKES);
}
