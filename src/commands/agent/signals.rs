//! The signals that release, resume and stop a running agent.

use std::path::PathBuf;
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use std::{io, thread};

use rustix::process::{Pid, Signal, kill_process};
use signal_hook::iterator::Signals;
use xpulse_monitor::{Config, Control};
use xpulse_serve::{AgentClient, ClientError, SOCKET};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Request {
    Release,
    Resume,
    Exit,
}

impl Request {
    fn signal(self) -> Signal {
        match self {
            Self::Release => Signal::USR1,
            Self::Resume => Signal::USR2,
            Self::Exit => Signal::TERM,
        }
    }

    fn from_signal(signal: i32) -> Self {
        let is_meant = |request: &Self| request.signal().as_raw() == signal;
        [Self::Release, Self::Resume].into_iter().find(is_meant).unwrap_or(Self::Exit)
    }
}

#[derive(Debug, thiserror::Error)]
pub(super) enum RequestError {
    #[error("no agent listens on {}", .0.display())]
    NoAgent(PathBuf),
    #[error(transparent)]
    Client(#[from] ClientError),
    #[error("the agent cannot be signalled: {0}. Run this command as root")]
    Signal(rustix::io::Errno),
    #[error("the agent has received the request, but has not finished it in time")]
    Timeout,
}

/// Asks the running agent to release or resume the drivers, and returns once it has done so.
pub(super) fn send_request(config: &Config, request: Request) -> Result<(), RequestError> {
    let socket = config.collect.root.join(SOCKET);
    let agent =
        AgentClient::local(socket.clone(), config.timeout).ok_or(RequestError::NoAgent(socket))?;
    let pid = Pid::from_raw(agent.pid()?).ok_or(ClientError::NoLocalPid)?;
    kill_process(pid, request.signal()).map_err(RequestError::Signal)?;
    let deadline = Instant::now() + config.timeout;
    // An agent that has released the drivers lists no collectors.
    while agent.snapshot()?.collectors.is_empty() != (request == Request::Release) {
        if Instant::now() > deadline {
            return Err(RequestError::Timeout);
        }
        thread::sleep(Duration::from_millis(50));
    }
    Ok(())
}

/// The agent's queue of requests. Every request except `Resume` also interrupts the collection loop.
pub(super) struct AgentSignals {
    requests: Receiver<Request>,
    control: Arc<OnceLock<Control>>,
}

impl AgentSignals {
    pub(super) fn listen() -> io::Result<Self> {
        let signals =
            [Signal::TERM, Signal::INT, Request::Release.signal(), Request::Resume.signal()];
        let mut signals = Signals::new(signals.map(Signal::as_raw))?;
        let (sender, requests) = channel();
        let control = Arc::new(OnceLock::<Control>::new());
        let shared = control.clone();
        thread::Builder::new().name("signals".into()).spawn(move || {
            for request in signals.forever().map(Request::from_signal) {
                // The receiver is dropped only when the agent exits.
                _ = sender.send(request);
                if request != Request::Resume
                    && let Some(control) = shared.get()
                {
                    control.stop();
                }
            }
        })?;
        Ok(Self { requests, control })
    }

    /// Names the collection loop that later signals interrupt.
    pub(super) fn attach(&self, control: Control) {
        self.control.get_or_init(|| control);
    }

    /// Returns a queued request to release or exit. Requests to resume are discarded.
    pub(super) fn pending_interruption(&self) -> Option<Request> {
        self.requests.try_iter().find(|&request| request != Request::Resume)
    }

    pub(super) fn wait(&self, timeout: Duration) -> Option<Request> {
        self.requests.recv_timeout(timeout).ok()
    }
}
