//! What it costs to look for an AMD card's clients among many processes, and how soon they show.

use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};

use xpulse_testkit::{Machine, Stream};

use crate::{Sleepers, steady_cost};

const IDLE: u32 = 2000;

pub(crate) fn run(xpulse: &Path, time: Duration) {
    println!("One AMD card in a built /sys\n\n| Measure | xpulse |\n|---|---|");
    let machine = Machine::new(xpulse);
    machine.add_radeon("0000:03:00.0", 0);
    machine.remove("/proc");
    machine.link("/proc", "/proc");
    let cpu = || steady_cost(machine.command(""), ("40%", 1), [crate::WARM_UP, time]).cpu;
    let (few, sleepers) = (cpu(), Sleepers::start(IDLE as usize));
    let many = cpu();
    drop(sleepers);
    println!("| CPU, ms/s | {few:.2} |");
    println!("| Added by {IDLE} idle processes in the real /proc, ms/s | {:.2} |", many - few);

    // No real process can hold the node of a card that is not there.
    let machine = Machine::new(xpulse);
    machine.add_radeon("0000:03:00.0", 0);
    (2..IDLE).for_each(|pid| machine.link(&format!("/proc/{pid}/fd/0"), "/dev/null"));
    let mut stream = Stream::start(machine.command("stream --json"));
    stream.skip(2);
    let mut clients = 0;
    let mut delay = |pids: Range<u32>, step| {
        for pid in pids.step_by(step) {
            machine.add_client(pid, 7, "dri/renderD128", &format!("drm-client-id: {pid}"));
            clients += 1;
        }
        let start = Instant::now();
        stream.until("the clients", |snapshot| snapshot["processes"][clients - 1].is_object());
        start.elapsed().as_secs_f64()
    };
    println!("| A new process shows, s | {:.1} |", delay(5000..5001, 1));
    println!(
        "| The last of 100 old ones that open the card shows, s | {:.1} |",
        delay(2..IDLE, 20)
    );
}
