//! Work that is asked for again and again. Only the latest request is kept, so nothing queues
//! behind a stuck call, and a duty never takes more than one thread.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::crew::{Crew, Job};
use crate::ipc::Slot;

/// Hands a job to the thread that is to run it.
pub(super) type Staff = Arc<dyn Fn(Job) + Send + Sync>;

pub(super) fn any_of(crew: &Arc<Crew>) -> Staff {
    let crew = crew.clone();
    Arc::new(move |job| _ = crew.add(job))
}

pub(super) struct Duty<T> {
    staff: Staff,
    /// Whom a crash counts against.
    slot: Option<Slot>,
    requests: Mutex<Requests<T>>,
    work: Mutex<Box<dyn FnMut(T) + Send>>,
}

struct Requests<T> {
    latest: Option<T>,
    is_enlisted: bool,
}

impl<T: Send + 'static> Duty<T> {
    pub(super) fn new(
        staff: Staff,
        slot: Option<Slot>,
        work: impl FnMut(T) + Send + 'static,
    ) -> Arc<Self> {
        let requests = Mutex::new(Requests { latest: None, is_enlisted: false });
        Arc::new(Self { staff, slot, requests, work: Mutex::new(Box::new(work)) })
    }

    pub(super) fn request(self: &Arc<Self>, request: T) {
        let mut requests = self.requests.lock();
        // Dropping a request may close a device, which must not happen under the lock.
        let outdated = requests.latest.replace(request);
        if !std::mem::replace(&mut requests.is_enlisted, true) {
            self.enlist();
        }
        drop((requests, outdated));
    }

    /// Drops it, and all that it holds of the driver, on a thread of its staff.
    pub(super) fn retire(self: Arc<Self>) {
        self.staff.clone()(Box::new(move || drop(self)));
    }

    fn enlist(self: &Arc<Self>) {
        let duty = self.clone();
        (self.staff)(Box::new(move || {
            crate::ipc::attribute_to(duty.slot);
            let request = duty.requests.lock().latest.take();
            request.into_iter().for_each(&mut *duty.work.lock());
            let mut requests = duty.requests.lock();
            requests.is_enlisted = requests.latest.is_some();
            if requests.is_enlisted {
                duty.enlist();
            }
        }));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::channel;

    use super::*;

    #[test]
    fn of_the_requests_that_come_while_it_is_stuck_only_the_last_is_served() {
        let ((log, served), (release, released)) = (channel(), channel::<()>());
        let duty = Duty::new(any_of(&Crew::new("read", None, || {})), None, move |number| {
            _ = log.send(number).map(|()| released.recv());
        });
        duty.request(0);
        assert_eq!(served.recv(), Ok(0));
        (1..=5).for_each(|number| duty.request(number));
        duty.retire();
        drop(release);
        assert_eq!(served.iter().collect::<Vec<_>>(), [5]);
    }
}
