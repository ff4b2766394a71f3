//! A running `xpulse stream --json`.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Instant;

use serde_json::Value;

pub struct Stream {
    child: Child,
    lines: Receiver<String>,
    /// Every snapshot that has been looked at.
    pub seen: Vec<Value>,
}

impl Stream {
    pub fn start(mut command: Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).spawn().expect("xpulse starts");
        let output = BufReader::new(child.stdout.take().expect("its output is piped"));
        let (sender, lines) = channel();
        std::thread::spawn(move || {
            output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Self { child, lines, seen: Vec::new() }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Reads on until a snapshot satisfies the condition, and returns that one.
    #[track_caller]
    pub fn until(&mut self, what: &str, mut condition: impl FnMut(&Value) -> bool) -> Value {
        let deadline = Instant::now() + crate::DEADLINE;
        loop {
            let Ok(line) =
                self.lines.recv_timeout(deadline.saturating_duration_since(Instant::now()))
            else {
                let last = self.seen.last().unwrap_or(&Value::Null);
                let states: Vec<_> = last["accelerators"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .map(|it| &it["state"])
                    .collect();
                panic!(
                    "gave up waiting for {what}; states {states:?}, collectors {}",
                    last["collectors"]
                );
            };
            let snapshot: Value = serde_json::from_str(&line).expect("each line is JSON");
            self.seen.push(snapshot.clone());
            if condition(&snapshot) {
                return snapshot;
            }
        }
    }

    /// Reads this many more snapshots, and returns the last.
    #[track_caller]
    pub fn skip(&mut self, mut count: usize) -> Value {
        self.until("more snapshots", |_| {
            count -= 1;
            count == 0
        })
    }

    /// The events of one kind in all snapshots that have been read.
    pub fn events(&self, kind: &str) -> Vec<&Value> {
        let all = self.seen.iter().filter_map(|snapshot| snapshot["events"].as_array()).flatten();
        all.filter(|event| event["kind"] == kind).collect()
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
