//! What NVIDIA's drivers for GPUs and for NVSwitches write to the kernel log.

use xpulse_model::{EventKind, LoggedFault, ResetStage, Severity, Source};

use super::messages::{COULD_NOT_START, MessageKind};
use crate::ipc::RawEvent;

/// `text` is what follows `NVRM: `.
pub(super) fn interpret(text: &str) -> Option<RawEvent> {
    if let Some(rest) = text.strip_prefix("Xid (") {
        let (code, text) = code_and_text(rest)?;
        let pid = text
            .strip_prefix("pid=")
            .and_then(|rest| rest.split(',').next())
            .filter(|pid| pid.parse::<u32>().is_ok());
        return Some(RawEvent::xid(code, text, Source::Kmsg).with("pid", pid.unwrap_or_default()));
    }
    let meaning = if text.contains("RmInitAdapter failed") {
        COULD_NOT_START
    } else if text.contains("fallen off the bus and is not responding") {
        MessageKind::Fault(
            LoggedFault::StartFailed,
            "had fallen off the bus when its driver started.",
        )
    } else if text.contains("has fallen off the bus") {
        MessageKind::Fault(LoggedFault::Failed, "has fallen off the bus.")
    } else if text.starts_with("loading NVIDIA") {
        MessageKind::Reset(ResetStage::DriverLoaded)
    } else {
        return None;
    };
    Some(meaning.event()?.with("text", &format!("NVRM: {text}")))
}

pub(super) fn interpret_switch(message: &str) -> Option<RawEvent> {
    let (code, text) = code_and_text(message.split_once("SXid (")?.1)?;
    // The driver follows each error with lines of details under the same code.
    if text.starts_with("Severity") || text.starts_with("Data {") {
        return None;
    }
    let (severity, kind, action) = match text.starts_with("Fatal") {
        true => (Severity::Critical, "a fatal", "Drain the node, and reset its GPUs and switches."),
        false => (Severity::Warning, "an", "Watch it, and read the log of nvidia-fabricmanager."),
    };
    let what = format!("logged SXid {code}, {kind} NVSwitch error. {action}");
    let event = RawEvent::new(EventKind::Sxid, severity, what, Source::Kmsg);
    Some(event.with("code", &code.to_string()).with("text", message))
}

/// Splits `PCI:0000:9b:00): 119, text` into its code and its text.
fn code_and_text(rest: &str) -> Option<(u32, &str)> {
    let (_, rest) = rest.split_once("): ")?;
    let (code, text) = rest.split_once(',').unwrap_or((rest, ""));
    Some((code.trim().parse().ok()?, text.trim()))
}
