//! Eight Gaudi cards, whose calls take as long as the firmware's do.

use std::path::Path;
use std::time::Duration;

use xpulse_testkit::{Machine, Stream, Terminal};

use crate::{SIZE, WARM_UP, key_times, spread, steady_cost};

const CARDS: usize = 8;

const SCENARIO: &str = "
    faults = [
        { call = 'pcie_throughput', delay_ms = 25 },
        { call = 'utilization_rates', delay_ms = 6 },
        { call = 'power_usage', delay_ms = 6 },
    ]
    gpu.utilization_rates = [{ low = 40, high = 100, period = 7 }]
    gpu.power_usage = { low = 300_000, high = 540_000, period = 11 }
";

pub(crate) fn run(xpulse: &Path, time: Duration) {
    let mut machine = Machine::new(xpulse).with_gaudi(CARDS);
    machine.script(SCENARIO);
    machine.freeze_script();
    for minor in 0..CARDS as u32 {
        machine.add_client(500 + minor, 9, &format!("accel/accel{minor}"), "");
        machine.publish(500 + minor, 20, &format!("mem_usage_accel{minor}"), [1, 0, 80 << 30]);
    }
    println!(
        "{CARDS} stand-in Gaudi cards, 25 ms per PCIe direction, 6 ms for load and for power\n"
    );
    println!("| Measure | xpulse |\n|---|---|");
    println!(
        "| CPU, ms/s | {:.2} |",
        steady_cost(machine.command(""), ("HL-225", CARDS), [crate::WARM_UP, time]).cpu
    );

    let mut screen = Terminal::start(machine.command(""), SIZE);
    screen.watch(WARM_UP);
    let views = [("2", "Identity"), ("3", "CPU time"), ("5", "Fabric"), ("1", "TREND")];
    println!(
        "| Key to finished frame, ms | {} |",
        spread(key_times(&mut screen, &views, Duration::from_millis(70)))
    );
    drop(screen);

    let mut stream = Stream::start(machine.command("stream --json"));
    stream.skip(11);
    let is_fresh = |pair: &&[serde_json::Value]| {
        let time = |line: usize, card: usize| &pair[line]["accelerators"][card]["sample_time"];
        (0..CARDS).all(|card| time(1, card).as_str() > pair[0]["time"].as_str())
    };
    println!(
        "| Of 10 seconds, those with a new sample of every card | {} |",
        stream.seen.windows(2).filter(is_fresh).count()
    );
}
