//! A program that runs beside a test, and what it writes to standard error.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

/// Dropping it kills the program.
pub struct Daemon {
    child: Child,
    log: PathBuf,
}

impl Daemon {
    pub fn start(mut command: Command, log: PathBuf) -> Self {
        command.stdout(Stdio::null()).stderr(File::create(&log).expect("the log can be made"));
        Self { child: command.spawn().expect("the program starts"), log }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).expect("the program runs");
    }

    /// Sends SIGTERM, and waits for the program to exit.
    pub fn stop(&mut self) -> std::process::ExitStatus {
        self.signal(Signal::TERM);
        crate::eventually("the program to end", || {
            self.child.try_wait().expect("it can be waited for")
        })
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).expect("the log can be read")
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) -> String {
        crate::eventually(&format!("{text:?} in the log"), || {
            Some(self.log()).filter(|log| log.contains(text))
        })
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
