//! InfiniBand, RoCE and EFA ports.

use std::path::Path;

use xpulse_model::PortMetric::{self, *};
use xpulse_model::{Missing, Record, Source};

use super::Host;
use crate::clock;
use crate::driver::Batch;
use crate::ipc::Update;
use crate::root::{list, parse, read_text};

/// A counter's file in a port's folder, and the factor that converts it to the metric's unit.
type CounterFile = (&'static str, u64);

/// The first file that a port has is the one that counts. `counters` is the same on all adapters
/// that have it. Each driver names the files in `hw_counters` in its own way: these are the names
/// of mlx5, then bnxt_re, then EFA.
#[rustfmt::skip]
const COUNTERS: &[(PortMetric, &[CounterFile])] = &[
    (RxBytes, &[("counters/port_rcv_data", 4), ("hw_counters/rx_bytes", 1)]),
    (TxBytes, &[("counters/port_xmit_data", 4), ("hw_counters/tx_bytes", 1)]),
    (RxPackets, &[("counters/port_rcv_packets", 1), ("hw_counters/rx_pkts", 1)]),
    (TxPackets, &[("counters/port_xmit_packets", 1), ("hw_counters/tx_pkts", 1)]),
    (SymbolErrors, &[("counters/symbol_error", 1)]),
    (RxErrors, &[("counters/port_rcv_errors", 1)]),
    (TxDiscards, &[("counters/port_xmit_discards", 1), ("hw_counters/tx_roce_discards", 1)]),
    (LinkDowned, &[("counters/link_downed", 1)]),
    (LinkRecoveries, &[("counters/link_error_recovery", 1)]),
    (IntegrityErrors, &[("counters/local_link_integrity_errors", 1)]),
    (BufferOverruns, &[("counters/excessive_buffer_overrun_errors", 1)]),
    (RxDrops, &[("hw_counters/out_of_buffer", 1), ("hw_counters/rx_out_of_buffer", 1), ("hw_counters/rx_drops", 1)]),
    (OutOfSequence, &[("hw_counters/out_of_sequence", 1), ("hw_counters/oos_drop_count", 1)]),
    (SequenceErrors, &[("hw_counters/packet_seq_err", 1), ("hw_counters/seq_err_naks_rcvd", 1)]),
    (AckTimeouts, &[("hw_counters/local_ack_timeout_err", 1), ("hw_counters/to_retransmits", 1)]),
    (ChecksumErrors, &[("hw_counters/rx_icrc_encapsulated", 1)]),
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
    batch.list(Update::table(ports));
}

fn port(adapter: &str, number: &str, folder: &Path) -> Record<PortMetric> {
    let mut port = Record::default();
    let now = clock::now();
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
    for &(metric, files) in COUNTERS {
        let mut counts = files.iter().map(|&file| read_counter(folder, file));
        let count = counts.find(|count| *count != Err(Missing::Unsupported));
        let count = count.unwrap_or(Err(Missing::Unsupported));
        // Each of these reads asks the adapter's firmware, so each has its own time.
        port.set(metric, count, Source::Host, clock::now());
    }
    port
}

fn read_counter(port: &Path, (file, step): CounterFile) -> Result<u64, Missing> {
    let text = read_text(port.join(file))?;
    // Some kernels write "N/A (no PMA)" where the adapter has no agent for these counters.
    if text.starts_with("N/A") {
        return Err(Missing::Unsupported);
    }
    parse::<u64>(Some(&text))?.checked_mul(step).ok_or(Missing::Invalid)
}
