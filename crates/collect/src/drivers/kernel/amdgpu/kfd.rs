//! KFD, the kernel's side of ROCm: its nodes, which are GPUs or their partitions, and its processes.

use std::collections::BTreeMap;

use xpulse_model::Missing;

use crate::Root;
use crate::drivers::sysfs::Folder;

const KFD: &str = "/sys/class/kfd/kfd";

pub(in crate::drivers::kernel) struct KfdNode {
    pub(super) gpu_id: u64,
    pub(in crate::drivers::kernel) address: String,
    pub(in crate::drivers::kernel) pci_id: Option<(u16, u16)>,
    pub(in crate::drivers::kernel) render_minor: Option<u32>,
    pub(super) partition: usize,
    pub(super) memory: Result<u64, Missing>,
    pub(super) hive: Result<u64, Missing>,
}

/// The GPU nodes that this job may see.
pub(in crate::drivers::kernel) fn nodes(root: &Root) -> Vec<KfdNode> {
    let node = |(_, folder): (u32, Folder)| {
        let gpu_id = folder.number("gpu_id").ok().filter(|&id| id != 0)?;
        let properties = folder.text("properties").ok()?;
        let property = |key| Folder::entry(&properties, key);
        let short = |key| u16::try_from(property(key).ok()?).ok();
        // The function's three bits hold the partition.
        let (location, domain) = (short("location_id ")?, property("domain ").unwrap_or(0));
        let bank = folder.text("mem_banks/0/properties");
        Some(KfdNode {
            gpu_id,
            address: format!("{domain:04x}:{:02x}:{:02x}.0", location >> 8, location >> 3 & 0x1f),
            pci_id: short("vendor_id ").zip(short("device_id ")),
            render_minor: short("drm_render_minor ").map(Into::into),
            partition: usize::from(location & 7),
            memory: bank.and_then(|bank| Folder::entry(&bank, "size_in_bytes ")),
            hive: property("hive_id "),
        })
    };
    Folder(root.join(KFD))
        .child("topology/nodes")
        .numbered("")
        .into_iter()
        .filter_map(node)
        .collect()
}

pub(super) struct Client {
    /// The host's.
    pub(super) pid: u32,
    /// By the position of each node that it uses.
    pub(super) memory: BTreeMap<usize, u64>,
}

/// A process has files for every GPU that it can see. It uses those where it has memory or a queue.
pub(super) fn clients(root: &Root, nodes: &[KfdNode]) -> Vec<Client> {
    let client = |(pid, folder): (u32, Folder)| {
        let mut queues = None;
        let mut has_queue = |gpu_id| {
            let gpus = || {
                folder
                    .child("queues")
                    .numbered("")
                    .iter()
                    .map(|it| it.1.number("gpuid"))
                    .collect::<Vec<_>>()
            };
            queues.get_or_insert_with(gpus).contains(&Ok(gpu_id))
        };
        let held = |(position, node): (usize, &KfdNode)| {
            let bytes = folder.number(&format!("vram_{}", node.gpu_id)).ok()?;
            (bytes > 0 || has_queue(node.gpu_id)).then_some((position, bytes))
        };
        let memory: BTreeMap<_, _> = nodes.iter().enumerate().filter_map(held).collect();
        (!memory.is_empty()).then_some(Client { pid, memory })
    };
    Folder(root.join(KFD)).child("proc").numbered("").into_iter().filter_map(client).collect()
}
