//! Keeps the memory of long-running commands low.

use std::sync::atomic::{AtomicU64, Ordering};

const SNAPSHOTS_PER_TRIM: u64 = 64;

/// The first trim comes soon after start-up, which leaves the most free memory behind.
const FIRST_TRIM: u64 = 4;

static SNAPSHOT_COUNT: AtomicU64 = AtomicU64::new(0);

/// Call it after each snapshot. Now and then it returns free memory to the kernel.
///
/// The library does not do this itself, because the heap belongs to the program that embeds it.
pub(crate) fn trim_periodically() {
    if SNAPSHOT_COUNT.fetch_add(1, Ordering::Relaxed) % SNAPSHOTS_PER_TRIM == FIRST_TRIM {
        xpulse_collect::release_free_memory();
    }
}
