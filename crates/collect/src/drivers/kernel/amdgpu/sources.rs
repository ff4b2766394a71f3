//! What is read to get each metric of an AMD GPU.

use xpulse_model::DeviceMetric::*;
use xpulse_model::catalog::{DeviceFamily, VendorDescription};
use xpulse_model::{LinkMetric, PartitionMetric, ProcessMetric};

#[rustfmt::skip]
pub(crate) const DESCRIPTION: VendorDescription = VendorDescription {
    name: "AMD",
    recognizes: Some(|device| DeviceFamily::of(device) == DeviceFamily::Amd),
    device: &[
        (Id, "unique_id, where the chip has one"),
        (VendorIndex, "ROCm's number for it or its first partition, which is the order of the KFD \
            nodes that xpulse may use. Without KFD, the order of PCI addresses"),
        (Name, "product_name, else pci.ids"),
        (Serial, "serial_number"),
        (PartNumber, "product_number"),
        (Firmware, "vbios_version"),
        (MemorySize, "mem_info_vram_total"),
        (MemoryShared, "the format of gpu_metrics, or an APU's second voltage sensor"),
        (PowerLimitDefault, "hwmon power1_cap_default"),
        (PowerLimitMin, "hwmon power1_cap_min"),
        (PowerLimitMax, "hwmon power1_cap_max"),
        (PowerShared, "an MI200 whose gpu_metrics gives a power of 0"),
        (TempSlowdown, "hwmon crit"),
        (TempShutdown, "hwmon emergency"),
        (HotspotTempMax, "hwmon crit of junction"),
        (MemoryTempMax, "hwmon crit of mem"),
        (ClockCoreMax, "the highest level in pp_dpm_sclk"),
        (ClockMemMax, "the highest level in pp_dpm_mclk"),
        (PcieMaxGen, "max_link_speed, its own and its port's, and the highest level in \
            pp_dpm_pcie"),
        (PcieMaxWidth, "max_link_width, its own and its port's, and the highest level in \
            pp_dpm_pcie"),
        (PcieDeviceMaxGen, "max_link_speed of the card's outermost port"),
        (ComputePartition, "current_compute_partition"),
        (MemoryPartition, "current_memory_partition"),
        (LinkCount, "the XGMI links in gpu_metrics"),
        (FabricGroup, "the XGMI hive in KFD's topology"),
        (Util, "gpu_busy_percent: the firmware's average of graphics and compute activity, over a \
            window that it does not state"),
        (MemoryBandwidthUtil, "mem_busy_percent, else gpu_metrics"),
        (VideoUtil, "vcn_busy_percent, else gpu_metrics"),
        (MemoryTotal, "mem_info_vram_total"),
        (MemoryUsed, "mem_info_vram_used"),
        (MemoryFree, "total less used; on an APU, plus the GTT that is free, as far as the host \
            has it"),
        (GttTotal, "mem_info_gtt_total"),
        (GttUsed, "mem_info_gtt_used"),
        (Temp, "hwmon edge; on MI300, junction"),
        (HotspotTemp, "hwmon junction"),
        (MemoryTemp, "hwmon mem"),
        (Fan, "hwmon pwm1"),
        (FanRpm, "the highest hwmon fan*_input"),
        (Power, "hwmon power1_average, else power1_input. On an APU it includes the CPU. An \
            MI250's first die has that of both dies"),
        (PowerLimit, "hwmon power1_cap"),
        (Energy, "gpu_metrics, on MI200 and later"),
        (ClockCore, "hwmon freq1_input"),
        (ClockMem, "hwmon freq2_input, else pp_dpm_mclk, else gpu_metrics"),
        (Throttle, "gpu_metrics: its throttle word, or the residencies that have grown. The \
            hotspot bit counts only within 3 °C of the limit"),
        (PcieGen, "the card's outermost port, else pp_dpm_pcie, else gpu_metrics"),
        (PcieWidth, "as for pcie_gen"),
        (EccCorrectedVolatile, "ras/umc_err_count, else ras/aca_umc"),
        (EccUncorrectedVolatile, "ras/umc_err_count, else ras/aca_umc"),
        (EccDeferred, "ras/umc_err_count, else ras/aca_umc"),
        (RasCorrected, "the sum of ras/*_err_count, else of ras/aca_*"),
        (RasUncorrected, "the sum of ras/*_err_count, else of ras/aca_*"),
        (RemapFailure, "a page marked F in ras/gpu_vram_bad_pages"),
        (Retired, "ras/gpu_vram_bad_pages"),
        (RetiredPending, "a page marked P in ras/gpu_vram_bad_pages"),
        (PcieReplays, "pcie_replay_count, else gpu_metrics"),
        (PcieCorrectable, "aer_dev_correctable"),
        (PcieNonfatal, "aer_dev_nonfatal"),
        (PcieFatal, "aer_dev_fatal"),
    ],
    links: &[
        (LinkMetric::Index, "the XGMI port"),
        (LinkMetric::State, "gpu_metrics 1.7 and later"),
        (LinkMetric::TxBytes, "gpu_metrics"),
        (LinkMetric::RxBytes, "gpu_metrics"),
    ],
    partitions: &[
        (PartitionMetric::Id, "the GPU's PCI address and the number of the KFD node within it"),
        (PartitionMetric::Name, "its render node"),
        (PartitionMetric::Profile, "current_compute_partition"),
        (PartitionMetric::VendorIndex, "the order of the KFD nodes that xpulse may use"),
        (PartitionMetric::ProcessCount, "KFD's processes that have memory or a queue on its \
            node"),
        (PartitionMetric::MemoryTotal, "the KFD node's memory bank, which several partitions may \
            share"),
        (PartitionMetric::MemoryUsed, "the sum of what KFD's processes hold on its node"),
        (PartitionMetric::Util, "the mean over its dies, in gpu_metrics 1.6 to 1.8, else in its \
            xcp_metrics"),
    ],
    processes: &[
        (ProcessMetric::Pid, "the holders of its nodes in /proc/PID/fd, and KFD's processes"),
        (ProcessMetric::PartitionId, "the KFD or render node that it uses"),
        (ProcessMetric::Usage, "compute if it uses KFD, else graphics"),
        (ProcessMetric::MemoryUsed, "the larger of fdinfo's VRAM and KFD's; on an APU, with GTT. \
            Shared buffers count in every holder"),
        (ProcessMetric::SmUtil, "its busiest engine in fdinfo, apart from video. Not offered for \
            ROCm, whose queues the kernel does not time"),
        (ProcessMetric::EncUtil, "the enc engines in fdinfo"),
        (ProcessMetric::DecUtil, "the dec and jpeg engines in fdinfo"),
        (ProcessMetric::VideoUtil, "fdinfo"),
    ],
    ..VendorDescription::EMPTY
};
