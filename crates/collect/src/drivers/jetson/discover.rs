//! Finds the integrated GPU through files whose reading wakes nothing.

use std::sync::Arc;

use xpulse_model::Source;

use crate::hardware::sysfs::Folder;
use crate::ipc::{Identity, PciInfo};
use crate::root::{link_name, list};
use crate::{Root, pci_address};

const DEVICE_TREE: &str = "/sys/firmware/devicetree/base";

/// The devfreq folder of Thor's graphics and compute clock.
const THOR_CLOCK: &str = "gpu-gpc-0";

/// The names under which the `nvgpu` module registers its platform driver. The device tree calls
/// the GPU just `gpu`, as it does those of other vendors.
const NVGPU_DRIVERS: [&str; 2] = ["gk20a", "nvgpu"];

#[derive(Clone)]
pub(super) struct Gpu {
    pub(super) devfreq: Folder,
    /// Orin's platform device, or Thor's PCI device.
    pub(super) device: Folder,
    /// Only Thor has a PCI address.
    pub(super) pci: Option<Arc<str>>,
    kernel_driver: Option<String>,
}

/// Containers often hide the device tree, so a GPU that can be found is enough.
pub(super) fn is_tegra(root: &Root) -> bool {
    let compatible = Folder(root.join(DEVICE_TREE)).text("compatible");
    compatible.is_ok_and(|it| it.contains("nvidia,tegra")) || find_gpu(root).is_some()
}

pub(super) fn find_gpu(root: &Root) -> Option<Gpu> {
    let class = Folder(root.join("/sys/class/devfreq"));
    list(&class.0).iter().find_map(|name| {
        if name == THOR_CLOCK { Gpu::thor(class.child(name)) } else { Gpu::orin(class.child(name)) }
    })
}

impl Gpu {
    /// Older boards, such as Xavier, have the same driver and files as Orin.
    fn orin(devfreq: Folder) -> Option<Self> {
        let device = devfreq.child("device");
        let driver = link_name(device.0.join("driver"))?;
        let is_nvgpu = NVGPU_DRIVERS.contains(&driver.as_str());
        is_nvgpu.then_some(Self { devfreq, device, pci: None, kernel_driver: Some(driver) })
    }

    /// Each of Thor's clocks is a device of its own, below the PCI device.
    fn thor(devfreq: Folder) -> Option<Self> {
        let (address, device) = devfreq.ancestors().into_iter().find_map(|folder| {
            let address = pci_address::normalize(folder.0.file_name()?.to_str()?)?;
            Some((address, folder))
        })?;
        let kernel_driver = link_name(device.0.join("driver"));
        Some(Self { devfreq, device, pci: Some(address.into()), kernel_driver })
    }

    pub(super) fn identity(&self, root: &Root) -> Identity {
        // The maker of a carrier board can put any text here.
        let model = Folder(root.join(DEVICE_TREE)).text("model").ok();
        let name = model.filter(|it| it.contains("Jetson")).unwrap_or("NVIDIA Jetson".into());
        Identity {
            driver: super::NAME.into(),
            vendor: "nvidia".into(),
            class: "gpu".into(),
            uuid: None,
            pci: self.pci.clone(),
            vendor_index: Some(0),
            model: PciInfo {
                name: Some(name.into()),
                device_id: None,
                kernel_driver: self.kernel_driver.as_deref().map(Arc::from),
            },
            source: Source::Sysfs,
        }
    }
}
