//! Runs the user's command when an alert starts or clears. The event is its standard input, and
//! nothing of it reaches a command line.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io::{self, Write};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread;
use std::time::{Duration, Instant};

use xpulse_model::{Event, EventKind, Snapshot};

use crate::settings::Settings;

const MAX_WAITING: usize = 256;
const MAX_RUN: Duration = Duration::from_secs(30);

/// The device that an alert is about, and the code of its rule. A device's loss has no code.
type Subject = (Option<Arc<str>>, String);

/// One command runs at a time, and never holds up a sample.
#[derive(Default)]
pub(crate) struct Alerts {
    sender: Option<SyncSender<String>>,
    /// The alerts that were held back because another explains them. Their end is held back too.
    effects: RefCell<BTreeSet<Subject>>,
    announced: RefCell<BTreeSet<Subject>>,
}

impl Alerts {
    /// Only a command that keeps running can see an alert start.
    pub(crate) fn start(settings: &Settings, keeps_running: bool) -> io::Result<Self> {
        let Some((program, arguments)) = settings.on_alert.split_first().filter(|_| keeps_running)
        else {
            return Ok(Self::default());
        };
        let mut command = Command::new(program);
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let (sender, events) = sync_channel(MAX_WAITING);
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
        Ok(Self { sender: Some(sender), ..Self::default() })
    }

    pub(crate) fn raise(&self, snapshot: &Snapshot) {
        let Some(sender) = &self.sender else { return };
        for event in snapshot.events.iter().filter(|event| self.is_alert(event)) {
            _ = serde_json::to_string(event).map(|json| sender.try_send(json + "\n"));
        }
    }

    fn is_alert(&self, event: &Event) -> bool {
        let subject = (event.device_id.clone(), event.attr("code").to_owned());
        let (mut effects, mut announced) = (self.effects.borrow_mut(), self.announced.borrow_mut());
        match event.kind {
            EventKind::HealthDegraded | EventKind::GpuUnavailable | EventKind::GpuDisappeared => {
                if event.attrs.contains_key("caused_by") {
                    effects.insert(subject);
                    return false;
                }
                effects.remove(&subject);
                announced.insert(subject)
            }
            EventKind::HealthRecovered | EventKind::GpuRecovered => {
                announced.remove(&subject);
                !effects.remove(&subject)
            }
            _ => false,
        }
    }
}

fn run(command: &mut Command, event: String) -> io::Result<()> {
    let (mut child, started) = (command.spawn()?, Instant::now());
    // An event fits in a pipe, and a command need not read it.
    _ = child.stdin.take().map(|mut input| input.write_all(event.as_bytes()));
    while child.try_wait()?.is_none() && started.elapsed() < MAX_RUN {
        thread::sleep(Duration::from_millis(20));
    }
    _ = child.kill();
    let status = child.wait()?;
    if status.success() { Ok(()) } else { Err(io::Error::other(status.to_string())) }
}
