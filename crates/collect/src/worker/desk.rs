//! The one thread that calls a library which is not known to be thread-safe.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, mpsc};
use std::thread;

use parking_lot::{Condvar, Mutex};

use super::crash;

type Job = Box<dyn FnOnce() + Send>;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Turn {
    /// Before everything that is `Last`, so that slow calls hold up a sample by one call at most.
    Next,
    Last,
}

/// Each caller waits for its answer, so no more jobs queue than there are threads.
#[derive(Clone, Default)]
pub(crate) struct Desk(Arc<Queue>);

#[derive(Default)]
struct Queue {
    jobs: Mutex<VecDeque<(Turn, Job)>>,
    changed: Condvar,
}

impl Desk {
    pub(crate) fn open() -> io::Result<Self> {
        let desk = Self::default();
        let queue = desk.0.clone();
        thread::Builder::new().name("library".into()).spawn(move || {
            loop {
                let mut jobs = queue.jobs.lock();
                queue.changed.wait_while(&mut jobs, |jobs| jobs.is_empty());
                let next = jobs.pop_front();
                drop(jobs);
                next.into_iter().for_each(|(_, job)| job());
            }
        })?;
        Ok(desk)
    }

    pub(crate) fn run<T: Send + 'static>(
        &self,
        turn: Turn,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let ((sender, answer), blame) = (mpsc::sync_channel(1), crash::Blame::current());
        let job = move || {
            blame.assume();
            _ = sender.send(job());
        };
        let mut jobs = self.0.jobs.lock();
        let place = jobs.partition_point(|queued| turn == Turn::Last || queued.0 == Turn::Next);
        jobs.insert(place, (turn, Box::new(job)));
        drop(jobs);
        self.0.changed.notify_one();
        answer.recv().expect("a panic ends the worker, so every job is answered")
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
        assert_eq!(*order.lock(), "abcd");
    }
}
