//! The `xpulse` command.

mod alerts;
mod analyst;
mod archive;
mod cli;
mod commands;
mod config;
mod duration;
mod failure;
mod family;
mod filter;
mod hosts;
mod origin;
mod output;
mod rocm;
mod settings;
mod text_file;
mod when;
mod wrapped;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

use crate::failure::Failure;

fn main() -> ExitCode {
    if std::env::args_os().nth(1).is_some_and(|first| first == xpulse_collect::WORKER_ARGUMENT) {
        xpulse_collect::run_worker();
    }
    xpulse_collect::share_heap();
    let wrong_usage = || ExitCode::from(if cli::is_gate() { 3 } else { 2 });
    let cli = match cli::Cli::try_parse() {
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
    _ = writeln!(io::stderr(), "xpulse: {}", xpulse_model::human::printable(&failure.to_string()));
    if matches!(failure, Failure::Usage(_)) || cli::is_gate() {
        wrong_usage()
    } else {
        ExitCode::FAILURE
    }
}
