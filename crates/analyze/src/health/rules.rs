//! Every rule of health. The manual's table is generated from this one.

use xpulse_model::DeviceMetric::*;
use xpulse_model::Severity::{self, Critical, Warning};
use xpulse_model::catalog::Maker;
use xpulse_model::{State, ThrottleReasons as Held};

use super::checks::{Facts, Verdict};
use super::past::Errors;

pub struct Rule {
    pub code: &'static str,
    pub severity: Severity,
    pub points: u8,
    pub title: &'static str,
    pub applies_when: &'static str,
    pub action: &'static str,
    pub(super) check: fn(&Facts) -> Verdict,
    /// Whether its cause comes and goes, so that it is kept for a while after it was last seen.
    pub(super) lingers: bool,
    pub(super) maker: Maker,
    /// False where passing only says that a device can be reached, or that nothing was logged.
    pub(super) shows_health: bool,
    /// Whether an Xid's own advice replaces its action.
    pub(super) follows_xid: bool,
}

const fn rule(
    code: &'static str,
    severity: Severity,
    points: u8,
    [title, applies_when, action]: [&'static str; 3],
    check: fn(&Facts) -> Verdict,
) -> Rule {
    Rule {
        code,
        severity,
        points,
        title,
        applies_when,
        action,
        check,
        lingers: false,
        maker: Maker::Any,
        shows_health: true,
        follows_xid: false,
    }
}

impl Rule {
    const fn lingering(self) -> Self {
        Self { lingers: true, ..self }
    }

    const fn only(self, maker: Maker) -> Self {
        Self { maker, ..self }
    }

    const fn no_proof(self) -> Self {
        Self { shows_health: false, ..self }
    }

    const fn by_xid(self) -> Self {
        Self { follows_xid: true, ..self.no_proof() }
    }
}

/// In the order in which they are told: a cause before what follows from it.
#[rustfmt::skip]
pub const RULES: &[Rule] = &[
    rule("lost", Critical, 100, ["lost", "Its driver says that it is gone, or gives only errors",
        "Drain the node, read dmesg and reboot."], |it| it.state(State::Lost)).by_xid(),
    rule("unresponsive", Critical, 100, ["unresponsive", "It has not answered for 2 s or three intervals",
        "Drain the node and read dmesg; it may need a reboot."], |it| it.state(State::Unresponsive)).by_xid(),
    rule("remap_failure", Critical, 70, ["bad memory", "A memory row or page could not be replaced",
        "Take it out of service, and contact its vendor."], |it| it.flag(&[RemapFailure], "A bad memory row could not be replaced.")),
    rule("xid_reset", Critical, 60, ["needs reset", "It logged an Xid that needs a reset, and has had none since",
        "Drain the GPU and reset it, or reboot."], |it| it.xid(Critical)).only(Maker::Nvidia).by_xid(),
    rule("ecc_uncorrected", Critical, 60, ["ECC errors", "It has had uncorrectable errors since its driver was loaded",
        "Distrust the results of jobs since then. Drain and reset it."], |it| it.uncorrected(false)),
    rule("recovery_action", Critical, 60, ["needs reset", "Its driver asks for a reset, a drain or a reboot",
        "Drain it, and do what the driver asks."], |it| it.recovery()).only(Maker::Nvidia),
    rule("driver_error", Critical, 60, ["driver error", "Its driver logged a critical error or a failed reset, and it has had no reset since",
        "Read dmesg, then reset it or reboot."], |it| it.driver_error()).no_proof(),
    rule("pcie_fatal", Critical, 55, ["PCIe errors", "Its link has had fatal errors",
        "Reboot. If that recurs, reseat the card and check its riser."], |it| it.fatal_pcie()),
    rule("fabric_failed", Critical, 55, ["no fabric", "Its registration with the NVSwitch fabric has failed",
        "Read the log of nvidia-fabricmanager, and restart it."], |it| it.word(FabricState, &["failed"], "Its fabric registration has")).only(Maker::Nvidia),
    rule("vendor_critical", Critical, 55, ["vendor alarm", "Ascend's own verdict is alarm or critical",
        "Look the codes up in Huawei's manual, and reset the chip."], |it| it.vendor(&["alarm", "critical"])).only(Maker::Ascend),
    rule("power_brake", Warning, 30, ["power brake", "The power supply is braking it",
        "Check the power supplies and the card's cables."], |it| it.slowed(Held::HW_POWER_BRAKE, Held::default())).lingering(),
    rule("thermal_slowdown", Warning, 25, ["too hot", "Heat is slowing it, under load",
        "Check its fans, its airflow and the inlet temperature."], |it| it.slowed(Held::THERMAL, Held::default())).lingering(),
    rule("hw_slowdown", Warning, 30, ["HW slowdown", "The hardware is slowing it, under load, for another reason",
        "Check its power cables and cooling."], |it| it.slowed(Held::HW_SLOWDOWN, Held(Held::THERMAL.0 | Held::HW_POWER_BRAKE.0))).lingering(),
    rule("counters_stuck", Warning, 30, ["no counters", "It gives samples, but its error counters have timed out for 10 s",
        "Read dmesg, and reset it when it is next idle. Until then, errors may go unseen."], |it| it.stuck_counters()).no_proof(),
    rule("ecc_contained", Warning, 20, ["ECC errors", "It has had uncorrectable errors that Xid 94 says were contained",
        "Start the affected program again, and reset the GPU when it is idle."], |it| it.uncorrected(true)).only(Maker::Nvidia),
    rule("xid", Warning, 10, ["Xid", "It logged an Xid that is a warning, or an unknown one, in the last hour",
        "Read dmesg."], |it| it.xid(Warning)).only(Maker::Nvidia).by_xid(),
    rule("remap_pending", Warning, 15, ["remap due", "A memory row or page waits for a reset to be replaced",
        "Reset it when it is next idle."], |it| it.flag(&[RemapPending, RetiredPending], "Bad memory stays in use until its next reset.")),
    rule("ecc_corrected_rate", Warning, 20, ["ECC storm", "It corrected over 100 memory errors in a minute",
        "Drain it, and contact its vendor if a reset does not help."], |it| it.growth(Errors::Memory, 100.0, "corrected memory errors")),
    rule("link_down", Warning, 25, ["link down", "A fabric link that was up has been down for 3 s",
        "Reset it. If the link stays down, have it checked."], |it| it.links_down()),
    rule("port_down", Warning, 15, ["IB port down", "An InfiniBand port of the node that was active has been down for 3 s",
        "Check its cable and its switch (ibstat)."], |it| it.ports_down()).no_proof(),
    rule("pcie_narrow", Warning, 20, ["narrow PCIe", "Its link has fewer lanes than card and slot allow. A GPU without ECC must be under load",
        "Reseat the card, and check its riser."], |it| it.narrow_link()).lingering(),
    rule("pcie_slow", Warning, 15, ["slow PCIe", "Its link is of an older generation than card and slot allow, under load",
        "Check the slot's BIOS setting, and reseat the card."], |it| it.slow_link()).lingering(),
    rule("pcie_replay_rate", Warning, 15, ["PCIe replays", "Its link replayed over 100 packets in a minute",
        "Reseat the card, and check its riser."], |it| it.growth(Errors::Pcie, 100.0, "PCIe replays")),
    rule("link_error_rate", Warning, 15, ["link errors", "Its fabric links had over 1,000 errors in a minute",
        "Find the link in the Links view, and have it checked."], |it| it.growth(Errors::Fabric, 1000.0, "fabric link errors")),
    rule("near_temp_limit", Warning, 10, ["near limit", "Its chip, hotspot or memory is within 3 °C of a limit",
        "Check its fans, its airflow and the inlet temperature."], |it| it.near_limit()).lingering(),
    rule("vendor_warning", Warning, 10, ["vendor alarm", "Ascend's own verdict is warning",
        "Look the codes up in Huawei's manual."], |it| it.vendor(&["warning"])).only(Maker::Ascend),
];
