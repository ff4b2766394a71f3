//! A channel that holds only the latest message, so nothing queues behind a stuck reader.

use parking_lot::{Condvar, Mutex};

pub(super) struct Mailbox<T> {
    content: Mutex<Content<T>>,
    changed: Condvar,
}

enum Content<T> {
    Open(Option<T>),
    Closed,
}

impl<T> Default for Mailbox<T> {
    fn default() -> Self {
        Self { content: Mutex::new(Content::Open(None)), changed: Condvar::new() }
    }
}

impl<T> Mailbox<T> {
    pub(super) fn post(&self, message: T) {
        if let Content::Open(latest) = &mut *self.content.lock() {
            *latest = Some(message);
        }
        self.changed.notify_one();
    }

    pub(super) fn close(&self) {
        *self.content.lock() = Content::Closed;
        self.changed.notify_one();
    }

    pub(super) fn is_closed(&self) -> bool {
        matches!(*self.content.lock(), Content::Closed)
    }

    /// Waits for a message; `None` once the mailbox is closed.
    pub(super) fn take(&self) -> Option<T> {
        let mut content = self.content.lock();
        loop {
            match &mut *content {
                Content::Closed => return None,
                Content::Open(latest @ Some(_)) => return latest.take(),
                Content::Open(None) => self.changed.wait(&mut content),
            }
        }
    }
}
