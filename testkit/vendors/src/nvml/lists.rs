//! The calls that fill arrays: processes, their load, retired pages and field values.

use toml::Value;

use crate::call::{Answer, INSUFFICIENT_SIZE, NOT_FOUND, NOT_SUPPORTED, Question};
use crate::out::Out;
use crate::scenario::seconds_now;

/// Sets the count to `length`, and fails if the caller's array is too short for that.
fn make_room(count: Out, entries: Out, length: usize) -> Answer {
    let capacity = if entries.is_null() { 0 } else { count.read_u32(0) };
    count.write(0, length as u32);
    if length > capacity as usize { Err(INSUFFICIENT_SIZE) } else { Ok(()) }
}

fn all_processes<'a>(question: &Question<'a>) -> Answer<&'a [Value]> {
    match question.value_of("processes") {
        Err(NOT_SUPPORTED) => Ok(&[]),
        list => Ok(list?.as_array().map_or(&[], Vec::as_slice)),
    }
}

/// `version` is that of the function's name.
pub(crate) fn processes(
    question: &Question,
    kind: &str,
    version: u32,
    count: Out,
    entries: Out,
) -> Answer {
    let kinds = |process: &&Value| {
        process.get("kind").and_then(Value::as_str).unwrap_or("compute").contains(kind)
    };
    let listed: Vec<_> = all_processes(question)?.iter().filter(kinds).collect();
    make_room(count, entries, listed.len())?;
    let size = match version {
        1 => 16,
        3 if question.scenario.library.wide_process_entries => 32,
        _ => 24,
    };
    for (position, process) in listed.into_iter().enumerate() {
        let (entry, number) =
            (entries.at(position * size), |key| question.number(process.get(key)));
        entry.write(0, number("pid")? as u32);
        entry.write(8, number("memory")?);
        if size >= 24 {
            entry.write(16, number("gpu_instance").unwrap_or(u64::MAX) as u32);
            entry.write(20, number("compute_instance").unwrap_or(u64::MAX) as u32);
        }
        if size == 32 {
            entry.write(24, 0x5ec_0000_0badu64);
        }
    }
    Ok(())
}

pub(crate) fn process_load(question: &Question, count: Out, samples: Out) -> Answer {
    if question.value_of("MigMode").is_ok_and(|mode| question.number(mode.get(0)) == Ok(1)) {
        return Err(NOT_SUPPORTED);
    }
    let busy: Vec<_> =
        all_processes(question)?.iter().filter_map(|it| Some((it, it.get("load")?))).collect();
    if busy.is_empty() {
        return Err(NOT_FOUND);
    }
    make_room(count, samples, busy.len())?;
    for (position, (process, load)) in busy.into_iter().enumerate() {
        let sample = samples.at(position * 32);
        sample.write(0, question.number(process.get("pid"))? as u32);
        sample.write(8, (seconds_now() * 1e6) as u64);
        for engine in 0..4 {
            sample.write(16 + 4 * engine, question.number(load.get(engine))? as u32);
        }
    }
    Ok(())
}

pub(crate) fn retired_pages(question: &Question, cause: u32, count: Out, addresses: Out) -> Answer {
    let pages = question.part(cause as usize)? as usize;
    make_room(count, addresses, pages)?;
    (0..pages).for_each(|page| addresses.write(page * 8, page as u64 * 4096));
    Ok(())
}

/// Each field's id, its name in a scenario, and whether its value has 64 bits.
const FIELDS: &[(u32, &str, bool)] = &[
    (74, "power_cap_ns", true),
    (82, "memory_temp", false),
    (91, "link_count", false),
    (170, "c2c_link_count", false),
    (173, "pcie_correctable", true),
    (179, "pcie_nonfatal", true),
    (180, "pcie_fatal", true),
    (230, "recovery_action", false),
    (251, "251", true),
    (269, "269", true),
];

/// The damaged data packets of all links, which it stores in `total`.
fn total_data_errors<'a>(question: &Question, total: &'a mut Value) -> Answer<&'a Value> {
    let links = question.number(question.value_of("nvlink")?.get("count"))? as u32;
    let count = |link| question.number(question.link(link, "errors")?.get(3));
    *total = Value::Integer(
        (0..links).map(count).try_fold(0i64, |sum, it| it.map(|it| sum.wrapping_add(it as i64)))?,
    );
    Ok(total)
}

pub(crate) fn field_values(question: &Question, count: i32, entries: Out) -> Answer {
    for entry in (0..count.max(0) as usize).map(|position| entries.at(position * 40)) {
        let (id, scope) = (entry.read_u32(0), entry.read_u32(4));
        if let 193..=196 = id {
            let offsets = question.value_of("temperature_limit_offsets").ok();
            let offset = offsets.and_then(|all| all.get(id as usize - 193)?.as_integer());
            entry.write(28, if offset.is_some() { 0 } else { NOT_SUPPORTED });
            entry.write(24, 5u32);
            entry.write(32, offset.unwrap_or(0) as i32);
            continue;
        }
        let mut total = Value::Integer(0);
        let value = match id {
            206..=221 => question.link(scope, "fields").map(|all| (all.get(id.to_string()), true)),
            45 => total_data_errors(question, &mut total).map(|value| (Some(value), true)),
            83 => question
                .value_of("fields")
                .and(question.value_of("TotalEnergyConsumption"))
                .map(|value| (Some(value), true)),
            94 => question
                .value_of("fields")
                .and(question.value_of("PcieReplayCounter"))
                .map(|value| (Some(value), false)),
            161..=163 => {
                question.link(scope, "errors").map(|all| (all.get(id as usize - 161), true))
            }
            165 => question
                .value_of("fields")
                .and(question.link(scope, "state"))
                .map(|value| (Some(value), false)),
            138 => question.link(scope, "sent_kib").map(|value| (Some(value), true)),
            139 => question.link(scope, "received_kib").map(|value| (Some(value), true)),
            _ => FIELDS
                .iter()
                .find(|field| field.0 == id)
                .ok_or(NOT_SUPPORTED)
                .and_then(|&(_, name, wide)| Ok((question.value_of("fields")?.get(name), wide))),
        };
        let value = value.and_then(|(value, wide)| Ok((question.number(value)?, wide)));
        entry.write(28, value.err().unwrap_or(0));
        match value {
            Ok((number, true)) => (entry.write(24, 3u32), entry.write(32, number)),
            Ok((number, false)) => (entry.write(24, 1u32), entry.write(32, number as u32)),
            Err(_) => continue,
        };
    }
    Ok(())
}
