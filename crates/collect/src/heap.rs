//! Settings of the C library's allocator. They affect the whole process, so only the `xpulse` binary
//! and the workers use them.
#![allow(unsafe_code)]

/// Makes all threads share one heap. They are seldom busy at once, and separate heaps would each keep
/// their peak size.
pub fn share_heap() {
    // SAFETY: the call only sets a limit, which glibc reads under its own lock.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
}

/// Returns free pages to the kernel. Start-up and large queries leave many behind.
pub fn release_free_memory() {
    // SAFETY: the call only releases pages that are free, under glibc's own lock.
    unsafe { libc::malloc_trim(0) };
}
