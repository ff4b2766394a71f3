//! Prints the utilization of each device, and any findings, for five seconds.
//!
//! ```text
//! cargo run --example watch               # this machine
//! cargo run --example watch -- training   # a simulated one
//! ```

use std::io::{self, Write};

use xpulse::{DeviceMetric, Monitor};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    xpulse::run_worker_if_requested();

    let mut builder = Monitor::builder();
    if let Some(scenario) = std::env::args().nth(1) {
        builder = builder.demo(scenario);
    }
    let monitor = builder.build()?;

    let mut out = io::stdout();
    for snapshot in monitor.snapshots()?.take(5) {
        let snapshot = snapshot?;
        writeln!(out, "{:.0}: {} devices", snapshot.time, snapshot.accelerators.len())?;
        for device in &snapshot.accelerators {
            match device.readings.number(DeviceMetric::Util) {
                Ok(percent) => writeln!(out, "  {}: {percent:.0}%", device.title())?,
                Err(reason) => writeln!(out, "  {}: no reading ({reason})", device.title())?,
            }
        }
        for finding in &snapshot.findings {
            writeln!(out, "  {}: {}", finding.severity, finding.summary)?;
        }
    }
    Ok(())
}
