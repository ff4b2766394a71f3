//! KFD, the kernel's side of ROCm: its nodes, which are GPUs or their partitions, and its processes.

use std::collections::BTreeMap;
use std::fs;

use xpulse_model::Missing;

use crate::Root;
use crate::hardware::pci::PciCard;
use crate::hardware::sysfs::Folder;
use crate::root::{exists, list};

const KFD: &str = "/sys/class/kfd/kfd";

pub(super) struct KfdNode {
    pub(super) gpu_id: u64,
    pub(super) address: String,
    pub(super) pci_id: Option<(u16, u16)>,
    pub(super) render_minor: Option<u32>,
    /// The number that `ROCR_VISIBLE_DEVICES` takes, unless ROCm could not open the node from here.
    pub(super) rocm_index: Option<u32>,
    pub(super) partition: usize,
    pub(super) memory: Result<u64, Missing>,
    pub(super) hive: Result<u64, Missing>,
}

/// Whether there is a KFD, even one that shows this job no GPU.
pub(super) fn is_present(root: &Root) -> bool {
    !list(root.join(KFD).join("topology/nodes")).is_empty()
}

/// The GPU nodes that this job may see, in KFD's order. The kernel refuses to describe those that
/// the job's cgroup denies, and ROCm leaves them out of its numbering in the same way.
pub(super) fn nodes(root: &Root) -> Vec<KfdNode> {
    let mut nodes = Vec::new();
    for (_, folder) in Folder(root.join(KFD)).child("topology/nodes").numbered("") {
        nodes.extend(read_node(root, &folder, &nodes));
    }

    // ROCm also skips a node whose device file is missing. Where all are missing, no ROCm program
    // can run beside xpulse, and the numbers are those of the host.
    let has_file = |node: &KfdNode| {
        node.render_minor
            .is_some_and(|minor| exists(&root.join(format!("/dev/dri/renderD{minor}"))))
    };
    let has_no_files = !nodes.iter().any(has_file);
    let usable = nodes.iter_mut().filter(|node| has_no_files || has_file(node));
    usable.zip(0..).for_each(|(node, index)| node.rocm_index = Some(index));
    nodes
}

fn read_node(root: &Root, folder: &Folder, earlier: &[KfdNode]) -> Option<KfdNode> {
    let gpu_id = folder.number("gpu_id").ok().filter(|&id| id != 0)?;
    let properties = folder.text("properties").ok()?;
    let property = |key| Folder::entry(&properties, key);
    let short = |key| u16::try_from(property(key).ok()?).ok();
    let location = short("location_id ")?;
    let domain = property("domain ").unwrap_or(0);
    let slot = format!("{domain:04x}:{:02x}:{:02x}", location >> 8, location >> 3 & 0x1f);
    let render_minor = short("drm_render_minor ").map(Into::into);
    let function = pci_function(root, &slot, location & 7, render_minor, earlier.last());
    let address = format!("{slot}.{function}");
    let partition = match function {
        0 => usize::from(location & 7),
        _ => earlier.iter().filter(|node| node.address == address).count(),
    };
    let bank = folder.text("mem_banks/0/properties");
    Some(KfdNode {
        gpu_id,
        address,
        pci_id: short("vendor_id ").zip(short("device_id ")),
        render_minor,
        rocm_index: None,
        partition,
        memory: bank.and_then(|bank| Folder::entry(&bank, "size_in_bytes ")),
        hive: property("hive_id "),
    })
}

/// The low three `bits` of a node's location are its GPU's PCI function. On a GPU with several
/// partitions, the partition's number is OR-ed into them.
fn pci_function(
    root: &Root,
    slot: &str,
    bits: u16,
    render_minor: Option<u32>,
    previous: Option<&KfdNode>,
) -> u16 {
    if bits == 0 {
        return 0;
    }
    let address = |function: u16| format!("{slot}.{function}");
    // Only the render node of a whole GPU, or of its first partition, sits on the PCI device.
    let owner = render_minor.and_then(|minor| {
        fs::canonicalize(root.join(format!("/sys/class/drm/renderD{minor}/device"))).ok()
    });
    if owner.is_some_and(|owner| owner.ends_with(address(bits))) {
        return bits;
    }
    let possible = || (0..=bits).filter(|function| function & bits == *function);
    let is_previous = |&function: &u16| previous.is_some_and(|it| it.address == address(function));
    let is_a_gpu = |&function: &u16| {
        PciCard::at(root, address(function).into()).driver().as_deref() == Some("amdgpu")
    };
    possible().find(is_previous).or_else(|| possible().find(is_a_gpu)).unwrap_or(0)
}

pub(super) struct Client {
    /// The PID in the host's namespace.
    pub(super) pid: u32,
    /// The bytes held on each node that it uses, by the node's position.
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
