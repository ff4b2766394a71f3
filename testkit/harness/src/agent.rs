//! A running `xpulse agent`, and a minimal HTTP client for it.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::Value;

use crate::{Daemon, Machine, eventually};

pub struct Agent {
    pub daemon: Daemon,
    /// The agent's port on 127.0.0.1, even if it listens on all interfaces.
    pub address: String,
}

impl Machine {
    /// Starts an agent on a free port, with short polling intervals.
    pub fn agent(&self, flags: &str) -> Agent {
        self.shorten_intervals();
        let listen = if flags.contains("--listen") { "" } else { "--listen 127.0.0.1:0" };
        self.agent_from(self.command(&format!("agent {listen} {flags}")))
    }

    pub fn agent_from(&self, command: Command) -> Agent {
        static STARTED: AtomicUsize = AtomicUsize::new(0);
        let daemon = Daemon::start(
            command,
            self.scratch(&format!("agent-{}.log", STARTED.fetch_add(1, Ordering::Relaxed))),
        );
        let port = eventually("the agent's port", || {
            Some(
                daemon
                    .log()
                    .split_once("listening on ")?
                    .1
                    .split_once('\n')?
                    .0
                    .rsplit(':')
                    .next()?
                    .to_owned(),
            )
        });
        Agent { daemon, address: format!("127.0.0.1:{port}") }
    }

    /// The flag that keeps history in this machine's folder.
    pub fn state(&self) -> String {
        format!("--state-dir {}", self.scratch("state").display())
    }
}

/// Sends a GET request, and returns the status and the body. Each of `headers` must end in CRLF.
pub fn get(address: &str, target: &str, headers: &str) -> (u16, String) {
    let (mut stream, mut answer) = (TcpStream::connect(address).expect("it listens"), Vec::new());
    stream.set_read_timeout(Some(crate::DEADLINE)).expect("a timeout");
    _ = stream.write_all(format!("GET {target} HTTP/1.0\r\n{headers}\r\n").as_bytes());
    _ = stream.read_to_end(&mut answer);
    let answer = String::from_utf8(answer).expect("UTF-8");
    let (head, body) = answer.split_once("\r\n\r\n").unwrap_or_default();
    (head.get(9..12).and_then(|status| status.parse().ok()).unwrap_or(0), body.into())
}

impl Agent {
    #[track_caller]
    pub fn text(&self, target: &str) -> String {
        let (status, body) = get(&self.address, target, "");
        assert_eq!(status, 200, "{target}: {body}");
        body
    }

    #[track_caller]
    pub fn json(&self, target: &str) -> Value {
        serde_json::from_str(&self.text(target)).expect("JSON")
    }

    /// Repeats the request until the response contains this text.
    #[track_caller]
    pub fn wait_for(&self, target: &str, text: &str) -> String {
        eventually(&format!("{text:?} in {target}"), || {
            std::thread::sleep(std::time::Duration::from_millis(100));
            Some(self.text(target)).filter(|it| it.contains(text))
        })
    }
}
