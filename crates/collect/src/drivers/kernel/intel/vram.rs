//! A discrete card's memory use, which is available only through an ioctl on its render node.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use rustix::thread::{CapabilitySet, capabilities};
use xpulse_model::Missing;

use crate::drivers::kernel::device::CommonState;
use crate::process::holders::DeviceFileKind;

const I915_QUERY: libc::Ioctl = 0xc010_6479_u32 as libc::Ioctl;
const XE_DEVICE_QUERY: libc::Ioctl = 0xc028_6440_u32 as libc::Ioctl;
const REGION_WORDS: usize = 11;
const CLASS_VRAM: u16 = 1;
const MAX_REPLY: u32 = 1 << 16;

#[derive(Clone, Copy)]
pub(super) struct Vram {
    pub(super) total: u64,
    pub(super) used: Result<u64, Missing>,
}

/// The node is opened for each query, so that xpulse is never a lasting client of the card.
pub(super) fn query(
    CommonState { context, kernel_node, .. }: &CommonState,
) -> Result<Vram, Missing> {
    let render = kernel_node.nodes.iter().find_map(|node| {
        if let DeviceFileKind::Drm(minor @ 128..) = node { Some(minor) } else { None }
    });
    let node = File::open(
        context.root.join(format!("/dev/dri/renderD{}", render.ok_or(Missing::Unsupported)?)),
    )?;
    let is_xe = kernel_node.driver == "xe";
    let run_query = if is_xe { query_xe } else { query_i915 };
    let mut reply = vec![0; run_query(&node, &mut [])?.min(MAX_REPLY).div_ceil(8) as usize];
    run_query(&node, &mut reply)?;

    let count = reply.first().map_or(0, |&word| word as u32);
    let regions =
        reply.get(if is_xe { 1 } else { 2 }..).unwrap_or_default().chunks_exact(REGION_WORDS);
    let vram = regions.take(count as usize).filter(|region| region[0] as u16 == CLASS_VRAM);
    let sum = |a: [u64; 2], b: [u64; 2]| [a[0].saturating_add(b[0]), a[1].saturating_add(b[1])];
    let [total, part] =
        vram.map(|region| [region[1], region[2]]).reduce(sum).ok_or(Missing::Unsupported)?;
    let used = match total.checked_sub(part) {
        None => Err(Missing::Invalid),
        Some(_) if is_xe && part > 0 => Ok(part),
        Some(used) if !is_xe && used > 0 => Ok(used),
        // Without the capability, the kernel makes it look as if nothing were in use.
        Some(_) if may_monitor() => Ok(0),
        Some(_) => Err(Missing::Denied),
    };
    Ok(Vram { total, used })
}

fn may_monitor() -> bool {
    capabilities(None).is_ok_and(|own| {
        own.effective.intersects(CapabilitySet::PERFMON | CapabilitySet::SYS_ADMIN)
    })
}

/// Fills `reply` and returns its size in bytes. With an empty `reply`, it only returns the size
/// needed. `query_xe` works in the same way.
fn query_i915(node: &File, reply: &mut [u64]) -> Result<u32, Missing> {
    const MEMORY_REGIONS: u64 = 4;
    // The query's id, the length and flags, and the data.
    let mut item = [MEMORY_REGIONS, size_of_val(reply) as u64, reply.as_mut_ptr() as u64];
    let mut request = [1, item.as_mut_ptr() as u64];
    // SAFETY: the request points at one item, whose data has the length that the item states.
    check(unsafe { libc::ioctl(node.as_raw_fd(), I915_QUERY, request.as_mut_ptr()) })?;
    (item[1] as i32).try_into().or(Err(Missing::Unsupported))
}

fn query_xe(node: &File, reply: &mut [u64]) -> Result<u32, Missing> {
    const MEMORY_REGIONS: u64 = 1;
    // Extensions, the query's id and the size, the data, and two reserved words.
    let mut request =
        [0, MEMORY_REGIONS | (size_of_val(reply) as u64) << 32, reply.as_mut_ptr() as u64, 0, 0];
    // SAFETY: the request has the 40 bytes that its number says, and its data the size it states.
    check(unsafe { libc::ioctl(node.as_raw_fd(), XE_DEVICE_QUERY, request.as_mut_ptr()) })?;
    Ok((request[1] >> 32) as u32)
}

fn check(returned: libc::c_int) -> io::Result<()> {
    if returned == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
