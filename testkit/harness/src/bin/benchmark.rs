//! Measures xpulse beside nvtop on the stand-in NVML. `scripts/benchmark` runs it.
#![allow(clippy::print_stdout)]

use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use serde_json::Value;
use xpulse_testkit::{Machine, Terminal, Usage};

const SIZE: (u16, u16) = (200, 50);
const GPUS: usize = 8;
const PROCESSES: usize = 32;
const WARM_UP: Duration = Duration::from_secs(4);
const REPEATS: usize = 11;

/// Values that move as a training job's do, so that both programs have something to redraw.
const MOVING: &str = "
    count = 8
    [gpu]
    UtilizationRates = [{ low = 60, high = 100, period = 7 }, { low = 20, high = 50, period = 7 }]
    Temperature = { low = 60, high = 75, period = 29 }
    PowerUsage = { low = 400_000, high = 690_000, period = 11 }
    PcieThroughput = [{ low = 1000, high = 900_000, period = 5 }, { low = 1000, high = 9_000_000, period = 13 }]
    TotalEnergyConsumption = { start = 22_000_000_000, per_second = 550_000 }
    nvlink.sent_kib = { start = 0, per_second = 5_000_000 }
    nvlink.received_kib = { start = 0, per_second = 5_000_000 }
";
const SLOW_CALLS: &str =
    "faults = [{ call = 'PcieThroughput', delay_ms = 20 }, { delay_ms = 0.1 }]";

/// What the scenario does not offer. Everything else must have been read.
const UNSUPPORTED: [&str; 5] = [
    "device.numa_node",
    "health_counters.retired_pages_dbe",
    "health_counters.retired_pages_pending",
    "health_counters.retired_pages_sbe",
    "sample.hotspot_temp_c",
];

struct Sleepers(Vec<Child>);

impl Sleepers {
    fn start(count: usize) -> Self {
        Self(
            (0..count)
                .map(|_| Command::new("sleep").arg("3600").spawn().expect("sleep starts"))
                .collect(),
        )
    }
}

impl Drop for Sleepers {
    fn drop(&mut self) {
        self.0.iter_mut().for_each(|child| _ = child.kill().and(child.wait()));
    }
}

fn main() {
    let mut arguments = std::env::args().skip(1);
    let mut next = || arguments.next().expect("usage: benchmark XPULSE NVTOP SECONDS");
    let (xpulse, nvtop) = (PathBuf::from(next()), PathBuf::from(next()));
    let time = Duration::from_secs(next().parse().expect("a number of seconds"));

    let clients = Sleepers::start(PROCESSES);
    let mut machine = Machine::new(&xpulse).without_root().with_nvml("node");
    machine.script(MOVING);
    for (gpu, clients) in clients.0.chunks(PROCESSES / GPUS).enumerate() {
        let load = "[{ low = 10, high = 25, period = 7 }, 9, 0, 0]";
        let entry = |client: &Child| {
            format!("{{ pid = {}, memory = '15360 MiB', load = {load} }}", client.id())
        };
        machine.script(&format!(
            "only.{gpu}.processes = [{}]",
            clients.iter().map(entry).collect::<Vec<_>>().join(",")
        ));
    }
    machine.freeze_script();

    println!(
        "{GPUS} stand-in GPUs, {PROCESSES} processes, 1 s, {}x{}, {time:?} after warm-up\n",
        SIZE.0, SIZE.1
    );
    println!("| Measure | xpulse | nvtop |\n|---|---|---|");
    let peers = |machine: &Machine| [machine.command(""), nvtop_command(machine, &nvtop)];
    let [ours, theirs] = peers(&machine).map(|command| steady_cost(command, time));
    println!("| CPU, ms/s | {:.2} | {:.2} |", ours.cpu, theirs.cpu);
    println!("| PSS, MiB | {:.1} | {:.1} |", ours.pss, theirs.pss);
    println!("| Written to the terminal, KiB/s | {:.1} | {:.1} |", ours.written, theirs.written);
    let (key, idle_bytes) = keys(&machine);
    println!("| Key to finished frame, ms | {} | |", spread(key));
    println!("| Written in 3 s without new data or input, bytes | {idle_bytes} | |");

    machine.script("faults = [{ call = 'Init', delay_ms = 2000 }]");
    let ours = (0..REPEATS).map(|_| first_frame(machine.command(""), "Overview")).collect();
    let theirs = first_frame(nvtop_command(&machine, &nvtop), "Device");
    println!("| First frame when init takes 2 s, ms | {} | {theirs:.0} |", spread(ours));

    machine.script("faults = [{ gpu = 2, call = 'PowerUsage', hang = true }]");
    println!(
        "| Quit with one GPU hung, ms | {:.0} | |",
        time_to_end(&machine, "starting", |screen| screen.press("q"))
    );
    machine.script("faults = []");
    println!(
        "| Exit after losing the terminal, ms | {:.0} | |",
        time_to_end(&machine, "H100", Terminal::hang_up)
    );

    machine.script(SLOW_CALLS);
    println!("| `snapshot --json` with slow calls, ms | {} | |", spread(snapshots(&machine)));
    machine.script("library.serialize = true");
    println!("| The same with all calls serialized, ms | {} | |", spread(snapshots(&machine)));
}

fn nvtop_command(machine: &Machine, nvtop: &Path) -> Command {
    let mut command = machine.program(nvtop);
    command.args(["-d", "10"]);
    command
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

fn spread(mut times: Vec<f64>) -> String {
    times.sort_by(f64::total_cmp);
    format!("{:.1} (worst {:.1})", times[times.len() / 2], times[times.len() - 1])
}

struct Cost {
    cpu: f64,
    pss: f64,
    written: f64,
}

fn steady_cost(command: Command, time: Duration) -> Cost {
    let mut screen = Terminal::start(command, SIZE);
    screen.watch(WARM_UP);
    screen.wait_until("the GPUs", |text| {
        text.matches("H100").count() >= GPUS && text.contains("GiB")
    });
    let (before, bytes) = (Usage::of(screen.pid()), screen.output.len());
    screen.watch(time);
    let after = Usage::of(screen.pid());
    Cost {
        cpu: milliseconds(after.cpu - before.cpu) / time.as_secs_f64(),
        pss: after.pss_kib as f64 / 1024.0,
        written: (screen.output.len() - bytes) as f64 / 1024.0 / time.as_secs_f64(),
    }
}

/// The time to change to each view in turn, and the bytes written while nothing happens.
fn keys(machine: &Machine) -> (Vec<f64>, usize) {
    let mut screen = Terminal::start(machine.command("--interval 1h"), SIZE);
    screen.watch(Duration::from_secs(1));
    let bytes = screen.output.len();
    screen.watch(Duration::from_secs(3));
    let idle_bytes = screen.output.len() - bytes;
    let views = [
        ("2", "Identity"),
        ("3", "CPU time"),
        ("4", "Topology"),
        ("5", "Collectors"),
        ("1", "TREND"),
    ];
    let press = |&(key, sign): &(&str, &str)| {
        assert!(!screen.screen().contents().contains(sign));
        let start = Instant::now();
        screen.press(key);
        screen.wait_for(sign);
        milliseconds(start.elapsed())
    };
    (views.iter().cycle().take(50).map(press).collect(), idle_bytes)
}

fn first_frame(command: Command, sign: &str) -> f64 {
    let start = Instant::now();
    let mut screen = Terminal::start(command, SIZE);
    screen.wait_for(sign);
    milliseconds(start.elapsed())
}

fn time_to_end(machine: &Machine, sign: &str, cause: impl FnOnce(&mut Terminal)) -> f64 {
    let mut screen = Terminal::start_uncontrolled(machine.command(""), SIZE);
    screen.watch(Duration::from_millis(500));
    screen.wait_for(sign);
    let start = Instant::now();
    cause(&mut screen);
    screen.wait_for_exit();
    milliseconds(start.elapsed())
}

fn snapshots(machine: &Machine) -> Vec<f64> {
    let run = |_| {
        let start = Instant::now();
        let output = machine.run("snapshot --json");
        let took = milliseconds(start.elapsed());
        assert_everything_was_read(&serde_json::from_slice(&output.stdout).expect("JSON"));
        took
    };
    (0..REPEATS).map(run).collect()
}

fn assert_everything_was_read(snapshot: &Value) {
    fn rows(list: &Value, count: usize) -> &[Value] {
        list.as_array()
            .filter(|rows| rows.len() == count)
            .unwrap_or_else(|| panic!("not {count} rows: {list}"))
    }
    fn absent(row: &Value) -> Vec<&str> {
        row["unavailable"].as_object().expect("reasons").keys().map(String::as_str).collect()
    }
    for device in rows(&snapshot["accelerators"], GPUS) {
        assert_eq!(absent(device), UNSUPPORTED);
        rows(&device["links"], 18).iter().for_each(|link| assert_eq!(absent(link), ["remote_id"]));
    }
    for process in rows(&snapshot["processes"], PROCESSES) {
        // In a container, /proc is rightly left unread.
        assert!(absent(process) == ["partition_id"] || process["foreign_pid"] == true, "{process}");
        assert!(process["sm_util_percent"].is_number() && process["memory_used_bytes"].is_number());
    }
    assert!(
        rows(&snapshot["topology"], GPUS * (GPUS - 1) / 2)
            .iter()
            .all(|edge| edge["pcie"].is_string())
    );
    assert!(absent(&snapshot["system"]).is_empty());
}
