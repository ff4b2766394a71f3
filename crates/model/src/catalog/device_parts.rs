//! Metrics of a device's fabric links and partitions.

use super::declare::catalog;

catalog! {
    pub enum LinkMetric in Link {
        /// The link's number on its device.
        Index = Info("index", "Link", Count), privacy: Public;
        /// Whether the link is up or down. The links of a card that has no bridge are always down.
        State = Gauge("state", "State", Text), privacy: Public;
        /// The version of the link's protocol.
        Version = Info("version", "Version", Text), privacy: Public;
        /// The PCI address of the other end of the link.
        RemotePciBusId = Info("remote_pci_bus_id", "Remote address", Text), privacy: Public;
        /// The kind of device at the other end of the link: gpu, hpu, switch, cpu or network.
        RemoteType = Info("remote_type", "Remote type", Text), privacy: Public;
        /// The id of the device at the other end of the link, if that device is in this machine.
        RemoteId = Info("remote_id", "Remote device", Text), privacy: Public,
            origin: "the device at remote_pci_bus_id";
        /// The total payload that was sent over the link.
        TxBytes = Counter("tx_bytes", "Sent", Bytes), privacy: Public;
        /// The total payload that was received over the link.
        RxBytes = Counter("rx_bytes", "Received", Bytes), privacy: Public;
        /// The rate at which payload is sent over the link.
        TxRate = Gauge("tx_bps", "Sending", BytesPerSecond) within 0.0..=1e12, privacy: Public,
            origin: "the growth of tx_bytes";
        /// The rate at which payload is received over the link.
        RxRate = Gauge("rx_bps", "Receiving", BytesPerSecond) within 0.0..=1e12, privacy: Public,
            origin: "the growth of rx_bytes";
        /// The number of packets that the link had to send again.
        ErrReplay = Counter("err_replay", "Replays", Count), privacy: Public;
        /// The number of times that the link had to be retrained.
        ErrRecovery = Counter("err_recovery", "Recoveries", Count), privacy: Public;
        /// The number of flow control units (flits) that arrived with a wrong checksum.
        ErrCrcFlit = Counter("err_crc_flit", "CRC, control", Count), privacy: Public;
        /// The number of data packets that arrived with a wrong checksum.
        ErrCrcData = Counter("err_crc_data", "CRC, data", Count), privacy: Public;
        /// The number of packets that were malformed, damaged or discarded. Only NVLink 5 and later
        /// report this.
        ErrPackets = Counter("err_packets", "Bad packets", Count), privacy: Public;
        /// The number of times that the link's errors exceeded its threshold. Only NVLink 5 and
        /// later report this.
        ErrIntegrity = Counter("err_integrity", "Integrity errors", Count), privacy: Public;
        /// The number of symbols that arrived damaged. Only NVLink 5 and later report this.
        ErrSymbols = Counter("err_symbols", "Symbol errors", Count), privacy: Public;
    }
}

catalog! {
    pub enum PartitionMetric in Partition {
        /// The partition's id. On NVIDIA GPUs, the id is a UUID that CUDA_VISIBLE_DEVICES accepts.
        Id = Info("id", "ID", Text), privacy: Public;
        /// The partition's name.
        Name = Info("name", "Name", Text), privacy: Public;
        /// The profile that gives the partition's size, such as 3g.40gb.
        Profile = Info("profile", "Profile", Text), privacy: Public;
        /// The number of the MIG GPU instance that owns the partition's memory. The number can be
        /// reused after that instance is destroyed.
        GpuInstance = Info("gpu_instance_id", "GPU instance", Count), privacy: Public;
        /// The number of the MIG compute instance within the partition's GPU instance.
        ComputeInstance = Info("compute_instance_id", "Compute instance", Count), privacy: Public;
        /// The partition's number, which ROCR_VISIBLE_DEVICES accepts.
        VendorIndex = Info("vendor_index", "Vendor index", Count), privacy: Public;
        /// The number of processes of any user that compute on the partition.
        ProcessCount = Gauge("process_count", "Processes", Count), privacy: Public;
        /// The size of the partition's memory. The compute instances of one GPU instance share
        /// their memory and each shows the same value, so do not add their values up.
        MemoryTotal = Gauge("memory_total_bytes", "Memory total", Bytes) within 1.0..=1e14,
            privacy: Public;
        /// The amount of the partition's memory that is allocated.
        MemoryUsed = Gauge("memory_used_bytes", "Memory used", Bytes) within 0.0..=1e14,
            privacy: Public;
        /// The share of time in which the partition had work.
        Util = Gauge("util_percent", "Utilization", Percent), privacy: Public;
        /// The share of time in which the graphics and compute engine of the partition's GPU
        /// instance had work.
        EngineActive = Gauge("gr_engine_active_percent", "Engine active", Percent), privacy: Public;
        /// The share of time in which the multiprocessors of the partition's GPU instance had work.
        /// See sample.sm_active_percent.
        SmActive = Gauge("sm_active_percent", "SM active", Percent), privacy: Public;
        /// The number of warps in the partition's GPU instance, as a share of the most that it can
        /// hold.
        SmOccupancy = Gauge("sm_occupancy_percent", "SM occupancy", Percent), privacy: Public;
        /// The share of clock cycles in which a tensor core of the partition's GPU instance was
        /// working.
        TensorActive = Gauge("tensor_active_percent", "Tensor active", Percent), privacy: Public;
        /// The share of its peak memory bandwidth that the partition's GPU instance used.
        DramActive = Gauge("dram_active_percent", "DRAM active", Percent), privacy: Public;
        /// The share of clock cycles in which the FP64 pipelines of the partition's GPU instance
        /// were working.
        Fp64Active = Gauge("fp64_active_percent", "FP64 active", Percent), privacy: Public;
        /// The share of clock cycles in which the FP32 pipelines of the partition's GPU instance
        /// were working.
        Fp32Active = Gauge("fp32_active_percent", "FP32 active", Percent), privacy: Public;
        /// The share of clock cycles in which the FP16 pipelines of the partition's GPU instance
        /// were working. Tensor cores are not included.
        Fp16Active = Gauge("fp16_active_percent", "FP16 active", Percent), privacy: Public;
        /// How much of the partition's GPU instance is really working. See
        /// derived.real_util_percent.
        RealUtil = Gauge("real_util_percent", "Real", Percent), privacy: Public;
    }
}
