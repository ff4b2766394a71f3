//! The `xpulse` command.

mod cli;
mod commands;
mod config;
mod duration;
mod failure;
mod filter;
mod output;
mod settings;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

use crate::failure::Failure;

fn main() -> ExitCode {
    if std::env::args_os().nth(1).is_some_and(|first| first == xpulse_collect::WORKER_ARGUMENT) {
        xpulse_collect::run_worker();
    }
    let failure = match commands::run(cli::Cli::parse()) {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Failure::Io(error)) if error.kind() == io::ErrorKind::BrokenPipe => {
            return ExitCode::SUCCESS;
        }
        Err(failure) => failure,
    };
    _ = writeln!(io::stderr(), "xpulse: {}", xpulse_model::human::printable(&failure.to_string()));
    ExitCode::from(if matches!(failure, Failure::Usage(_)) { 2 } else { 1 })
}
