//! What is read to get each metric of a Jetson's integrated GPU.

use xpulse_model::DeviceMetric::*;
use xpulse_model::catalog::VendorDescription;
use xpulse_model::{Accelerator, ProcessMetric};

/// NVML's names are `Orin (nvgpu)` and `NVIDIA Thor`. Without NVML, the name is the board's.
fn is_jetson(device: &Accelerator) -> bool {
    let name = device.readings.text(Name).unwrap_or_default();
    device.readings.text(Vendor) == Ok("nvidia")
        && ["Jetson", "nvgpu", "Thor"].iter().any(|word| name.contains(word))
}

#[rustfmt::skip]
pub(crate) const DESCRIPTION: VendorDescription = VendorDescription {
    name: "Jetson",
    recognizes: Some(is_jetson),
    device: &[
        (Name, "the model in the device tree, unless NVML gives a name"),
        (MemorySize, "MemTotal"),
        (MemoryShared, "always true"),
        (TempShutdown, "the critical trip point of the GPU's thermal zone"),
        (ClockCoreMax, "devfreq max_freq, which the power mode sets"),
        (Util, "on Orin, the load file of the nvgpu driver. On Thor, only NVML has it"),
        (MemoryUsed, "on Orin, the sum over nvmap's clients, which only root may read. It includes \
            camera and video buffers"),
        (MemoryFree, "MemAvailable"),
        (MemoryTotal, "MemTotal"),
        (Temp, "the thermal zone gpu-thermal; absent while the GPU is powered off"),
        (Power, "on Thor, the rail VDD_GPU. Orin has no rail for the GPU alone: see \
            sample.shared_rail_power_w"),
        (SharedRailPower, "on AGX Orin, VDD_GPU_SOC, which also feeds the system-on-chip's core. On \
            Orin NX and Nano, VDD_CPU_GPU_CV, which also feeds the CPU and the vision engines"),
        (SystemPower, "VDD_IN on Orin NX and Nano, and the INA238 on Thor. AGX Orin does not measure it"),
        (ClockCore, "devfreq cur_freq; absent while the GPU is powered off"),
    ],
    processes: &[
        (ProcessMetric::Pid, "on Orin, nvmap/iovmm/clients in debugfs, which only root may read"),
        (ProcessMetric::MemoryUsed, "on Orin, the size in nvmap/iovmm/clients"),
    ],
    ..VendorDescription::EMPTY
};
