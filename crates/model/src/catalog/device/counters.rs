//! Errors, and what else tells of a device's health.

macro_rules! counters {
    ($($earlier:tt)*) => { derived! {
        $($earlier)*
        /// Memory errors that were corrected, since the driver was loaded.
        EccCorrectedVolatile =
            Counter("health_counters.ecc_corrected_volatile", "ECC corrected", Count),
            Nvidia: "nvmlDeviceGetTotalEccErrors",
            Amd: "ras/umc_err_count, else ras/aca_umc",
            Gaudi: "hlml_device_get_total_ecc_errors, else hlml_device_get_memory_error_counter \
                for DRAM",
            Ascend: "dcmi_get_device_ecc_info";
        /// Memory errors that could not be corrected, since the driver was loaded.
        EccUncorrectedVolatile =
            Counter("health_counters.ecc_uncorrected_volatile", "ECC uncorrected", Count),
            Nvidia: "nvmlDeviceGetTotalEccErrors",
            Amd: "ras/umc_err_count, else ras/aca_umc",
            Gaudi: "hlml_device_get_total_ecc_errors, else hlml_device_get_memory_error_counter \
                for DRAM",
            Ascend: "dcmi_get_device_ecc_info";
        /// Memory errors that were corrected, over the device's life.
        EccCorrectedAggregate =
            Counter("health_counters.ecc_corrected_aggregate", "ECC corrected, ever", Count),
            Nvidia: "nvmlDeviceGetTotalEccErrors",
            Gaudi: "hlml_device_get_total_ecc_errors, else hlml_device_get_memory_error_counter \
                for DRAM",
            Ascend: "dcmi_get_device_ecc_info";
        /// Memory errors that could not be corrected, over the device's life.
        EccUncorrectedAggregate =
            Counter("health_counters.ecc_uncorrected_aggregate", "ECC uncorrected, ever", Count),
            Nvidia: "nvmlDeviceGetTotalEccErrors",
            Gaudi: "hlml_device_get_total_ecc_errors, else hlml_device_get_memory_error_counter \
                for DRAM",
            Ascend: "dcmi_get_device_ecc_info";
        /// Uncorrectable memory errors in data that nothing has read yet.
        EccDeferred = Counter("health_counters.ecc_deferred_volatile", "ECC deferred", Count),
            Amd: "ras/umc_err_count, else ras/aca_umc";
        /// Errors that were corrected, in all blocks of the chip, memory included.
        RasCorrected = Counter("health_counters.ras_corrected", "RAS corrected", Count),
            Amd: "the sum of ras/*_err_count, else of ras/aca_*";
        /// Errors that could not be corrected, in all blocks of the chip, memory included.
        RasUncorrected = Counter("health_counters.ras_uncorrected", "RAS uncorrected", Count),
            Amd: "the sum of ras/*_err_count, else of ras/aca_*";
        /// Memory rows replaced by spares after repeated corrected errors.
        RemappedCorrectable =
            Counter("health_counters.remapped_rows_correctable", "Rows remapped, corr.", Count),
            Nvidia: "nvmlDeviceGetRemappedRows (Ampere and later)",
            Gaudi: "hlml_device_get_replaced_rows";
        /// Memory rows replaced by spares after an uncorrectable error.
        RemappedUncorrectable =
            Counter("health_counters.remapped_rows_uncorrectable", "Rows remapped, uncorr.", Count),
            Nvidia: "nvmlDeviceGetRemappedRows (Ampere and later)",
            Gaudi: "hlml_device_get_replaced_rows";
        /// Whether a row waits for a reset to be replaced.
        RemapPending = Gauge("health_counters.remap_pending", "Remap pending", Flag),
            Nvidia: "nvmlDeviceGetRemappedRows (Ampere and later)",
            Gaudi: "hlml_device_get_replaced_rows_pending_status";
        /// Whether a row could not be replaced. Such a device needs its vendor.
        RemapFailure = Gauge("health_counters.remap_failure", "Remap failed", Flag),
            Nvidia: "nvmlDeviceGetRemappedRows (Ampere and later)",
            Amd: "a page marked F in ras/gpu_vram_bad_pages";
        /// Memory pages taken out of use, where the driver does not say why.
        Retired = Counter("health_counters.retired_pages", "Pages retired", Count),
            Amd: "ras/gpu_vram_bad_pages";
        /// Memory pages taken out of use after repeated single-bit errors.
        RetiredSbe = Counter("health_counters.retired_pages_sbe", "Pages retired, 1-bit", Count),
            Nvidia: "nvmlDeviceGetRetiredPages, on devices that do not remap rows",
            Ascend: "dcmi_get_device_ecc_info";
        /// Memory pages taken out of use after a double-bit error.
        RetiredDbe = Counter("health_counters.retired_pages_dbe", "Pages retired, 2-bit", Count),
            Nvidia: "nvmlDeviceGetRetiredPages, on devices that do not remap rows",
            Ascend: "dcmi_get_device_ecc_info";
        /// Whether a page waits for a reset to be taken out of use.
        RetiredPending = Gauge("health_counters.retired_pages_pending", "Retirement pending", Flag),
            Nvidia: "nvmlDeviceGetRetiredPagesPendingStatus, on devices that do not remap rows",
            Amd: "a page marked P in ras/gpu_vram_bad_pages";
        /// The memory banks that have no spare row left.
        RemapBanksExhausted =
            Gauge("health_counters.remap_banks_exhausted", "Banks without spares", Count),
            Nvidia: "nvmlDeviceGetRowRemapperHistogram";
        /// Whether the device has bad memory that no spare part can replace.
        MemoryUnrepairable = Gauge("health_counters.memory_unrepairable", "Memory unrepairable", Flag),
            Nvidia: "nvmlDeviceGetUnrepairableMemoryFlag_v1";
        /// Whether the chip's own memory (SRAM) has had more errors than its vendor allows.
        SramThresholdExceeded =
            Gauge("health_counters.sram_threshold_exceeded", "SRAM error limit passed", Flag),
            Nvidia: "nvmlDeviceGetSramEccErrorStatus, which needs root";
        /// Whether a memory channel or a processing cluster waits for a reset to be replaced.
        RepairPending = Gauge("health_counters.repair_pending", "Repair pending", Flag),
            Nvidia: "nvmlDeviceGetRepairStatus";
        /// Whether the InfoROM, which holds the device's records of errors and repairs, is corrupt.
        InforomCorrupt = Gauge("health_counters.inforom_corrupt", "InfoROM corrupt", Flag),
            Nvidia: "nvmlDeviceValidateInforom, or any call that returns CORRUPTED_INFOROM";
        /// PCIe packets that had to be sent again. A few are normal; steady growth is a bad link.
        PcieReplays = Counter("health_counters.pcie_replay_counter", "PCIe replays", Count),
            Nvidia: "nvmlDeviceGetPcieReplayCounter",
            Amd: "pcie_replay_count, else gpu_metrics",
            Gaudi: "hlml_device_get_pcie_replay_counter";
        /// PCIe errors that the link corrected.
        PcieCorrectable =
            Counter("health_counters.pcie_correctable_errors", "PCIe corrected", Count),
            Nvidia: "field PCIE_COUNT_CORRECTABLE_ERRORS",
            Amd: "aer_dev_correctable",
            Intel: "aer_dev_correctable",
            Other: "aer_dev_correctable",
            Ascend: "aer_dev_correctable";
        /// PCIe errors that lost a transaction but left the link usable.
        PcieNonfatal = Counter("health_counters.pcie_nonfatal_errors", "PCIe non-fatal", Count),
            Nvidia: "field PCIE_COUNT_NON_FATAL_ERROR",
            Amd: "aer_dev_nonfatal",
            Intel: "aer_dev_nonfatal",
            Other: "aer_dev_nonfatal",
            Ascend: "aer_dev_nonfatal";
        /// PCIe errors that made the link unreliable.
        PcieFatal = Counter("health_counters.pcie_fatal_errors", "PCIe fatal", Count),
            Nvidia: "field PCIE_COUNT_FATAL_ERROR",
            Amd: "aer_dev_fatal",
            Intel: "aer_dev_fatal",
            Other: "aer_dev_fatal",
            Ascend: "aer_dev_fatal";
        /// What the driver asks for after a fault: none, reset_gpu, reboot_node, drain_p2p,
        /// drain_and_reset, recover_imex_domain, reset_bus or reboot_system.
        RecoveryAction = Gauge("health_counters.recovery_action", "Recovery asked for", Text),
            Nvidia: "field GET_GPU_RECOVERY_ACTION";
        /// Its registration with the NVSwitch fabric: not_started, in_progress, completed or failed.
        FabricState = Gauge("health_counters.fabric_state", "Fabric registration", Text),
            Nvidia: "nvmlDeviceGetGpuFabricInfoV";
        /// What the fabric manager says is wrong with the device's connection: healthy, or a list of
        /// degraded_bandwidth, route_recovery, route_unhealthy, access_timeout_recovery,
        /// incorrect_configuration, manager_disconnected and limited_capacity.
        FabricHealth = Gauge("health_counters.fabric_health", "Fabric health", Text),
            Nvidia: "the health mask of nvmlDeviceGetGpuFabricInfoV";
        /// The result of the chip's own test of its network port: ok, starting or failed. A port
        /// without a cable or an address fails it too.
        NetworkHealth = Gauge("health_counters.network_health", "Network test", Text),
            Ascend: "dcmi_get_device_network_health";
        /// The state that the kernel driver reports. In any but operational, the device is not ok,
        /// and state_detail names it.
        OperationalStatus = Gauge("health_counters.operational_status", "Driver status", Text),
            Gaudi: "status in sysfs";
        /// Hard resets since the driver was loaded, failed ones included.
        ResetCount = Counter("health_counters.reset_count", "Resets", Count),
            Gaudi: "hard_reset_cnt in sysfs";
        /// The vendor's own verdict: ok, warning, alarm, critical or unknown.
        VendorHealth = Gauge("health_counters.vendor_health", "Vendor's verdict", Text),
            Ascend: "dcmi_get_device_health";
        /// The faults that are active, by the vendor's codes and words; none if there is none.
        ErrorCodes = Gauge("health_counters.error_codes", "Error codes", Text),
            Ascend: "dcmi_get_device_errorcode_v2";
        /// The time for which the power limit has held the clock down.
        ViolationPower =
            Counter("health_counters.violation_power_ns", "Time at power limit", Nanoseconds),
            Nvidia: "nvmlDeviceGetViolationStatus, else field CLOCKS_EVENT_REASON_SW_POWER_CAP";
        /// The time for which heat has held the clock down.
        ViolationThermal =
            Counter("health_counters.violation_thermal_ns", "Time too hot", Nanoseconds),
            Nvidia: "nvmlDeviceGetViolationStatus, else field \
                CLOCKS_EVENT_REASON_SW_THERM_SLOWDOWN";
    }};
}
