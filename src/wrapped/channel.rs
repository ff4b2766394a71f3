//! The messages between the wrapper and the monitor.

use std::io;
use std::marker::PhantomData;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Ending;
use super::signals::ReceivedSignal;

/// A peer that is stopped reads nothing, and must not block the sender for long.
const SEND_TIMEOUT: Duration = Duration::from_millis(250);
const MAX_MESSAGE_BYTES: usize = 256;

#[derive(Serialize, Deserialize)]
pub(super) enum ToMonitor {
    /// Asks for [`ToWrapper::Flushed`].
    Flush,
    Signalled(i32),
    /// This signal has stopped the job, and the wrapper is about to stop itself with it.
    Stopping(i32),
    Continued,
    Ended(Ending),
}

#[derive(Serialize, Deserialize)]
pub(super) enum ToWrapper {
    Signalled(ReceivedSignal),
    /// Every signal that the monitor received before [`ToMonitor::Flush`] has been reported.
    Flushed,
    JobLeftGroup,
    WorkFinished,
}

pub(super) type WrapperEnd = Channel<ToMonitor, ToWrapper>;
pub(super) type MonitorEnd = Channel<ToWrapper, ToMonitor>;

pub(super) struct Closed;

pub(super) struct Channel<Out, In>(OwnedFd, PhantomData<fn(Out) -> In>);

pub(super) fn pair() -> io::Result<(WrapperEnd, MonitorEnd)> {
    let (first, second) =
        net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
    for end in [&first, &second] {
        set_socket_timeout(end, Timeout::Send, Some(SEND_TIMEOUT))?;
    }
    Ok((Channel(first, PhantomData), Channel(second, PhantomData)))
}

impl<Out: Serialize, In: DeserializeOwned> Channel<Out, In> {
    /// A peer that has ended is noticed by [`Self::receive`], so errors are of no interest here.
    pub(super) fn send(&self, message: Out) {
        if let Ok(bytes) = serde_json::to_vec(&message) {
            _ = net::send(&self.0, &bytes, SendFlags::NOSIGNAL);
        }
    }

    /// Does not wait.
    pub(super) fn receive(&self) -> Result<Option<In>, Closed> {
        let mut buffer = [0; MAX_MESSAGE_BYTES];
        match net::recv(&self.0, &mut buffer, RecvFlags::DONTWAIT) {
            Err(rustix::io::Errno::AGAIN) => Ok(None),
            Ok((0, _)) | Err(_) => Err(Closed),
            Ok((length, _)) => serde_json::from_slice(&buffer[..length]).map(Some).or(Err(Closed)),
        }
    }
}

impl<Out, In> AsFd for Channel<Out, In> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
