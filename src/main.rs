//! The `xpulse` command.

mod alerts;
mod analyst;
mod archive;
mod cli;
mod commands;
mod config;
mod duration;
mod failure;
mod filter;
mod help;
mod hosts;
mod locale;
mod origin;
mod output;
mod process_tree;
mod rocm;
mod settings;
mod steady_clock;
mod text_file;
mod when;
mod wrapped;

use std::io;
use std::process::ExitCode;

use rustix::process::{Resource, getrlimit};

use crate::failure::Failure;

/// The size that every other thread's stack has.
const MIN_STACK_BYTES: usize = 2 << 20;

fn main() -> ExitCode {
    // `ulimit -s` sizes the main thread's stack, and a job's environment may set it very low.
    match getrlimit(Resource::Stack).current {
        Some(bytes) if bytes < MIN_STACK_BYTES as u64 => stacker::grow(MIN_STACK_BYTES, run),
        _ => run(),
    }
}

// Inlining would put its large frame on the stack that may be too small.
#[inline(never)]
fn run() -> ExitCode {
    if std::env::args_os().nth(1).is_some_and(|first| first == xpulse_collect::WORKER_ARGUMENT) {
        xpulse_collect::run_worker();
    }
    xpulse_collect::share_heap();
    let wrong_usage = || ExitCode::from(if cli::is_gate() { 3 } else { 2 });
    let cli = match help::parse() {
        Ok(cli) => cli,
        Err(message) => {
            _ = message.print();
            return if message.use_stderr() { wrong_usage() } else { ExitCode::SUCCESS };
        }
    };
    let failure = match commands::run(cli) {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Failure::Exit(status)) => return status.into(),
        Err(Failure::Io(error)) if error.kind() == io::ErrorKind::BrokenPipe => {
            return ExitCode::SUCCESS;
        }
        Err(failure) => failure,
    };
    failure::warn(failure.to_string());
    if matches!(failure, Failure::Usage(_)) || cli::is_gate() {
        wrong_usage()
    } else {
        ExitCode::FAILURE
    }
}
