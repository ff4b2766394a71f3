//! The performance monitor. A scenario's `gpm` table has a value for each metric's id.

use toml::Value;

use crate::call::{Answer, Handle, NOT_FOUND, NOT_SUPPORTED, ask, serve};
use crate::out::{Out, put32};
use crate::scenario::seconds_now;

/// A sample is the handle that it is of, and its time in milliseconds.
fn take(handle: Handle, sample: Out) -> Answer {
    sample.write(0, [handle.0 as u32, (seconds_now() * 1e3) as u64 as u32]);
    Ok(())
}

export! {
    fn nvmlGpmQueryDeviceSupport(handle: Handle, out: Out) {
        ask("GpmSupport", handle, |it| put32(out.at(4), Ok((out.read_u32(0) == 1 && it.value_of("gpm").is_ok()).into())))
    }

    fn nvmlGpmSampleAlloc(out: Out) {
        serve("GpmSampleAlloc", None, |_| {
            out.write(0, Box::into_raw(Box::new([0u32; 2])));
            Ok(())
        })
    }

    fn nvmlGpmSampleFree(_sample: Out) { serve("GpmSampleFree", None, |_| Ok(())) }

    fn nvmlGpmSampleGet(handle: Handle, sample: Out) {
        ask("GpmSampleGet", handle, |it| if it.value_of("mig").is_ok() { Err(NOT_SUPPORTED) } else { take(handle, sample) })
    }

    fn nvmlGpmMigSampleGet(handle: Handle, instance: u32, sample: Out) {
        ask("GpmMigSampleGet", handle, |it| {
            let mut slots = it.value_of("mig")?.as_array().into_iter().flatten();
            let slot = slots.position(|slot| it.number(slot.get("GpuInstanceId")) == Ok(instance.into())).ok_or(NOT_FOUND)?;
            take(Handle::new(handle.gpu(), Some(slot)), sample)
        })
    }

    fn nvmlGpmMetricsGet(request: Out) {
        let [older, newer] = [8, 16].map(|offset| request.read_pointer(offset));
        ask("gpm", Handle(newer.read_u32(0) as usize), |it| {
            // Samples of two things, out of order or too close together give zeros.
            let is_sound = older.read_u32(0) == newer.read_u32(0) && newer.read_u32(4).wrapping_sub(older.read_u32(4)) as i32 >= 100;
            for entry in (0..request.read_u32(4) as usize).map(|position| request.at(24 + position * 40)) {
                let value = it.value()?.get(entry.read_u32(0).to_string());
                let value = value.and_then(Value::as_float).or(it.number(value).ok().map(|number| number as f64));
                entry.write(4, if value.is_some() { 0 } else { NOT_SUPPORTED });
                entry.write(8, value.filter(|_| is_sound).unwrap_or(0.0));
            }
            // The last entry of NVML 13.3's array.
            request.write(24 + 332 * 40, [0u64; 5]);
            Ok(())
        })
    }
}
