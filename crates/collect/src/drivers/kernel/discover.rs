//! Lists the kernel's accelerators from files whose reading wakes nothing.

use std::fs;
use std::sync::Arc;

use xpulse_model::Source;

use super::kfd;
use crate::hardware::pci::{self, PciCard};
use crate::hardware::pci_names::PciNames;
use crate::hardware::sysfs::Folder;
use crate::ipc::{Identity, PciInfo};
use crate::process::holders::DeviceFileKind;
use crate::root::{link_name, list};
use crate::{CapturedContent, Root, capture};

/// The drivers of server management chips, virtual framebuffers and USB displays, and of the
/// devices that another xpulse driver reads.
#[rustfmt::skip]
const IGNORED_DRIVERS: &[&str] = &[
    "ast", "mgag200", "hibmc-drm", "bochs", "bochs-drm", "cirrus", "cirrus-qemu", "qxl", "vboxvideo",
    "virtio-pci", "virtio_gpu", "vmwgfx", "hyperv_drm", "simple-framebuffer", "vkms", "vgem",
    "faux_driver", "evdi", "udl", "nvidia", "habanalabs",
    // Tegra's video engines and its display controller, which both have render nodes.
    "drm", "nv_platform",
];

/// The kernel drivers of known accelerators, each with its vendor. A device under any other driver
/// is listed only if it has a render or accel node.
const ACCELERATOR_DRIVERS: &[(&str, &str)] = &[
    ("adreno", "qualcomm"),
    ("amdgpu", "amd"),
    ("amdxdna", "amd"),
    ("i915", "intel"),
    ("intel_vpu", "intel"),
    ("ivpu", "intel"),
    ("msm", "qualcomm"),
    ("msm_dpu", "qualcomm"),
    ("nouveau", "nvidia"),
    ("panfrost", "arm"),
    ("panthor", "arm"),
    ("radeon", "amd"),
    ("v3d", "broadcom"),
    ("xe", "intel"),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Family {
    Amd,
    Intel,
    Other,
}

impl Family {
    pub(super) const fn name(self) -> &'static str {
        match self {
            Self::Amd => "amdgpu",
            Self::Intel => "intel",
            Self::Other => "drm",
        }
    }

    fn of_driver(driver: &str) -> Self {
        match driver {
            "amdgpu" | "radeon" => Self::Amd,
            "i915" | "xe" => Self::Intel,
            _ => Self::Other,
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct KernelNode {
    pub(super) family: Family,
    /// The kernel driver's name.
    pub(super) driver: String,
    pub(super) device: Folder,
    pub(super) pci: Option<Arc<str>>,
    pub(super) pci_id: Option<(u16, u16)>,
    pub(super) nodes: Vec<DeviceFileKind>,
    /// The folder of its first `cardN`.
    pub(super) card: Option<Folder>,
    /// ROCm's number for the GPU, or for its first partition.
    rocm_index: Option<u32>,
}

/// In the order of PCI addresses, with platform devices last.
pub(super) fn all(root: &Root) -> Vec<KernelNode> {
    let mut found: Vec<KernelNode> = Vec::new();
    for class in ["/sys/class/drm", "/sys/class/accel"].map(|class| Folder(root.join(class))) {
        for (node, entry) in list(&class.0)
            .iter()
            .filter_map(|name| Some((DeviceFileKind::named(name)?, class.child(name))))
        {
            capture::note(&entry.0.join("device"), || CapturedContent::Name);
            let Ok(device) = fs::canonicalize(entry.0.join("device")).map(Folder) else { continue };
            let known = found.iter().position(|known| known.device == device);
            let position = known.or_else(|| {
                found.push(KernelNode::at(device, &entry.child("device"))?);
                Some(found.len() - 1)
            });
            if let Some(owner) = position.map(|position| &mut found[position]) {
                owner.nodes.push(node);
                let is_card = entry
                    .0
                    .file_name()
                    .is_some_and(|name| name.as_encoded_bytes().starts_with(b"card"));
                owner.card = owner.card.take().or(is_card.then_some(entry));
            }
        }
    }
    found.retain(KernelNode::is_accelerator);

    // An MI300's further partitions have render nodes that only KFD ties to their GPU.
    for partition in kfd::nodes(root) {
        if !found.iter().any(|known| known.pci.as_deref() == Some(&partition.address)) {
            let PciCard { address, folder } = PciCard::at(root, partition.address.as_str().into());
            let device = Folder(folder);
            let pci = Some(address);
            let pci_id = partition.pci_id;
            found.push(KernelNode {
                family: Family::Amd,
                driver: "amdgpu".into(),
                device,
                pci,
                pci_id,
                nodes: Vec::new(),
                card: None,
                rocm_index: None,
            });
        }
        let owners =
            found.iter_mut().filter(|known| known.pci.as_deref() == Some(&partition.address));
        for owner in owners {
            owner.nodes.extend(partition.render_minor.map(DeviceFileKind::Drm));
            owner.rocm_index = owner.rocm_index.or(partition.rocm_index);
        }
    }
    found.sort_by_key(|found| (found.pci.is_none(), found.pci.clone()));
    found
}

impl KernelNode {
    /// `by_class` is the same folder as `device`, reached through its link in /sys/class.
    fn at(device: Folder, by_class: &Folder) -> Option<Self> {
        let uevent = by_class.text("uevent").unwrap_or_default();
        let value =
            |key: &str| uevent.lines().find_map(|line| line.strip_prefix(key)).map(str::trim);
        let driver =
            value("DRIVER=").map(Into::into).or_else(|| link_name(by_class.0.join("driver")))?;
        let address = value("PCI_SLOT_NAME=").or_else(|| device.0.file_name()?.to_str());
        let pci = address.and_then(crate::pci_address::normalize).map(Arc::from);
        Some(Self {
            family: Family::of_driver(&driver),
            driver,
            pci,
            pci_id: pci::id_of(&device.0),
            device,
            nodes: Vec::new(),
            card: None,
            rocm_index: None,
        })
    }

    fn is_accelerator(&self) -> bool {
        let is_partition =
            self.pci.is_none() && self.device.0.to_string_lossy().contains("amdgpu_xcp");
        let does_work = self.nodes.len() > usize::from(self.card.is_some());
        !is_partition
            && !IGNORED_DRIVERS.contains(&&*self.driver)
            && (does_work || ACCELERATOR_DRIVERS.iter().any(|known| known.0 == self.driver))
    }

    pub(super) fn is_same_device(&self, other: &Self) -> bool {
        self.family == other.family
            && if self.pci.is_some() { self.pci == other.pci } else { self.device == other.device }
    }

    pub(super) fn is_npu(&self) -> bool {
        self.nodes.iter().any(|node| matches!(node, DeviceFileKind::Accel(_)))
    }

    pub(super) fn vendor(&self) -> &str {
        ACCELERATOR_DRIVERS
            .iter()
            .find(|known| known.0 == self.driver)
            .map_or(&self.driver, |known| known.1)
    }

    /// `position` counts the devices of its family that were found before it.
    pub(super) fn identity(&self, position: u32, root: &Root, names: &mut PciNames) -> Identity {
        let mut model = self.pci_id.map(|id| names.by_id(root, id)).unwrap_or_default();
        let by_tree = || {
            let uevent = self.device.text("uevent").ok()?;
            uevent.lines().find_map(|line| line.strip_prefix("OF_COMPATIBLE_0=")).map(Arc::from)
        };
        // Server boards carry their own name. One PCI id can stand for several models.
        let name = self
            .device
            .text("product_name")
            .ok()
            .map(Arc::from)
            .or(model.name.take())
            .or_else(by_tree);
        let serial = self
            .device
            .text("unique_id")
            .ok()
            .filter(|id| u64::from_str_radix(id, 16).is_ok_and(|id| id != 0));
        // Where ROCm numbers the GPUs, a position used as a fallback could equal another GPU's
        // number.
        let is_numbered_by_rocm = self.family == Family::Amd && kfd::is_present(root);
        Identity {
            driver: self.family.name().into(),
            vendor: self.vendor().into(),
            class: if self.is_npu() { "npu" } else { "gpu" }.into(),
            // This is the format that ROCm uses.
            uuid: serial.map(|id| format!("GPU-{id}").into()),
            pci: self.pci.clone(),
            vendor_index: if is_numbered_by_rocm { self.rocm_index } else { Some(position) },
            model: PciInfo { name, kernel_driver: Some(self.driver.as_str().into()), ..model },
            source: Source::Sysfs,
        }
    }
}
