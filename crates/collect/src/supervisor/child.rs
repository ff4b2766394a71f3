//! One worker process and the socket to it. Nothing here blocks.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};

use serde::Serialize;

use crate::ipc::WORKER_ARGUMENT;
use crate::ipc::{Decoder, Report, Setup, encode};

pub(super) struct WorkerProcess {
    child: Child,
    pub(super) socket: UnixStream,
    decoder: Decoder,
    /// Whether the last read emptied the socket, which saves asking it again.
    was_emptied: bool,
}

impl WorkerProcess {
    pub(super) fn spawn(setup: &Setup) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_nonblocking(true)?;
        // This path still leads to the running program after an upgrade has replaced the file.
        let child = Command::new("/proc/self/exe")
            .arg0("xpulse")
            .arg(WORKER_ARGUMENT)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // An arena for each thread would cost more memory than the threads ever use.
            .env("MALLOC_ARENA_MAX", "1")
            // Ctrl-C is for the supervisor, which then lets its workers shut down in order.
            .process_group(0)
            .spawn()?;
        let worker = Self { child, socket, decoder: Decoder::default(), was_emptied: false };
        worker.send(setup);
        Ok(worker)
    }

    /// A worker that has stopped reading misses the message, and its devices turn unresponsive.
    pub(super) fn send(&self, message: &impl Serialize) {
        let mut frame = Vec::with_capacity(64);
        encode(message, &mut frame);
        // A message is far smaller than the socket's buffer, so it goes whole or not at all.
        _ = (&self.socket).write(&frame);
    }

    /// The next report that has arrived. An error means that the worker is gone or speaks nonsense.
    pub(super) fn receive(&mut self, buffer: &mut [u8]) -> io::Result<Option<Report>> {
        loop {
            if let Some(report) = self.decoder.next()? {
                return Ok(Some(report));
            }
            if std::mem::take(&mut self.was_emptied) {
                return Ok(None);
            }
            match self.socket.read(buffer) {
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok(length) => {
                    self.decoder.feed(&buffer[..length]);
                    self.was_emptied = length < buffer.len();
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
                Err(error) => return Err(error),
            }
        }
    }

    /// Asks the worker to shut its driver down and exit.
    pub(super) fn dismiss(&self) {
        _ = self.socket.shutdown(Shutdown::Both);
    }

    pub(super) fn kill(&mut self) {
        _ = self.child.kill();
    }

    /// `Err` where somebody else has reaped it, as happens when SIGCHLD is ignored.
    pub(super) fn exit_status(&mut self) -> io::Result<Option<ExitStatus>> {
        self.child.try_wait()
    }
}
