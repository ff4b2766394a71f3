//! A GPU's partitions and its processes, which are DRM's clients and ROCm's.

use std::sync::Arc;

use xpulse_model::{DeviceMetric, Missing, Partition, PartitionMetric, ProcessMetric, Source};

use super::Amd;
use super::kfd::{self, KfdNode};
use crate::clock;
use crate::drivers::kernel::clients::{Usage, Work};
use crate::drivers::kernel::slot::Common;
use crate::process::holders::Node;
use crate::protocol::Update;
use crate::worker::Batch;

const ENGINES: &[(ProcessMetric, Work)] = &[
    (ProcessMetric::SmUtil, Work::Main),
    (ProcessMetric::EncUtil, Work::Encode),
    (ProcessMetric::DecUtil, Work::Decode),
    (ProcessMetric::VideoUtil, Work::Video),
];

pub(super) fn own_nodes(common: &Common) -> Vec<KfdNode> {
    let mut nodes = kfd::nodes(&common.context.root);
    nodes.retain(|node| common.found.pci.as_deref() == Some(&node.address));
    nodes
}

/// A GPU that is not divided has no partitions, though it has one KFD node.
fn partition_id(node: &KfdNode, all: &[KfdNode]) -> Option<Arc<str>> {
    (all.len() > 1 || node.partition > 0)
        .then(|| format!("{}/{}", node.address, node.partition).into())
}

pub(super) fn partition_mode(amd: &Amd, batch: &mut Batch) {
    let nodes = own_nodes(&amd.common);
    batch.set(DeviceMetric::ComputePartition, amd.device().text("current_compute_partition"));
    batch.set(DeviceMetric::MemoryPartition, amd.device().text("current_memory_partition"));
    let hive = nodes.first().and_then(|node| node.hive.ok()).filter(|&hive| hive != 0);
    batch.set(
        DeviceMetric::FabricGroup,
        hive.map(|hive| hive.to_string()).ok_or(Missing::Unsupported),
    );
    amd.common
        .clients
        .lock()
        .add_nodes(nodes.iter().filter_map(|node| node.render_minor.map(Node::Drm)));
    *amd.kfd_nodes.lock() = nodes;
}

pub(super) fn partitions(amd: &Amd, batch: &mut Batch) {
    use PartitionMetric::*;
    let (mode, now) = (amd.device().text("current_compute_partition"), clock::now());
    let nodes = amd.kfd_nodes.lock();
    let describe = |node: &KfdNode| {
        let mut row = Partition::default();
        row.set(Id, Ok(partition_id(node, &nodes)?), Source::Sysfs, now);
        row.set(
            Name,
            node.render_minor.map(|minor| format!("renderD{minor}")).ok_or(Missing::Unsupported),
            Source::Sysfs,
            now,
        );
        row.set(Profile, mode.clone(), Source::Sysfs, now);
        row.set(MemoryTotal, node.memory, Source::Sysfs, now);
        row.set(
            Util,
            amd.with_table(|table| table.partition_activity(node.partition)),
            Source::Sysfs,
            now,
        );
        Some(row)
    };
    batch.list(Update::Partitions(nodes.iter().filter_map(describe).collect()));
}

pub(super) fn read(amd: &Amd, batch: &mut Batch) {
    let mut clients = amd.common.clients.lock();
    let mut survey = clients.survey(amd.is_apu());
    let nodes = amd.kfd_nodes.lock();
    for usage in survey.processes.values_mut() {
        let node = nodes.iter().find(|node| node.render_minor.map(Node::Drm) == Some(usage.node));
        usage.partition = node.and_then(|node| partition_id(node, &nodes));
    }

    // KFD names host PIDs. In a container they cannot be matched with the clients found here,
    // so they are listed only where that would not show one process twice.
    let mut is_matched_here = false;
    if clients.is_nested() {
        for holder in clients.scanner.holders(|holder| holder.node == Node::Kfd).0 {
            survey
                .processes
                .entry(holder.pid)
                .and_modify(|usage| (usage.computes, is_matched_here) = (true, true));
        }
    }
    let rocm = if nodes.is_empty() || is_matched_here {
        Vec::new()
    } else {
        kfd::clients(&amd.common.context.root, &nodes)
    };
    for client in rocm {
        if clients.is_nested() && survey.processes.contains_key(&client.pid) {
            continue;
        }
        let unknown = || Usage {
            loads: Err(Missing::Unsupported),
            is_host_pid: true,
            ..Usage::on(Node::Kfd)
        };
        let usage = survey.processes.entry(client.pid).or_insert_with(unknown);
        usage.computes = true;
        usage.partition =
            client.memory.keys().next().and_then(|&first| partition_id(&nodes[first], &nodes));
        // The two accounts overlap, so they are not added.
        let held = client.memory.values().fold(0u64, |sum, &bytes| sum.saturating_add(bytes));
        if !usage.memory.is_ok_and(|known| known > held) {
            (usage.memory, usage.memory_source) = (Ok(held), Source::Sysfs);
        }
    }
    drop(nodes);
    clients.report(&survey, ENGINES, batch);
}
