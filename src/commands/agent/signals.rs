//! The signals by which a running agent is released, resumed and stopped.

use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{io, thread};

use rustix::process::{Pid, Signal, kill_process};
use signal_hook::iterator::Signals;
use xpulse_collect::ControlHandle;
use xpulse_serve::{Agent, SOCKET};

use crate::settings::Settings;

pub(super) const RELEASE: Signal = Signal::USR1;
pub(super) const RESUME: Signal = Signal::USR2;

/// Returns once the agent has done it.
pub(super) fn order(settings: &Settings, signal: Signal) -> Result<(), String> {
    let socket = settings.collect.root.join(SOCKET);
    let agent = Agent::local(socket.clone(), settings.timeout)
        .ok_or(format!("no agent listens on {}", socket.display()))?;
    let pid = Pid::from_raw(agent.pid()?).ok_or("the agent has no PID")?;
    kill_process(pid, signal)
        .map_err(|error| format!("the agent cannot be signalled: {error}. This takes root"))?;
    let deadline = Instant::now() + settings.timeout;
    while agent.snapshot()?.collectors.is_empty() != (signal == RELEASE) {
        if Instant::now() > deadline {
            return Err("the agent has not done it yet".into());
        }
        thread::sleep(Duration::from_millis(50));
    }
    Ok(())
}

/// The signals that have come. Each but the one to resume also ends the supervisor's wait.
pub(super) struct AgentSignals {
    pub(super) signals: Receiver<i32>,
    supervisor: Arc<Mutex<Option<ControlHandle>>>,
}

impl AgentSignals {
    pub(super) fn listen() -> io::Result<Self> {
        let mut caught =
            Signals::new([Signal::TERM, Signal::INT, RELEASE, RESUME].map(Signal::as_raw))?;
        let ((sender, signals), supervisor) =
            (channel(), Arc::new(Mutex::new(None::<ControlHandle>)));
        let current = supervisor.clone();
        thread::Builder::new().name("signals".into()).spawn(move || {
            for signal in &mut caught {
                let current = current.lock().unwrap_or_else(PoisonError::into_inner);
                _ = sender.send(signal);
                current.as_ref().filter(|_| signal != RESUME.as_raw()).inspect(|it| it.stop());
            }
        })?;
        Ok(Self { signals, supervisor })
    }

    /// Returns an order that has come already.
    pub(super) fn attend(&self, supervisor: ControlHandle) -> Option<i32> {
        *self.supervisor.lock().unwrap_or_else(PoisonError::into_inner) = Some(supervisor);
        self.signals.try_iter().find(|&it| it != RESUME.as_raw())
    }
}
