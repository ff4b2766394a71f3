//! Something that happened to a device or a collector.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Source;
use crate::reading::named_enum;

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub time: Timestamp,
    pub kind: EventKind,
    pub severity: Severity,
    pub device_id: Option<Arc<str>>,
    pub message: String,
    pub source: Source,
    pub attrs: BTreeMap<&'static str, String>,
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
        /// A device's energy counter started over, as it does after a reset or a driver reload.
        GpuReset = "gpu_reset",
        /// A device corrected a memory error; attrs.count says how many.
        EccSingleBit = "ecc_single_bit",
        /// A device had a memory error that could not be corrected.
        EccDoubleBit = "ecc_double_bit",
        /// A device's driver reported an error of another kind.
        DeviceError = "device_error",
        /// A device's UUID became known; attrs.previous_id is the id that it had until then.
        IdChanged = "id_changed",
        /// A collector crashed, hung or could not start.
        CollectorFailed = "collector_failed",
        /// A collector works again.
        CollectorRecovered = "collector_recovered",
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
