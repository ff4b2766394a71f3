//! Errors, and what else tells of a device's health.

macro_rules! counters {
    ($($earlier:tt)*) => { derived! {
        $($earlier)*
        /// Memory errors that were corrected, since the driver was loaded.
        EccCorrectedVolatile =
            Counter("health_counters.ecc_corrected_volatile", "ECC corrected", Count);
        /// Memory errors that could not be corrected, since the driver was loaded.
        EccUncorrectedVolatile =
            Counter("health_counters.ecc_uncorrected_volatile", "ECC uncorrected", Count);
        /// Memory errors that were corrected, over the device's life.
        EccCorrectedAggregate =
            Counter("health_counters.ecc_corrected_aggregate", "ECC corrected, ever", Count);
        /// Memory errors that could not be corrected, over the device's life.
        EccUncorrectedAggregate =
            Counter("health_counters.ecc_uncorrected_aggregate", "ECC uncorrected, ever", Count);
        /// Uncorrectable memory errors in data that nothing has read yet.
        EccDeferred = Counter("health_counters.ecc_deferred_volatile", "ECC deferred", Count);
        /// Errors that were corrected, in all blocks of the chip, memory included.
        RasCorrected = Counter("health_counters.ras_corrected", "RAS corrected", Count);
        /// Errors that could not be corrected, in all blocks of the chip, memory included.
        RasUncorrected = Counter("health_counters.ras_uncorrected", "RAS uncorrected", Count);
        /// Memory rows replaced by spares after repeated corrected errors.
        RemappedCorrectable =
            Counter("health_counters.remapped_rows_correctable", "Rows remapped, corr.", Count);
        /// Memory rows replaced by spares after an uncorrectable error.
        RemappedUncorrectable =
            Counter("health_counters.remapped_rows_uncorrectable", "Rows remapped, uncorr.", Count);
        /// Whether a row waits for a reset to be replaced.
        RemapPending = Gauge("health_counters.remap_pending", "Remap pending", Flag);
        /// Whether a row could not be replaced. Such a device needs its vendor.
        RemapFailure = Gauge("health_counters.remap_failure", "Remap failed", Flag);
        /// Memory pages taken out of use, where the driver does not say why.
        Retired = Counter("health_counters.retired_pages", "Pages retired", Count);
        /// Memory pages taken out of use after repeated single-bit errors.
        RetiredSbe = Counter("health_counters.retired_pages_sbe", "Pages retired, 1-bit", Count);
        /// Memory pages taken out of use after a double-bit error.
        RetiredDbe = Counter("health_counters.retired_pages_dbe", "Pages retired, 2-bit", Count);
        /// Whether a page waits for a reset to be taken out of use.
        RetiredPending = Gauge("health_counters.retired_pages_pending", "Retirement pending", Flag);
        /// The memory banks that have no spare row left.
        RemapBanksExhausted =
            Gauge("health_counters.remap_banks_exhausted", "Banks without spares", Count);
        /// Whether the device has bad memory that no spare part can replace.
        MemoryUnrepairable = Gauge("health_counters.memory_unrepairable", "Memory unrepairable", Flag);
        /// Whether the chip's own memory (SRAM) has had more errors than its vendor allows.
        SramThresholdExceeded =
            Gauge("health_counters.sram_threshold_exceeded", "SRAM error limit passed", Flag);
        /// Whether a memory channel or a processing cluster waits for a reset to be replaced.
        RepairPending = Gauge("health_counters.repair_pending", "Repair pending", Flag);
        /// Whether the InfoROM, which holds the device's records of errors and repairs, is corrupt.
        InforomCorrupt = Gauge("health_counters.inforom_corrupt", "InfoROM corrupt", Flag);
        /// PCIe packets that had to be sent again. A few are normal; steady growth is a bad link.
        PcieReplays = Counter("health_counters.pcie_replay_counter", "PCIe replays", Count);
        /// PCIe errors that the link corrected.
        PcieCorrectable =
            Counter("health_counters.pcie_correctable_errors", "PCIe corrected", Count);
        /// PCIe errors that lost a transaction but left the link usable.
        PcieNonfatal = Counter("health_counters.pcie_nonfatal_errors", "PCIe non-fatal", Count);
        /// PCIe errors that made the link unreliable.
        PcieFatal = Counter("health_counters.pcie_fatal_errors", "PCIe fatal", Count);
        /// What the driver asks for after a fault: none, reset_gpu, reboot_node, drain_p2p,
        /// drain_and_reset, recover_imex_domain, reset_bus or reboot_system.
        RecoveryAction = Gauge("health_counters.recovery_action", "Recovery asked for", Text);
        /// Its registration with the NVSwitch fabric: not_started, in_progress, completed or failed.
        FabricState = Gauge("health_counters.fabric_state", "Fabric registration", Text);
        /// What the fabric manager says is wrong with the device's connection: healthy, or a list of
        /// degraded_bandwidth, route_recovery, route_unhealthy, access_timeout_recovery,
        /// incorrect_configuration, manager_disconnected and limited_capacity.
        FabricHealth = Gauge("health_counters.fabric_health", "Fabric health", Text);
        /// The result of the chip's own test of its network port: ok, starting or failed. A port
        /// without a cable or an address fails it too.
        NetworkHealth = Gauge("health_counters.network_health", "Network test", Text);
        /// The state that the kernel driver reports. In any but operational, the device is not ok,
        /// and state_detail names it.
        OperationalStatus = Gauge("health_counters.operational_status", "Driver status", Text);
        /// Hard resets since the driver was loaded, failed ones included.
        ResetCount = Counter("health_counters.reset_count", "Resets", Count);
        /// The vendor's own verdict: ok, warning, alarm, critical or unknown.
        VendorHealth = Gauge("health_counters.vendor_health", "Vendor's verdict", Text);
        /// The faults that are active, by the vendor's codes and words; none if there is none.
        ErrorCodes = Gauge("health_counters.error_codes", "Error codes", Text);
        /// The time for which the power limit has held the clock down.
        ViolationPower =
            Counter("health_counters.violation_power_ns", "Time at power limit", Nanoseconds);
        /// The time for which heat has held the clock down.
        ViolationThermal =
            Counter("health_counters.violation_thermal_ns", "Time too hot", Nanoseconds);
    }};
}
