//! `ring status`, `report` and `progress`: each sends one line to a member, and reads one reply.

use std::env;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::Value;
use xpulse_model::human;

use super::say;
use super::socket::{self, Request};
use crate::failure::Failure;
use crate::output;

/// Longer than a report waits for the ring to form.
const REPLY_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: u64 = 64 << 20;

pub(super) fn status(named: Option<PathBuf>, as_json: bool) -> Result<(), Failure> {
    let path = named.or_else(socket_from_environment).map_or_else(socket::discover, Ok)?;
    let reply = ask(&path, &Request::Status { text: !as_json })?;
    let faults = reply["faults"].as_array();
    let faults = faults.ok_or(Failure::Runtime(format!(
        "{} is not the socket of a ring member",
        path.display()
    )))?;
    // A closed pipe normally counts as success, which must not hide a fault.
    _ = if as_json {
        output::print_json(&reply)
    } else {
        let lines = reply["text"].as_str().unwrap_or_default().lines();
        output::print(
            &lines.map(|line| format!("{}\n", human::printable(line))).collect::<String>(),
        )
    };
    if faults.is_empty() { Ok(()) } else { Err(Failure::Exit(1)) }
}

pub(super) fn send(named: Option<PathBuf>, request: &Request) -> Result<(), Failure> {
    if xpulse_ring::is_switched_off() {
        return Ok(());
    }
    // A training script that reports its steps must not fail because its member has crashed.
    if let (None, Some(path), Request::Progress { .. }) =
        (&named, socket_from_environment(), request)
    {
        return ask(&path, request).map(drop).or_else(|failure| {
            say(failure);
            Ok(())
        });
    }
    let missing = || {
        Failure::Usage(format!(
            "run this under xpulse ring run, which sets {}, or give --socket PATH",
            socket::VARIABLE
        ))
    };
    ask(&named.or_else(socket_from_environment).ok_or_else(missing)?, request).map(drop)
}

fn socket_from_environment() -> Option<PathBuf> {
    env::var_os(socket::VARIABLE).filter(|path| !path.is_empty()).map(PathBuf::from)
}

fn ask(path: &Path, request: &Request) -> Result<Value, Failure> {
    let reply = exchange(path, request).map_err(|error| {
        let cause = match error.kind() {
            ErrorKind::WouldBlock => {
                format!("there was no answer within {}", human::span(REPLY_TIMEOUT))
            }
            _ => error.to_string(),
        };
        Failure::Runtime(format!("cannot ask the member at {}: {cause}", path.display()))
    })?;
    match reply["error"].as_str() {
        Some(error) => Err(Failure::Runtime(error.into())),
        None => Ok(reply),
    }
}

fn exchange(path: &Path, request: &Request) -> io::Result<Value> {
    let mut member = UnixStream::connect(path)?;
    member.set_read_timeout(Some(REPLY_TIMEOUT))?;
    member.set_write_timeout(Some(REPLY_TIMEOUT))?;
    member.write_all((serde_json::to_string(request)? + "\n").as_bytes())?;
    let mut line = Vec::new();
    if BufReader::new(member.take(MAX_REPLY_BYTES)).read_until(b'\n', &mut line)? == 0 {
        return Err(io::Error::other("it closed the connection"));
    }
    Ok(serde_json::from_slice(&line)?)
}
