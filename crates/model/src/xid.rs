//! What NVIDIA's Xid codes mean, and what to do about each.

use crate::Severity::{self, Critical, Info, Warning};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Xid {
    pub codes: &'static [u32],
    /// Critical ones need a reset. A program's own bug is only information about the device.
    pub severity: Severity,
    pub meaning: &'static str,
    pub action: &'static str,
}

const RESET: &str = "Drain the GPU and reset it (nvidia-smi -r), or reboot.";
const DEBUG: &str = "Debug the program, as with compute-sanitizer. Suspect the GPU only if many programs fail on it.";
const RESTART: &str = "Start that program again.";

const fn xid(
    codes: &'static [u32],
    severity: Severity,
    meaning: &'static str,
    action: &'static str,
) -> Xid {
    Xid { codes, severity, meaning, action }
}

impl Xid {
    #[rustfmt::skip]
    pub const KNOWN: &[Self] = &[
        xid(&[8], Info, "a program's work stalled", RESTART),
        xid(&[13], Info, "a program's kernel faulted", DEBUG),
        xid(&[31], Info, "a program used a bad address", DEBUG),
        xid(&[32, 69], Info, "a program sent a bad command", RESTART),
        xid(&[43, 45], Info, "a program's work was stopped", "If it was not killed, look at the Xid before this one."),
        xid(&[46, 109, 158], Critical, "the GPU timed out", RESET),
        xid(&[48, 171, 172], Critical, "a memory error could not be corrected", RESET),
        xid(&[54], Critical, "its auxiliary power is missing", "Power the host off, and check the card's cables."),
        xid(&[62], Critical, "its microcontroller halted", RESET),
        xid(&[63], Info, "a memory row was marked for replacement", "Reset the GPU when it is next idle."),
        xid(&[64], Critical, "a memory row could not be replaced", "Reset the GPU, and contact its vendor."),
        xid(&[68], Info, "the video decoder faulted", RESTART),
        xid(&[74, 136, 155], Critical, "an NVLink failed", "Reset the GPU. If that recurs, have its links checked."),
        xid(&[79], Critical, "it fell off the bus", "Reboot the host. If that recurs, check its power, cooling and seating."),
        xid(&[92], Warning, "it corrects many memory errors", "Watch it, and contact its vendor if that goes on."),
        xid(&[94], Warning, "a memory error was contained in one program", RESTART),
        xid(&[95, 140], Critical, "a memory error was not contained", RESET),
        xid(&[110], Critical, "it had a security fault", RESET),
        xid(&[119], Critical, "its GSP firmware stopped answering", RESET),
        xid(&[120], Critical, "its GSP firmware failed", RESET),
        xid(&[121], Warning, "its link to the CPU had an error", "Watch it, and contact its vendor if that goes on."),
        xid(&[143], Critical, "it could not be initialized", RESET),
        xid(&[144, 145, 146, 147, 148, 149, 150], Warning, "an NVLink had a fault", "If the kernel log calls it Fatal, reset the GPU."),
        xid(&[154], Warning, "the driver's advice on recovery changed", "Do what health_counters.recovery_action says."),
        xid(&[156], Warning, "a part of the chip was taken out of use", "Reset the GPU when it is next idle."),
    ];

    /// `text` is the rest of the kernel's line, which grades some codes.
    pub fn of(code: u32, text: &str) -> Self {
        let unknown = xid(
            &[],
            Warning,
            "a code that xpulse does not know",
            "Look it up in NVIDIA's Xid catalog.",
        );
        let known =
            Self::KNOWN.iter().copied().find(|it| it.codes.contains(&code)).unwrap_or(unknown);
        match (code, text.rsplit_once(" to 0x").map(|(_, advice)| advice.starts_with("0 "))) {
            (144..=150, _) if text.split_whitespace().any(|word| word == "Fatal") => {
                Self { severity: Critical, action: RESET, ..known }
            }
            (154, Some(true)) => {
                Self { severity: Info, action: "Nothing more is needed.", ..known }
            }
            (154, Some(false)) if text.contains("Reboot") => {
                Self { severity: Critical, action: "Reboot the host.", ..known }
            }
            (154, Some(false)) => Self { severity: Critical, action: RESET, ..known },
            _ => known,
        }
    }
}
