//! Groups of devices that share a driver and its quirks.

use super::DeviceMetric;
use crate::Accelerator;

/// The kinds of device that some rules treat specially. A new vendor is `Other` until it needs that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceFamily {
    Any,
    Nvidia,
    Amd,
    Intel,
    Gaudi,
    Ascend,
    /// Any other DRM or accel device.
    Other,
}

impl DeviceFamily {
    pub fn of(device: &Accelerator) -> Self {
        let text = |metric| device.readings.text(metric).unwrap_or_default();
        match (text(DeviceMetric::Vendor), text(DeviceMetric::Class)) {
            _ if text(DeviceMetric::KernelDriver) == "nouveau" => Self::Other,
            ("nvidia", _) => Self::Nvidia,
            ("amd", "gpu") => Self::Amd,
            ("intel", "gpu") => Self::Intel,
            (_, "hpu") => Self::Gaudi,
            ("huawei", _) => Self::Ascend,
            _ => Self::Other,
        }
    }
}
