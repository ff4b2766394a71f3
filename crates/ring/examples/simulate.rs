//! Simulates rings that are too large or run too long for a test. It fails if a target is missed.
//!
//! With `--quick`, it simulates 2,048 members instead of 16,384, and an hour instead of a day.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use xpulse_ring::simulation::{Simulation, cluster};

const SECOND: Duration = Duration::from_secs(1);

fn main() -> io::Result<ExitCode> {
    let is_quick = std::env::args().any(|argument| argument == "--quick");
    let (pods, hours) = if is_quick { (4, 1) } else { (32, 24) };
    let out = &mut io::stdout();
    let is_met = [large_job(out, pods)?, bad_network(out, hours)?];
    Ok(if is_met == [true; 2] { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn large_job(out: &mut impl Write, pods: usize) -> io::Result<bool> {
    let roster = cluster(pods, 64, 8);
    let members = roster.members().len() as u32;
    let mut ring = Simulation::new(roster.clone(), 1);
    ring.start(0..members);
    ring.run(4 * SECOND);
    let is_whole = |id| ring.status(id).is_some_and(|it| it.alive == it.members);
    let has_formed = (0..members).all(is_whole) && ring.reported_faults.is_empty();
    writeln!(out, "{members} simulated members, 1 ms a hop; all found each other: {has_formed}")?;

    let victim = ring.random_below(members.into()) as u32;
    ring.crash(victim);
    let crash = time_until_all_know(&mut ring, 2 * SECOND, (0..members).filter(|id| *id != victim));
    writeln!(out, "  all know of a crash: {crash:?} (target 1 s)")?;

    (0..8).for_each(|id| ring.pause(id, 60 * SECOND));
    let silence =
        time_until_all_know(&mut ring, 8 * SECOND, (8..members).filter(|id| *id != victim));
    writeln!(out, "  all know of a node that is silent: {silence:?} (target 7 s)")?;

    let culprits = [roster.members()[victim as usize].as_str(), "pod0/node0"];
    writeln!(out, "  faults ever shown: {:?}", ring.reported_faults)?;
    writeln!(out, "  most links of a member at any time: {} (target 32)", ring.max_links)?;
    Ok(has_formed
        && ring.reported_faults == culprits.map(|culprit| format!("lost {culprit}")).into()
        && crash <= SECOND
        && silence <= 7 * SECOND
        && ring.max_links <= 32)
}

/// Returns `Duration::MAX` if a member has not learned of a new fault within the limit.
fn time_until_all_know(
    ring: &mut Simulation,
    limit: Duration,
    members: impl Iterator<Item = u32>,
) -> Duration {
    let start = ring.now();
    ring.run(limit);
    let delay = |id| ring.last_new_fault(id)?.checked_sub(start);
    members.map(|id| delay(id).unwrap_or(Duration::MAX)).max().unwrap_or(Duration::MAX)
}

/// Each member in turn is paused for 2 s, about once a minute, at a random moment.
fn bad_network(out: &mut impl Write, hours: u32) -> io::Result<bool> {
    let mut ring = Simulation::new(cluster(1, 8, 8), 2);
    ring.loss = 0.05;
    ring.start(0..64);
    let mut pauses = 0;
    while ring.now() < hours * 3600 * SECOND {
        let wait = Duration::from_millis(ring.random_below(2000));
        ring.run(wait);
        ring.pause(pauses * 27 % 64, 2 * SECOND);
        pauses += 1;
    }
    let is_whole = (0..64).all(|id| ring.status(id).is_some_and(|status| status.alive == 64));
    writeln!(out, "64 simulated members for {hours} h, with 5% loss and {pauses} pauses of 2 s")?;
    writeln!(out, "  messages: {}; all alive at the end: {is_whole}", ring.messages)?;
    writeln!(out, "  faults ever shown: {:?} (target none)", ring.reported_faults)?;
    Ok(is_whole && ring.reported_faults.is_empty())
}
