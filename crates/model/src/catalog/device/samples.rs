//! What changes from second to second.

macro_rules! samples {
    ($($earlier:tt)*) => { counters! {
        $($earlier)*
        /// The share of time in which the device had work. It does not say how much of the device
        /// that work used: one small kernel that never ends reads 100%.
        Util = Gauge("sample.util_percent", "Utilization", Percent);
        /// The share of time in which memory was being read or written. It is neither how full the
        /// memory is nor the share of its peak bandwidth.
        MemoryBandwidthUtil = Gauge("sample.memory_bandwidth_util_percent", "Memory busy", Percent);
        /// The share of time in which the graphics and compute engine had work.
        EngineActive = Gauge("sample.gr_engine_active_percent", "Engine active", Percent);
        /// The share of time in which a multiprocessor had a warp, averaged over all of them. One
        /// small kernel reads near 0%.
        SmActive = Gauge("sample.sm_active_percent", "SM active", Percent);
        /// The warps on the multiprocessors, as a share of the most that they can hold.
        SmOccupancy = Gauge("sample.sm_occupancy_percent", "SM occupancy", Percent);
        /// The share of cycles in which a tensor core worked.
        TensorActive = Gauge("sample.tensor_active_percent", "Tensor active", Percent);
        /// The share of the memory's peak bandwidth that was used.
        DramActive = Gauge("sample.dram_active_percent", "DRAM active", Percent);
        /// The share of cycles in which the FP64 pipes worked.
        Fp64Active = Gauge("sample.fp64_active_percent", "FP64 active", Percent);
        /// The share of cycles in which the FP32 pipes worked.
        Fp32Active = Gauge("sample.fp32_active_percent", "FP32 active", Percent);
        /// The share of cycles in which the FP16 pipes worked, tensor cores apart.
        Fp16Active = Gauge("sample.fp16_active_percent", "FP16 active", Percent);
        /// The load on the video encoders.
        EncoderUtil = Gauge("sample.encoder_util_percent", "Encoder", Percent);
        /// The load on the video decoders.
        DecoderUtil = Gauge("sample.decoder_util_percent", "Decoder", Percent);
        /// The load on video engines that both encode and decode.
        VideoUtil = Gauge("sample.video_util_percent", "Video", Percent);
        /// The load on the AI Cores, which npu-smi shows as AICore.
        AiCoreUtil = Gauge("sample.ai_core_util_percent", "AI Cores", Percent);
        /// The load on the vector cores.
        VectorUtil = Gauge("sample.vector_util_percent", "Vector cores", Percent);
        /// The load on the JPEG decoders.
        JpegUtil = Gauge("sample.jpeg_util_percent", "JPEG", Percent);
        /// The load on the optical flow engine.
        OfaUtil = Gauge("sample.ofa_util_percent", "Optical flow", Percent);
        /// All memory that the device can use. Where memory is shared, the host's; an AMD APU has
        /// this much set aside, and gtt_total_bytes besides.
        MemoryTotal = Gauge("sample.memory_total_bytes", "Memory total", Bytes) within 1.0..=1e14;
        /// Memory that programs have allocated. Frameworks that keep a pool, as PyTorch does, hold
        /// more than their data needs.
        MemoryUsed = Gauge("sample.memory_used_bytes", "Memory used", Bytes) within 0.0..=1e14;
        /// Memory that can still be allocated.
        MemoryFree = Gauge("sample.memory_free_bytes", "Memory free", Bytes) within 0.0..=1e14;
        /// Memory that the driver and the firmware keep for themselves.
        MemoryReserved = Gauge("sample.memory_reserved_bytes", "Memory reserved", Bytes)
            within 0.0..=1e14;
        /// The host's memory that the device may map, beyond its own.
        GttTotal = Gauge("sample.gtt_total_bytes", "GTT total", Bytes) within 1.0..=1e14;
        /// The host's memory that the device has mapped. An APU goes on here once its own part is
        /// full, which is no fault.
        GttUsed = Gauge("sample.gtt_used_bytes", "GTT used", Bytes) within 0.0..=1e14;
        /// The temperature of the chip.
        Temp = Gauge("sample.temp_c", "Temperature", Celsius);
        /// The temperature of the hottest spot on the chip.
        HotspotTemp = Gauge("sample.hotspot_temp_c", "Hotspot temp", Celsius);
        /// How much hotter the device can get before its driver lowers the clock. It is negative
        /// above that point, and is read only where the driver does not give the limits themselves.
        TempHeadroom = Gauge("sample.temp_headroom_c", "Temperature headroom", Celsius);
        /// The temperature of the memory.
        MemoryTemp = Gauge("sample.memory_temp_c", "Memory temp", Celsius) within 1.0..=200.0;
        /// The speed that the fan is asked to run at; a blocked fan reads the same. It can pass
        /// 100%. Passively cooled cards have none.
        Fan = Gauge("sample.fan_percent", "Fan", Percent) within 0.0..=150.0;
        /// The speed at which the fastest fan turns. Many stop while the device is cool.
        FanRpm = Gauge("sample.fan_rpm", "Fan speed", Rpm);
        /// The power that the device draws. Where only an energy counter exists, that counter's
        /// rate.
        Power = Gauge("sample.power_w", "Power", Watts);
        /// The power of a card whose chips have no figures of their own. Only its first chip has
        /// it.
        CardPower = Gauge("sample.card_power_w", "Power of the card", Watts);
        /// The power of a supply rail that feeds the device together with other parts of the same
        /// chip, such as the CPU. The device's own power is less, and cannot be measured.
        SharedRailPower = Gauge("sample.shared_rail_power_w", "Power of shared rail", Watts);
        /// The input power of the whole computer that the device is part of, including its CPU and
        /// memory.
        SystemPower = Gauge("sample.system_power_w", "Power of the system", Watts);
        /// The power limit in force.
        PowerLimit = Gauge("sample.power_limit_w", "Power limit", Watts) within 1.0..=20_000.0;
        /// The energy used since the driver was loaded or the device was reset.
        Energy = Counter("sample.energy_j", "Energy", Joules);
        /// The core clock.
        ClockCore = Gauge("sample.clock_core_mhz", "Core clock", Megahertz);
        /// The core clock that the driver asks for.
        ClockCoreRequested =
            Gauge("sample.clock_core_requested_mhz", "Core clock asked for", Megahertz);
        /// The memory clock.
        ClockMem = Gauge("sample.clock_mem_mhz", "Memory clock", Megahertz);
        /// The performance state, from 0 (fastest) to 15 (slowest).
        Pstate = Gauge("sample.pstate", "Performance state", Count) within 0.0..=15.0;
        /// The time that the render engines have spent in their idle state.
        IdleTime = Counter("sample.idle_time_ms", "Time idle", Milliseconds);
        /// Why the clock is below its maximum. Being idle or at the power limit is ordinary; heat,
        /// a hardware slowdown and the power brake are not.
        Throttle = Gauge("sample.throttle_reasons", "Clock held by", Reasons);
        /// The PCIe generation in use. An idle device lowers it to save power.
        PcieGen = Gauge("sample.pcie_gen", "PCIe generation", Count) within 1.0..=8.0;
        /// The PCIe lanes in use.
        PcieWidth = Gauge("sample.pcie_width", "PCIe lanes", Count) within 1.0..=32.0;
        /// Traffic from the device to the host.
        PcieTx = Gauge("sample.pcie_tx_bps", "PCIe sent", BytesPerSecond) within 0.0..=1e12;
        /// Traffic from the host to the device.
        PcieRx = Gauge("sample.pcie_rx_bps", "PCIe received", BytesPerSecond) within 0.0..=1e12;
        /// Traffic sent over all NVLinks.
        NvlinkTx = Gauge("sample.nvlink_tx_bps", "NVLink sent", BytesPerSecond) within 0.0..=1e13;
        /// Traffic received over all NVLinks.
        NvlinkRx =
            Gauge("sample.nvlink_rx_bps", "NVLink received", BytesPerSecond) within 0.0..=1e13;
    }};
}
