//! Sends large answers, and bounds the memory that those for slow readers hold.

use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use http_body_util::channel::Channel;
use hyper::body::Bytes;
use tokio::task::AbortHandle;
use tokio::time::timeout;

const MAX_PENDING_BYTES: usize = 96 << 20;
const CHUNK_BYTES: usize = 32 << 10;

/// A download is cancelled if its reader takes no data for this long.
const MAX_STALL: Duration = Duration::from_secs(30);

/// The answers that are being sent with their sizes, the oldest first.
#[derive(Default)]
pub(super) struct Downloads(Mutex<VecDeque<(usize, AbortHandle)>>);

impl Downloads {
    /// Makes room by cutting the oldest answers short. Waiting for room instead would let slow
    /// readers lock everybody else out.
    pub(super) fn start(&self, answer: Vec<u8>) -> Channel<Bytes> {
        let (mut sender, body) = Channel::new(1);
        let size = answer.len();
        let task = tokio::spawn(async move {
            // Each chunk is copied, because a slice waiting in the connection would keep the whole
            // answer alive.
            for chunk in answer.chunks(CHUNK_BYTES).map(Bytes::copy_from_slice) {
                timeout(MAX_STALL, sender.send_data(chunk)).await.ok()?.ok()?;
            }
            Some(())
        });
        let mut pending = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        pending.retain(|(_, task)| !task.is_finished());
        let mut total = size + pending.iter().map(|(size, _)| size).sum::<usize>();
        while total > MAX_PENDING_BYTES
            && let Some((size, oldest)) = pending.pop_front()
        {
            oldest.abort();
            total -= size;
        }
        pending.push_back((size, task.abort_handle()));
        body
    }
}

#[cfg(test)]
mod tests {
    use http_body_util::BodyExt;

    use super::*;

    #[test]
    fn the_oldest_answer_gives_way_when_memory_runs_out() {
        crate::runtime().unwrap().block_on(async {
            let downloads = Downloads::default();
            let size = MAX_PENDING_BYTES / 2;
            let mut are_whole = Vec::new();
            for body in [(); 3].map(|()| downloads.start(vec![0; size])) {
                are_whole.push(body.collect().await.unwrap().to_bytes().len() == size);
            }
            assert_eq!(are_whole, [false, true, true]);
        });
    }
}
