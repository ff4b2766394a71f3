//! Runs the user's command when an alert starts or clears. The event is its standard input, and
//! nothing of it reaches a command line.

use std::io::{self, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread;
use std::time::{Duration, Instant};

use xpulse_model::{EventKind, Snapshot};

use crate::settings::Settings;

const MOST_WAITING: usize = 256;
const LONGEST_RUN: Duration = Duration::from_secs(30);

const KINDS: [EventKind; 5] = [
    EventKind::HealthDegraded,
    EventKind::HealthRecovered,
    EventKind::GpuUnavailable,
    EventKind::GpuDisappeared,
    EventKind::GpuRecovered,
];

/// One command runs at a time, and never holds up a sample.
pub(crate) struct Alerts(Option<SyncSender<String>>);

impl Alerts {
    /// Only a command that keeps running can see an alert start.
    pub(crate) fn start(settings: &Settings, keeps_running: bool) -> io::Result<Self> {
        let Some((program, arguments)) = settings.on_alert.split_first().filter(|_| keeps_running)
        else {
            return Ok(Self(None));
        };
        let mut command = Command::new(program);
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let (sender, events) = sync_channel(MOST_WAITING);
        thread::Builder::new().name("alerts".into()).spawn(move || {
            for event in events {
                if let Err(error) = run(&mut command, event) {
                    _ = writeln!(
                        io::stderr(),
                        "xpulse: the alert command {:?} failed: {error}\r",
                        command.get_program()
                    );
                }
            }
        })?;
        Ok(Self(Some(sender)))
    }

    pub(crate) fn raise(&self, snapshot: &Snapshot) {
        let Some(sender) = &self.0 else { return };
        for event in snapshot.events.iter().filter(|event| KINDS.contains(&event.kind)) {
            _ = serde_json::to_string(event).map(|json| sender.try_send(json + "\n"));
        }
    }
}

fn run(command: &mut Command, event: String) -> io::Result<()> {
    let (mut child, started) = (command.spawn()?, Instant::now());
    // An event fits in a pipe, and a command need not read it.
    _ = child.stdin.take().map(|mut input| input.write_all(event.as_bytes()));
    while child.try_wait()?.is_none() && started.elapsed() < LONGEST_RUN {
        thread::sleep(Duration::from_millis(20));
    }
    _ = child.kill();
    let status = child.wait()?;
    if status.success() { Ok(()) } else { Err(io::Error::other(status.to_string())) }
}
