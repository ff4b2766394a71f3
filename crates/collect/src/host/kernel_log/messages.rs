//! The messages with which kernel drivers report a device's faults and resets.

use xpulse_model::LoggedFault::{self, Failed, Hang, Permanent, StartFailed};
use xpulse_model::ResetStage::{self, Begun, Done, DriverLoaded, EngineDone};
use xpulse_model::{EventKind, Severity, Source};

use self::MessageKind::{Fault, Harmless, RecoveredHang, Reset};
use crate::ipc::RawEvent;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum MessageKind {
    /// The text is a sentence that lacks only the device's name at its start.
    Fault(LoggedFault, &'static str),
    RecoveredHang,
    Reset(ResetStage),
    /// The message would match a later pattern, but reports nothing.
    Harmless,
}

pub(super) const COULD_NOT_START: MessageKind =
    Fault(StartFailed, "could not be started by its driver.");
pub(super) const WEDGED_AT_START: &str = "Failed to initialize GPU";
const RESET_FAILED: MessageKind = Fault(Failed, "could not be reset by its driver.");
const WEDGED: MessageKind =
    Fault(Failed, "was declared wedged by its driver, and runs no more work.");
const UNCORRECTABLE: MessageKind =
    Fault(Failed, "had a hardware error that could not be corrected.");
const BAD_PAGES: MessageKind =
    Fault(Permanent, "has more bad memory pages than its driver allows.");
const HUNG: MessageKind = Fault(Hang, "had work that hung.");

const ALL: &[&str] =
    &["amdgpu", "radeon", "i915", "xe", "nvidia", "nvidia-nvswitch", "habanalabs", "intel_vpu"];
const DRM: &[&str] = &["amdgpu", "i915", "xe"];
const AMDGPU: &[&str] = &["amdgpu"];
const RADEON: &[&str] = &["radeon"];
const I915: &[&str] = &["i915"];
const XE: &[&str] = &["xe"];
/// Since Linux 6.7, the messages of habanalabs begin with the name of its device class.
const HABANALABS: &[&str] = &["habanalabs", "accel"];

/// A pattern must match from the start of the message, and `*` stands for any text. The first
/// pattern that matches counts.
#[rustfmt::skip]
const MESSAGES: &[(&[&str], &str, MessageKind)] = &[
    // Error 517 asks the kernel to try again later.
    (ALL, "probe * failed with error -517", Harmless),
    (ALL, "probe of * failed with error", COULD_NOT_START),
    (ALL, "probe with driver * failed with error", COULD_NOT_START),
    (DRM, "device wedged, needs recovery", WEDGED),
    (DRM, "device wedged, but ", Reset(EngineDone)),

    (AMDGPU, "Initialized amdgpu * for ", Reset(DriverLoaded)),
    (&["amdgpu", "radeon"], "Fatal error during GPU init", COULD_NOT_START),
    (AMDGPU, "GPU reset begin", Reset(Begun)),
    (AMDGPU, "GPU reset(*) succe", Reset(Done)),
    (AMDGPU, "GPU reset(*) failed", RESET_FAILED),
    (AMDGPU, "GPU reset end with ret = -", RESET_FAILED),
    (AMDGPU, "GPU Recovery Failed", RESET_FAILED),
    (AMDGPU, "ASIC reset failed", RESET_FAILED),
    (AMDGPU, "GPU recovery disabled", Fault(Failed, "had work that hung, and its driver is set not to recover.")),
    (AMDGPU, "amdgpu_device_ip_resume failed", Fault(Failed, "could not be resumed by its driver.")),
    (AMDGPU, "*uncorrectable hardware error(*) detected", UNCORRECTABLE),
    (AMDGPU, "device lost from bus", Fault(Failed, "has fallen off the bus.")),
    (AMDGPU, "0 uncorrectable hardware errors", Harmless),
    (AMDGPU, "* 0 uncorrectable hardware errors", Harmless),
    (AMDGPU, "* 0 new uncorrectable hardware errors", Harmless),
    // The driver repeats the total at every query, also after a reset.
    (AMDGPU, "* uncorrectable hardware errors detected in total", Harmless),
    (AMDGPU, "* uncorrectable hardware errors detected", UNCORRECTABLE),
    (AMDGPU, "Saved bad pages * reaches threshold", BAD_PAGES),
    (AMDGPU, "*GPU will not be initialized", BAD_PAGES),
    (AMDGPU, "ring * timeout, but soft recovered", RecoveredHang),
    (AMDGPU, "ring * timeout", HUNG),
    (AMDGPU, "Ring * reset succe", Reset(EngineDone)),

    (RADEON, "Initialized radeon * for ", Reset(DriverLoaded)),
    (RADEON, "GPU lockup", HUNG),
    (RADEON, "GPU reset succeed", Reset(Done)),
    (RADEON, "GPU reset failed", RESET_FAILED),

    (XE, "Initialized xe * for ", Reset(DriverLoaded)),
    (XE, "Xe has declared device * as wedged", WEDGED),
    (XE, "reset failed", RESET_FAILED),
    (XE, "reset done", Reset(EngineDone)),

    (I915, "Initialized i915 * for ", Reset(DriverLoaded)),
    (I915, "Device initialization failed", COULD_NOT_START),
    (I915, "*, declaring it wedged", WEDGED),
    (I915, "GPU hanging too fast, declaring wedged", WEDGED),
    (I915, "* timed out, cancelling all in-flight rendering", WEDGED),
    (I915, "Failed to reset chip", RESET_FAILED),
    (I915, "Failed to initiali*e HW following reset", RESET_FAILED),
    (I915, "GPU recovery failed", RESET_FAILED),
    (I915, "GPU HANG", HUNG),

    (HABANALABS, "Failed to initialize * is NOT usable", COULD_NOT_START),
    (HABANALABS, "*Failed to reset! Device is NOT usable", RESET_FAILED),
    (HABANALABS, "Successfully finished resetting the ", Reset(Done)),
    (HABANALABS, "Successfully added device ", Reset(DriverLoaded)),
];

/// Returns the driver and the meaning of a message. Old kernels do not always name the driver.
pub(super) fn look_up(driver: Option<&str>, text: &str) -> Option<(&'static str, MessageKind)> {
    MESSAGES.iter().find_map(|&(drivers, pattern, meaning)| {
        let driver = *drivers.iter().find(|&&it| driver.is_none_or(|driver| driver == it))?;
        let driver = if drivers == HABANALABS { HABANALABS[0] } else { driver };
        starts_with_pattern(text, pattern).then_some((driver, meaning))
    })
}

fn starts_with_pattern(text: &str, pattern: &str) -> bool {
    let mut pieces = pattern.split('*');
    let rest = pieces.next().and_then(|start| text.strip_prefix(start));
    rest.and_then(|rest| pieces.try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1)))
        .is_some()
}

impl MessageKind {
    pub(super) fn event(self) -> Option<RawEvent> {
        let new = |kind, severity, what: &str| RawEvent::new(kind, severity, what, Source::Kmsg);
        Some(match self {
            Fault(fault, what) => {
                let severity = if fault == Hang { Severity::Warning } else { Severity::Critical };
                new(EventKind::DeviceError, severity, what).with("fault", fault.name())
            }
            RecoveredHang => {
                new(EventKind::DeviceError, Severity::Info, "had work that hung, and recovered.")
            }
            Reset(stage) => {
                let (severity, what) = match stage {
                    Begun => (Severity::Warning, "is being reset by its driver."),
                    EngineDone => (Severity::Info, "had an engine reset by its driver."),
                    DriverLoaded => (Severity::Info, "had its driver loaded."),
                    Done => (Severity::Info, "was reset by its driver."),
                };
                new(EventKind::GpuReset, severity, what).with("stage", stage.name())
            }
            Harmless => return None,
        })
    }
}
