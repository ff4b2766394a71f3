//! The one thread that calls a library which is not known to be thread-safe.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{io, thread};

use parking_lot::{Condvar, Mutex};

use crate::ipc::CrashAttribution;

/// A background job that has waited this long alternates with the samples. Otherwise samples that take
/// longer than the interval would keep it waiting for ever.
const MAX_BACKGROUND_WAIT: Duration = Duration::from_millis(500);

thread_local! {
    static IS_EXECUTOR_THREAD: Cell<bool> = const { Cell::new(false) };
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Priority {
    /// Runs before the background jobs, so that a sample waits for at most one slow call.
    Sample,
    Background,
}

struct Job {
    priority: Priority,
    queued: Instant,
    run: Box<dyn FnOnce() + Send>,
}

/// Runs jobs one at a time. Each caller waits for its job, so the queue holds at most one job for
/// each of the worker's threads.
#[derive(Clone, Default)]
pub(crate) struct SerialExecutor(Arc<Queue>);

#[derive(Default)]
struct Queue {
    /// Samples come first, and jobs of equal priority are in the order of their arrival.
    jobs: Mutex<VecDeque<Job>>,
    changed: Condvar,
}

impl Queue {
    fn add(&self, job: Job) {
        let mut jobs = self.jobs.lock();
        let position = match job.priority {
            Priority::Sample => jobs.partition_point(|it| it.priority == Priority::Sample),
            Priority::Background => jobs.len(),
        };
        jobs.insert(position, job);
        self.changed.notify_one();
    }

    fn take(&self, previous: Priority) -> Option<Job> {
        let mut jobs = self.jobs.lock();
        self.changed.wait_while(&mut jobs, |jobs| jobs.is_empty());
        let is_overdue = |job: &Job| {
            job.priority == Priority::Background && job.queued.elapsed() > MAX_BACKGROUND_WAIT
        };
        let overdue = jobs.iter().position(is_overdue).filter(|_| previous == Priority::Sample);
        jobs.remove(overdue.unwrap_or(0))
    }
}

impl SerialExecutor {
    pub(crate) fn start() -> io::Result<Self> {
        let executor = Self::default();
        let queue = executor.0.clone();
        thread::Builder::new().name("library".into()).spawn(move || {
            IS_EXECUTOR_THREAD.set(true);
            let mut previous = Priority::Background;
            while let Some(job) = queue.take(previous) {
                previous = job.priority;
                (job.run)();
            }
        })?;
        Ok(executor)
    }

    /// Waits for the job's result. Called from within another job, it runs the job at once.
    pub(crate) fn run<T: Send + 'static>(
        &self,
        priority: Priority,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        if IS_EXECUTOR_THREAD.get() {
            return job();
        }
        let (sender, result) = mpsc::sync_channel(1);
        let attribution = CrashAttribution::current();
        let run = Box::new(move || {
            attribution.assume();
            _ = sender.send(job());
        });
        self.0.add(Job { priority, queued: Instant::now(), run });
        result.recv().expect("a panic ends the worker, so every job gives a result")
    }
}

#[cfg(test)]
mod tests {
    use super::Priority::{Background, Sample};
    use super::*;

    #[test]
    fn samples_pass_the_background_jobs_that_wait() {
        let executor = SerialExecutor::start().unwrap();
        let order = Arc::new(Mutex::new(String::new()));
        let (started, has_started) = mpsc::channel();
        let (release, released) = mpsc::channel::<()>();
        thread::scope(|scope| {
            scope.spawn(|| {
                executor.run(Background, move || started.send(()).map(|()| released.recv()))
            });
            has_started.recv().unwrap();
            let jobs = [(Background, 'c'), (Sample, 'a'), (Background, 'd'), (Sample, 'b')];
            for (waiting, (priority, name)) in jobs.into_iter().enumerate() {
                let (executor, order) = (&executor, order.clone());
                scope.spawn(move || executor.run(priority, move || order.lock().push(name)));
                while executor.0.jobs.lock().len() <= waiting {
                    thread::yield_now();
                }
            }
            drop(release);
        });
        // On a machine that stalls, a background job may become overdue.
        assert!(["abcd", "acbd"].contains(&&**order.lock()));
    }

    #[test]
    fn a_job_may_itself_use_the_executor() {
        let executor = SerialExecutor::start().unwrap();
        let same = executor.clone();
        assert_eq!(executor.run(Sample, move || same.run(Background, || 7)), 7);
    }
}
