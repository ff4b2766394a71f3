//! Every rule of health. The manual's table is generated from this one.

use xpulse_model::DeviceMetric::*;
use xpulse_model::Severity::{self, Critical, Warning};
use xpulse_model::catalog::DeviceFamily;
use xpulse_model::{LoggedFault, State, ThrottleReasons as Held};

use super::checks::node::NodeVerdict;
use super::checks::{Facts, NodeFacts, Verdict};
use super::error_rates::Errors;

pub struct Rule {
    pub code: &'static str,
    pub severity: Severity,
    pub points: u8,
    pub title: &'static str,
    pub applies_when: &'static str,
    pub action: &'static str,
    pub(super) check: Check,
    /// Whether its cause comes and goes, so that it is kept for a while after it was last seen.
    pub(super) lingers: bool,
    pub(super) maker: DeviceFamily,
    /// False where passing only says that a device can be reached, or that nothing was logged.
    pub(super) reads_sensor: bool,
    /// Whether it rests on reported faults, which stay open until a reset is known of.
    pub(super) reads_log: bool,
    /// Whether an Xid's own advice replaces its action.
    pub(super) follows_xid: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Check {
    Device(fn(&Facts) -> Verdict),
    Node(fn(NodeFacts) -> NodeVerdict),
}

const fn rule(
    code: &'static str,
    severity: Severity,
    points: u8,
    texts: [&'static str; 3],
    check: fn(&Facts) -> Verdict,
) -> Rule {
    Rule::new(code, severity, points, texts, Check::Device(check))
}

const fn node_rule(
    code: &'static str,
    severity: Severity,
    points: u8,
    texts: [&'static str; 3],
    check: fn(NodeFacts) -> NodeVerdict,
) -> Rule {
    Rule::new(code, severity, points, texts, Check::Node(check)).without_sensor()
}

impl Rule {
    pub fn named(code: &str) -> Option<&'static Self> {
        RULES.iter().find(|rule| rule.code == code)
    }

    /// Whether it gives one finding and one event for the node, however many devices it affects.
    pub fn is_for_node(&self) -> bool {
        matches!(self.check, Check::Node(_))
    }

    const fn new(
        code: &'static str,
        severity: Severity,
        points: u8,
        [title, applies_when, action]: [&'static str; 3],
        check: Check,
    ) -> Self {
        Self {
            code,
            severity,
            points,
            title,
            applies_when,
            action,
            check,
            lingers: false,
            maker: DeviceFamily::Any,
            reads_sensor: true,
            reads_log: false,
            follows_xid: false,
        }
    }

    const fn lingering(self) -> Self {
        Self { lingers: true, ..self }
    }

    const fn only(self, maker: DeviceFamily) -> Self {
        Self { maker, ..self }
    }

    const fn without_sensor(self) -> Self {
        Self { reads_sensor: false, ..self }
    }

    const fn by_log(self) -> Self {
        Self { reads_log: true, ..self.without_sensor() }
    }

    const fn with_advice_of_xid(self) -> Self {
        Self { follows_xid: true, ..self }
    }
}

/// Critical rules come first, and a cause usually comes before what follows from it.
#[rustfmt::skip]
pub const RULES: &[Rule] = &[
    rule("lost", Critical, 100, ["lost", "Its driver says that it is gone, or gives only errors",
        "Drain the node, read dmesg and reboot."], |it| it.is_in_state(State::Lost)).without_sensor().with_advice_of_xid(),
    rule("unresponsive", Critical, 100, ["unresponsive", "It has not answered for 2 s or three intervals",
        "Drain the node and read dmesg; it may need a reboot."], |it| it.is_in_state(State::Unresponsive)).without_sensor().with_advice_of_xid(),
    node_rule("driver_failed", Critical, 100, ["driver down", "There are cards on the bus, but their driver does not start, or has been starting for a minute",
        "Drain the node and read dmesg. Check that the driver is installed for this kernel, and reboot."], |it| it.driver_failed()),
    rule("start_failed", Critical, 100, ["not started", "Its driver logged that it could not start the card, and does not list it",
        "Drain the node and power it off and on. If that recurs, have the card replaced."], |it| it.start_failed()).by_log(),
    node_rule("device_missing", Critical, 100, ["GPU missing", "The kernel logged a critical fault of a device that is no longer on the bus, or that the log does not name",
        "Drain the node, compare lspci with the cards that it should have, and reboot."], |it| it.device_missing()).by_log(),
    node_rule("nvswitch", Critical, 60, ["switch fault", "An NVSwitch logged a fatal SXid, and the GPUs have not all been reset since",
        "Drain the node. Stop nvidia-fabricmanager and reset all GPUs (nvidia-smi -r), or reboot."], |it| it.switch_failed()).only(DeviceFamily::Nvidia).by_log(),
    rule("remap_failure", Critical, 70, ["bad memory", "A memory row or page could not be replaced",
        "Take it out of service, and contact its vendor."], |it| it.flags(&[(RemapFailure, "A bad memory row could not be replaced.")])),
    rule("memory_unrepairable", Critical, 70, ["bad memory", "Its memory cannot be repaired, or has more SRAM errors or bad pages than its vendor allows",
        "Take it out of service, and contact its vendor."], |it| it.unrepairable()),
    rule("xid_reset", Critical, 60, ["needs reset", "It logged an Xid that needs a reset, and has had none since",
        "Drain the GPU and reset it, or reboot."], |it| it.xid(Critical)).only(DeviceFamily::Nvidia).by_log().with_advice_of_xid(),
    rule("ecc_uncorrected", Critical, 60, ["ECC errors", "It has had uncorrectable errors since its driver was loaded",
        "Distrust the results of jobs since then. Drain and reset it."], |it| it.uncorrected(false)),
    rule("recovery_action", Critical, 60, ["needs reset", "Its driver asks for a reset or a reboot",
        "Drain it, and do what the driver asks."], |it| it.recovery(true)).only(DeviceFamily::Nvidia),
    rule("driver_error", Critical, 60, ["driver error", "Its driver logged a critical error or a failed reset, or gave up on it, and no reset has succeeded since",
        "Read dmesg, then reset it or reboot."], |it| it.logged(LoggedFault::Failed)).by_log(),
    rule("pcie_fatal", Critical, 55, ["PCIe errors", "Its link has had fatal errors",
        "Reboot. If that recurs, reseat the card and check its riser."], |it| it.count(PcieFatal, "Fatal errors on its PCIe link")),
    rule("fabric_failed", Critical, 55, ["no fabric", "Its registration with the NVSwitch fabric has failed or is unfinished after 5 min, or its routes are broken",
        "Read the log of nvidia-fabricmanager, and restart it."], |it| it.fabric_failed()).only(DeviceFamily::Nvidia),
    rule("vendor_critical", Critical, 55, ["vendor alarm", "Ascend's own verdict is alarm or critical",
        "Look the codes up in Huawei's manual, and reset the chip."], |it| it.vendor(&["alarm", "critical"])).only(DeviceFamily::Ascend),
    rule("no_driver", Warning, 50, ["no driver", "No driver is bound to it, while a card of the same model works",
        "Read dmesg. If it was unbound on purpose, run xpulse acknowledge."], |it| it.no_driver()).without_sensor(),
    rule("power_brake", Warning, 30, ["power brake", "The power supply is braking it",
        "Check the power supplies and the card's cables."], |it| it.slowed(Held::HW_POWER_BRAKE, Held::default())).lingering(),
    rule("thermal_slowdown", Warning, 25, ["too hot", "Heat is slowing it, under load",
        "Check its fans, its airflow and the inlet temperature."], |it| it.slowed(Held::THERMAL, Held::default())).lingering(),
    rule("hw_slowdown", Warning, 30, ["HW slowdown", "The hardware is slowing it, under load, for another reason",
        "Check its power cables and cooling."], |it| it.slowed(Held::HW_SLOWDOWN, Held(Held::THERMAL.0 | Held::HW_POWER_BRAKE.0))).lingering(),
    rule("inforom_corrupt", Warning, 30, ["bad InfoROM", "Its InfoROM, which holds its records of errors and repairs, is corrupt",
        "Reboot. If that does not help, contact its vendor."], |it| it.flags(&[(InforomCorrupt, "Its InfoROM is corrupt, so its records of errors cannot be trusted.")])).only(DeviceFamily::Nvidia),
    rule("counters_stuck", Warning, 30, ["no counters", "It gives samples, but its error counters have timed out for 10 s",
        "Read dmesg, and reset it when it is next idle. Until then, errors may go unseen."], |it| it.stuck_counters()).without_sensor(),
    rule("counters_failed", Warning, 30, ["no counters", "It gives samples, but the calls for its error counters fail, from the start or for 10 s",
        "Read dmesg, and reset it when it is next idle. Until then, errors may go unseen."], |it| it.failing_counters()).without_sensor(),
    rule("ecc_contained", Warning, 20, ["ECC errors", "It has had uncorrectable errors that Xid 94 says were contained",
        "Start the affected program again, and reset the GPU when it is idle."], |it| it.uncorrected(true)).only(DeviceFamily::Nvidia),
    rule("ecc_deferred", Warning, 20, ["ECC errors", "It has found uncorrectable errors in data that nothing has read yet",
        "Reset it when it is next idle. A program that reads that data will fail."], |it| it.count(EccDeferred, "Deferred uncorrectable memory errors")),
    rule("xid", Warning, 10, ["Xid", "It logged an Xid that is a warning, or an unknown one, in the last hour",
        "Read dmesg."], |it| it.xid(Warning)).only(DeviceFamily::Nvidia).by_log().with_advice_of_xid(),
    rule("device_hang", Warning, 20, ["work hung", "Its driver logged a hang in the last hour, and no recovery from it",
        "Read dmesg, and see whether its programs still run."], |it| it.logged(LoggedFault::Hang)).by_log(),
    rule("drain_p2p", Warning, 20, ["drain P2P", "Its driver asks that the traffic between GPUs be stopped",
        "Stop the programs that use its links. The driver then recovers by itself."], |it| it.recovery(false)).only(DeviceFamily::Nvidia),
    rule("spares_exhausted", Warning, 25, ["no spares", "A memory bank has no spare row left, or it has retired 60 pages",
        "Plan to replace it, since its next memory fault may be beyond repair."], |it| it.spares_exhausted()).only(DeviceFamily::Nvidia),
    rule("remap_pending", Warning, 15, ["remap due", "A memory row, page or channel, or a processing cluster, waits for a reset to be replaced",
        "Reset it when it is next idle."], |it| it.flags(&[
            (RemapPending, "Bad memory stays in use until its next reset."),
            (RetiredPending, "Bad memory stays in use until its next reset."),
            (RepairPending, "A faulty memory channel or processing cluster stays in use until its next reset."),
        ])),
    rule("ecc_corrected_rate", Warning, 20, ["ECC storm", "It corrected over 100 memory errors in a minute",
        "Drain it, and contact its vendor if a reset does not help."], |it| it.growth(Errors::Memory, 100.0, "corrected memory errors")),
    rule("link_down", Warning, 25, ["link down", "A fabric link is down that was up in this boot, that like GPUs have up, or that AMD's driver calls down",
        "Reset it. If the link stays down, have it checked."], |it| it.links_down()),
    rule("fabric_degraded", Warning, 20, ["slow fabric", "The fabric manager reports reduced bandwidth, or a recovery that is under way",
        "Read the log of nvidia-fabricmanager."], |it| it.fabric_problems(false)).only(DeviceFamily::Nvidia),
    node_rule("port_down", Warning, 15, ["IB port down", "An InfiniBand or RoCE port is down that has been up. An InfiniBand port also counts if most others are active",
        "Check its cable and its switch (ibstat)."], |it| it.ports_down()),
    rule("pcie_narrow", Warning, 20, ["narrow PCIe", "Its link has fewer lanes than card and slot allow. A GPU without ECC must be under load",
        "Reseat the card, and check its riser."], |it| it.narrow_link()).lingering(),
    rule("pcie_slow", Warning, 15, ["slow PCIe", "Its link is of an older generation than card and slot allow, under load",
        "Check the slot's BIOS setting, and reseat the card."], |it| it.slow_link()).lingering(),
    rule("pcie_replay_rate", Warning, 15, ["PCIe replays", "Its link replayed more packets in a minute than PCIe's error rate allows, which is 31 at Gen5 x16",
        "Reseat the card, and check its riser."], |it| it.replays()),
    rule("link_error_rate", Warning, 15, ["link errors", "In the last minute its fabric links had a replay, a recovery or a bad packet, or over 1,000 corrected errors",
        "Find the link in the Links view, and have it checked."], |it| it.link_errors()),
    rule("near_temp_limit", Warning, 10, ["near limit", "Its chip, hotspot or memory is within 3 °C of a limit",
        "Check its fans, its airflow and the inlet temperature."], |it| it.near_limit()).lingering(),
    rule("vendor_warning", Warning, 10, ["vendor alarm", "Ascend's own verdict is warning",
        "Look the codes up in Huawei's manual."], |it| it.vendor(&["warning"])).only(DeviceFamily::Ascend),
    rule("vendor_network", Warning, 15, ["network down", "An Ascend chip fails its network test, which most like chips pass",
        "Check the port's cable and address (hccn_tool)."], |it| it.network_test()).only(DeviceFamily::Ascend),
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn critical_rules_come_first_and_each_leaves_a_score_below_fifty() {
        assert!(RULES.is_sorted_by_key(|rule| std::cmp::Reverse(rule.severity)));
        for rule in RULES {
            assert_eq!(rule.severity == Critical, rule.points > 50, "{}", rule.code);
            assert!(rule.title.len() <= 12, "{}", rule.code);
        }
    }
}
