//! The worker process: one driver, its devices, and a socket.
//!
//! The main thread never calls the driver, so it always hears the alarm and the hang-up.

mod crash;
mod duty;
mod lane;
mod lanes;
mod listener;
mod outbox;
mod schedule;

use std::ffi::{CString, OsString};
use std::io::{self};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;

use self::duty::Duty;
use self::lanes::{Audience, Discovery};
pub(crate) use self::lanes::{DeviceSink, StatusReporter};
use self::listener::{Inbox, Listener};
use self::outbox::Outbox;
use crate::crew::{Alarm, Crew};
use crate::driver::Context;
use crate::ipc::{DriverStatus, Report, Setup};
use crate::registry;
use crate::{Root, Tiers, capture};

/// How long the driver gets to shut down in order.
const SHUTDOWN_GRACE: Duration = Duration::from_millis(250);

/// Serves the supervisor until it hangs up, and then ends the process.
pub fn run_worker() -> ! {
    crash::install_handlers();
    crash::ignore_sighup();
    crash::exit_now(i32::from(serve().is_err()))
}

fn serve() -> io::Result<()> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let outbox = Arc::new(Outbox::new(socket.try_clone()?));
    let sender = outbox.clone();
    let alarm = Alarm::new()?;
    let crew = Crew::new("read", Some(alarm.clone()), move || sender.flush());
    let mut inbox = Inbox::new(socket.try_clone()?);
    let setup: Setup = inbox.receive()?;
    rustix::thread::set_name(&CString::new(format!("xpulse-{}", setup.program))?)?;

    if setup.capture {
        capture::begin();
    }
    let context = Context {
        drivers: setup.drivers,
        root: Root::new(setup.root.map(|path| OsString::from_vec(path).into())),
        may_load_library: setup.may_load_library,
        scenario: setup.scenario,
        tiers: setup.tiers,
        dcgm: setup.dcgm,
    };
    let driver = registry::create(&setup.program, context).ok_or(io::ErrorKind::NotFound)?;
    let (alive, all_ended) = mpsc::channel();
    let shared = Arc::new(Shared {
        outbox,
        crew: crew.clone(),
        tiers: setup.tiers,
        audience: Mutex::default(),
        is_dismissed: false.into(),
    });
    let mut discovery = Discovery::new(driver, shared.clone(), alive);
    let scans = Duty::new(duty::any_of(&crew), None, move |()| discovery.scan());

    let listener = Listener { inbox, shared: shared.clone(), scans, next_scan: None };
    if let Err(error) = crew.add(move || listener.listen()) {
        shared.outbox.send(&Report::WorkerStatus(DriverStatus::no_thread(error)));
    }

    // A hang-up is reported whatever is asked for.
    let mut watched =
        [PollFd::new(&socket, PollFlags::empty()), PollFd::new(&alarm, PollFlags::IN)];
    while watched[0].revents().is_empty() {
        retry_on_intr(|| poll(&mut watched, None))?;
        _ = crew.hurry();
    }
    shared.is_dismissed.store(true, Relaxed);
    // Nothing is ever sent: this returns once everything has dropped its sender.
    _ = all_ended.recv_timeout(SHUTDOWN_GRACE);
    Ok(())
}

struct Shared {
    outbox: Arc<Outbox>,
    crew: Arc<Crew>,
    tiers: Tiers,
    audience: Mutex<Audience>,
    is_dismissed: AtomicBool,
}
