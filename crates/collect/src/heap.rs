//! The C library's allocator.
#![allow(unsafe_code)]

/// Makes all threads share one heap. They take turns anyway, and a heap each keeps a peak each.
pub fn share_heap() {
    // SAFETY: it only sets a limit, which glibc reads under its own lock.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
}

/// Gives back what the start, or a large query, has left free: early on, and then now and then.
pub(crate) fn tidy(round: u64) {
    if round % 64 == 4 {
        // SAFETY: it only releases pages that are free, under glibc's own lock.
        unsafe { libc::malloc_trim(0) };
    }
}
