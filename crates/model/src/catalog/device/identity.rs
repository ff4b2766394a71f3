//! What a device is, and its fixed limits.

macro_rules! identity {
    () => { samples! {
        /// The vendor's UUID, else the PCI address, else the driver's name and the vendor's index.
        /// Join on this, never on an index.
        Id = Info("device.id", "ID", Text);
        /// The device's number in xpulse. It is never reused or changed within a run.
        Index = Info("device.index", "Index", Count), Any: "the order of discovery";
        /// The device's number in its vendor's own tool.
        VendorIndex = Info("device.vendor_index", "Vendor index", Count);
        /// The card that the chip is on, as npu-smi numbers it.
        CardId = Info("device.card_id", "Card", Count);
        /// Who makes the device, in lower case, such as nvidia.
        Vendor = Info("device.vendor", "Vendor", Text), Any: "the driver that found it";
        /// The class of accelerator: gpu, hpu or npu.
        Class = Info("device.kind", "Kind", Text), Any: "the driver that found it";
        /// The product name.
        Name = Info("device.name", "Name", Text);
        /// The product line.
        Brand = Info("device.brand", "Brand", Text);
        /// The chip generation.
        Architecture = Info("device.architecture", "Architecture", Text);
        /// The CUDA compute capability, as major.minor.
        ComputeCapability = Info("device.compute_capability", "Compute capability", Text);
        /// The serial number on the board's label.
        Serial = Info("device.serial", "Serial number", Text);
        /// The board's part number.
        PartNumber = Info("device.part_number", "Part number", Text);
        /// The version of the video BIOS.
        Firmware = Info("device.firmware_version", "Firmware", Text);
        /// The kernel driver that the device is bound to.
        KernelDriver = Info("device.kernel_driver", "Kernel driver", Text),
            Any: "the device's driver in sysfs";
        /// The version of that driver. NVIDIA's is system.driver_version.
        KernelDriverVersion = Info("device.kernel_driver_version", "Driver version", Text);
        /// The PCI address, written as the kernel and lspci -D write it.
        PciBusId = Info("device.pci.bus_id", "PCI address", Text), Any: "the PCI device in sysfs";
        /// The PCI vendor and device numbers, such as 10de:2330.
        PciDeviceId = Info("device.pci.device_id", "PCI ID", Text), Any: "the PCI device in sysfs";
        /// The NUMA node of the CPUs nearest to the device.
        NumaNode = Info("device.numa_node", "NUMA node", Count),
            Any: "numa_node of the PCI device in sysfs";
        /// The size of the device's memory. Where memory is shared, that of the host or, on an AMD
        /// APU, of the part that the firmware sets aside.
        MemorySize = Info("device.memory_total_bytes", "Memory size", Bytes) within 1.0..=1e14;
        /// The kind of memory: HBM, DDR or DDR4.
        MemoryType = Info("device.memory_type", "Memory type", Text);
        /// Whether the device works in the host's memory instead of its own. Used memory is then
        /// what the device's clients hold, free memory is what the host can still give, and the
        /// two do not add up to the total.
        MemoryShared = Info("device.memory_shared", "Shared memory", Flag);
        /// Whether the driver stays loaded while no program uses the device. Without that, every
        /// first use can take seconds.
        PersistenceMode = Info("device.persistence_mode", "Persistence mode", Flag);
        /// Who may compute on the device: default, exclusive_process, exclusive_thread or
        /// prohibited.
        ComputeMode = Info("device.compute_mode", "Compute mode", Text);
        /// Whether error correction is switched on for the device's memory.
        EccEnabled = Info("device.ecc_enabled", "ECC", Flag);
        /// The power limit that the device starts with.
        PowerLimitDefault = Info("device.power_limit_default_w", "Default power limit", Watts)
            within 1.0..=20_000.0;
        /// The lowest power limit that can be set.
        PowerLimitMin = Info("device.power_limit_min_w", "Lowest power limit", Watts);
        /// The highest power limit that can be set.
        PowerLimitMax = Info("device.power_limit_max_w", "Highest power limit", Watts)
            within 1.0..=20_000.0;
        /// Whether its power is part of another device's figure, as on the second die of an MI250.
        PowerShared = Info("device.power_shared", "Power counted elsewhere", Flag);
        /// The temperature at which the hardware cuts its clock.
        TempSlowdown = Info("device.temp_slowdown_c", "Slowdown at", Celsius) within 30.0..=200.0;
        /// The temperature at which the device switches itself off.
        TempShutdown = Info("device.temp_shutdown_c", "Shutdown at", Celsius) within 30.0..=200.0;
        /// The temperature above which the driver starts to lower the clock.
        TempMaxOperating = Info("device.temp_max_operating_c", "Highest normal temp", Celsius)
            within 30.0..=200.0;
        /// The hotspot temperature above which the device is slowed.
        HotspotTempMax = Info("device.hotspot_temp_max_c", "Highest hotspot temp", Celsius)
            within 30.0..=200.0;
        /// The memory temperature above which the device is slowed.
        MemoryTempMax = Info("device.memory_temp_max_c", "Highest memory temp", Celsius)
            within 30.0..=200.0;
        /// The highest core clock.
        ClockCoreMax = Info("device.clock_core_max_mhz", "Highest core clock", Megahertz)
            within 1.0..=50_000.0;
        /// The highest memory clock.
        ClockMemMax = Info("device.clock_mem_max_mhz", "Highest memory clock", Megahertz)
            within 1.0..=50_000.0;
        /// The highest PCIe generation that the device and its slot both support.
        PcieMaxGen = Info("device.pcie_max_gen", "Best PCIe generation", Count) within 1.0..=8.0;
        /// The most PCIe lanes that the device and its slot both support.
        PcieMaxWidth = Info("device.pcie_max_width", "Most PCIe lanes", Count) within 1.0..=32.0;
        /// The PCIe lanes that the device's slot is wired for. It is absent in most virtual machines,
        /// whose slots are made up.
        PcieSlotWidth = Info("device.pcie_slot_width", "Slot's PCIe lanes", Count) within 1.0..=32.0,
            Any: "max_link_width of the port above the card";
        /// The highest PCIe generation of the device itself, whatever its slot.
        PcieDeviceMaxGen = Info("device.pcie_device_max_gen", "Card's PCIe generation", Count)
            within 1.0..=8.0;
        /// Whether the device is in MIG mode, in which it is used through its partitions.
        MigEnabled = Info("device.mig.enabled", "MIG", Flag);
        /// Whether the device will be in MIG mode after its next reset.
        MigPending = Info("device.mig.pending", "MIG after reset", Flag);
        /// The most MIG instances that the device can hold.
        MigMaxInstances = Info("device.mig.max_instances", "MIG slots", Count) within 0.0..=64.0;
        /// How the compute units are divided: from SPX, which is whole, to CPX.
        ComputePartition = Info("device.compute_partition", "Compute partitioning", Text);
        /// How the memory is divided, such as NPS1 or NPS4.
        MemoryPartition = Info("device.memory_partition", "Memory partitioning", Text);
        /// The number of fabric links, up or down.
        LinkCount = Info("device.link_count", "Fabric links", Count) within 0.0..=128.0;
        /// The number of coherent links to the CPU, as on Grace Hopper. Such a GPU does not move its
        /// data over PCIe, and the host may keep its own data in the GPU's memory.
        CpuLinkCount = Info("device.cpu_link_count", "Links to the CPU", Count) within 0.0..=128.0;
        /// A name that all devices on one fabric share.
        FabricGroup = Info("device.fabric_group", "Fabric group", Text);
    }};
}
