//! The worker process: one driver, its devices, and a socket.
//!
//! The main thread never calls the driver, so it always sees the supervisor hang up.

mod batch;
mod crash;
mod desk;
mod duty;
mod lane;
mod outbox;
mod schedule;

use std::ffi::{CString, OsString};
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, poll};
use serde::de::DeserializeOwned;

pub(crate) use self::batch::Batch;
pub(crate) use self::crash::blamed_slot;
pub(crate) use self::desk::{Desk, Turn};
use self::duty::Duty;
use self::outbox::Outbox;
pub(crate) use self::schedule::{Probe, Tier, answer_limit};
use crate::crew::{Alarm, Crew};
use crate::drivers::{self, Context, Device, Driver};
use crate::protocol::{Decoder, Expected, Pass, Report, Round, Setup, Slot, Verdict};
use crate::{Root, Tiers, capture, clock};

/// The only argument of a worker process. Its standard input is the socket.
pub const WORKER_ARGUMENT: &str = "--internal-worker";

/// How long the driver gets to shut down in order.
const SHUTDOWN_GRACE: Duration = Duration::from_millis(250);

/// The longest that a device waits for the others of its driver, at the usual interval.
const PATIENCE: Duration = Duration::from_millis(20);

/// Serves the supervisor until it hangs up, and then ends the process.
pub fn run_worker() -> ! {
    crash::install_handlers();
    crash::exit_now(i32::from(serve().is_err()))
}

fn serve() -> io::Result<()> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let outbox = Arc::new(Outbox::new(socket.try_clone()?));
    let sender = outbox.clone();
    let alarm = Alarm::new()?;
    let crew = Crew::new("read", Some(alarm.clone()), move || sender.flush());
    let mut inbox = Inbox { socket, decoder: Decoder::default(), alarm, crew: crew.clone() };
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
        outbox,
        crew: crew.clone(),
        tiers: setup.tiers,
        audience: Mutex::default(),
        is_dismissed: false.into(),
    });
    let lanes = Lanes { shared: shared.clone(), next_slot: 0, alive };
    let mut scanner = Scanner { driver, lanes };
    let scans = Duty::new(&crew, None, move |()| scanner.scan());

    let mut next_scan = None;
    while let Ok(round) = inbox.receive::<Round>() {
        shared.outbox.push(&Report::CpuTime(clock::own_cpu_time(), clock::now()));
        let (at, is_awaited) = (round.at, next_scan.is_none() || round.pass != Pass::Ordinary);
        let patience = if is_awaited { Duration::ZERO } else { PATIENCE.min(round.interval / 8) };
        let started = crew.take_turns(patience, || {
            shared.audience.lock().broadcast(Arc::new(round));
            if next_scan.is_none_or(|due| at >= due) {
                next_scan = Some(at + setup.tiers.slow);
                scans.request(());
            }
        });
        if let Err(error) = started {
            shared.outbox.send(&Report::Verdict(Verdict::no_thread(error)));
        }
    }

    shared.is_dismissed.store(true, Relaxed);
    // One thread closes the devices, unless one of them holds it up.
    _ = crew.take_turns(PATIENCE, || {
        shared.audience.lock().lanes.drain(..).for_each(Duty::retire);
        scans.retire();
    });
    // Nothing is ever sent: this returns once everything has dropped its sender.
    _ = all_ended.recv_timeout(PATIENCE);
    _ = crew.hurry();
    _ = all_ended.recv_timeout(SHUTDOWN_GRACE - PATIENCE);
    Ok(())
}

/// The driver is dropped first, and so has shut down when the main thread hears that all has ended.
struct Scanner {
    driver: Box<dyn Driver>,
    lanes: Lanes,
}

impl Scanner {
    fn scan(&mut self) {
        let verdict = self.driver.scan(&mut self.lanes).map_or_else(|it| it, Verdict::Working);
        self.lanes.shared.outbox.push(&Report::Verdict(verdict));
    }
}

struct Inbox {
    socket: UnixStream,
    decoder: Decoder,
    alarm: Alarm,
    crew: Arc<Crew>,
}

impl Inbox {
    /// Answers the crew's alarm meanwhile.
    fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        loop {
            if let Some(message) = self.decoder.next()? {
                return Ok(message);
            }
            let mut watched = [self.socket.as_fd(), self.alarm.as_fd()]
                .map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN));
            _ = poll(&mut watched, None);
            let [has_message, is_late] = watched.map(|source| !source.revents().is_empty());
            if is_late {
                self.crew.hurry()?;
            }
            if has_message {
                let mut bytes = [0; 512];
                match self.socket.read(&mut bytes)? {
                    0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                    length => self.decoder.feed(&bytes[..length]),
                }
            }
        }
    }
}

struct Shared {
    outbox: Arc<Outbox>,
    crew: Arc<Crew>,
    tiers: Tiers,
    audience: Mutex<Audience>,
    is_dismissed: AtomicBool,
}

/// The lanes that hear of each round.
#[derive(Default)]
struct Audience {
    lanes: Vec<Arc<Duty<Arc<Round>>>>,
    latest: Option<Arc<Round>>,
}

impl Audience {
    fn join(&mut self, lane: Arc<Duty<Arc<Round>>>) {
        self.latest.iter().for_each(|round| lane.request(round.clone()));
        self.lanes.push(lane);
    }

    fn broadcast(&mut self, round: Arc<Round>) {
        self.lanes.iter().for_each(|lane| lane.request(round.clone()));
        self.latest = Some(round);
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
        let lane = lane::start(self.next_slot, device, &self.shared, &self.alive);
        let mut audience = self.shared.audience.lock();
        if !self.shared.is_dismissed.load(Relaxed) {
            audience.join(lane);
        }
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
