//! What is read to get each metric of an Intel GPU.

use xpulse_model::DeviceMetric::*;
use xpulse_model::ProcessMetric;
use xpulse_model::catalog::{DeviceFamily, VendorDescription};

#[rustfmt::skip]
pub(crate) const DESCRIPTION: VendorDescription = VendorDescription {
    name: "Intel",
    recognizes: Some(|device| DeviceFamily::of(device) == DeviceFamily::Intel),
    device: &[
        (VendorIndex, "the order of PCI addresses"),
        (Name, "pci.ids"),
        (MemorySize, "the memory query ioctl; MemTotal if integrated"),
        (MemoryShared, "the GPU is at 00:02.0 and has no sensors"),
        (PowerLimitDefault, "hwmon power1_rated_max"),
        (TempSlowdown, "hwmon crit"),
        (TempShutdown, "hwmon emergency"),
        (MemoryTempMax, "hwmon crit of vram"),
        (ClockCoreMax, "the RP0 frequency"),
        (PcieMaxGen, "max_link_speed, its own and its port's"),
        (PcieMaxWidth, "max_link_width, its own and its port's"),
        (PcieDeviceMaxGen, "max_link_speed of the card's outermost port"),
        (Util, "the busiest engine, video included, since the previous reading. From the PMU if \
            permitted (source pmu); else from the clients' engine time if none is hidden (fdinfo); \
            else the time awake, which is an upper bound (sysfs)"),
        (VideoUtil, "the busiest video engine, from the PMU or fdinfo"),
        (MemoryTotal, "the memory query ioctl; MemTotal if integrated"),
        (MemoryUsed, "the memory query ioctl, which on i915 needs CAP_PERFMON; the sum over the \
            clients if integrated"),
        (MemoryFree, "the memory query ioctl; MemAvailable if integrated"),
        (Temp, "hwmon pkg, on discrete cards"),
        (MemoryTemp, "hwmon vram"),
        (FanRpm, "the highest hwmon fan*_input"),
        (Power, "the growth of energy_j, on discrete cards"),
        (PowerLimit, "hwmon power_max or power_cap"),
        (Energy, "hwmon energy: the card's, else the package's"),
        (ClockCore, "the actual frequency, which is 0 while the GPU idles"),
        (ClockCoreRequested, "the requested frequency"),
        (IdleTime, "rc6_residency_ms, or idle_residency_ms"),
        (Throttle, "the throttle reason files of the render GT"),
        (PcieGen, "current_link_speed of the card's outermost port"),
        (PcieWidth, "as for pcie_gen"),
        (PcieCorrectable, "aer_dev_correctable"),
        (PcieNonfatal, "aer_dev_nonfatal"),
        (PcieFatal, "aer_dev_fatal"),
    ],
    processes: &[
        (ProcessMetric::Pid, "the holders of its nodes in /proc/PID/fd"),
        (ProcessMetric::Usage, "always graphics"),
        (ProcessMetric::MemoryUsed, "resident VRAM in fdinfo; if integrated, all resident \
            memory"),
        (ProcessMetric::SmUtil, "its busiest engine in fdinfo, apart from video"),
        (ProcessMetric::VideoUtil, "fdinfo"),
    ],
    ..VendorDescription::EMPTY
};
