//! The memory that each process holds through nvmap, Orin's allocator. Only root may read it.

use std::collections::BTreeMap;
use std::fs;

use xpulse_model::Missing;

use crate::root::parse;
use crate::{CapturedContent, Root, capture};

const CLIENTS: &str = "/sys/kernel/debug/nvmap/iovmm/clients";

/// The bytes that each PID holds.
pub(super) type Holders = BTreeMap<u32, u64>;

pub(super) fn read(root: &Root) -> Result<Holders, Missing> {
    let path = root.join(CLIENTS);
    let holders = parse_clients(&String::from_utf8_lossy(&fs::read(&path)?))?;
    // A process can put its arguments in its name, so a capture gets the table without names.
    capture::note(&path, || {
        let rows = holders.iter().map(|(pid, bytes)| format!("user - {pid} {}K\n", bytes >> 10));
        CapturedContent::File(
            format!("CLIENT PROCESS PID SIZE\n{}", rows.collect::<String>()).into(),
        )
    });
    Ok(holders)
}

/// A row is a client, a process's name, its PID and a size such as `740948K`. The name may contain
/// spaces, so a row is read from its end. A process can have several rows.
fn parse_clients(text: &str) -> Result<Holders, Missing> {
    let mut lines = text.lines();
    if !lines.next().is_some_and(|header| header.starts_with("CLIENT")) {
        return Err(Missing::Invalid);
    }
    let mut holders = Holders::new();
    for line in lines.filter(|line| line.starts_with("user")) {
        let mut words = line.split_ascii_whitespace().rev();
        let kib: u64 = parse(words.next().and_then(|size| size.strip_suffix('K')))?;
        let held = holders.entry(parse(words.next())?).or_default();
        let sum = kib.checked_mul(1024).and_then(|bytes| bytes.checked_add(*held));
        *held = sum.ok_or(Missing::Invalid)?;
    }
    holders.retain(|_, bytes| *bytes > 0);
    Ok(holders)
}
