//! Event sets. A set holds one GPU, which is how xpulse makes them.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use crate::call::{Handle, INVALID_ARGUMENT, NOT_SUPPORTED, ask, serve};
use crate::out::{Out, put32, put64};

const TIMEOUT: u32 = 10;

export! {
    fn nvmlEventSetCreate(out: Out) {
        serve("EventSetCreate", None, |_| put64(out, Ok(Box::into_raw(Box::new([0usize; 2])) as u64)))
    }

    fn nvmlEventSetFree(_set: Out) { serve("EventSetFree", None, |_| Ok(())) }

    fn nvmlDeviceRegisterEvents(handle: Handle, kinds: u64, set: Out) {
        ask("RegisterEvents", handle, |it| {
            let supported = it.number(Some(it.value_of("SupportedEventTypes")?))?;
            if kinds & !supported == 0 { put32(set, Ok(handle.0 as u64)) } else { Err(NOT_SUPPORTED) }
        })
    }

    // Each entry of `events` is a kind, its data and how often it has happened, which can be a counter.
    fn nvmlEventSetWait_v2(set: Out, out: Out, _milliseconds: u32) {
        static DELIVERED: [AtomicU64; 256] = [const { AtomicU64::new(0) }; 256];
        let handle = Handle(set.read_u32(0) as usize);
        ask("events", handle, |it| {
            let (delivered, mut happened) = (&DELIVERED[handle.gpu()], 0);
            for entry in it.value().or(Err(TIMEOUT))?.as_array().ok_or(INVALID_ARGUMENT)? {
                happened += it.number(entry.get(2)).unwrap_or(1);
                if happened > delivered.load(SeqCst) {
                    delivered.fetch_add(1, SeqCst);
                    // A fourth number names the GPU that the event is about, if it is another.
                    let about = it.number(entry.get(3)).map_or(handle, |gpu| Handle::new(gpu as usize, None));
                    out.write(0, [about.0 as u64, it.number(entry.get(0))?, it.number(entry.get(1))?]);
                    return Ok(());
                }
            }
            Err(TIMEOUT)
        })
    }
}
