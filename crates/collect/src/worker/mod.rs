//! The worker process: one driver, two threads for each of its devices, and a socket.
//!
//! The main thread never calls the driver, so it always sees the supervisor hang up.

mod batch;
mod crash;
mod desk;
mod lane;
mod mailbox;
mod outbox;
mod schedule;

use std::ffi::{CString, OsString};
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, poll};
use serde::de::DeserializeOwned;

pub(crate) use self::batch::Batch;
pub(crate) use self::crash::blamed_slot;
pub(crate) use self::desk::{Desk, Turn};
use self::mailbox::Mailbox;
use self::outbox::Outbox;
pub(crate) use self::schedule::{Probe, Tier, answer_limit};
use crate::drivers::{self, Context, Device, Driver};
use crate::protocol::{Decoder, Expected, Report, Round, Setup, Slot, Verdict};
use crate::{Root, Tiers, capture, clock};

/// The only argument of a worker process. Its standard input is the socket.
pub const WORKER_ARGUMENT: &str = "--internal-worker";

/// How long the driver gets to shut down in order.
const SHUTDOWN_GRACE: Duration = Duration::from_millis(250);

/// Serves the supervisor until it hangs up, and then ends the process.
pub fn run_worker() -> ! {
    crash::install_handlers();
    crash::exit_now(i32::from(serve().is_err()))
}

fn serve() -> io::Result<()> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut inbox = Inbox { socket: socket.try_clone()?, decoder: Decoder::default() };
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
    let driver = drivers::create(&setup.program, context).ok_or(io::ErrorKind::NotFound)?;
    let (alive, all_ended) = mpsc::channel();
    let shared = Arc::new(Shared {
        outbox: Outbox::new(socket),
        tiers: setup.tiers,
        audience: Mutex::default(),
    });
    let scans = Arc::new(Mailbox::default());
    let lanes = Lanes { shared: shared.clone(), next_slot: 0, alive };
    let requests = scans.clone();
    thread::Builder::new().name("scan".into()).spawn(move || scan(driver, lanes, &requests))?;

    let mut next_scan = None;
    while let Ok(round) = inbox.receive::<Round>() {
        shared.outbox.push(&Report::CpuTime(clock::own_cpu_time(), clock::now()));
        let scan_due = next_scan.is_none_or(|due| round.at >= due);
        if scan_due {
            next_scan = Some(round.at + setup.tiers.slow);
        }
        shared.audience.lock().broadcast(Arc::new(round));
        if scan_due {
            scans.post(());
        }
    }

    scans.close();
    shared.audience.lock().dismiss();
    // Nothing is ever sent: this returns once every thread has dropped its sender.
    _ = all_ended.recv_timeout(SHUTDOWN_GRACE);
    Ok(())
}

fn scan(mut driver: Box<dyn Driver>, mut lanes: Lanes, requests: &Mailbox<()>) {
    while requests.take().is_some() {
        let verdict = driver.scan(&mut lanes).map_or_else(|verdict| verdict, Verdict::Working);
        lanes.shared.outbox.send(&Report::Verdict(verdict));
    }
    // The driver must have shut down before `lanes` tells the main thread that all has ended.
    drop(driver);
}

struct Inbox {
    socket: UnixStream,
    decoder: Decoder,
}

impl Inbox {
    fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        loop {
            if let Some(message) = self.decoder.next()? {
                return Ok(message);
            }
            // A blocked read is also woken whenever the supervisor takes a report. A poll is not.
            _ = poll(&mut [PollFd::new(&self.socket, PollFlags::IN)], None);
            let mut bytes = [0; 512];
            match self.socket.read(&mut bytes) {
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok(length) => self.decoder.feed(&bytes[..length]),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
    }
}

struct Shared {
    outbox: Outbox,
    tiers: Tiers,
    audience: Mutex<Audience>,
}

/// The lanes that hear of each round.
#[derive(Default)]
struct Audience {
    mailboxes: Vec<Arc<Mailbox<Arc<Round>>>>,
    latest: Option<Arc<Round>>,
    dismissed: bool,
}

impl Audience {
    fn join(&mut self) -> Arc<Mailbox<Arc<Round>>> {
        let mailbox = Arc::new(Mailbox::default());
        match &self.latest {
            _ if self.dismissed => mailbox.close(),
            Some(round) => mailbox.post(round.clone()),
            None => {}
        }
        self.mailboxes.push(mailbox.clone());
        mailbox
    }

    fn broadcast(&mut self, round: Arc<Round>) {
        self.mailboxes.iter().for_each(|mailbox| mailbox.post(round.clone()));
        self.latest = Some(round);
    }

    fn dismiss(&mut self) {
        self.dismissed = true;
        self.mailboxes.iter().for_each(|mailbox| mailbox.close());
    }
}

/// Where a driver hands over the devices that it finds.
pub(crate) struct Lanes {
    shared: Arc<Shared>,
    next_slot: Slot,
    alive: mpsc::Sender<()>,
}

impl Lanes {
    pub(crate) fn expect(&self, cards: Vec<Expected>) {
        self.shared.outbox.send(&Report::Expected(cards));
    }

    pub(crate) fn report_on(&self, driver: &str, verdict: Verdict) {
        self.shared.outbox.push(&Report::DriverVerdict(driver.into(), verdict));
    }

    pub(crate) fn reporter(&self) -> Reporter {
        Reporter(self.shared.clone())
    }

    /// Starts reading a device, for as long as the worker lives.
    pub(crate) fn add(&mut self, device: impl Device) {
        lane::start(self.next_slot, device, &self.shared, &self.alive);
        self.next_slot += 1;
    }

    pub(crate) fn len(&self) -> u32 {
        self.next_slot
    }
}

/// Tells how a source is doing, between scans.
pub(crate) struct Reporter(Arc<Shared>);

impl Reporter {
    pub(crate) fn tell(&self, source: &str, verdict: Verdict) {
        self.0.outbox.send(&Report::DriverVerdict(source.into(), verdict));
    }
}
