//! InfiniBand and RoCE ports.

use std::path::Path;

use xpulse_model::PortMetric::{self, *};
use xpulse_model::{Missing, Record, Source};

use super::Host;
use crate::clock;
use crate::protocol::Update;
use crate::root::{list, parse, read_number, read_text};
use crate::worker::Batch;

/// Each counter's file, and how many of our units one of its steps is.
const COUNTERS: &[(PortMetric, &str, u64)] = &[
    (RxBytes, "port_rcv_data", 4),
    (TxBytes, "port_xmit_data", 4),
    (RxPackets, "port_rcv_packets", 1),
    (TxPackets, "port_xmit_packets", 1),
    (SymbolErrors, "symbol_error", 1),
    (RxErrors, "port_rcv_errors", 1),
    (TxDiscards, "port_xmit_discards", 1),
    (LinkDowned, "link_downed", 1),
    (LinkRecoveries, "link_error_recovery", 1),
    (IntegrityErrors, "local_link_integrity_errors", 1),
    (BufferOverruns, "excessive_buffer_overrun_errors", 1),
];

pub(super) fn read(host: &Host, batch: &mut Batch) {
    let adapters = host.root.join("/sys/class/infiniband");
    let mut ports = Vec::new();
    for adapter in list(&adapters) {
        let folder = adapters.join(&adapter).join("ports");
        ports.extend(
            list(&folder).iter().map(|number| port(&adapter, number, &folder.join(number))),
        );
    }
    batch.list(Update::Ports(ports));
}

fn port(adapter: &str, number: &str, folder: &Path) -> Record<PortMetric> {
    let (mut port, now) = (Record::default(), clock::now());
    port.set(Device, Ok(adapter), Source::Host, now);
    port.set(Port, parse::<u32>(Some(number)), Source::Host, now);
    port.set(LinkLayer, read_text(folder.join("link_layer")), Source::Host, now);
    for (metric, file) in [(State, "state"), (PhysicalState, "phys_state")] {
        // Such as "4: ACTIVE".
        let name = read_text(folder.join(file))
            .and_then(|text| Ok(text.split_once(": ").ok_or(Missing::Invalid)?.1.to_lowercase()));
        port.set(metric, name, Source::Host, now);
    }
    // Such as "400 Gb/sec (4X NDR)".
    let gigabits =
        read_text(folder.join("rate")).and_then(|rate| parse::<f64>(rate.split(' ').next()));
    port.set(Speed, gigabits.map(|gigabits| gigabits * 125e6), Source::Host, now);
    for &(metric, file, step) in COUNTERS {
        let count = read_number::<u64>(folder.join("counters").join(file));
        let count = count.and_then(|count| count.checked_mul(step).ok_or(Missing::Invalid));
        // Each of these reads asks the adapter's firmware, so each has its own time.
        port.set(metric, count, Source::Host, clock::now());
    }
    port
}
