//! The functions of Intel's HLML. Its codes for "not supported" and "not found" are NVML's.
#![allow(unsafe_code)]

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use crate::call::{Answer, Handle, NOT_SUPPORTED, SESSIONS, ask, serve};
use crate::out::{Out, put32, put64};

const TIMEOUT: u32 = 10;

/// As a newer library would, whose struct has grown.
fn overrun(out: Out, size: usize) -> Answer {
    (size..size + 256).for_each(|offset| out.write(offset, 0xa5u8));
    Ok(())
}

getters! {
    (it, out: Out) => put32(out, it.number(Some(it.value()?)));
    hlml_device_get_power_usage: "power_usage",
    hlml_device_get_power_management_limit: "power_management_limit",
    hlml_device_get_power_management_default_limit: "power_management_default_limit",
    hlml_device_get_pcie_replay_counter: "pcie_replay_counter",
    hlml_device_get_replaced_rows_pending_status: "replaced_rows_pending_status",
}

getters! {
    (it, out: Out) => put64(out, it.number(Some(it.value()?)));
    hlml_device_get_total_energy_consumption: "total_energy_consumption",
    hlml_device_get_current_clocks_throttle_reasons: "current_clocks_throttle_reasons",
}

getters! {
    (it, key: u32, out: Out) => put32(out, it.part(key as usize));
    hlml_device_get_clock_info: "clock_info",
    hlml_device_get_max_clock_info: "max_clock_info",
    hlml_device_get_temperature: "temperature",
    hlml_device_get_temperature_threshold: "temperature_threshold",
    hlml_device_get_pcie_throughput: "pcie_throughput",
    hlml_device_get_replaced_rows: "replaced_rows",
}

// A name that fills the buffer has no terminating NUL.
getters! {
    (it, out: Out, room: u32) => it.text(Some(it.value()?)).map(|text| out.write_bytes(&text, room));
    hlml_device_get_name: "name",
    hlml_device_get_uuid: "uuid",
    hlml_device_get_serial: "serial",
    hlml_get_firmware_fit_version: "firmware_fit_version",
}

export! {
    fn hlml_init() {
        serve("Init", None, |_| {
            SESSIONS.fetch_add(1, SeqCst);
            Ok(())
        })
    }

    fn hlml_shutdown() { serve("Shutdown", None, |_| Ok(())) }

    fn hlml_get_driver_version(out: Out, room: u32) {
        serve("driver_version", None, |scenario| out.write_text(scenario.driver_version()?, room))
    }

    fn hlml_device_get_count(out: Out) {
        serve("Count", None, |scenario| put32(out, Ok(scenario.count as u64)))
    }

    fn hlml_device_get_handle_by_index(index: u32, out: Out) {
        let handle = Handle::new(index as usize, None);
        ask("Handle", handle, |_| put64(out, Ok(handle.0 as u64)))
    }

    // Minor numbers are in reverse order, so that confusing one with an index fails a test.
    fn hlml_device_get_minor_number(handle: Handle, out: Out) {
        ask("minor_number", handle, |it| put32(out, Ok((it.scenario.count - 1 - handle.gpu()) as u64)))
    }

    fn hlml_device_get_utilization_rates(handle: Handle, out: Out) {
        ask("utilization_rates", handle, |it| put32(out, it.part(0)).and_then(|()| overrun(out, 8)))
    }

    fn hlml_device_get_memory_info(handle: Handle, out: Out) {
        ask("memory_info", handle, |it| {
            let (total, used) = (it.part("total")?, it.part("used")?);
            out.write(0, [total.wrapping_sub(used), total, used]);
            overrun(out, 24)
        })
    }

    fn hlml_device_get_ecc_mode(handle: Handle, current: Out, pending: Out) {
        ask("ecc_mode", handle, |it| put32(current, it.part(0)).and(put32(pending, it.part(1))))
    }

    fn hlml_device_get_total_ecc_errors(handle: Handle, kind: u32, span: u32, out: Out) {
        ask("total_ecc_errors", handle, |it| if kind == 1 { put64(out, it.part(span as usize)) } else { Err(NOT_SUPPORTED) })
    }

    fn hlml_device_get_memory_error_counter(handle: Handle, kind: u32, span: u32, place: u32, out: Out) {
        ask("memory_error_counter", handle, |it| match (kind, place) {
            (0, 1) => put64(out, it.part(span as usize)),
            _ => Err(NOT_SUPPORTED),
        })
    }

    fn hlml_get_mac_addr_info(handle: Handle, present: Out, external: Out) {
        ask("ports", handle, |it| {
            present.write(0, [it.part("present")?, 0]);
            external.write(0, [it.part("external")?, 0]);
            Ok(())
        })
    }

    fn hlml_nic_get_link(handle: Handle, port: u32, out: Out) {
        ask("ports", handle, |it| it.part("up").map(|up| out.write(0, up >> port & 1 == 1)))
    }

    fn hlml_event_set_create(out: Out) {
        serve("event_set_create", None, |_| put64(out, Ok(Box::into_raw(Box::new([0usize; 2])) as u64)))
    }

    fn hlml_device_register_events(handle: Handle, _mask: u64, set: Out) {
        ask("register_events", handle, |_| put32(set, Ok(handle.0 as u64)))
    }

    // Each entry of `events` is delivered once.
    fn hlml_event_set_wait(set: Out, out: Out, _milliseconds: u32) {
        static DELIVERED: [AtomicU64; 256] = [const { AtomicU64::new(0) }; 256];
        let handle = Handle(set.read_u32(0) as usize);
        ask("events", handle, |it| {
            let delivered = &DELIVERED[handle.gpu()];
            let kinds = it.part(delivered.load(SeqCst) as usize).or(Err(TIMEOUT))?;
            delivered.fetch_add(1, SeqCst);
            out.write(0, [handle.0 as u64, kinds]);
            Ok(())
        })
    }
}
