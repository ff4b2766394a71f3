//! Preloaded, this answers the memory queries of i915 and xe on a plain file in place of a render
//! node. The file holds two numbers: the VRAM's size, and what is free (i915) or used (xe).
#![allow(unsafe_code)]

use std::ffi::{c_int, c_ulong};

const I915_QUERY: u32 = 0xc010_6479;
const XE_DEVICE_QUERY: u32 = 0xc028_6440;

/// A count, and then a region of the host's memory and one of VRAM.
fn reply(fd: c_int, header: usize) -> Option<Vec<u8>> {
    let text = std::fs::read_to_string(format!("/proc/self/fd/{fd}")).ok()?;
    let (total, part) = text.trim().split_once(' ')?;
    let mut bytes = vec![0; header + 2 * 88];
    bytes[0] = 2;
    let regions = [[0u64, 64 << 30, 1 << 30], [1, total.parse().ok()?, part.parse().ok()?]];
    for (region, words) in bytes[header..].chunks_mut(88).zip(regions) {
        region[..24].copy_from_slice(words.map(u64::to_le_bytes).as_flattened());
    }
    Some(bytes)
}

// SAFETY: this has the signature of the C library's function, which it is meant to replace.
#[unsafe(no_mangle)]
unsafe extern "C" fn ioctl(fd: c_int, request: c_ulong, argument: *mut u8) -> c_int {
    // SAFETY: the caller guarantees the request's struct, and for the length that it states.
    unsafe {
        let (query, id, header, [id_at, length_at, data_at]) = match request as u32 {
            I915_QUERY => (argument.add(8).cast::<*mut u8>().read(), 4, 16, [0, 8, 16]),
            XE_DEVICE_QUERY => (argument, 1, 8, [8, 12, 16]),
            _ => return libc::syscall(libc::SYS_ioctl, fd, request, argument) as c_int,
        };
        let length = query.add(length_at).cast::<u32>();
        let is_for_memory = query.add(id_at).cast::<u32>().read() == id;
        match reply(fd, header).filter(|_| is_for_memory) {
            Some(reply) if length.read() == 0 => length.write(reply.len() as u32),
            Some(reply) if length.read() as usize == reply.len() => {
                query.add(data_at).cast::<*mut u8>().read().copy_from(reply.as_ptr(), reply.len());
            }
            _ => return -1,
        }
    }
    0
}
