//! The one thread that calls a library which is not known to be thread-safe.

use std::cell::Cell;
use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::crash::Blame;
use crate::crew::Job;

/// Samples that take longer than the interval never end, and must then share the thread.
const LONGEST_WAIT: Duration = Duration::from_millis(500);

const ANSWERED: &str = "a panic ends the worker, so every job is answered";

thread_local! {
    static IS_DESK: Cell<bool> = const { Cell::new(false) };
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Turn {
    /// Before what is `Last` and not overdue, so that a sample waits for one slow call at most.
    Next,
    Last,
}

/// A worker has at most one. Each duty has at most one job in its queue.
#[derive(Clone, Default)]
pub(crate) struct Desk(Arc<Queue>);

#[derive(Default)]
struct Queue {
    jobs: Mutex<VecDeque<(Turn, Instant, Job)>>,
    changed: Condvar,
}

impl Queue {
    fn take(&self, previous: Turn) -> Option<(Turn, Instant, Job)> {
        let mut jobs = self.jobs.lock();
        self.changed.wait_while(&mut jobs, |jobs| jobs.is_empty());
        let overdue = jobs.iter().position(|(turn, queued, _)| {
            (previous, *turn) == (Turn::Next, Turn::Last) && queued.elapsed() > LONGEST_WAIT
        });
        jobs.remove(overdue.unwrap_or(0))
    }
}

impl Desk {
    pub(crate) fn open() -> io::Result<Self> {
        let desk = Self::default();
        let queue = desk.0.clone();
        thread::Builder::new().name("library".into()).spawn(move || {
            IS_DESK.set(true);
            let mut previous = Turn::Last;
            while let Some((turn, _, job)) = queue.take(previous) {
                previous = turn;
                job();
            }
        })?;
        Ok(desk)
    }

    pub(super) fn add(&self, turn: Turn, job: impl FnOnce() + Send + 'static) {
        let mut jobs = self.0.jobs.lock();
        let place = jobs.partition_point(|queued| turn == Turn::Last || queued.0 == Turn::Next);
        jobs.insert(place, (turn, Instant::now(), Box::new(job)));
        drop(jobs);
        self.0.changed.notify_one();
    }

    /// Waits for the job's answer. Within another job, it runs at once.
    pub(crate) fn run<T: Send + 'static>(
        &self,
        turn: Turn,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        if IS_DESK.get() {
            return job();
        }
        let ((sender, answer), blame) = (mpsc::sync_channel(1), Blame::current());
        self.add(turn, move || {
            blame.assume();
            _ = sender.send(job());
        });
        answer.recv().expect(ANSWERED)
    }

    /// Takes a `Last` turn for each step, until one gives the answer. The caller wakes only then.
    pub(super) fn run_steps<T: Send + 'static>(
        &self,
        step: impl FnMut() -> Option<T> + Send + 'static,
    ) -> T {
        let (sender, answer) = mpsc::sync_channel(1);
        self.add_step(Blame::current(), step, sender);
        answer.recv().expect(ANSWERED)
    }

    fn add_step<T: Send + 'static>(
        &self,
        blame: Blame,
        mut step: impl FnMut() -> Option<T> + Send + 'static,
        sender: SyncSender<T>,
    ) {
        let desk = self.clone();
        self.add(Turn::Last, move || {
            blame.assume();
            let Some(answer) = step() else { return desk.add_step(blame, step, sender) };
            // The caller decides in which order what they share is closed.
            drop(step);
            _ = sender.send(answer);
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_pass_the_slow_calls_that_wait() {
        let (desk, order) = (Desk::open().unwrap(), Arc::new(Mutex::new(String::new())));
        let ((started, has_started), (release, released)) =
            (mpsc::channel(), mpsc::channel::<()>());
        thread::scope(|scope| {
            scope
                .spawn(|| desk.run(Turn::Last, move || started.send(()).map(|()| released.recv())));
            has_started.recv().unwrap();
            for (waiting, (turn, name)) in
                [(Turn::Last, 'c'), (Turn::Next, 'a'), (Turn::Last, 'd'), (Turn::Next, 'b')]
                    .into_iter()
                    .enumerate()
            {
                let (desk, order) = (&desk, order.clone());
                scope.spawn(move || desk.run(turn, move || order.lock().push(name)));
                while desk.0.jobs.lock().len() <= waiting {
                    thread::yield_now();
                }
            }
            drop(release);
        });
        // On a machine that stalls, a slow call may become overdue.
        assert!(["abcd", "acbd"].contains(&&**order.lock()));
    }

    #[test]
    fn a_sample_comes_between_two_steps_and_may_itself_use_the_desk() {
        let (desk, (log, entries)) = (Desk::open().unwrap(), mpsc::channel());
        let (same, mut steps) = (desk.clone(), "ab".chars());
        desk.run_steps(move || {
            let Some(step) = steps.next() else { return Some(()) };
            log.send(step).unwrap();
            let (inner, log) = (same.clone(), log.clone());
            same.add(Turn::Next, move || log.send(inner.run(Turn::Last, || '-')).unwrap());
            None
        });
        assert_eq!(entries.iter().collect::<String>(), "a-b-");
    }
}
