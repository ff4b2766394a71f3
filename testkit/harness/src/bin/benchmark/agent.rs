//! The agent's cost, a scrape, and a refresh of a large fleet.

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};
use xpulse_testkit::{Daemon, Machine, Usage, eventually};

use crate::{WARM_UP, milliseconds, nvidia, spread, time_of};

const SCRAPE_EVERY: Duration = Duration::from_secs(15);

pub(crate) fn run(xpulse: &Path, time: Duration) {
    let (machine, _clients) = nvidia::node(xpulse, 8, 32);
    let mut agent = machine.agent_from(machine.command("agent --listen 127.0.0.1:0"));
    sleep(WARM_UP);
    let series = agent
        .wait_for("/metrics", "xpulse_real_utilization_ratio")
        .lines()
        .filter(|it| !it.starts_with('#'))
        .count();
    let (before, scrapes) =
        (Usage::of(agent.daemon.pid()), time.div_duration_f64(SCRAPE_EVERY).ceil() as u32);
    for _ in 0..scrapes {
        sleep(time / scrapes);
        agent.text("/metrics");
    }
    let after = Usage::of(agent.daemon.pid());
    let scrape = |_| {
        sleep(Duration::from_millis(20));
        time_of(|| agent.text("/metrics"))
    };
    println!("| The agent, with 8 GPUs and 32 processes | |\n|---|---|");
    println!("| CPU, ms/s | {:.2} |", milliseconds(after.cpu - before.cpu) / time.as_secs_f64());
    println!("| PSS, MiB | {:.1} |", after.pss_kib as f64 / 1024.0);
    println!(
        "| A scrape of {series} series on a new connection, ms | {} |",
        spread((0..101).map(scrape).collect())
    );
    agent.daemon.stop();
}

pub(crate) fn fleet(xpulse: &Path) {
    let machine = Machine::new(xpulse).without_root();
    let start = |_| {
        machine
            .agent_from(machine.command("agent --listen 127.0.0.1:0 --demo=healthy --no-history"))
    };
    let mut agents: Vec<_> = (0..256).map(start).collect();
    let refresh = |flags: &str, nodes: usize| {
        let is_whole = || {
            serde_json::from_slice::<Value>(&machine.run(&format!("fleet --json {flags}")).stdout)
                .is_ok_and(|it| it["counts"]["ok"] == nodes)
        };
        eventually("every node", || {
            is_whole().then_some(()).or_else(|| {
                sleep(Duration::from_secs(3));
                None
            })
        });
        spread((0..5).map(|_| time_of(|| assert!(is_whole()))).collect())
    };
    println!("| `fleet --json`, of simulated nodes with 8 GPUs | ms |\n|---|---|");
    let hosts: Vec<_> = agents.iter().map(|it| &*it.address).collect();
    println!("| 256 agents | {} |", refresh(&format!("--hosts {}", hosts.join(",")), 256));

    // Ten agents play a thousand nodes. Only the series that the fleet reads are stored.
    agents.truncate(10);
    let target = |node: usize| json!({ "targets": [agents[node % 10].address], "labels": { "instance": format!("gpu{node:03}:9470") } });
    let read = "xpulse_(node_info|device_(info|state|job_info)|snapshot_age.*|(effective_)?utilization_ratio|memory_(used|total)_bytes|temperature_celsius|power_watts|health_status|finding|collector_up)";
    let job = json!({
        "job_name": "xpulse", "scrape_interval": "20s", "static_configs": (0..1000).map(target).collect::<Value>(),
        "metric_relabel_configs": [{ "source_labels": ["__name__"], "regex": read, "action": "keep" }],
    });
    fs::write(machine.scratch("prometheus.yaml"), json!({ "scrape_configs": [job] }).to_string())
        .expect("it can be written");
    let address =
        TcpListener::bind("127.0.0.1:0").and_then(|it| it.local_addr()).expect("a free port");
    let mut server = machine.program("prometheus");
    server.current_dir(machine.scratch("")).args([
        "--config.file=prometheus.yaml",
        "--storage.tsdb.path=data",
        &format!("--web.listen-address={address}"),
    ]);
    let _server = Daemon::start(server, machine.scratch("prometheus.log"));
    sleep(Duration::from_secs(28));
    println!(
        "| 1,000 nodes, through a Prometheus that is scraping them | {} |",
        refresh(&format!("--prometheus {address}"), 1000)
    );
}
