//! Runs the user's command when an alert starts or clears. The event goes to its standard input, and
//! never into a command line.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread;
use std::time::{Duration, Instant};

use xpulse_model::{Event, EventKind, Snapshot};

const MAX_QUEUED_EVENTS: usize = 256;
const COMMAND_TIMEOUT: Duration = Duration::from_secs(30);

/// The device that an alert is about, and the code of its rule. A device's loss has no code.
type Subject = (Option<Arc<str>>, String);

/// Commands run one at a time on a separate thread, so they never delay a snapshot.
#[derive(Default)]
pub(crate) struct Alerts {
    sender: Option<SyncSender<String>>,
    /// Alerts that were suppressed because another alert explains them. Their end is suppressed too.
    effects: BTreeSet<Subject>,
    announced: BTreeSet<Subject>,
}

impl Alerts {
    /// `words` is the program and its arguments. If it is empty, no alert is raised.
    pub(crate) fn start(words: &[String]) -> io::Result<Self> {
        let Some((program, arguments)) = words.split_first() else { return Ok(Self::default()) };
        let mut command = Command::new(program);
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let (sender, events) = sync_channel(MAX_QUEUED_EVENTS);
        thread::Builder::new().name("alerts".into()).spawn(move || {
            for event in events {
                if let Err(error) = run(&mut command, event) {
                    // The carriage return is for a terminal that the live screen has put in raw mode.
                    _ = writeln!(
                        io::stderr(),
                        "xpulse: the alert command {:?} failed: {error}\r",
                        command.get_program()
                    );
                }
            }
        })?;
        Ok(Self { sender: Some(sender), ..Self::default() })
    }

    pub(crate) fn raise(&mut self, snapshot: &Snapshot) {
        let Some(sender) = self.sender.clone() else { return };
        for event in snapshot.events.iter().filter(|event| self.is_alert(event)) {
            let is_queued =
                serde_json::to_string(event).is_ok_and(|json| sender.try_send(json + "\n").is_ok());
            if !is_queued {
                tracing::warn!(
                    "An alert was dropped, because the alert command is too slow: {}",
                    event.message
                );
            }
        }
    }

    fn is_alert(&mut self, event: &Event) -> bool {
        let subject = (event.device_id.clone(), event.attr("code").to_owned());
        match event.kind {
            EventKind::HealthDegraded | EventKind::GpuUnavailable | EventKind::GpuDisappeared => {
                if event.attrs.contains_key("caused_by") {
                    self.effects.insert(subject);
                    return false;
                }
                self.effects.remove(&subject);
                self.announced.insert(subject)
            }
            EventKind::HealthRecovered | EventKind::GpuRecovered => {
                self.announced.remove(&subject);
                !self.effects.remove(&subject)
            }
            _ => false,
        }
    }
}

fn run(command: &mut Command, event: String) -> io::Result<()> {
    let mut child = command.spawn()?;
    let started = Instant::now();
    // An event fits in a pipe, and a command need not read it.
    _ = child.stdin.take().map(|mut input| input.write_all(event.as_bytes()));
    while child.try_wait()?.is_none() && started.elapsed() < COMMAND_TIMEOUT {
        thread::sleep(Duration::from_millis(20));
    }
    _ = child.kill();
    let status = child.wait()?;
    if status.success() { Ok(()) } else { Err(io::Error::other(status.to_string())) }
}
