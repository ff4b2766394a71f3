//! Something that happened to a device or a collector.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::reading::named_enum;
use crate::{Source, human};

/// The attributes that anybody may see. Any other is private. One of those is `text`, because the
/// kernel's line can name a process.
const PUBLIC_ATTRS: &[&str] = &[
    "action",
    "address",
    "caused_by",
    "code",
    "collector",
    "count",
    "driver",
    "effects",
    "fault",
    "log_position",
    "not_before",
    "pid",
    "previous_id",
    "reasons",
    "stage",
    "state",
    "vendor",
    "what",
];

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Event {
    pub time: Timestamp,
    pub kind: EventKind,
    pub severity: Severity,
    pub device_id: Option<Arc<str>>,
    pub message: String,
    pub source: Source,
    pub attrs: BTreeMap<String, String>,
}

impl Event {
    /// Whether both tell of one occurrence, as the store and the kernel's log may.
    pub fn is_same(&self, other: &Self) -> bool {
        let code = self.attrs.get("code");
        // Only the words tell one link, partition or process from another.
        let words_agree =
            code.is_some() || self.source != other.source || self.message == other.message;
        (self.kind, &self.device_id, code)
            == (other.kind, &other.device_id, other.attrs.get("code"))
            && words_agree
            && self.time.duration_since(other.time).as_secs().abs() < 10
    }

    /// How many occurrences it stands for.
    pub fn count(&self) -> u64 {
        self.attrs.get("count").and_then(|count| count.parse().ok()).unwrap_or(1)
    }

    /// The number of an Xid or SXid.
    pub fn code(&self) -> Option<u32> {
        self.attrs.get("code")?.parse().ok()
    }

    /// The process that started or stopped, or that a driver blames for a fault.
    pub fn pid(&self) -> Option<u64> {
        self.attrs.get("pid")?.parse().ok()
    }

    /// Removes everything that can name a process, apart from its PID.
    pub fn anonymize(&mut self) {
        self.attrs.retain(|name, _| PUBLIC_ATTRS.contains(&name.as_str()));
        match self.kind {
            EventKind::ProcessStart => self.message = "A process has started.".into(),
            EventKind::ProcessStop => self.message = "A process has stopped.".into(),
            _ => {}
        }
    }

    /// The value of an attribute, or nothing if the event lacks it.
    pub fn attr(&self, name: &str) -> &str {
        self.attrs.get(name).map_or("", String::as_str)
    }

    /// The kind of a device error that a kernel driver logged.
    pub fn logged_fault(&self) -> Option<LoggedFault> {
        LoggedFault::named(self.attr("fault"))
    }

    /// How far a reset has got.
    pub fn reset_stage(&self) -> Option<ResetStage> {
        // Stored events may lack the stage. Those from the log told only of a driver's load or a reset's start.
        let stored = match self.source {
            Source::Kmsg if self.attrs.contains_key("vendor") => ResetStage::DriverLoaded,
            Source::Kmsg => ResetStage::Begun,
            _ => ResetStage::Done,
        };
        (self.kind == EventKind::GpuReset)
            .then(|| ResetStage::named(self.attr("stage")).unwrap_or(stored))
    }

    /// The vendor of the driver that logged it.
    pub fn vendor(&self) -> Option<&str> {
        // Stored events may give the vendor in place of the driver.
        vendor_of_kernel_driver(self.attr("driver"))
            .or(self.attrs.get("vendor").map(String::as_str))
    }

    /// The event's place in the kernel log: its microseconds since boot, raised where necessary so
    /// that no two lines share a value. Unlike `time`, it is the same in every process.
    pub fn log_position(&self) -> Option<u64> {
        self.attrs.get("log_position")?.parse().ok()
    }

    /// The message and its count, safe for a terminal.
    pub fn sentence(&self) -> String {
        let message = human::printable(&self.message);
        match self.count() {
            ..=1 => message.into(),
            count => format!("{message} (×{count})"),
        }
    }
}

/// The vendor of the devices that a kernel driver runs, as `device.vendor` spells it.
pub fn vendor_of_kernel_driver(driver: &str) -> Option<&'static str> {
    match driver {
        "nvidia" => Some("nvidia"),
        "amdgpu" | "radeon" => Some("amd"),
        "i915" | "xe" | "intel_vpu" | "habanalabs" => Some("intel"),
        _ => None,
    }
}

named_enum! {
    /// What happened.
    pub enum EventKind {
        /// A device appeared after the start.
        GpuDiscovered = "gpu_discovered",
        /// A device was lost or stopped answering.
        GpuUnavailable = "gpu_unavailable",
        /// A device answers again.
        GpuRecovered = "gpu_recovered",
        /// A device was reset or its driver was loaded; attrs.stage says how far that has got.
        GpuReset = "gpu_reset",
        /// A device corrected a memory error; attrs.count says how many.
        EccSingleBit = "ecc_single_bit",
        /// A device had a memory error that could not be corrected.
        EccDoubleBit = "ecc_double_bit",
        /// A device's driver reported an error of another kind; attrs.fault says which.
        DeviceError = "device_error",
        /// A device's UUID became known; attrs.previous_id is the id that it had until then.
        IdChanged = "id_changed",
        /// A device's driver no longer lists it.
        GpuDisappeared = "gpu_disappeared",
        /// NVIDIA's driver reported a fault; attrs.code is its number.
        Xid = "xid",
        /// An NVSwitch reported a fault; attrs.code is its number.
        Sxid = "sxid",
        /// What a driver asks for after a fault has changed.
        RecoveryAction = "recovery_action",
        /// A memory row was set aside.
        RowRemap = "row_remap",
        /// A bad memory row waits for a reset.
        RowRemapPending = "row_remap_pending",
        /// A bad memory row could not be replaced.
        RowRemapFailure = "row_remap_failure",
        /// A memory page was taken out of use.
        PagesRetired = "pages_retired",
        /// A PCIe link sent packets again.
        PcieReplay = "pcie_replay",
        /// A PCIe link had an error that it could not correct.
        PcieError = "pcie_error",
        /// A fabric link went down, whoever's it is.
        NvlinkDown = "nvlink_down",
        /// A fabric link came up.
        NvlinkUp = "nvlink_up",
        /// A device's fabric links counted errors.
        NvlinkErrors = "nvlink_errors",
        /// A driver says that a device's partitions were changed.
        PartitionConfigChange = "partition_config_change",
        /// A device entered MIG mode.
        MigEnabled = "mig_enabled",
        /// A device left MIG mode.
        MigDisabled = "mig_disabled",
        /// A partition appeared.
        MigCreated = "mig_created",
        /// A partition went away.
        MigDestroyed = "mig_destroyed",
        /// A busy device's clock has been held down for 3 s.
        ThrottleStart = "throttle_start",
        /// That has been over for 3 s.
        ThrottleEnd = "throttle_end",
        /// A rule of health began to apply; attrs.code names it, and attrs.caused_by the rule that explains it.
        HealthDegraded = "health_degraded",
        /// A rule of health no longer applies.
        HealthRecovered = "health_recovered",
        /// A process began to use a device.
        ProcessStart = "process_start",
        /// A process let go of a device.
        ProcessStop = "process_stop",
        /// A collector crashed, hung or could not start.
        CollectorFailed = "collector_failed",
        /// A collector works again.
        CollectorRecovered = "collector_recovered",
    }
}

named_enum! {
    /// What a kernel driver's line in the log says of a device.
    pub enum LoggedFault {
        /// The driver could not start the device.
        StartFailed = "start_failed",
        /// The driver has given up on the device, until it is reset.
        Failed = "failed",
        /// Work on the device hung, and the driver tries to recover.
        Hang = "hang",
        /// The device has a defect that no reset repairs.
        Permanent = "permanent",
    }
}

named_enum! {
    /// How far a reset has got.
    pub enum ResetStage {
        /// It has begun, and may yet fail.
        Begun = "begun",
        /// One engine was reset, which ends a hang but repairs nothing else.
        EngineDone = "engine_done",
        /// The driver was loaded, which resets the devices that it then starts.
        DriverLoaded = "driver_loaded",
        /// The whole device was reset.
        Done = "done",
    }
}

named_enum! {
    /// How much an event matters.
    pub enum Severity {
        /// Nothing needs doing.
        Info = "info",
        /// Somebody should look.
        Warning = "warning",
        /// Work on the device has stopped or cannot be trusted.
        Critical = "critical",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_sources_tell_of_one_occurrence_and_one_source_of_two() {
        let event = |second, source, message: &str| Event {
            time: Timestamp::from_second(second).unwrap(),
            kind: EventKind::NvlinkDown,
            severity: Severity::Warning,
            device_id: Some("GPU-0".into()),
            message: message.into(),
            source,
            attrs: BTreeMap::new(),
        };
        let first = event(0, Source::Derived, "GPU 0 has lost link 3.");
        assert!(first.is_same(&event(2, Source::Derived, &first.message)));
        assert!(first.is_same(&event(2, Source::Kmsg, "GPU 0 has lost a link.")));
        assert!(!first.is_same(&event(2, Source::Derived, "GPU 0 has lost link 4.")));
        assert!(!first.is_same(&event(60, Source::Derived, &first.message)));
    }
}
