//! Every finding that is not a matter of health. The manual's table is generated from this one.

use std::time::Duration;

use jiff::Timestamp;
use xpulse_model::DeviceMetric::{self, *};
use xpulse_model::{
    Accelerator, HostMetric, Owner, Process, ProcessMetric, Severity, Snapshot,
    ThrottleReasons as Held, human, summary,
};

use super::FindingDelays;
use super::watch::LoadHistory;
use crate::health::clock_cost;

pub struct Pattern {
    pub code: &'static str,
    pub severity: Severity,
    pub summary: &'static str,
    pub applies_when: &'static str,
    pub action: &'static str,
    pub is_heuristic: bool,
    pub needs: fn(&FindingDelays) -> Duration,
    pub(super) check: fn(&PatternInput) -> Option<String>,
}

/// In the order of their rank. What makes a device lag comes before the lag, and is as severe.
pub const PATTERNS: &[Pattern] = &[
    Pattern {
        code: "probably_stuck",
        severity: Severity::Warning,
        summary: "busy but probably stuck",
        is_heuristic: true,
        applies_when: "Utilization is at least 95%, at under 45% of the power that the same processes drew before",
        action: "See whether the job still logs. A rank that waits in a collective looks like this; py-spy dump shows where.",
        needs: |it| it.stuck,
        check: stuck,
    },
    Pattern {
        code: "throttled",
        severity: Severity::Info,
        summary: "throttled",
        is_heuristic: false,
        applies_when: "Under load, a setting or a lowered power limit costs 10% of its clock, or the usual limit costs 40%",
        action: "If that is not intended, restore its power limit and its clocks.",
        needs: |it| it.brief,
        check: throttled,
    },
    Pattern {
        code: "starved_for_input",
        severity: Severity::Info,
        summary: "probably starved for input",
        is_heuristic: true,
        applies_when: "A compute job's mean utilization is under 60%, and it keeps dropping to nothing, or the host is short of CPU or waits for disks, or it mostly takes in data",
        action: "Add loader workers, prefetch, or move the data to a faster disk.",
        needs: |it| it.sustained,
        check: starved,
    },
    Pattern {
        code: "straggler",
        severity: Severity::Warning,
        summary: "probably a straggler",
        is_heuristic: true,
        applies_when: "Among three or more devices of a job, its clock-weighted or real utilization is below the median by over ten points and three scaled median absolute deviations",
        action: "The others may be waiting for it. Compare its clock, its link and its share of the data.",
        needs: |it| it.sustained,
        check: |it| it.lag.cloned(),
    },
    Pattern {
        code: "memory_without_process",
        severity: Severity::Warning,
        summary: "memory held with no process",
        is_heuristic: false,
        applies_when: "Every process can be seen, there is none, and 5% of its memory is used beyond what the driver keeps",
        action: "Look for a leftover holder (fuser -v on its node in /dev), or reset the device.",
        // Where holders are found through /proc, one that opened its device late takes 50 s to see.
        needs: |it| 2 * it.sustained,
        check: orphaned_memory,
    },
    Pattern {
        code: "memory_bound",
        severity: Severity::Info,
        summary: "probably memory-bound",
        is_heuristic: true,
        applies_when: "Its workload is memory_bound",
        action: "Try larger batches, fused kernels or a smaller data type.",
        needs: |it| it.brief,
        check: memory_bound,
    },
    Pattern {
        code: "nearly_out_of_memory",
        severity: Severity::Info,
        summary: "nearly out of memory",
        is_heuristic: false,
        applies_when: "Under 3% of its own memory is free",
        action: "Unless a framework keeps that as its pool, lower the batch size before an allocation fails.",
        needs: |_| Duration::ZERO,
        check: nearly_full,
    },
    Pattern {
        code: "held_but_idle",
        severity: Severity::Info,
        summary: "held but idle",
        is_heuristic: false,
        applies_when: "A compute process holds it, and it has no load",
        action: "Ask its owner whether it is still needed.",
        needs: |it| it.idle,
        check: held_but_idle,
    },
];

pub(super) struct PatternInput<'a> {
    pub(super) device: &'a Accelerator,
    pub(super) snapshot: &'a Snapshot,
    pub(super) watch: &'a LoadHistory,
    /// When the pattern began to hold, if it does.
    pub(super) since: Timestamp,
    pub(super) lag: Option<&'a String>,
}

impl Pattern {
    pub(super) fn severity_in(&self, view: &PatternInput) -> Severity {
        let explains_lag =
            view.lag.is_some() && ["throttled", "starved_for_input"].contains(&self.code);
        if explains_lag { Severity::Warning } else { self.severity }
    }
}

impl PatternInput<'_> {
    fn number(&self, metric: DeviceMetric) -> Option<f64> {
        self.device.readings.number(metric).ok()
    }

    fn age(&self) -> String {
        human::age(self.since, self.snapshot.time)
    }

    /// The largest of those that compute. A desktop is no job.
    fn worker(&self) -> Option<&Process> {
        let all = self.snapshot.processes_on(self.device.id());
        all.filter(|it| it.text(ProcessMetric::Usage) != Ok("graphics"))
            .max_by_key(|it| it.integer(ProcessMetric::MemoryUsed).ok())
    }
}

fn stuck(it: &PatternInput) -> Option<String> {
    let (load, power, usual) = (it.number(Util)?, it.number(Power)?, it.watch.usual_power);
    // A slowdown explains the low power by itself.
    let is_slowed = it.device.throttle_reasons().is_ok_and(|reasons| reasons.headline().is_some());
    (load >= 95.0 && power < 0.45 * usual && !is_slowed && it.worker().is_some()).then(|| {
        format!(
            "For {} it has been at {load:.0}% but {power:.0} W, where this job drew {usual:.0} W.",
            it.age()
        )
    })
}

fn orphaned_memory(it: &PatternInput) -> Option<String> {
    let (used, device) = (it.number(MemoryUsed)?, it.device);
    let is_unowned = device.processes_complete
        && !device.readings.is_set(MemoryShared)
        // The host keeps its own pages in the memory of a GPU that has a coherent link to the CPU.
        && it.number(CpuLinkCount).is_none_or(|links| links == 0.0)
        && it.snapshot.processes_on(device.id()).next().is_none();
    (is_unowned && used > summary::idle_memory(device) + 0.05 * it.number(MemoryTotal)?).then(
        || {
            format!(
                "{} is in use, and no process has been on it for {}.",
                human::bytes(used),
                it.age()
            )
        },
    )
}

fn throttled(it: &PatternInput) -> Option<String> {
    let reasons = it.device.slowdown_reasons().ok().filter(|_| it.number(Util) >= Some(50.0))?;
    let is_sick = reasons.headline().is_some_and(|headline| headline.0 > Severity::Info);
    let is_cool_but_held = it.device.throttle_reasons() != Ok(reasons);
    let by_setting = is_cool_but_held
        || reasons.intersects([Held::APP_CLOCK_SETTING, Held::SYNC_BOOST].into_iter().collect());
    if is_sick
        || !by_setting
            && !reasons.intersects([Held::SW_POWER_CAP, Held::CURRENT_LIMIT].into_iter().collect())
    {
        return None;
    }
    let lowered = it
        .number(PowerLimit)
        .zip(it.number(PowerLimitDefault))
        .filter(|(limit, usual)| *limit < 0.9 * usual);
    let (_, cost) = clock_cost(it.device)
        .filter(|cost| cost.0 >= if by_setting || lowered.is_some() { 10.0 } else { 40.0 })?;
    let limit = lowered
        .map(|(limit, usual)| format!(" The limit is {limit:.0} W, and its default {usual:.0} W."));
    let by_platform = is_cool_but_held
        .then(|| "slowed by the firmware while cool, as a laptop is on battery".into());
    Some(format!(
        "It runs at {cost}: {}.{}",
        reasons.words().chain(by_platform).collect::<Vec<_>>().join(", "),
        limit.unwrap_or_default()
    ))
}

fn starved(it: &PatternInput) -> Option<String> {
    let (mean, dips) = it.watch.rhythm();
    it.worker().filter(|_| (5.0..60.0).contains(&mean))?;
    let host = |metric| it.snapshot.host.readings.number(metric).unwrap_or(0.0);
    // A checkpoint also waits for disks, but its data flows out of the device.
    let is_saving = it.number(PcieTx) > it.number(PcieRx).map(|received| received.max(1e8));
    let sign = match (host(HostMetric::CpuIowait), host(HostMetric::CpuUtil)) {
        _ if dips >= 3 => "keeps dropping to nothing".into(),
        _ if is_saving => return None,
        _ if it.device.readings.text(Workload) == Ok("io") => {
            "its time goes into taking in data".into()
        }
        (waiting @ 15.0.., _) => format!("the host waits for disks {waiting:.0}% of the time"),
        (_, busy @ 90.0..) => format!("the host's CPUs are {busy:.0}% busy"),
        _ => return None,
    };
    Some(format!("Its utilization averages {mean:.0}%, and {sign}."))
}

fn memory_bound(it: &PatternInput) -> Option<String> {
    let (dram, sm) = (it.number(DramActive)?, it.number(SmActive)?);
    (it.device.readings.text(Workload) == Ok("memory_bound")).then(|| {
        format!("It uses {dram:.0}% of its memory's bandwidth, while its SMs are {sm:.0}% active.")
    })
}

fn nearly_full(it: &PatternInput) -> Option<String> {
    let (free, total) = (it.number(MemoryFree)?, it.number(MemoryTotal)?);
    (free < 0.03 * total && !it.device.readings.is_set(MemoryShared))
        .then(|| format!("{} of {} is free.", human::bytes(free), human::bytes(total)))
}

fn held_but_idle(it: &PatternInput) -> Option<String> {
    let worker = summary::has_no_load(it.device).then(|| it.worker())??;
    Some(format!(
        "It has had no load for at least {}, and {} holds it (PID {}).",
        it.age(),
        Owner::of(worker).name(),
        worker.pid()
    ))
}
