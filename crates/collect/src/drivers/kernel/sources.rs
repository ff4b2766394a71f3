//! What is read to get each metric of any other DRM or accel device.

use xpulse_model::DeviceMetric::*;
use xpulse_model::ProcessMetric;
use xpulse_model::catalog::VendorDescription;

#[rustfmt::skip]
pub(crate) const DESCRIPTION: VendorDescription = VendorDescription {
    name: "Other",
    recognizes: None,
    device: &[
        (VendorIndex, "the order of discovery"),
        (Name, "pci.ids, else the device tree"),
        (MemorySize, "MemTotal if shared"),
        (MemoryShared, "it is a platform device or an NPU"),
        (TempSlowdown, "hwmon crit"),
        (TempShutdown, "hwmon emergency"),
        (ClockCoreMax, "devfreq max_freq, or npu_max_frequency_mhz"),
        (PcieMaxGen, "max_link_speed, its own and its port's"),
        (PcieMaxWidth, "max_link_width, its own and its port's"),
        (PcieDeviceMaxGen, "max_link_speed"),
        (Util, "the busiest engine in the clients' fdinfo since the previous reading, if none is \
            hidden; or npu_busy_time_us"),
        (MemoryTotal, "MemTotal if shared"),
        (MemoryUsed, "the sum over the clients, or npu_memory_utilization"),
        (MemoryFree, "MemAvailable if shared"),
        (Temp, "hwmon"),
        (Fan, "hwmon pwm1"),
        (FanRpm, "the highest hwmon fan*_input"),
        (Power, "hwmon"),
        (PowerLimit, "hwmon"),
        (ClockCore, "devfreq cur_freq, or npu_current_frequency_mhz"),
        (PcieGen, "current_link_speed"),
        (PcieWidth, "current_link_width"),
        (PcieCorrectable, "aer_dev_correctable"),
        (PcieNonfatal, "aer_dev_nonfatal"),
        (PcieFatal, "aer_dev_fatal"),
    ],
    processes: &[
        (ProcessMetric::Pid, "the holders of its nodes in /proc/PID/fd"),
        (ProcessMetric::Usage, "compute on an NPU, else graphics"),
        (ProcessMetric::MemoryUsed, "resident memory in fdinfo"),
        (ProcessMetric::SmUtil, "its busiest engine in fdinfo, apart from video"),
    ],
    ..VendorDescription::EMPTY
};
