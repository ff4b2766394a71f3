//! Network interfaces.

use xpulse_model::InterfaceMetric::{self, *};
use xpulse_model::{Missing, Record, Source};

use super::Host;
use crate::clock;
use crate::driver::Batch;
use crate::ipc::Update;
use crate::root::{parse, read_number, read_text};

/// A Kubernetes node has one of these for each pod.
const CONTAINER_LINKS: &[&str] = &["veth", "cali", "lxc"];

pub(super) fn read(host: &Host, batch: &mut Batch) {
    let Ok(table) = read_text(host.root.join("/proc/net/dev")) else { return };
    let mut interfaces = parse_table(&table);
    for interface in &mut interfaces {
        let folder =
            host.root.join("/sys/class/net").join(interface.text(Name).unwrap_or_default());
        let state = read_text(folder.join("operstate"));
        let now = clock::now();
        // Only a link that is up has a speed, and asking for it takes the kernel's network lock.
        if state.as_deref() == Ok("up") {
            let megabits = read_number::<u32>(folder.join("speed")).or(Err(Missing::Unsupported));
            interface.set(Speed, megabits.map(|rate| u64::from(rate) * 125_000), Source::Host, now);
        }
        interface.set(State, state, Source::Host, now);
    }
    batch.list(Update::table(interfaces));
}

fn parse_table(table: &str) -> Vec<Record<InterfaceMetric>> {
    let now = clock::now();
    let row = |line: &str| {
        let (name, counts) = line.trim_start().rsplit_once(':')?;
        if name == "lo" || CONTAINER_LINKS.iter().any(|kind| name.starts_with(kind)) {
            return None;
        }
        let counts: Vec<_> = counts.split_ascii_whitespace().collect();
        let mut interface = Record::default();
        interface.set(Name, Ok(name), Source::Host, now);
        for (metric, column) in [
            (RxBytes, 0),
            (RxErrors, 2),
            (RxDropped, 3),
            (TxBytes, 8),
            (TxErrors, 10),
            (TxDropped, 11),
        ] {
            interface.set(metric, parse::<u64>(counts.get(column).copied()), Source::Host, now);
        }
        Some(interface)
    };
    table.lines().filter_map(row).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn columns_are_found_however_they_are_padded(counts: [u64; 16], pad in " {0,3}") {
            let line = counts.map(|count| count.to_string()).join(&format!(" {pad}"));
            let rows = parse_table(&format!("Inter-| Receive\n face |bytes\n{pad}ib0:{pad}{line}\nlo: 1"));
            prop_assert_eq!(rows.len(), 1);
            prop_assert_eq!(rows[0].text(Name), Ok("ib0"));
            prop_assert_eq!(rows[0].integer(RxBytes), Ok(counts[0]));
            prop_assert_eq!(rows[0].integer(TxDropped), Ok(counts[11]));
        }
    }
}
