//! Metrics of the host, and of xpulse's own collectors.

use super::declare::catalog;

catalog! {
    pub enum HostMetric in Host {
        /// The number of logical CPUs that are online.
        CoreCount = Info("cpu.core_count", "Cores", Count), privacy: Public, origin: "/proc/stat";
        /// The share of time in which the host's CPU cores were neither idle nor waiting for I/O.
        CpuUtil = Gauge("cpu.util_percent", "CPU", Percent), privacy: Public, origin: "/proc/stat";
        /// The share of time in which a CPU core was idle while its task waited for I/O.
        CpuIowait = Gauge("cpu.iowait_percent", "I/O wait", Percent), privacy: Public,
            origin: "/proc/stat";
        /// The share of CPU time that the hypervisor gave to other virtual machines.
        CpuSteal = Gauge("cpu.steal_percent", "Steal", Percent), privacy: Public,
            origin: "/proc/stat";
        /// The utilization of each CPU core, in the order of the cores' numbers. An offline core is
        /// null.
        CpuPerCore = Gauge("cpu.per_core_percent", "Per core", PercentPerCore), privacy: Public,
            origin: "/proc/stat";
        /// The number of tasks that are runnable or in uninterruptible sleep, averaged over one
        /// minute.
        Load1 = Gauge("cpu.load1", "Load, 1 min", Ratio), privacy: Public, origin: "/proc/loadavg";
        /// The number of tasks that are runnable or in uninterruptible sleep, averaged over five
        /// minutes.
        Load5 = Gauge("cpu.load5", "Load, 5 min", Ratio), privacy: Public, origin: "/proc/loadavg";
        /// The number of tasks that are runnable or in uninterruptible sleep, averaged over fifteen
        /// minutes.
        Load15 = Gauge("cpu.load15", "Load, 15 min", Ratio), privacy: Public,
            origin: "/proc/loadavg";
        /// The mean clock of the host's CPU cores.
        CpuFreq = Gauge("cpu.freq_mhz", "Clock", Megahertz) within 1.0..=50_000.0, privacy: Public,
            origin: "cpufreq/scaling_cur_freq in sysfs, of at most 16 cores spread over the \
                machine; virtual machines seldom have it";
        /// The number of clock ticks in which each core was busy.
        BusyTicks = Internal("cpu.busy_ticks", "Busy ticks", PercentPerCore), origin: "/proc/stat";
        /// The total number of clock ticks of each core.
        AllTicks = Internal("cpu.all_ticks", "All ticks", PercentPerCore), origin: "/proc/stat";
        /// The number of clock ticks in which each core waited for I/O.
        IowaitTicks = Internal("cpu.iowait_ticks", "I/O ticks", PercentPerCore),
            origin: "/proc/stat";
        /// The number of clock ticks that the hypervisor took from each core.
        StealTicks = Internal("cpu.steal_ticks", "Steal ticks", PercentPerCore),
            origin: "/proc/stat";
        /// The host's usable memory.
        MemoryTotal = Gauge("memory.total_bytes", "Memory total", Bytes), privacy: Public,
            origin: "/proc/meminfo";
        /// The host memory that a new program cannot get. This is the total minus the available
        /// memory.
        MemoryUsed = Gauge("memory.used_bytes", "Memory used", Bytes), privacy: Public,
            origin: "/proc/meminfo";
        /// The host memory that a new program could get without swapping.
        MemoryAvailable = Gauge("memory.available_bytes", "Memory available", Bytes),
            privacy: Public, origin: "/proc/meminfo";
        /// The host memory that is used to cache files.
        MemoryCached = Gauge("memory.cached_bytes", "Cached", Bytes), privacy: Public,
            origin: "/proc/meminfo";
        /// The size of the host's swap space.
        SwapTotal = Gauge("memory.swap_total_bytes", "Swap total", Bytes), privacy: Public,
            origin: "/proc/meminfo";
        /// The amount of the host's swap space that is in use.
        SwapUsed = Gauge("memory.swap_used_bytes", "Swap used", Bytes), privacy: Public,
            origin: "/proc/meminfo";
        /// The time since the host booted.
        Uptime = Gauge("uptime_s", "Uptime", Seconds), privacy: Public, origin: "/proc/uptime";
    }
}

catalog! {
    pub enum FilesystemMetric in Filesystem {
        /// The path at which the file system is mounted.
        MountPoint = Info("mount_point", "Mounted on", Text), privacy: Trusted,
            origin: "/proc/self/mounts";
        /// The block device or the server that holds the file system.
        Device = Info("device", "Device", Text), privacy: Public, origin: "/proc/self/mounts";
        /// The type of the file system, such as ext4.
        Type = Info("type", "Type", Text), privacy: Public, origin: "/proc/self/mounts";
        /// The size of the file system. If the file system does not answer within 100 ms, the value
        /// is absent as timed_out, and xpulse does not ask again until the answer has come.
        Total = Gauge("total_bytes", "Size", Bytes), privacy: Public, origin: "statvfs";
        /// The space that is in use on the file system.
        Used = Gauge("used_bytes", "Used", Bytes), privacy: Public, origin: "statvfs";
        /// The space on the file system that an ordinary user can still fill.
        Available = Gauge("available_bytes", "Available", Bytes), privacy: Public,
            origin: "statvfs";
    }
}

catalog! {
    pub enum DiskMetric in Disk {
        /// The kernel's name for the disk.
        Name = Info("name", "Disk", Text), privacy: Public,
            origin: "/proc/diskstats, for the disks in /sys/block";
        /// The amount of data that was read from the disk since boot.
        ReadBytes = Counter("read_bytes", "Read", Bytes), privacy: Public,
            origin: "/proc/diskstats";
        /// The amount of data that was written to the disk since boot.
        WrittenBytes = Counter("written_bytes", "Written", Bytes), privacy: Public,
            origin: "/proc/diskstats";
        /// The number of reads that the disk has completed since boot.
        Reads = Internal("reads", "Reads", Count), origin: "/proc/diskstats";
        /// The number of writes that the disk has completed since boot.
        Writes = Internal("writes", "Writes", Count), origin: "/proc/diskstats";
        /// The total time for which the disk has had a request in progress since boot.
        BusyTime = Internal("busy_ms", "Busy time", Milliseconds), origin: "/proc/diskstats";
        /// The rate at which data is read from the disk.
        ReadRate = Gauge("read_bps", "Reading", BytesPerSecond), privacy: Public,
            origin: "the growth of read_bytes";
        /// The rate at which data is written to the disk.
        WriteRate = Gauge("write_bps", "Writing", BytesPerSecond), privacy: Public,
            origin: "the growth of written_bytes";
        /// The number of reads that the disk completes each second.
        ReadsRate = Gauge("reads_per_s", "Reads", PerSecond), privacy: Public,
            origin: "/proc/diskstats";
        /// The number of writes that the disk completes each second.
        WritesRate = Gauge("writes_per_s", "Writes", PerSecond), privacy: Public,
            origin: "/proc/diskstats";
        /// The share of time in which the disk had a request in progress. An SSD serves many
        /// requests at once, so it can have capacity left at 100%.
        Busy = Gauge("busy_percent", "Busy", Percent), privacy: Public, origin: "/proc/diskstats";
    }
}

catalog! {
    pub enum InterfaceMetric in Interface {
        /// The network interface's name. The loopback interface and the host's ends of containers'
        /// virtual links are not listed.
        Name = Info("name", "Interface", Text), privacy: Public, origin: "/proc/net/dev";
        /// The interface's operational state, such as up, down or unknown.
        State = Gauge("state", "State", Text), privacy: Public,
            origin: "operstate in /sys/class/net";
        /// The speed of the interface's link, in bytes (not bits) per second.
        Speed = Gauge("speed_bps", "Speed", BytesPerSecond) within 1.0..=1e12, privacy: Public,
            origin: "speed in /sys/class/net";
        /// The amount of data that the interface has received since boot.
        RxBytes = Counter("rx_bytes", "Received", Bytes), privacy: Public, origin: "/proc/net/dev";
        /// The amount of data that the interface has sent since boot.
        TxBytes = Counter("tx_bytes", "Sent", Bytes), privacy: Public, origin: "/proc/net/dev";
        /// The rate at which the interface receives data.
        RxRate = Gauge("rx_bps", "Receiving", BytesPerSecond), privacy: Public,
            origin: "the growth of rx_bytes";
        /// The rate at which the interface sends data.
        TxRate = Gauge("tx_bps", "Sending", BytesPerSecond), privacy: Public,
            origin: "the growth of tx_bytes";
        /// The number of packets that arrived damaged at the interface.
        RxErrors = Counter("rx_errors", "Receive errors", Count), privacy: Public,
            origin: "/proc/net/dev";
        /// The number of packets that the interface could not send.
        TxErrors = Counter("tx_errors", "Send errors", Count), privacy: Public,
            origin: "/proc/net/dev";
        /// The number of packets that the interface received and dropped.
        RxDropped = Counter("rx_dropped", "Receive drops", Count), privacy: Public,
            origin: "/proc/net/dev";
        /// The number of outgoing packets that the interface dropped.
        TxDropped = Counter("tx_dropped", "Send drops", Count), privacy: Public,
            origin: "/proc/net/dev";
    }
}

catalog! {
    pub enum PortMetric in Port {
        /// The name of the InfiniBand or RoCE adapter that the port belongs to.
        Device = Info("device", "Adapter", Text), privacy: Public, origin: "/sys/class/infiniband";
        /// The port's number on its adapter.
        Port = Info("port", "Port", Count), privacy: Public, origin: "/sys/class/infiniband";
        /// The port's logical state: active, down, init or armed.
        State = Gauge("state", "State", Text), privacy: Public, origin: "the port's state file";
        /// The state of the port's physical link, such as linkup, polling or disabled.
        PhysicalState = Gauge("physical_state", "Physical state", Text), privacy: Public,
            origin: "the port's phys_state file";
        /// The port's link layer. The value is InfiniBand, or Ethernet for RoCE.
        LinkLayer = Info("link_layer", "Link layer", Text), privacy: Public,
            origin: "the port's link_layer file";
        /// The speed of the port's link, in bytes (not bits) per second.
        Speed = Gauge("speed_bps", "Speed", BytesPerSecond) within 1.0..=1e12, privacy: Public,
            origin: "the port's rate file";
        /// The total amount of data that the port has received.
        RxBytes = Counter("rx_bytes", "Received", Bytes), privacy: Public,
            origin: "counters/port_rcv_data, times 4, else hw_counters/rx_bytes";
        /// The total amount of data that the port has sent.
        TxBytes = Counter("tx_bytes", "Sent", Bytes), privacy: Public,
            origin: "counters/port_xmit_data, times 4, else hw_counters/tx_bytes";
        /// The rate at which the port receives data.
        RxRate = Gauge("rx_bps", "Receiving", BytesPerSecond), privacy: Public,
            origin: "the growth of rx_bytes";
        /// The rate at which the port sends data.
        TxRate = Gauge("tx_bps", "Sending", BytesPerSecond), privacy: Public,
            origin: "the growth of tx_bytes";
        /// The number of packets that the port has received.
        RxPackets = Counter("rx_packets", "Packets received", Count), privacy: Public,
            origin: "counters/port_rcv_packets, else hw_counters/rx_pkts";
        /// The number of packets that the port has sent.
        TxPackets = Counter("tx_packets", "Packets sent", Count), privacy: Public,
            origin: "counters/port_xmit_packets, else hw_counters/tx_pkts";
        /// The number of damaged symbols that the port has received. The counter stops at 65,535.
        SymbolErrors = Counter("symbol_errors", "Symbol errors", Count), privacy: Public,
            origin: "counters/symbol_error";
        /// The number of packets that arrived damaged at the port. The counter stops at 65,535.
        RxErrors = Counter("rx_errors", "Receive errors", Count), privacy: Public,
            origin: "counters/port_rcv_errors";
        /// The number of outgoing packets that were dropped because the port was down or congested.
        /// The counter stops at 65,535.
        TxDiscards = Counter("tx_discards", "Discards", Count), privacy: Public,
            origin: "counters/port_xmit_discards, else hw_counters/tx_roce_discards";
        /// The number of times that the port's link went down. The counter stops at 255.
        LinkDowned = Counter("link_downed", "Went down", Count), privacy: Public,
            origin: "counters/link_downed";
        /// The number of times that the port's link recovered from errors. The counter stops at
        /// 255.
        LinkRecoveries = Counter("link_recoveries", "Recoveries", Count), privacy: Public,
            origin: "counters/link_error_recovery";
        /// The number of times that physical errors exceeded the port's threshold. The counter
        /// stops at 15.
        IntegrityErrors = Counter("link_integrity_errors", "Integrity errors", Count),
            privacy: Public, origin: "counters/local_link_integrity_errors";
        /// The number of times that the port's receive buffer overran repeatedly. The counter stops
        /// at 15.
        BufferOverruns = Counter("buffer_overruns", "Overruns", Count), privacy: Public,
            origin: "counters/excessive_buffer_overrun_errors";
        /// The number of packets that the port received and dropped, usually because no receive
        /// buffer was ready.
        RxDrops = Counter("rx_drops", "Receive drops", Count), privacy: Public,
            origin: "out_of_buffer, rx_out_of_buffer or rx_drops in hw_counters";
        /// The number of packets that arrived out of order. On RoCE, this means that the network
        /// lost other packets.
        OutOfSequence = Counter("out_of_sequence", "Out of sequence", Count), privacy: Public,
            origin: "out_of_sequence or oos_drop_count in hw_counters";
        /// The number of times that a peer reported a gap in the packets that this port sent.
        SequenceErrors = Counter("sequence_errors", "Sequence errors", Count), privacy: Public,
            origin: "packet_seq_err or seq_err_naks_rcvd in hw_counters";
        /// The number of times that the port sent packets again because no acknowledgement arrived
        /// in time.
        AckTimeouts = Counter("ack_timeouts", "Timeouts", Count), privacy: Public,
            origin: "local_ack_timeout_err or to_retransmits in hw_counters";
        /// The number of RoCE packets that arrived with a wrong checksum (ICRC).
        ChecksumErrors = Counter("checksum_errors", "Checksum errors", Count), privacy: Public,
            origin: "hw_counters/rx_icrc_encapsulated";
    }
}

catalog! {
    pub enum CollectorMetric in Collector {
        /// The CPU use of the collector's worker process, where 100% is one core.
        Cpu = Gauge("cpu_percent", "CPU", Percent) within 0.0..=1e6, privacy: Public,
            origin: "the growth of cpu_time_s";
        /// The CPU time that the collector's worker process has used since it was last started.
        CpuTime = Counter("cpu_time_s", "CPU time", Seconds), privacy: Public,
            origin: "the worker's CPU clock";
        /// How long the collector took to read its slowest device for the latest sample.
        SampleTime = Gauge("sample_time_ms", "Sample time", Milliseconds), privacy: Public,
            origin: "measured by the worker";
    }
}
