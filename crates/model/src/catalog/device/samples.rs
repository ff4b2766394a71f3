//! What changes from second to second.

macro_rules! samples {
    ($($earlier:tt)*) => { counters! {
        $($earlier)*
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
                none is hidden; or npu_busy_time_us",
            Gaudi: "hlml_device_get_utilization_rates. It is probably derived from power, as the \
                share of the way from idle to the limit. If so it is not busy time, and it \
                shifts with the limit",
            Ascend: "dcmi_get_device_utilization_rate for the whole chip, else the busier of the \
                AI Cores and the vector cores. The library turns a value above 100 into 0";
        /// The share of time in which memory was being read or written. It is neither how full the
        /// memory is nor the share of its peak bandwidth.
        MemoryBandwidthUtil = Gauge("sample.memory_bandwidth_util_percent", "Memory busy", Percent),
            Nvidia: "nvmlDeviceGetUtilizationRates",
            Amd: "mem_busy_percent, else gpu_metrics",
            Ascend: "the HBM's or the DDR's bandwidth use, which here is a share of its peak";
        /// The share of time in which the graphics and compute engine had work.
        EngineActive = Gauge("sample.gr_engine_active_percent", "Engine active", Percent),
            Nvidia: "GPM metric 1 on Hopper and later, or field 1001 with --dcgm";
        /// The share of time in which a multiprocessor had a warp, averaged over all of them. One
        /// small kernel reads near 0%.
        SmActive = Gauge("sample.sm_active_percent", "SM active", Percent),
            Nvidia: "GPM metric 2 on Hopper and later, or field 1002 with --dcgm";
        /// The warps on the multiprocessors, as a share of the most that they can hold.
        SmOccupancy = Gauge("sample.sm_occupancy_percent", "SM occupancy", Percent),
            Nvidia: "GPM metric 3 on Hopper and later, or field 1003 with --dcgm";
        /// The share of cycles in which a tensor core worked.
        TensorActive = Gauge("sample.tensor_active_percent", "Tensor active", Percent),
            Nvidia: "GPM metric 5 on Hopper and later, or field 1004 with --dcgm";
        /// The share of the memory's peak bandwidth that was used.
        DramActive = Gauge("sample.dram_active_percent", "DRAM active", Percent),
            Nvidia: "GPM metric 10 on Hopper and later, or field 1005 with --dcgm";
        /// The share of cycles in which the FP64 pipes worked.
        Fp64Active = Gauge("sample.fp64_active_percent", "FP64 active", Percent),
            Nvidia: "GPM metric 11 on Hopper and later, or field 1006 with --dcgm";
        /// The share of cycles in which the FP32 pipes worked.
        Fp32Active = Gauge("sample.fp32_active_percent", "FP32 active", Percent),
            Nvidia: "GPM metric 12 on Hopper and later, or field 1007 with --dcgm";
        /// The share of cycles in which the FP16 pipes worked, tensor cores apart.
        Fp16Active = Gauge("sample.fp16_active_percent", "FP16 active", Percent),
            Nvidia: "GPM metric 13 on Hopper and later, or field 1008 with --dcgm";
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
        /// The load on the AI Cores, which npu-smi shows as AICore.
        AiCoreUtil = Gauge("sample.ai_core_util_percent", "AI Cores", Percent),
            Ascend: "dcmi_get_device_utilization_rate for the AI Cores";
        /// The load on the vector cores.
        VectorUtil = Gauge("sample.vector_util_percent", "Vector cores", Percent),
            Ascend: "dcmi_get_device_utilization_rate for the vector cores";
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
            Other: "MemTotal if shared",
            Gaudi: "hlml_device_get_memory_info",
            Ascend: "dcmi_get_device_hbm_info, else dcmi_get_device_memory_info_v3";
        /// Memory that programs have allocated. Frameworks that keep a pool, as PyTorch does, hold
        /// more than their data needs.
        MemoryUsed = Gauge("sample.memory_used_bytes", "Memory used", Bytes) within 0.0..=1e14,
            Nvidia: "nvmlDeviceGetMemoryInfo_v2; the older call includes reserved memory. If \
                shared, the sum over the device's processes",
            Amd: "mem_info_vram_used",
            Intel: "the memory query ioctl, which on i915 needs CAP_PERFMON; the sum over the \
                clients if integrated",
            Other: "the sum over the clients, or npu_memory_utilization",
            Gaudi: "hlml_device_get_memory_info. An idle card uses about 700 MiB",
            Ascend: "dcmi_get_device_hbm_info, else dcmi_get_device_memory_info_v3";
        /// Memory that can still be allocated.
        MemoryFree = Gauge("sample.memory_free_bytes", "Memory free", Bytes) within 0.0..=1e14,
            Nvidia: "nvmlDeviceGetMemoryInfo_v2, else nvmlDeviceGetMemoryInfo; MemAvailable if \
                shared",
            Amd: "total less used; on an APU, plus the GTT that is free, as far as the host has \
                it",
            Intel: "the memory query ioctl; MemAvailable if integrated",
            Other: "MemAvailable if shared",
            Gaudi: "hlml_device_get_memory_info",
            Ascend: "dcmi_get_device_hbm_info, else dcmi_get_device_memory_info_v3";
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
            Other: "hwmon",
            Gaudi: "the hottest On Chip channel in hwmon; else hlml_device_get_temperature, \
                every 3 s",
            Ascend: "dcmi_get_device_temperature";
        /// The temperature of the hottest spot on the chip.
        HotspotTemp = Gauge("sample.hotspot_temp_c", "Hotspot temp", Celsius),
            Nvidia: "none: NVML does not offer it, and xpulse does not estimate it",
            Amd: "hwmon junction";
        /// How much hotter the device can get before its driver lowers the clock. It is negative
        /// above that point, and is read only where the driver does not give the limits themselves.
        TempHeadroom = Gauge("sample.temp_headroom_c", "Temperature headroom", Celsius),
            Nvidia: "nvmlDeviceGetMarginTemperature";
        /// The temperature of the memory.
        MemoryTemp = Gauge("sample.memory_temp_c", "Memory temp", Celsius) within 1.0..=200.0,
            Nvidia: "field MEMORY_TEMP",
            Amd: "hwmon mem",
            Intel: "hwmon vram",
            Ascend: "dcmi_get_device_hbm_info";
        /// The speed that the fan is asked to run at; a blocked fan reads the same. It can pass
        /// 100%. Passively cooled cards have none.
        Fan = Gauge("sample.fan_percent", "Fan", Percent) within 0.0..=150.0,
            Nvidia: "nvmlDeviceGetFanSpeed",
            Amd: "hwmon pwm1",
            Other: "hwmon pwm1";
        /// The speed at which the fastest fan turns. Many stop while the device is cool.
        FanRpm = Gauge("sample.fan_rpm", "Fan speed", Rpm),
            Amd: "the highest hwmon fan*_input",
            Intel: "the highest hwmon fan*_input",
            Other: "the highest hwmon fan*_input";
        /// The power that the device draws. Where only an energy counter exists, that counter's
        /// rate.
        Power = Gauge("sample.power_w", "Power", Watts),
            Nvidia: "nvmlDeviceGetPowerUsage: the whole board, averaged over 1 s on Ampere (except \
                the A100) and later, instantaneous before",
            Amd: "hwmon power1_average, else power1_input. On an APU it includes the CPU. An \
                MI250's first die has that of both dies",
            Intel: "the growth of energy_j, on discrete cards",
            Other: "hwmon",
            Gaudi: "hlml_device_get_power_usage",
            Ascend: "dcmi_get_device_power_info; else dcmi_mcu_get_power_info, if the card has \
                one chip";
        /// The power of a card whose chips have no figures of their own. Only its first chip has
        /// it.
        CardPower = Gauge("sample.card_power_w", "Power of the card", Watts),
            Ascend: "dcmi_mcu_get_power_info";
        /// The power limit in force.
        PowerLimit = Gauge("sample.power_limit_w", "Power limit", Watts) within 1.0..=20_000.0,
            Nvidia: "nvmlDeviceGetEnforcedPowerLimit",
            Amd: "hwmon power1_cap",
            Intel: "hwmon power_max or power_cap",
            Other: "hwmon",
            Gaudi: "hlml_device_get_power_management_limit, else max_power. It covers the 54 V \
                rail only; hl-smi adds 50 W for the 12 V rail";
        /// The energy used since the driver was loaded or the device was reset.
        Energy = Counter("sample.energy_j", "Energy", Joules),
            Nvidia: "nvmlDeviceGetTotalEnergyConsumption",
            Amd: "gpu_metrics, on MI200 and later",
            Intel: "hwmon energy: the card's, else the package's",
            Gaudi: "hlml_device_get_total_energy_consumption";
        /// The core clock.
        ClockCore = Gauge("sample.clock_core_mhz", "Core clock", Megahertz),
            Nvidia: "nvmlDeviceGetClockInfo (graphics)",
            Amd: "hwmon freq1_input",
            Intel: "the actual frequency, which is 0 while the GPU idles",
            Other: "devfreq cur_freq, or npu_current_frequency_mhz",
            Gaudi: "hlml_device_get_clock_info (SoC)",
            Ascend: "dcmi_get_device_frequency (AI Core)";
        /// The core clock that the driver asks for.
        ClockCoreRequested =
            Gauge("sample.clock_core_requested_mhz", "Core clock asked for", Megahertz),
            Intel: "the requested frequency";
        /// The memory clock.
        ClockMem = Gauge("sample.clock_mem_mhz", "Memory clock", Megahertz),
            Nvidia: "nvmlDeviceGetClockInfo (memory)",
            Amd: "hwmon freq2_input, else pp_dpm_mclk, else gpu_metrics",
            Ascend: "dcmi_get_device_hbm_info, else dcmi_get_device_memory_info_v3";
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
                hotspot bit counts only within 3 °C of the limit",
            Intel: "the throttle reason files of the render GT",
            Gaudi: "hlml_device_get_current_clocks_throttle_reasons";
        /// The PCIe generation in use. An idle device lowers it to save power.
        PcieGen = Gauge("sample.pcie_gen", "PCIe generation", Count) within 1.0..=8.0,
            Nvidia: "nvmlDeviceGetCurrPcieLinkGeneration",
            Amd: "the card's outermost port, else pp_dpm_pcie, else gpu_metrics",
            Intel: "current_link_speed of the card's outermost port",
            Other: "current_link_speed",
            Gaudi: "current_link_speed",
            Ascend: "current_link_speed";
        /// The PCIe lanes in use.
        PcieWidth = Gauge("sample.pcie_width", "PCIe lanes", Count) within 1.0..=32.0,
            Nvidia: "nvmlDeviceGetCurrPcieLinkWidth",
            Amd: "as for pcie_gen",
            Intel: "as for pcie_gen",
            Other: "current_link_width",
            Gaudi: "current_link_width",
            Ascend: "current_link_width";
        /// Traffic from the device to the host.
        PcieTx = Gauge("sample.pcie_tx_bps", "PCIe sent", BytesPerSecond) within 0.0..=1e12,
            Nvidia: "GPM or DCGM: the average since the previous sample. Else \
                nvmlDeviceGetPcieThroughput: a 20 ms measurement, every 3 s. NVML's byte \
                counters can wrap several times a second, so they are not used",
            Gaudi: "hlml_device_get_pcie_throughput: a 10 ms measurement, every 3 s";
        /// Traffic from the host to the device.
        PcieRx = Gauge("sample.pcie_rx_bps", "PCIe received", BytesPerSecond) within 0.0..=1e12,
            Nvidia: "GPM or DCGM: the average since the previous sample. Else \
                nvmlDeviceGetPcieThroughput: a 20 ms measurement, every 3 s. NVML's byte \
                counters can wrap several times a second, so they are not used",
            Gaudi: "hlml_device_get_pcie_throughput: a 10 ms measurement, every 3 s";
        /// Traffic sent over all NVLinks.
        NvlinkTx = Gauge("sample.nvlink_tx_bps", "NVLink sent", BytesPerSecond) within 0.0..=1e13,
            Nvidia: "GPM metric 61 on Hopper and later, or field 1011 with --dcgm";
        /// Traffic received over all NVLinks.
        NvlinkRx =
            Gauge("sample.nvlink_rx_bps", "NVLink received", BytesPerSecond) within 0.0..=1e13,
            Nvidia: "GPM metric 60 on Hopper and later, or field 1012 with --dcgm";
    }};
}
