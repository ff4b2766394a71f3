//! Metrics of the machine around the devices, and of xpulse's own collectors.

use super::catalog;

catalog! {
    pub enum HostMetric in Host {
        /// The number of logical CPUs that are online.
        CoreCount = Info("cpu.core_count", "Cores", Count), Any: "/proc/stat";
        /// The share of all cores' time that was neither idle nor waiting for I/O.
        CpuUtil = Gauge("cpu.util_percent", "CPU", Percent), Any: "/proc/stat";
        /// The share of time in which a core was idle while its task waited for I/O.
        CpuIowait = Gauge("cpu.iowait_percent", "I/O wait", Percent), Any: "/proc/stat";
        /// The share of time that the hypervisor gave to other machines.
        CpuSteal = Gauge("cpu.steal_percent", "Steal", Percent), Any: "/proc/stat";
        /// Each core's utilization, by CPU number. An offline core is null.
        CpuPerCore = Gauge("cpu.per_core_percent", "Per core", PercentPerCore), Any: "/proc/stat";
        /// Tasks running or in uninterruptible sleep, averaged over a minute.
        Load1 = Gauge("cpu.load1", "Load, 1 min", Ratio), Any: "/proc/loadavg";
        /// Tasks running or in uninterruptible sleep, averaged over five minutes.
        Load5 = Gauge("cpu.load5", "Load, 5 min", Ratio), Any: "/proc/loadavg";
        /// Tasks running or in uninterruptible sleep, averaged over fifteen minutes.
        Load15 = Gauge("cpu.load15", "Load, 15 min", Ratio), Any: "/proc/loadavg";
        /// The mean clock of the cores.
        CpuFreq = Gauge("cpu.freq_mhz", "Clock", Megahertz) within 1.0..=50_000.0,
            Any: "cpufreq/scaling_cur_freq in sysfs, of at most 16 cores spread over the machine; \
                virtual machines seldom have it";
        /// Busy clock ticks of each core.
        BusyTicks = Internal("cpu.busy_ticks", "Busy ticks", PercentPerCore), Any: "/proc/stat";
        /// All clock ticks of each core.
        AllTicks = Internal("cpu.all_ticks", "All ticks", PercentPerCore), Any: "/proc/stat";
        /// Clock ticks that each core spent waiting for I/O.
        IowaitTicks = Internal("cpu.iowait_ticks", "I/O ticks", PercentPerCore), Any: "/proc/stat";
        /// Clock ticks that the hypervisor took from each core.
        StealTicks = Internal("cpu.steal_ticks", "Steal ticks", PercentPerCore), Any: "/proc/stat";
        /// The host's usable memory.
        MemoryTotal = Gauge("memory.total_bytes", "Memory total", Bytes), Any: "/proc/meminfo";
        /// Memory that cannot be given to a new program: the total less what is available.
        MemoryUsed = Gauge("memory.used_bytes", "Memory used", Bytes), Any: "/proc/meminfo";
        /// Memory that a new program could get without swapping.
        MemoryAvailable = Gauge("memory.available_bytes", "Memory available", Bytes),
            Any: "/proc/meminfo";
        /// Memory that holds files.
        MemoryCached = Gauge("memory.cached_bytes", "Cached", Bytes), Any: "/proc/meminfo";
        /// The size of the swap space.
        SwapTotal = Gauge("memory.swap_total_bytes", "Swap total", Bytes), Any: "/proc/meminfo";
        /// The swap space in use.
        SwapUsed = Gauge("memory.swap_used_bytes", "Swap used", Bytes), Any: "/proc/meminfo";
        /// The time since the host booted.
        Uptime = Gauge("uptime_s", "Uptime", Seconds), Any: "/proc/uptime";
    }
}

catalog! {
    pub enum FilesystemMetric in Filesystem {
        /// Where the file system is mounted.
        MountPoint = Info("mount_point", "Mounted on", Text), Any: "/proc/self/mounts";
        /// The device or the server behind it.
        Device = Info("device", "Device", Text), Any: "/proc/self/mounts";
        /// The type of file system.
        Type = Info("type", "Type", Text), Any: "/proc/self/mounts";
        /// Its size. A mount that has not answered in 100 ms has timed_out here, and is not asked again until
        /// it does.
        Total = Gauge("total_bytes", "Size", Bytes), Any: "statvfs";
        /// The space in use.
        Used = Gauge("used_bytes", "Used", Bytes), Any: "statvfs";
        /// The space that an ordinary user can still fill.
        Available = Gauge("available_bytes", "Available", Bytes), Any: "statvfs";
    }
}

catalog! {
    pub enum DiskMetric in Disk {
        /// The kernel's name for the disk.
        Name = Info("name", "Disk", Text), Any: "/proc/diskstats, for the disks in /sys/block";
        /// Data read since boot.
        ReadBytes = Counter("read_bytes", "Read", Bytes), Any: "/proc/diskstats";
        /// Data written since boot.
        WrittenBytes = Counter("written_bytes", "Written", Bytes), Any: "/proc/diskstats";
        /// Reads completed since boot.
        Reads = Internal("reads", "Reads", Count), Any: "/proc/diskstats";
        /// Writes completed since boot.
        Writes = Internal("writes", "Writes", Count), Any: "/proc/diskstats";
        /// Time with a request in flight, since boot.
        BusyTime = Internal("busy_ms", "Busy time", Milliseconds), Any: "/proc/diskstats";
        /// The rate of reading.
        ReadRate = Gauge("read_bps", "Reading", BytesPerSecond), Any: "the growth of read_bytes";
        /// The rate of writing.
        WriteRate = Gauge("write_bps", "Writing", BytesPerSecond),
            Any: "the growth of written_bytes";
        /// Reads completed each second.
        ReadsRate = Gauge("reads_per_s", "Reads", PerSecond), Any: "/proc/diskstats";
        /// Writes completed each second.
        WritesRate = Gauge("writes_per_s", "Writes", PerSecond), Any: "/proc/diskstats";
        /// The share of time with a request in flight. An SSD serves many at once, so it can have
        /// room left at 100%.
        Busy = Gauge("busy_percent", "Busy", Percent), Any: "/proc/diskstats";
    }
}

catalog! {
    pub enum InterfaceMetric in Interface {
        /// The interface's name. Loopback and the host's ends of containers' links are left out.
        Name = Info("name", "Interface", Text), Any: "/proc/net/dev";
        /// The interface's operational state, such as up, down or unknown.
        State = Gauge("state", "State", Text), Any: "operstate in /sys/class/net";
        /// The speed of the link, in bytes and not bits.
        Speed = Gauge("speed_bps", "Speed", BytesPerSecond) within 1.0..=1e12,
            Any: "speed in /sys/class/net";
        /// Data received since boot.
        RxBytes = Counter("rx_bytes", "Received", Bytes), Any: "/proc/net/dev";
        /// Data sent since boot.
        TxBytes = Counter("tx_bytes", "Sent", Bytes), Any: "/proc/net/dev";
        /// The rate of receiving.
        RxRate = Gauge("rx_bps", "Receiving", BytesPerSecond), Any: "the growth of rx_bytes";
        /// The rate of sending.
        TxRate = Gauge("tx_bps", "Sending", BytesPerSecond), Any: "the growth of tx_bytes";
        /// Packets that arrived damaged.
        RxErrors = Counter("rx_errors", "Receive errors", Count), Any: "/proc/net/dev";
        /// Packets that could not be sent.
        TxErrors = Counter("tx_errors", "Send errors", Count), Any: "/proc/net/dev";
        /// Packets that arrived and were dropped.
        RxDropped = Counter("rx_dropped", "Receive drops", Count), Any: "/proc/net/dev";
        /// Packets that were dropped instead of sent.
        TxDropped = Counter("tx_dropped", "Send drops", Count), Any: "/proc/net/dev";
    }
}

catalog! {
    pub enum PortMetric in Port {
        /// The adapter's name.
        Device = Info("device", "Adapter", Text), Any: "/sys/class/infiniband";
        /// The port's number on its adapter.
        Port = Info("port", "Port", Count), Any: "/sys/class/infiniband";
        /// The logical state: active, down, init or armed.
        State = Gauge("state", "State", Text), Any: "the port's state file";
        /// The state of the cable's link, such as linkup, polling or disabled.
        PhysicalState = Gauge("physical_state", "Physical state", Text),
            Any: "the port's phys_state file";
        /// InfiniBand, or Ethernet for RoCE.
        LinkLayer = Info("link_layer", "Link layer", Text), Any: "the port's link_layer file";
        /// The speed of the link, in bytes and not bits.
        Speed = Gauge("speed_bps", "Speed", BytesPerSecond) within 1.0..=1e12,
            Any: "the port's rate file";
        /// Data received.
        RxBytes = Counter("rx_bytes", "Received", Bytes),
            Any: "counters/port_rcv_data, times 4, else hw_counters/rx_bytes";
        /// Data sent.
        TxBytes = Counter("tx_bytes", "Sent", Bytes),
            Any: "counters/port_xmit_data, times 4, else hw_counters/tx_bytes";
        /// The rate of receiving.
        RxRate = Gauge("rx_bps", "Receiving", BytesPerSecond), Any: "the growth of rx_bytes";
        /// The rate of sending.
        TxRate = Gauge("tx_bps", "Sending", BytesPerSecond), Any: "the growth of tx_bytes";
        /// Packets received.
        RxPackets = Counter("rx_packets", "Packets received", Count),
            Any: "counters/port_rcv_packets, else hw_counters/rx_pkts";
        /// Packets sent.
        TxPackets = Counter("tx_packets", "Packets sent", Count),
            Any: "counters/port_xmit_packets, else hw_counters/tx_pkts";
        /// Damaged symbols on the wire. The counter stops at 65,535.
        SymbolErrors = Counter("symbol_errors", "Symbol errors", Count),
            Any: "counters/symbol_error";
        /// Packets that arrived damaged. The counter stops at 65,535.
        RxErrors = Counter("rx_errors", "Receive errors", Count), Any: "counters/port_rcv_errors";
        /// Packets dropped because the port was down or congested. The counter stops at 65,535.
        TxDiscards = Counter("tx_discards", "Discards", Count),
            Any: "counters/port_xmit_discards, else hw_counters/tx_roce_discards";
        /// Times that the link went down. The counter stops at 255.
        LinkDowned = Counter("link_downed", "Went down", Count), Any: "counters/link_downed";
        /// Times that the link recovered from errors. The counter stops at 255.
        LinkRecoveries = Counter("link_recoveries", "Recoveries", Count),
            Any: "counters/link_error_recovery";
        /// Times that physical errors passed the port's threshold. The counter stops at 15.
        IntegrityErrors = Counter("link_integrity_errors", "Integrity errors", Count),
            Any: "counters/local_link_integrity_errors";
        /// Times that the receive buffer overran repeatedly. The counter stops at 15.
        BufferOverruns = Counter("buffer_overruns", "Overruns", Count),
            Any: "counters/excessive_buffer_overrun_errors";
        /// Packets that arrived and were dropped, usually because no receive buffer was ready.
        RxDrops = Counter("rx_drops", "Receive drops", Count),
            Any: "out_of_buffer, rx_out_of_buffer or rx_drops in hw_counters";
        /// Packets that arrived out of order, which on RoCE means that the network lost others.
        OutOfSequence = Counter("out_of_sequence", "Out of sequence", Count),
            Any: "out_of_sequence or oos_drop_count in hw_counters";
        /// Times that a peer reported a gap in the packets that this port sent.
        SequenceErrors = Counter("sequence_errors", "Sequence errors", Count),
            Any: "packet_seq_err or seq_err_naks_rcvd in hw_counters";
        /// Times that no acknowledgement came in time, so that packets were sent again.
        AckTimeouts = Counter("ack_timeouts", "Timeouts", Count),
            Any: "local_ack_timeout_err or to_retransmits in hw_counters";
        /// RoCE packets that arrived with a wrong checksum (ICRC).
        ChecksumErrors = Counter("checksum_errors", "Checksum errors", Count),
            Any: "hw_counters/rx_icrc_encapsulated";
    }
}

catalog! {
    pub enum CollectorMetric in Collector {
        /// The CPU that the collector's worker process uses, where 100% is one core.
        Cpu = Gauge("cpu_percent", "CPU", Percent) within 0.0..=1e6,
            Any: "the growth of cpu_time_s";
        /// The CPU time that the worker has used since it was last started.
        CpuTime = Counter("cpu_time_s", "CPU time", Seconds), Any: "the worker's CPU clock";
        /// How long the slowest of its devices took over the latest sample.
        SampleTime = Gauge("sample_time_ms", "Sample time", Milliseconds),
            Any: "measured by the worker";
    }
}
