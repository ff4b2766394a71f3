//! The C library's allocator.
#![allow(unsafe_code)]

/// Makes all threads share one heap. They take turns anyway, and a heap each keeps a peak each.
pub fn share_heap() {
    // SAFETY: it only sets a limit, which glibc reads under its own lock.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
}
