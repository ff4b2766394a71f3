//! Metrics of the things that a device has several of: links, partitions and processes; and of jobs.

use super::catalog;

catalog! {
    pub enum LinkMetric in Link {
        /// The link's number on its device.
        Index = Info("index", "Link", Count);
        /// Whether the link carries traffic: up or down. A card without a bridge has links that
        /// are always down.
        State = Gauge("state", "State", Text);
        /// The version of the link's protocol.
        Version = Info("version", "Version", Text);
        /// The PCI address of the other end.
        RemotePciBusId = Info("remote_pci_bus_id", "Remote address", Text);
        /// What the other end is: gpu, hpu, switch, cpu or network.
        RemoteType = Info("remote_type", "Remote type", Text);
        /// The id of the other end, where that is a device of this machine.
        RemoteId = Info("remote_id", "Remote device", Text),
            Any: "the device at remote_pci_bus_id";
        /// Payload sent over the link.
        TxBytes = Counter("tx_bytes", "Sent", Bytes);
        /// Payload received over the link.
        RxBytes = Counter("rx_bytes", "Received", Bytes);
        /// The rate at which payload is sent.
        TxRate = Gauge("tx_bps", "Sending", BytesPerSecond) within 0.0..=1e12,
            Any: "the growth of tx_bytes";
        /// The rate at which payload is received.
        RxRate = Gauge("rx_bps", "Receiving", BytesPerSecond) within 0.0..=1e12,
            Any: "the growth of rx_bytes";
        /// Packets that had to be sent again.
        ErrReplay = Counter("err_replay", "Replays", Count);
        /// Times that the link had to be trained again.
        ErrRecovery = Counter("err_recovery", "Recoveries", Count);
        /// Control units that arrived damaged.
        ErrCrcFlit = Counter("err_crc_flit", "CRC, control", Count);
        /// Data packets that arrived damaged.
        ErrCrcData = Counter("err_crc_data", "CRC, data", Count);
        /// Packets that were malformed, damaged or discarded, on NVLink 5 and later.
        ErrPackets = Counter("err_packets", "Bad packets", Count);
        /// Times that the link's errors passed its own threshold, on NVLink 5 and later.
        ErrIntegrity = Counter("err_integrity", "Integrity errors", Count);
        /// Symbols that arrived damaged, on NVLink 5 and later.
        ErrSymbols = Counter("err_symbols", "Symbol errors", Count);
    }
}

catalog! {
    pub enum PartitionMetric in Partition {
        /// The partition's id. On NVIDIA it is a UUID, which CUDA_VISIBLE_DEVICES accepts.
        Id = Info("id", "ID", Text);
        /// The partition's name.
        Name = Info("name", "Name", Text);
        /// The partition's size, such as 3g.40gb.
        Profile = Info("profile", "Profile", Text);
        /// The GPU instance, which owns the memory. The number is reused once it is destroyed.
        GpuInstance = Info("gpu_instance_id", "GPU instance", Count);
        /// The compute instance within that GPU instance.
        ComputeInstance = Info("compute_instance_id", "Compute instance", Count);
        /// The partition's number, which ROCR_VISIBLE_DEVICES accepts.
        VendorIndex = Info("vendor_index", "Vendor index", Count);
        /// The number of processes that compute on the partition, whoever owns them.
        ProcessCount = Gauge("process_count", "Processes", Count);
        /// The partition's memory. Compute instances of one GPU instance share it and repeat the
        /// figure, so do not add those up.
        MemoryTotal = Gauge("memory_total_bytes", "Memory total", Bytes) within 1.0..=1e14;
        /// The part of that memory which is allocated.
        MemoryUsed = Gauge("memory_used_bytes", "Memory used", Bytes) within 0.0..=1e14;
        /// The share of time in which the partition had work.
        Util = Gauge("util_percent", "Utilization", Percent);
        /// As sample.gr_engine_active_percent, for its GPU instance.
        EngineActive = Gauge("gr_engine_active_percent", "Engine active", Percent);
        /// As sample.sm_active_percent, for its GPU instance.
        SmActive = Gauge("sm_active_percent", "SM active", Percent);
        /// As sample.sm_occupancy_percent, for its GPU instance.
        SmOccupancy = Gauge("sm_occupancy_percent", "SM occupancy", Percent);
        /// As sample.tensor_active_percent, for its GPU instance.
        TensorActive = Gauge("tensor_active_percent", "Tensor active", Percent);
        /// As sample.dram_active_percent, for its GPU instance.
        DramActive = Gauge("dram_active_percent", "DRAM active", Percent);
        /// As sample.fp64_active_percent, for its GPU instance.
        Fp64Active = Gauge("fp64_active_percent", "FP64 active", Percent);
        /// As sample.fp32_active_percent, for its GPU instance.
        Fp32Active = Gauge("fp32_active_percent", "FP32 active", Percent);
        /// As sample.fp16_active_percent, for its GPU instance.
        Fp16Active = Gauge("fp16_active_percent", "FP16 active", Percent);
        /// As derived.real_util_percent, for its GPU instance.
        RealUtil = Gauge("real_util_percent", "Real", Percent);
    }
}

catalog! {
    pub enum ProcessMetric in Process {
        /// The process id, as the driver reports it.
        Pid = Info("pid", "PID", Count);
        /// Whether the id belongs to the host while xpulse runs in a nested PID namespace, as in a
        /// container. The id is then not looked up in /proc, where it could be anybody's, and
        /// cannot be sent a signal. Share the host's namespace (docker --pid=host, hostPID) to see
        /// names.
        ForeignPid = Info("foreign_pid", "Foreign PID", Flag), Any: "/proc/self/ns/pid";
        /// The device that the process uses. A process on several devices has a row for each.
        DeviceId = Info("device_id", "Device", Text), Any: "device.id";
        /// The partition that the process uses.
        PartitionId = Info("partition_id", "Partition", Text);
        /// How the process uses the device: compute, graphics or mps, joined by + where several
        /// apply.
        Usage = Info("kind", "Kind", Text);
        /// The program's name, at most 15 bytes of it.
        Name = Info("name", "Name", Text), Any: "/proc/PID/stat";
        /// The user who runs it; a number if the user has no name.
        User = Info("user", "User", Text), Any: "/proc/PID/status and the user database";
        /// The command line, with its arguments joined by spaces, up to 32 KiB. Tokens, keys and
        /// passwords in it are replaced by three asterisks.
        Command = Info("command", "Command", Text), Any: "/proc/PID/cmdline";
        /// When the process started.
        StartTime = Info("start_time", "Started", Time), Any: "/proc/PID/stat";
        /// Clock ticks from boot to the start, which tell a process from a later one with its id.
        StartTicks = Internal("start_ticks", "Start ticks", Count), Any: "/proc/PID/stat";
        /// Device memory that the process holds.
        MemoryUsed = Gauge("memory_used_bytes", "Device memory", Bytes) within 0.0..=1e14;
        /// The share of time in which the process had work running on the device.
        SmUtil = Gauge("sm_util_percent", "Device load", Percent);
        /// The share of time in which the process read or wrote device memory.
        MemUtil = Gauge("mem_util_percent", "Memory busy", Percent);
        /// The process's load on the video encoders.
        EncUtil = Gauge("enc_util_percent", "Encoder", Percent);
        /// The process's load on the video decoders.
        DecUtil = Gauge("dec_util_percent", "Decoder", Percent);
        /// The process's load on its busiest video engine of any kind.
        VideoUtil = Gauge("video_util_percent", "Video", Percent);
        /// CPU use, where 100% is one core. The kernel counts in steps of 10 ms, so a short window
        /// gives a coarse figure.
        Cpu = Gauge("cpu_percent", "CPU", Percent) within 0.0..=1e6,
            Any: "the growth of cpu_time_s";
        /// CPU time used, in user and kernel mode.
        CpuTime = Counter("cpu_time_s", "CPU time", Seconds), Any: "/proc/PID/stat";
        /// The process's resident set in the host's memory.
        HostMemory = Gauge("host_memory_bytes", "Host memory", Bytes), Any: "/proc/PID/stat";
        /// The id of its Slurm job.
        SlurmJob = Info("slurm.job_id", "Slurm job", Text),
            Any: "/proc/PID/cgroup, or SLURM_JOB_ID in its environment where the path has a \
                SLUID";
        /// Slurm's other id for the job, from version 26.05.
        SlurmSluid = Info("slurm.sluid", "SLUID", Text),
            Any: "/proc/PID/cgroup";
        /// The step: a number, batch or extern.
        SlurmStep = Info("slurm.step", "Slurm step", Text),
            Any: "/proc/PID/cgroup";
        /// The user whom the job runs as.
        SlurmUser = Info("slurm.user", "Slurm user", Text),
            Any: "the process's user";
        /// Its container's id.
        ContainerId = Info("container.id", "Container", Text),
            Any: "/proc/PID/cgroup";
        /// docker, podman, containerd or cri-o, where the path tells.
        ContainerRuntime = Info("container.runtime", "Runtime", Text),
            Any: "/proc/PID/cgroup";
        /// Its pod's name.
        PodName = Info("kubernetes.pod", "Pod", Text),
            Any: "the API server, else /var/log/pods";
        /// The pod's namespace.
        PodNamespace = Info("kubernetes.namespace", "Namespace", Text),
            Any: "the API server, else /var/log/pods";
        /// The pod's UID.
        PodUid = Info("kubernetes.pod_uid", "Pod UID", Text),
            Any: "/proc/PID/cgroup";
        /// guaranteed, burstable or besteffort.
        PodQos = Info("kubernetes.qos", "QoS", Text),
            Any: "/proc/PID/cgroup";
        /// The container's name in the pod.
        PodContainer = Info("kubernetes.container", "Container in pod", Text),
            Any: "the API server, else /var/log/containers";
        /// The same as container.id.
        PodContainerId = Info("kubernetes.container_id", "Pod's container ID", Text),
            Any: "/proc/PID/cgroup";
        /// The same as container.runtime.
        PodRuntime = Info("kubernetes.runtime", "Pod's runtime", Text),
            Any: "/proc/PID/cgroup";
        /// What owns the pod: a Deployment, StatefulSet, DaemonSet, Job, CronJob or any other kind.
        WorkloadKind = Info("kubernetes.workload_kind", "Workload kind", Text),
            Any: "the API server, else the pattern of a name";
        /// That owner's name.
        WorkloadName = Info("kubernetes.workload_name", "Workload", Text),
            Any: "the API server, else the pattern of a name";
        /// Whether the workload was guessed from the pattern of a name.
        WorkloadInferred = Info("kubernetes.workload_inferred", "Workload is inferred", Flag),
            Any: "whether the API server confirmed it";
        /// A path whose shape is not known.
        UnknownCgroup = Internal("unknown_cgroup", "Unknown cgroup", Text),
            Any: "/proc/PID/cgroup";
    }
}

catalog! {
    pub enum JobMetric in Job {
        /// What its processes have in common, such as slurm/4412.
        Id = Info("id", "ID", Text),
            Any: "its processes";
        /// What makes them one job: slurm, workload, pod, container or program.
        Class = Info("kind", "Kind", Text),
            Any: "the first of these that its processes have";
        /// What people call it.
        Name = Info("name", "Name", Text),
            Any: "its processes";
        /// Whether its workload was guessed from the pattern of a name.
        Inferred = Info("inferred", "Inferred", Flag),
            Any: "its first process";
        /// The user who runs it.
        User = Info("user", "User", Text),
            Any: "its first process";
        /// The number of devices that it uses on this node.
        DeviceCount = Gauge("device_count", "Devices", Count),
            Any: "its processes";
        /// Device memory that it holds.
        MemoryUsed = Gauge("memory_used_bytes", "Device memory", Bytes),
            Any: "the sum over its processes";
        /// Its utilization, as the mean over its devices.
        Util = Gauge("util_percent", "Utilization", Percent),
            Any: "a device's or partition's own, where the job has it alone; else the sum over \
                its processes";
        /// Its real utilization, as the mean over its devices.
        RealUtil = Gauge("real_util_percent", "Real utilization", Percent),
            Any: "absent unless the job has each device or partition alone";
    }
}
