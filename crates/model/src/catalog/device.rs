//! Metrics of a whole device, and of the software that drives it.

use super::catalog;

catalog! {
    pub enum DeviceMetric in Device {
        /// The vendor's UUID, else the PCI address, else the driver's name and the vendor's index.
        /// Join on this, never on an index.
        Id = Info("device.id", "ID", Text), Nvidia: "nvmlDeviceGetUUID",
            Amd: "unique_id, where the chip has one";
        /// The device's number in xpulse. It is never reused or changed within a run.
        Index = Info("device.index", "Index", Count), Any: "the order of discovery";
        /// The device's number in its vendor's own tool.
        VendorIndex = Info("device.vendor_index", "Vendor index", Count),
            Nvidia: "NVML's index, as nvidia-smi shows it",
            Amd: "the order of PCI addresses",
            Intel: "the order of PCI addresses",
            Other: "the order of discovery";
        /// Who makes the device, in lower case, such as nvidia.
        Vendor = Info("device.vendor", "Vendor", Text), Any: "the driver that found it";
        /// The class of accelerator: gpu, hpu or npu.
        Class = Info("device.kind", "Kind", Text), Any: "the driver that found it";
        /// The product name.
        Name = Info("device.name", "Name", Text), Nvidia: "nvmlDeviceGetName",
            Amd: "product_name, else pci.ids",
            Intel: "pci.ids",
            Other: "pci.ids, else the device tree";
        /// The product line.
        Brand = Info("device.brand", "Brand", Text), Nvidia: "nvmlDeviceGetBrand";
        /// The chip generation.
        Architecture = Info("device.architecture", "Architecture", Text),
            Nvidia: "nvmlDeviceGetArchitecture";
        /// The CUDA compute capability, as major.minor.
        ComputeCapability = Info("device.compute_capability", "Compute capability", Text),
            Nvidia: "nvmlDeviceGetCudaComputeCapability";
        /// The serial number on the board's label.
        Serial = Info("device.serial", "Serial number", Text), Nvidia: "nvmlDeviceGetSerial",
            Amd: "serial_number";
        /// The board's part number.
        PartNumber = Info("device.part_number", "Part number", Text),
            Nvidia: "nvmlDeviceGetBoardPartNumber",
            Amd: "product_number";
        /// The version of the video BIOS.
        Firmware = Info("device.firmware_version", "Firmware", Text),
            Nvidia: "nvmlDeviceGetVbiosVersion",
            Amd: "vbios_version";
        /// The kernel driver that the device is bound to.
        KernelDriver = Info("device.kernel_driver", "Kernel driver", Text),
            Any: "the device's driver in sysfs";
        /// The PCI address, written as the kernel and lspci -D write it.
        PciBusId = Info("device.pci.bus_id", "PCI address", Text),
            Nvidia: "nvmlDeviceGetPciInfo_v3", Any: "the PCI device in sysfs";
        /// The PCI vendor and device numbers, such as 10de:2330.
        PciDeviceId = Info("device.pci.device_id", "PCI ID", Text),
            Nvidia: "nvmlDeviceGetPciInfo_v3", Any: "the PCI device in sysfs";
        /// The NUMA node of the CPUs nearest to the device.
        NumaNode = Info("device.numa_node", "NUMA node", Count),
            Any: "numa_node of the PCI device in sysfs";
        /// The size of the device's memory. Where memory is shared, that of the host or, on an AMD
        /// APU, of the part that the firmware sets aside.
        MemorySize = Info("device.memory_total_bytes", "Memory size", Bytes) within 1.0..=1e14,
            Nvidia: "nvmlDeviceGetMemoryInfo_v2, else nvmlDeviceGetMemoryInfo",
            Amd: "mem_info_vram_total",
            Intel: "the memory query ioctl; MemTotal if integrated",
            Other: "MemTotal if shared";
        /// Whether the device works in the host's memory instead of its own. Used memory is then
        /// what the device's clients hold, free memory is what the host can still give, and the
        /// two do not add up to the total.
        MemoryShared = Info("device.memory_shared", "Shared memory", Flag),
            Nvidia: "the memory calls are unsupported, or give 0 or the host's total",
            Amd: "the format of gpu_metrics, or an APU's second voltage sensor",
            Intel: "the GPU is at 00:02.0 and has no sensors",
            Other: "it is a platform device or an NPU";
        /// Whether the driver stays loaded while no program uses the device. Without that, every
        /// first use can take seconds.
        PersistenceMode = Info("device.persistence_mode", "Persistence mode", Flag),
            Nvidia: "nvmlDeviceGetPersistenceMode";
        /// Who may compute on the device: default, exclusive_process, exclusive_thread or
        /// prohibited.
        ComputeMode = Info("device.compute_mode", "Compute mode", Text),
            Nvidia: "nvmlDeviceGetComputeMode";
        /// Whether error correction is switched on for the device's memory.
        EccEnabled = Info("device.ecc_enabled", "ECC", Flag), Nvidia: "nvmlDeviceGetEccMode";
        /// The power limit that the device starts with.
        PowerLimitDefault = Info("device.power_limit_default_w", "Default power limit", Watts)
            within 1.0..=20_000.0,
            Nvidia: "nvmlDeviceGetPowerManagementDefaultLimit",
            Amd: "hwmon power1_cap_default",
            Intel: "hwmon power1_rated_max";
        /// The lowest power limit that can be set.
        PowerLimitMin = Info("device.power_limit_min_w", "Lowest power limit", Watts),
            Nvidia: "nvmlDeviceGetPowerManagementLimitConstraints",
            Amd: "hwmon power1_cap_min";
        /// The highest power limit that can be set.
        PowerLimitMax = Info("device.power_limit_max_w", "Highest power limit", Watts)
            within 1.0..=20_000.0,
            Nvidia: "nvmlDeviceGetPowerManagementLimitConstraints",
            Amd: "hwmon power1_cap_max";
        /// The temperature at which the hardware cuts its clock.
        TempSlowdown = Info("device.temp_slowdown_c", "Slowdown at", Celsius) within 30.0..=200.0,
            Nvidia: "nvmlDeviceGetTemperatureThreshold; Ada and later may not offer it",
            Amd: "hwmon crit",
            Intel: "hwmon crit",
            Other: "hwmon crit";
        /// The temperature at which the device switches itself off.
        TempShutdown = Info("device.temp_shutdown_c", "Shutdown at", Celsius) within 30.0..=200.0,
            Nvidia: "nvmlDeviceGetTemperatureThreshold; Ada and later may not offer it",
            Amd: "hwmon emergency",
            Intel: "hwmon emergency",
            Other: "hwmon emergency";
        /// The temperature above which the driver starts to lower the clock.
        TempMaxOperating = Info("device.temp_max_operating_c", "Highest normal temp", Celsius)
            within 30.0..=200.0,
            Nvidia: "nvmlDeviceGetTemperatureThreshold; Ada and later may not offer it";
        /// The hotspot temperature above which the device is slowed.
        HotspotTempMax = Info("device.hotspot_temp_max_c", "Highest hotspot temp", Celsius)
            within 30.0..=200.0,
            Amd: "hwmon crit of junction";
        /// The memory temperature above which the device is slowed.
        MemoryTempMax = Info("device.memory_temp_max_c", "Highest memory temp", Celsius)
            within 30.0..=200.0,
            Nvidia: "nvmlDeviceGetTemperatureThreshold; Ada and later may not offer it",
            Amd: "hwmon crit of mem",
            Intel: "hwmon crit of vram";
        /// The highest core clock.
        ClockCoreMax = Info("device.clock_core_max_mhz", "Highest core clock", Megahertz)
            within 1.0..=50_000.0,
            Nvidia: "nvmlDeviceGetMaxClockInfo (graphics)",
            Amd: "the highest level in pp_dpm_sclk",
            Intel: "the RP0 frequency",
            Other: "devfreq max_freq, or npu_max_frequency_mhz";
        /// The highest memory clock.
        ClockMemMax = Info("device.clock_mem_max_mhz", "Highest memory clock", Megahertz)
            within 1.0..=50_000.0,
            Nvidia: "nvmlDeviceGetMaxClockInfo (memory)",
            Amd: "the highest level in pp_dpm_mclk";
        /// The highest PCIe generation that the device and its slot both support.
        PcieMaxGen = Info("device.pcie_max_gen", "Best PCIe generation", Count) within 1.0..=8.0,
            Nvidia: "nvmlDeviceGetMaxPcieLinkGeneration",
            Amd: "the highest level in pp_dpm_pcie";
        /// The most PCIe lanes that the device and its slot both support.
        PcieMaxWidth = Info("device.pcie_max_width", "Most PCIe lanes", Count) within 1.0..=32.0,
            Nvidia: "nvmlDeviceGetMaxPcieLinkWidth",
            Amd: "the highest level in pp_dpm_pcie",
            Intel: "max_link_width, whatever the slot",
            Other: "max_link_width, whatever the slot";
        /// The highest PCIe generation of the device itself, whatever its slot.
        PcieDeviceMaxGen = Info("device.pcie_device_max_gen", "Card's PCIe generation", Count)
            within 1.0..=8.0,
            Nvidia: "nvmlDeviceGetGpuMaxPcieLinkGeneration",
            Amd: "max_link_speed of the card's outermost port",
            Intel: "max_link_speed",
            Other: "max_link_speed";
        /// Whether the device is in MIG mode, in which it is used through its partitions.
        MigEnabled = Info("device.mig.enabled", "MIG", Flag), Nvidia: "nvmlDeviceGetMigMode";
        /// Whether the device will be in MIG mode after its next reset.
        MigPending = Info("device.mig.pending", "MIG after reset", Flag),
            Nvidia: "nvmlDeviceGetMigMode";
        /// The most MIG instances that the device can hold.
        MigMaxInstances = Info("device.mig.max_instances", "MIG slots", Count) within 0.0..=64.0,
            Nvidia: "nvmlDeviceGetMaxMigDeviceCount";
        /// How the compute units are divided: from SPX, which is whole, to CPX.
        ComputePartition = Info("device.compute_partition", "Compute partitioning", Text),
            Amd: "current_compute_partition";
        /// How the memory is divided, such as NPS1 or NPS4.
        MemoryPartition = Info("device.memory_partition", "Memory partitioning", Text),
            Amd: "current_memory_partition";
        /// The number of fabric links, up or down.
        LinkCount = Info("device.link_count", "Fabric links", Count) within 0.0..=128.0,
            Nvidia: "field NVLINK_LINK_COUNT, else the links that nvmlDeviceGetNvLinkState knows",
            Amd: "the XGMI links in gpu_metrics";
        /// A name that all devices on one fabric share.
        FabricGroup = Info("device.fabric_group", "Fabric group", Text),
            Amd: "the XGMI hive in KFD's topology";

        /// The share of time in which the device had work. It does not say how much of the device
        /// that work used: one small kernel that never ends reads 100%.
        Util = Gauge("sample.util_percent", "Utilization", Percent),
            Nvidia: "nvmlDeviceGetUtilizationRates: time with at least one kernel running, over \
                the last 1/6 s to 1 s. Video engines do not count. Not offered in MIG mode",
            Amd: "gpu_busy_percent: the firmware's average of graphics and compute activity, \
                over a window that it does not state",
            Intel: "the busiest engine, video included, since the previous reading. From the PMU \
                if permitted (source pmu); else from the clients' engine time if none is hidden \
                (fdinfo); else the time awake, which is an upper bound (sysfs)",
            Other: "the busiest engine in the clients' fdinfo since the previous reading, if \
                none is hidden; or npu_busy_time_us";
        /// The share of time in which memory was being read or written. It is neither how full the
        /// memory is nor the share of its peak bandwidth.
        MemoryBandwidthUtil = Gauge("sample.memory_bandwidth_util_percent", "Memory busy", Percent),
            Nvidia: "nvmlDeviceGetUtilizationRates",
            Amd: "mem_busy_percent, else gpu_metrics";
        /// The load on the video encoders.
        EncoderUtil = Gauge("sample.encoder_util_percent", "Encoder", Percent),
            Nvidia: "nvmlDeviceGetEncoderUtilization";
        /// The load on the video decoders.
        DecoderUtil = Gauge("sample.decoder_util_percent", "Decoder", Percent),
            Nvidia: "nvmlDeviceGetDecoderUtilization";
        /// The load on video engines that both encode and decode.
        VideoUtil = Gauge("sample.video_util_percent", "Video", Percent),
            Amd: "vcn_busy_percent, else gpu_metrics",
            Intel: "the busiest video engine, from the PMU or fdinfo";
        /// The load on the JPEG decoders.
        JpegUtil = Gauge("sample.jpeg_util_percent", "JPEG", Percent),
            Nvidia: "nvmlDeviceGetJpgUtilization";
        /// The load on the optical flow engine.
        OfaUtil = Gauge("sample.ofa_util_percent", "Optical flow", Percent),
            Nvidia: "nvmlDeviceGetOfaUtilization";
        /// All memory that the device can use. Where memory is shared, the host's; an AMD APU has
        /// this much set aside, and gtt_total_bytes besides.
        MemoryTotal = Gauge("sample.memory_total_bytes", "Memory total", Bytes) within 1.0..=1e14,
            Nvidia: "nvmlDeviceGetMemoryInfo_v2, else nvmlDeviceGetMemoryInfo; MemTotal if shared",
            Amd: "mem_info_vram_total",
            Intel: "the memory query ioctl; MemTotal if integrated",
            Other: "MemTotal if shared";
        /// Memory that programs have allocated. Frameworks that keep a pool, as PyTorch does, hold
        /// more than their data needs.
        MemoryUsed = Gauge("sample.memory_used_bytes", "Memory used", Bytes) within 0.0..=1e14,
            Nvidia: "nvmlDeviceGetMemoryInfo_v2; the older call includes reserved memory. If \
                shared, the sum over the device's processes",
            Amd: "mem_info_vram_used",
            Intel: "the memory query ioctl, which on i915 needs CAP_PERFMON; the sum over the \
                clients if integrated",
            Other: "the sum over the clients, or npu_memory_utilization";
        /// Memory that can still be allocated.
        MemoryFree = Gauge("sample.memory_free_bytes", "Memory free", Bytes) within 0.0..=1e14,
            Nvidia: "nvmlDeviceGetMemoryInfo_v2, else nvmlDeviceGetMemoryInfo; MemAvailable if \
                shared",
            Amd: "total less used; on an APU, plus the GTT that is free, as far as the host has \
                it",
            Intel: "the memory query ioctl; MemAvailable if integrated",
            Other: "MemAvailable if shared";
        /// Memory that the driver and the firmware keep for themselves.
        MemoryReserved = Gauge("sample.memory_reserved_bytes", "Memory reserved", Bytes)
            within 0.0..=1e14,
            Nvidia: "nvmlDeviceGetMemoryInfo_v2";
        /// The host's memory that the device may map, beyond its own.
        GttTotal = Gauge("sample.gtt_total_bytes", "GTT total", Bytes) within 1.0..=1e14,
            Amd: "mem_info_gtt_total";
        /// The host's memory that the device has mapped. An APU goes on here once its own part is
        /// full, which is no fault.
        GttUsed = Gauge("sample.gtt_used_bytes", "GTT used", Bytes) within 0.0..=1e14,
            Amd: "mem_info_gtt_used";
        /// The temperature of the chip.
        Temp = Gauge("sample.temp_c", "Temperature", Celsius),
            Nvidia: "nvmlDeviceGetTemperatureV, else nvmlDeviceGetTemperature",
            Amd: "hwmon edge; on MI300, junction",
            Intel: "hwmon pkg, on discrete cards",
            Other: "hwmon";
        /// The temperature of the hottest spot on the chip.
        HotspotTemp = Gauge("sample.hotspot_temp_c", "Hotspot temp", Celsius),
            Nvidia: "none: NVML does not offer it, and xpulse does not estimate it",
            Amd: "hwmon junction";
        /// The temperature of the memory.
        MemoryTemp = Gauge("sample.memory_temp_c", "Memory temp", Celsius) within 1.0..=200.0,
            Nvidia: "field MEMORY_TEMP",
            Amd: "hwmon mem",
            Intel: "hwmon vram";
        /// The speed that the fan is asked to run at; a blocked fan reads the same. It can pass
        /// 100%. Passively cooled cards have none.
        Fan = Gauge("sample.fan_percent", "Fan", Percent) within 0.0..=150.0,
            Nvidia: "nvmlDeviceGetFanSpeed",
            Amd: "hwmon pwm1",
            Other: "hwmon pwm1";
        /// The speed at which the fan turns. Many stop while the device is cool.
        FanRpm = Gauge("sample.fan_rpm", "Fan speed", Rpm),
            Amd: "hwmon fan1_input",
            Intel: "hwmon fan1_input",
            Other: "hwmon fan1_input";
        /// The power that the device draws. Where only an energy counter exists, that counter's
        /// rate.
        Power = Gauge("sample.power_w", "Power", Watts),
            Nvidia: "nvmlDeviceGetPowerUsage: the whole board, averaged over 1 s on Ampere (except \
                the A100) and later, instantaneous before",
            Amd: "hwmon power1_average, else power1_input. On an APU it includes the CPU",
            Intel: "the growth of energy_j, on discrete cards",
            Other: "hwmon";
        /// The power limit in force.
        PowerLimit = Gauge("sample.power_limit_w", "Power limit", Watts) within 1.0..=20_000.0,
            Nvidia: "nvmlDeviceGetEnforcedPowerLimit",
            Amd: "hwmon power1_cap",
            Intel: "hwmon power_max or power_cap",
            Other: "hwmon";
        /// The energy used since the driver was loaded or the device was reset.
        Energy = Counter("sample.energy_j", "Energy", Joules),
            Nvidia: "nvmlDeviceGetTotalEnergyConsumption",
            Amd: "gpu_metrics, on MI300 and later",
            Intel: "hwmon energy: the card's, else the package's";
        /// The core clock.
        ClockCore = Gauge("sample.clock_core_mhz", "Core clock", Megahertz),
            Nvidia: "nvmlDeviceGetClockInfo (graphics)",
            Amd: "hwmon freq1_input",
            Intel: "the actual frequency, which is 0 while the GPU idles",
            Other: "devfreq cur_freq, or npu_current_frequency_mhz";
        /// The core clock that the driver asks for.
        ClockCoreRequested =
            Gauge("sample.clock_core_requested_mhz", "Core clock asked for", Megahertz),
            Intel: "the requested frequency";
        /// The memory clock.
        ClockMem = Gauge("sample.clock_mem_mhz", "Memory clock", Megahertz),
            Nvidia: "nvmlDeviceGetClockInfo (memory)",
            Amd: "hwmon freq2_input, else pp_dpm_mclk, else gpu_metrics";
        /// The performance state, from 0 (fastest) to 15 (slowest).
        Pstate = Gauge("sample.pstate", "Performance state", Count) within 0.0..=15.0,
            Nvidia: "nvmlDeviceGetPerformanceState";
        /// The time that the render engines have spent in their idle state.
        IdleTime = Counter("sample.idle_time_ms", "Time idle", Milliseconds),
            Intel: "rc6_residency_ms, or idle_residency_ms";
        /// Why the clock is below its maximum. Being idle or at the power limit is ordinary; heat,
        /// a hardware slowdown and the power brake are not.
        Throttle = Gauge("sample.throttle_reasons", "Clock held by", Reasons),
            Nvidia: "nvmlDeviceGetCurrentClocksEventReasons, else \
                nvmlDeviceGetCurrentClocksThrottleReasons",
            Amd: "gpu_metrics: its throttle word, or the residencies that have grown. The \
                hotspot bit counts only within 10 °C of the limit",
            Intel: "the throttle reason files of the render GT";
        /// The PCIe generation in use. An idle device lowers it to save power.
        PcieGen = Gauge("sample.pcie_gen", "PCIe generation", Count) within 1.0..=8.0,
            Nvidia: "nvmlDeviceGetCurrPcieLinkGeneration",
            Amd: "the card's outermost port, else pp_dpm_pcie, else gpu_metrics",
            Intel: "current_link_speed, unless it is the Gen1 x1 of a hop inside the card",
            Other: "current_link_speed";
        /// The PCIe lanes in use.
        PcieWidth = Gauge("sample.pcie_width", "PCIe lanes", Count) within 1.0..=32.0,
            Nvidia: "nvmlDeviceGetCurrPcieLinkWidth",
            Amd: "as for pcie_gen",
            Intel: "as for pcie_gen",
            Other: "current_link_width";
        /// Traffic from the device to the host.
        PcieTx = Gauge("sample.pcie_tx_bps", "PCIe sent", BytesPerSecond) within 0.0..=1e12,
            Nvidia: "nvmlDeviceGetPcieThroughput: a 20 ms measurement, every 3 s. NVML's byte \
                counters can wrap several times a second, so they are not used";
        /// Traffic from the host to the device.
        PcieRx = Gauge("sample.pcie_rx_bps", "PCIe received", BytesPerSecond) within 0.0..=1e12,
            Nvidia: "nvmlDeviceGetPcieThroughput: a 20 ms measurement, every 3 s. NVML's byte \
                counters can wrap several times a second, so they are not used";

        /// Memory errors that were corrected, since the driver was loaded.
        EccCorrectedVolatile =
            Counter("health_counters.ecc_corrected_volatile", "ECC corrected", Count),
            Nvidia: "nvmlDeviceGetTotalEccErrors",
            Amd: "ras/umc_err_count";
        /// Memory errors that could not be corrected, since the driver was loaded.
        EccUncorrectedVolatile =
            Counter("health_counters.ecc_uncorrected_volatile", "ECC uncorrected", Count),
            Nvidia: "nvmlDeviceGetTotalEccErrors",
            Amd: "ras/umc_err_count";
        /// Memory errors that were corrected, over the device's life.
        EccCorrectedAggregate =
            Counter("health_counters.ecc_corrected_aggregate", "ECC corrected, ever", Count),
            Nvidia: "nvmlDeviceGetTotalEccErrors";
        /// Memory errors that could not be corrected, over the device's life.
        EccUncorrectedAggregate =
            Counter("health_counters.ecc_uncorrected_aggregate", "ECC uncorrected, ever", Count),
            Nvidia: "nvmlDeviceGetTotalEccErrors";
        /// Uncorrectable memory errors in data that nothing has read yet.
        EccDeferred = Counter("health_counters.ecc_deferred_volatile", "ECC deferred", Count),
            Amd: "ras/umc_err_count";
        /// Errors that were corrected, in all blocks of the chip, memory included.
        RasCorrected = Counter("health_counters.ras_corrected", "RAS corrected", Count),
            Amd: "the sum of ras/*_err_count";
        /// Errors that could not be corrected, in all blocks of the chip, memory included.
        RasUncorrected = Counter("health_counters.ras_uncorrected", "RAS uncorrected", Count),
            Amd: "the sum of ras/*_err_count";
        /// Memory rows replaced by spares after repeated corrected errors.
        RemappedCorrectable =
            Counter("health_counters.remapped_rows_correctable", "Rows remapped, corr.", Count),
            Nvidia: "nvmlDeviceGetRemappedRows (Ampere and later)";
        /// Memory rows replaced by spares after an uncorrectable error.
        RemappedUncorrectable =
            Counter("health_counters.remapped_rows_uncorrectable", "Rows remapped, uncorr.", Count),
            Nvidia: "nvmlDeviceGetRemappedRows (Ampere and later)";
        /// Whether a row waits for a reset to be replaced.
        RemapPending = Gauge("health_counters.remap_pending", "Remap pending", Flag),
            Nvidia: "nvmlDeviceGetRemappedRows (Ampere and later)";
        /// Whether a row could not be replaced. Such a device needs its vendor.
        RemapFailure = Gauge("health_counters.remap_failure", "Remap failed", Flag),
            Nvidia: "nvmlDeviceGetRemappedRows (Ampere and later)",
            Amd: "a page marked F in ras/gpu_vram_bad_pages";
        /// Memory pages taken out of use, where the driver does not say why.
        Retired = Counter("health_counters.retired_pages", "Pages retired", Count),
            Amd: "ras/gpu_vram_bad_pages";
        /// Memory pages taken out of use after repeated single-bit errors.
        RetiredSbe = Counter("health_counters.retired_pages_sbe", "Pages retired, 1-bit", Count),
            Nvidia: "nvmlDeviceGetRetiredPages, on devices that do not remap rows";
        /// Memory pages taken out of use after a double-bit error.
        RetiredDbe = Counter("health_counters.retired_pages_dbe", "Pages retired, 2-bit", Count),
            Nvidia: "nvmlDeviceGetRetiredPages, on devices that do not remap rows";
        /// Whether a page waits for a reset to be taken out of use.
        RetiredPending = Gauge("health_counters.retired_pages_pending", "Retirement pending", Flag),
            Nvidia: "nvmlDeviceGetRetiredPagesPendingStatus, on devices that do not remap rows",
            Amd: "a page marked P in ras/gpu_vram_bad_pages";
        /// PCIe packets that had to be sent again. A few are normal; steady growth is a bad link.
        PcieReplays = Counter("health_counters.pcie_replay_counter", "PCIe replays", Count),
            Nvidia: "nvmlDeviceGetPcieReplayCounter",
            Amd: "pcie_replay_count, else gpu_metrics";
        /// PCIe errors that the link corrected.
        PcieCorrectable =
            Counter("health_counters.pcie_correctable_errors", "PCIe corrected", Count),
            Nvidia: "field PCIE_COUNT_CORRECTABLE_ERRORS",
            Amd: "aer_dev_correctable",
            Intel: "aer_dev_correctable",
            Other: "aer_dev_correctable";
        /// PCIe errors that lost a transaction but left the link usable.
        PcieNonfatal = Counter("health_counters.pcie_nonfatal_errors", "PCIe non-fatal", Count),
            Nvidia: "field PCIE_COUNT_NON_FATAL_ERROR",
            Amd: "aer_dev_nonfatal",
            Intel: "aer_dev_nonfatal",
            Other: "aer_dev_nonfatal";
        /// PCIe errors that made the link unreliable.
        PcieFatal = Counter("health_counters.pcie_fatal_errors", "PCIe fatal", Count),
            Nvidia: "field PCIE_COUNT_FATAL_ERROR",
            Amd: "aer_dev_fatal",
            Intel: "aer_dev_fatal",
            Other: "aer_dev_fatal";
        /// What the driver asks for after a fault: none, reset_gpu, reboot_node, drain_p2p,
        /// drain_and_reset or recover_imex_domain.
        RecoveryAction = Gauge("health_counters.recovery_action", "Recovery asked for", Text),
            Nvidia: "field GET_GPU_RECOVERY_ACTION";
        /// The time for which the power limit has held the clock down.
        ViolationPower =
            Counter("health_counters.violation_power_ns", "Time at power limit", Nanoseconds),
            Nvidia: "nvmlDeviceGetViolationStatus, else field CLOCKS_EVENT_REASON_SW_POWER_CAP";
        /// The time for which heat has held the clock down.
        ViolationThermal =
            Counter("health_counters.violation_thermal_ns", "Time too hot", Nanoseconds),
            Nvidia: "nvmlDeviceGetViolationStatus, else field \
                CLOCKS_EVENT_REASON_SW_THERM_SLOWDOWN";

        /// One load figure for every vendor, which takes in video engines and, on NVIDIA, the
        /// clock. It tells a device in use from an idle one; it does not make two vendors' figures
        /// equal.
        EffectiveUtil = Gauge("derived.effective_util_percent", "Effective load", Percent),
            Nvidia: "utilization × clock / the highest of the current, the rated and any earlier \
                clock; or the encoder or decoder, if busier",
            Any: "the busier of utilization and the video engines, with no clock weighting";
    }
}

catalog! {
    pub enum SystemMetric in System {
        /// The version of the kernel driver.
        DriverVersion = Info("driver_version", "Driver", Text),
            Nvidia: "nvmlSystemGetDriverVersion";
        /// The version of the management library.
        LibraryVersion = Info("library_version", "Library", Text),
            Nvidia: "nvmlSystemGetNVMLVersion";
        /// The newest CUDA version that the driver can run, which need not be the one installed.
        RuntimeVersion = Info("runtime_version", "CUDA", Text),
            Nvidia: "nvmlSystemGetCudaDriverVersion_v2";
    }
}
