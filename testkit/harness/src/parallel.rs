//! Runs the cases of one test at the same time.

use std::sync::{Mutex, PoisonError};
use std::thread;

/// Cases mostly wait, but too many at once would starve the other tests of CPU time.
const THREADS: usize = 6;

/// Calls `test` for each case, and panics at the end if any call has panicked.
pub fn in_parallel<T: Send>(cases: impl IntoIterator<Item = T>, test: impl Fn(T) + Sync) {
    let cases = Vec::from_iter(cases);
    assert!(!cases.is_empty(), "there is no case to test");
    let threads = cases.len().min(THREADS);
    let remaining = Mutex::new(cases.into_iter());
    let next = || remaining.lock().unwrap_or_else(PoisonError::into_inner).next();
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| std::iter::from_fn(next).for_each(&test));
        }
    });
}
