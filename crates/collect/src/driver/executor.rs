//! The one thread that calls a library which is not known to be thread-safe.

use std::cell::Cell;
use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::crew::Job;
use crate::ipc::CrashAttribution;

/// Samples that take longer than the interval never end, and must then share the thread.
const MAX_WAIT: Duration = Duration::from_millis(500);

const ANSWERED: &str = "a panic ends the worker, so every job is answered";

thread_local! {
    static IS_DESK: Cell<bool> = const { Cell::new(false) };
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Priority {
    /// Before what is `Last` and not overdue, so that a sample waits for one slow call at most.
    Next,
    Last,
}

/// A worker has at most one. Each duty has at most one job in its queue.
#[derive(Clone, Default)]
pub(crate) struct SerialExecutor(Arc<Queue>);

#[derive(Default)]
struct Queue {
    jobs: Mutex<VecDeque<(Priority, Instant, Job)>>,
    changed: Condvar,
}

impl Queue {
    fn take(&self, previous: Priority) -> Option<(Priority, Instant, Job)> {
        let mut jobs = self.jobs.lock();
        self.changed.wait_while(&mut jobs, |jobs| jobs.is_empty());
        let overdue = jobs.iter().position(|(turn, queued, _)| {
            (previous, *turn) == (Priority::Next, Priority::Last) && queued.elapsed() > MAX_WAIT
        });
        jobs.remove(overdue.unwrap_or(0))
    }
}

impl SerialExecutor {
    pub(crate) fn open() -> io::Result<Self> {
        let executor = Self::default();
        let queue = executor.0.clone();
        thread::Builder::new().name("library".into()).spawn(move || {
            IS_DESK.set(true);
            let mut previous = Priority::Last;
            while let Some((turn, _, job)) = queue.take(previous) {
                previous = turn;
                job();
            }
        })?;
        Ok(executor)
    }

    pub(crate) fn add(&self, turn: Priority, job: impl FnOnce() + Send + 'static) {
        let mut jobs = self.0.jobs.lock();
        let place =
            jobs.partition_point(|queued| turn == Priority::Last || queued.0 == Priority::Next);
        jobs.insert(place, (turn, Instant::now(), Box::new(job)));
        drop(jobs);
        self.0.changed.notify_one();
    }

    /// Waits for the job's answer. Within another job, it runs at once.
    pub(crate) fn run<T: Send + 'static>(
        &self,
        turn: Priority,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        if IS_DESK.get() {
            return job();
        }
        let ((sender, answer), blame) = (mpsc::sync_channel(1), CrashAttribution::current());
        self.add(turn, move || {
            blame.assume();
            _ = sender.send(job());
        });
        answer.recv().expect(ANSWERED)
    }

    /// Takes a `Last` turn for each step, until one gives the answer. The caller wakes only then.
    pub(crate) fn run_steps<T: Send + 'static>(
        &self,
        step: impl FnMut() -> Option<T> + Send + 'static,
    ) -> T {
        let (sender, answer) = mpsc::sync_channel(1);
        self.add_step(CrashAttribution::current(), step, sender);
        answer.recv().expect(ANSWERED)
    }

    fn add_step<T: Send + 'static>(
        &self,
        blame: CrashAttribution,
        mut step: impl FnMut() -> Option<T> + Send + 'static,
        sender: SyncSender<T>,
    ) {
        let executor = self.clone();
        self.add(Priority::Last, move || {
            blame.assume();
            let Some(answer) = step() else { return executor.add_step(blame, step, sender) };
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
        let (executor, order) =
            (SerialExecutor::open().unwrap(), Arc::new(Mutex::new(String::new())));
        let ((started, has_started), (release, released)) =
            (mpsc::channel(), mpsc::channel::<()>());
        thread::scope(|scope| {
            scope.spawn(|| {
                executor.run(Priority::Last, move || started.send(()).map(|()| released.recv()))
            });
            has_started.recv().unwrap();
            for (waiting, (turn, name)) in [
                (Priority::Last, 'c'),
                (Priority::Next, 'a'),
                (Priority::Last, 'd'),
                (Priority::Next, 'b'),
            ]
            .into_iter()
            .enumerate()
            {
                let (executor, order) = (&executor, order.clone());
                scope.spawn(move || executor.run(turn, move || order.lock().push(name)));
                while executor.0.jobs.lock().len() <= waiting {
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
        let (executor, (log, entries)) = (SerialExecutor::open().unwrap(), mpsc::channel());
        let (same, mut steps) = (executor.clone(), "ab".chars());
        executor.run_steps(move || {
            let Some(step) = steps.next() else { return Some(()) };
            log.send(step).unwrap();
            let (inner, log) = (same.clone(), log.clone());
            same.add(Priority::Next, move || log.send(inner.run(Priority::Last, || '-')).unwrap());
            None
        });
        assert_eq!(entries.iter().collect::<String>(), "a-b-");
    }
}
