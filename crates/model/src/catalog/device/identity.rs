//! What a device is, and its fixed limits.

macro_rules! identity {
    () => { samples! {
        /// The vendor's UUID, else the PCI address, else the driver's name and the vendor's index.
        /// Join on this, never on an index.
        Id = Info("device.id", "ID", Text), Nvidia: "nvmlDeviceGetUUID",
            Amd: "unique_id, where the chip has one",
            Gaudi: "hlml_device_get_uuid",
            Ascend: "the id of the die, from dcmi_get_device_die_v2";
        /// The device's number in xpulse. It is never reused or changed within a run.
        Index = Info("device.index", "Index", Count), Any: "the order of discovery";
        /// The device's number in its vendor's own tool.
        VendorIndex = Info("device.vendor_index", "Vendor index", Count),
            Nvidia: "NVML's index, as nvidia-smi shows it",
            Amd: "ROCm's number for it or its first partition, which is the order of the KFD \
                nodes that xpulse may use. Without KFD, the order of PCI addresses",
            Intel: "the order of PCI addresses",
            Other: "the order of discovery",
            Gaudi: "HLML's index, as hl-smi shows it",
            Ascend: "the logical id";
        /// The card that the chip is on, as npu-smi numbers it.
        CardId = Info("device.card_id", "Card", Count),
            Ascend: "dcmi_get_card_list";
        /// Who makes the device, in lower case, such as nvidia.
        Vendor = Info("device.vendor", "Vendor", Text), Any: "the driver that found it";
        /// The class of accelerator: gpu, hpu or npu.
        Class = Info("device.kind", "Kind", Text), Any: "the driver that found it";
        /// The product name.
        Name = Info("device.name", "Name", Text), Nvidia: "nvmlDeviceGetName",
            Amd: "product_name, else pci.ids",
            Intel: "pci.ids",
            Other: "pci.ids, else the device tree",
            Gaudi: "device_type in sysfs, and hlml_device_get_name",
            Ascend: "dcmi_get_device_chip_info";
        /// The product line.
        Brand = Info("device.brand", "Brand", Text), Nvidia: "nvmlDeviceGetBrand";
        /// The chip generation.
        Architecture = Info("device.architecture", "Architecture", Text),
            Nvidia: "nvmlDeviceGetArchitecture",
            Gaudi: "device_type in sysfs";
        /// The CUDA compute capability, as major.minor.
        ComputeCapability = Info("device.compute_capability", "Compute capability", Text),
            Nvidia: "nvmlDeviceGetCudaComputeCapability";
        /// The serial number on the board's label.
        Serial = Info("device.serial", "Serial number", Text), Nvidia: "nvmlDeviceGetSerial",
            Amd: "serial_number",
            Gaudi: "hlml_device_get_serial",
            Ascend: "dcmi_get_device_elabel_info";
        /// The board's part number.
        PartNumber = Info("device.part_number", "Part number", Text),
            Nvidia: "nvmlDeviceGetBoardPartNumber",
            Amd: "product_number";
        /// The version of the video BIOS.
        Firmware = Info("device.firmware_version", "Firmware", Text),
            Nvidia: "nvmlDeviceGetVbiosVersion",
            Amd: "vbios_version",
            Gaudi: "hlml_get_firmware_fit_version";
        /// The kernel driver that the device is bound to.
        KernelDriver = Info("device.kernel_driver", "Kernel driver", Text),
            Any: "the device's driver in sysfs";
        /// The version of that driver. NVIDIA's is system.driver_version.
        KernelDriverVersion = Info("device.kernel_driver_version", "Driver version", Text),
            Gaudi: "hlml_get_driver_version",
            Ascend: "dcmi_get_driver_version";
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
            Other: "MemTotal if shared",
            Gaudi: "hlml_device_get_memory_info",
            Ascend: "dcmi_get_device_hbm_info, else dcmi_get_device_memory_info_v3";
        /// The kind of memory: HBM, DDR or DDR4.
        MemoryType = Info("device.memory_type", "Memory type", Text),
            Gaudi: "device_type in sysfs",
            Ascend: "which memory call answers";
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
        EccEnabled = Info("device.ecc_enabled", "ECC", Flag), Nvidia: "nvmlDeviceGetEccMode",
            Gaudi: "hlml_device_get_ecc_mode",
            Ascend: "dcmi_get_device_ecc_info";
        /// The power limit that the device starts with.
        PowerLimitDefault = Info("device.power_limit_default_w", "Default power limit", Watts)
            within 1.0..=20_000.0,
            Nvidia: "nvmlDeviceGetPowerManagementDefaultLimit",
            Amd: "hwmon power1_cap_default",
            Intel: "hwmon power1_rated_max",
            Gaudi: "hlml_device_get_power_management_default_limit";
        /// The lowest power limit that can be set.
        PowerLimitMin = Info("device.power_limit_min_w", "Lowest power limit", Watts),
            Nvidia: "nvmlDeviceGetPowerManagementLimitConstraints",
            Amd: "hwmon power1_cap_min";
        /// The highest power limit that can be set.
        PowerLimitMax = Info("device.power_limit_max_w", "Highest power limit", Watts)
            within 1.0..=20_000.0,
            Nvidia: "nvmlDeviceGetPowerManagementLimitConstraints",
            Amd: "hwmon power1_cap_max";
        /// Whether its power is part of another device's figure, as on the second die of an MI250.
        PowerShared = Info("device.power_shared", "Power counted elsewhere", Flag),
            Amd: "an MI200 whose gpu_metrics gives a power of 0";
        /// The temperature at which the hardware cuts its clock.
        TempSlowdown = Info("device.temp_slowdown_c", "Slowdown at", Celsius) within 30.0..=200.0,
            Nvidia: "nvmlDeviceGetTemperatureThreshold, else the temperature plus its headroom",
            Amd: "hwmon crit",
            Intel: "hwmon crit",
            Other: "hwmon crit",
            Gaudi: "hlml_device_get_temperature_threshold";
        /// The temperature at which the device switches itself off.
        TempShutdown = Info("device.temp_shutdown_c", "Shutdown at", Celsius) within 30.0..=200.0,
            Nvidia: "nvmlDeviceGetTemperatureThreshold, else the temperature plus its headroom",
            Amd: "hwmon emergency",
            Intel: "hwmon emergency",
            Other: "hwmon emergency",
            Gaudi: "hlml_device_get_temperature_threshold";
        /// The temperature above which the driver starts to lower the clock.
        TempMaxOperating = Info("device.temp_max_operating_c", "Highest normal temp", Celsius)
            within 30.0..=200.0,
            Nvidia: "nvmlDeviceGetTemperatureThreshold, else the temperature plus its headroom",
            Gaudi: "hlml_device_get_temperature_threshold";
        /// The hotspot temperature above which the device is slowed.
        HotspotTempMax = Info("device.hotspot_temp_max_c", "Highest hotspot temp", Celsius)
            within 30.0..=200.0,
            Amd: "hwmon crit of junction";
        /// The memory temperature above which the device is slowed.
        MemoryTempMax = Info("device.memory_temp_max_c", "Highest memory temp", Celsius)
            within 30.0..=200.0,
            Nvidia: "nvmlDeviceGetTemperatureThreshold; Ada and later may not offer it",
            Amd: "hwmon crit of mem",
            Intel: "hwmon crit of vram",
            Gaudi: "hlml_device_get_temperature_threshold";
        /// The highest core clock.
        ClockCoreMax = Info("device.clock_core_max_mhz", "Highest core clock", Megahertz)
            within 1.0..=50_000.0,
            Nvidia: "nvmlDeviceGetMaxClockInfo (graphics)",
            Amd: "the highest level in pp_dpm_sclk",
            Intel: "the RP0 frequency",
            Other: "devfreq max_freq, or npu_max_frequency_mhz",
            Gaudi: "hlml_device_get_max_clock_info (SoC)",
            Ascend: "dcmi_get_device_frequency (AI Core, highest)";
        /// The highest memory clock.
        ClockMemMax = Info("device.clock_mem_max_mhz", "Highest memory clock", Megahertz)
            within 1.0..=50_000.0,
            Nvidia: "nvmlDeviceGetMaxClockInfo (memory)",
            Amd: "the highest level in pp_dpm_mclk";
        /// The highest PCIe generation that the device and its slot both support.
        PcieMaxGen = Info("device.pcie_max_gen", "Best PCIe generation", Count) within 1.0..=8.0,
            Nvidia: "nvmlDeviceGetMaxPcieLinkGeneration",
            Amd: "max_link_speed, its own and its port's, and the highest level in pp_dpm_pcie",
            Intel: "max_link_speed, its own and its port's",
            Other: "max_link_speed, its own and its port's",
            Gaudi: "max_link_speed, its own and its port's",
            Ascend: "max_link_speed, its own and its port's";
        /// The most PCIe lanes that the device and its slot both support.
        PcieMaxWidth = Info("device.pcie_max_width", "Most PCIe lanes", Count) within 1.0..=32.0,
            Nvidia: "nvmlDeviceGetMaxPcieLinkWidth, and its port's max_link_width",
            Amd: "max_link_width, its own and its port's, and the highest level in pp_dpm_pcie",
            Intel: "max_link_width, its own and its port's",
            Other: "max_link_width, its own and its port's",
            Gaudi: "max_link_width, its own and its port's",
            Ascend: "max_link_width, its own and its port's";
        /// The PCIe lanes that the device's slot is wired for. It is absent in most virtual machines,
        /// whose slots are made up.
        PcieSlotWidth = Info("device.pcie_slot_width", "Slot's PCIe lanes", Count) within 1.0..=32.0,
            Any: "max_link_width of the port above the card";
        /// The highest PCIe generation of the device itself, whatever its slot.
        PcieDeviceMaxGen = Info("device.pcie_device_max_gen", "Card's PCIe generation", Count)
            within 1.0..=8.0,
            Nvidia: "nvmlDeviceGetGpuMaxPcieLinkGeneration",
            Amd: "max_link_speed of the card's outermost port",
            Intel: "max_link_speed of the card's outermost port",
            Other: "max_link_speed",
            Gaudi: "max_link_speed",
            Ascend: "max_link_speed";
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
            Amd: "the XGMI links in gpu_metrics",
            Gaudi: "the NIC ports in hlml_get_mac_addr_info";
        /// The number of coherent links to the CPU, as on Grace Hopper. Such a GPU does not move its
        /// data over PCIe, and the host may keep its own data in the GPU's memory.
        CpuLinkCount = Info("device.cpu_link_count", "Links to the CPU", Count) within 0.0..=128.0,
            Nvidia: "field C2C_LINK_COUNT";
        /// A name that all devices on one fabric share.
        FabricGroup = Info("device.fabric_group", "Fabric group", Text),
            Amd: "the XGMI hive in KFD's topology";
    }};
}
