//! Threads for jobs that are nearly always quick, and may never return.
//!
//! Waking a thread costs more than such a job does, so one thread takes them in turn. When it is
//! held up, each job that still waits gets a thread of its own.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

/// A thread that has not been needed for this long ends.
const LINGER: Duration = Duration::from_millis(3500);

pub(crate) type Job = Box<dyn FnOnce() + Send>;

pub(crate) struct Crew {
    name: &'static str,
    state: Mutex<State>,
    alarm: Option<Alarm>,
    /// Runs after each job, or once for all that were taken in turn.
    deliver: Box<dyn Fn() + Send + Sync>,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    /// Waits for all others, and may then take as long as it likes.
    last: Option<Job>,
    /// The last to rest is the first to be woken, so that the others can end.
    resting: Vec<Arc<Condvar>>,
    threads: usize,
    takes_turns: bool,
}

impl Crew {
    pub(crate) fn new(
        name: &'static str,
        alarm: Option<Alarm>,
        deliver: impl Fn() + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self { name, state: Mutex::default(), alarm, deliver: Box::new(deliver) })
    }

    /// For a job to call before it ends. Its thread then takes, for at most `patience`, the jobs that
    /// `add_jobs` adds, those that follow from them, and last the one that it returns.
    pub(crate) fn take_turns<J: FnOnce() + Send + 'static>(
        self: &Arc<Self>,
        patience: Duration,
        add_jobs: impl FnOnce() -> J,
    ) {
        self.state.lock().takes_turns = true;
        let last = add_jobs();
        let mut state = self.state.lock();
        state.last = Some(Box::new(last));
        if state.takes_turns && !patience.is_zero() {
            return self.set_alarm(patience);
        }
        // Another thread may have ended the turns meanwhile, before `last` was there to see.
        state.takes_turns = true;
        drop(state);
        _ = self.hurry();
    }

    /// Ends the turns: from now on, no job waits for another.
    pub(crate) fn hurry(self: &Arc<Self>) -> io::Result<()> {
        let mut state = self.state.lock();
        let waiting =
            if state.takes_turns { state.jobs.len() + state.last.iter().len() } else { 0 };
        self.end_turns(&mut state);
        let roused = (0..waiting).try_for_each(|_| self.rouse(&mut state));
        drop(state);
        (self.deliver)();
        roused
    }

    /// Fails only if there is no thread at all, and so never within a job.
    pub(crate) fn add(self: &Arc<Self>, job: impl FnOnce() + Send + 'static) -> io::Result<()> {
        let mut state = self.state.lock();
        state.jobs.push_back(Box::new(job));
        if state.takes_turns { Ok(()) } else { self.rouse(&mut state) }
    }

    /// Adds a job to the turns that are under way, or begins them. Whoever waits for it must call
    /// [`Self::hurry`] if it is late.
    pub(crate) fn add_in_turn(self: &Arc<Self>, job: impl FnOnce() + Send + 'static) {
        let mut state = self.state.lock();
        state.jobs.push_back(Box::new(job));
        if !std::mem::replace(&mut state.takes_turns, true) {
            _ = self.rouse(&mut state);
        }
    }

    fn rouse(self: &Arc<Self>, state: &mut State) -> io::Result<()> {
        if let Some(wakeup) = state.resting.pop() {
            wakeup.notify_one();
            return Ok(());
        }
        let crew = self.clone();
        match thread::Builder::new().name(self.name.into()).spawn(move || crew.work()) {
            Ok(_) => state.threads += 1,
            Err(error) if state.threads == 0 => return Err(error),
            // At the limit on threads, jobs wait for those that there are.
            Err(_) => {}
        }
        Ok(())
    }

    fn work(&self) {
        let (wakeup, mut state) = (Arc::new(Condvar::new()), self.state.lock());
        loop {
            while let Some(job) = state.jobs.pop_front().or_else(|| state.last.take()) {
                MutexGuard::unlocked(&mut state, job);
                if state.takes_turns && state.jobs.is_empty() {
                    self.end_turns(&mut state);
                }
                if !state.takes_turns {
                    MutexGuard::unlocked(&mut state, &self.deliver);
                }
            }
            state.resting.push(wakeup.clone());
            wakeup.wait_for(&mut state, LINGER);
            if let Some(place) = state.resting.iter().position(|it| Arc::ptr_eq(it, &wakeup)) {
                state.resting.remove(place);
                state.threads -= 1;
                return;
            }
        }
    }

    fn end_turns(&self, state: &mut State) {
        state.takes_turns = false;
        self.set_alarm(Duration::ZERO);
    }

    fn set_alarm(&self, after: Duration) {
        self.alarm.iter().for_each(|alarm| alarm.set(after));
    }
}

/// Readable once the turns have taken too long, when [`Crew::hurry`] is due. Unlike a wait with a
/// timeout, it wakes nobody while all is well.
#[derive(Clone)]
pub(crate) struct Alarm(Arc<OwnedFd>);

impl Alarm {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self(timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?.into()))
    }

    /// Zero turns it off, and either way it stops being readable.
    fn set(&self, after: Duration) {
        let it_value = after.try_into().unwrap_or_default();
        let once = Itimerspec { it_interval: Timespec::default(), it_value };
        _ = timerfd_settime(self, TimerfdTimerFlags::empty(), &once);
    }
}

impl AsFd for Alarm {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::sync::mpsc::channel;

    use rustix::event::{PollFd, PollFlags, poll};

    use super::*;

    const LONG: Duration = Duration::from_secs(60);

    fn take_turns(
        crew: &Arc<Crew>,
        patience: Duration,
        jobs: Vec<impl FnOnce() + Send + 'static>,
        last: impl FnOnce() + Send + 'static,
    ) {
        let own = crew.clone();
        let add_jobs =
            move |crew: &Arc<Crew>| jobs.into_iter().for_each(|job| crew.add(job).unwrap());
        crew.add(move || {
            own.take_turns(patience, || {
                add_jobs(&own);
                last
            })
        })
        .unwrap();
    }

    #[test]
    fn quick_jobs_share_one_thread_and_one_delivery() {
        let (log, entries) = channel();
        let deliveries = log.clone();
        let crew = Crew::new("test", None, move || _ = deliveries.send(None));
        let add = |_| {
            let log = log.clone();
            move || _ = log.send(Some(thread::current().id()))
        };
        take_turns(&crew, LONG, (0..8).map(add).collect(), || {});
        let threads: Vec<_> = entries.iter().map_while(|entry| entry).collect();
        assert_eq!((threads.len(), HashSet::<_>::from_iter(threads).len()), (8, 1));
    }

    #[test]
    fn stuck_jobs_sound_the_alarm_and_then_hold_up_no_other() {
        let (alarm, (done, is_done)) = (Alarm::new().unwrap(), channel());
        let crew = Crew::new("test", Some(alarm.clone()), || {});
        let (_releases, waits): (Vec<_>, Vec<_>) = (0..3).map(|_| channel::<()>()).unzip();
        let stuck = waits.into_iter().map(|released| move || _ = released.recv()).collect();
        take_turns(&crew, Duration::from_millis(1), stuck, move || _ = done.send(()));
        let alarm = &mut [PollFd::new(&alarm, PollFlags::IN)];
        assert_eq!(poll(alarm, Some(&LONG.try_into().unwrap())), Ok(1));
        assert!(is_done.try_recv().is_err());
        crew.hurry().unwrap();
        is_done.recv_timeout(LONG).unwrap();
        assert_eq!(poll(alarm, Some(&Timespec::default())), Ok(0));
    }
}
