//! Takes out what /proc says about the processes that it would hide from a reader.

use std::collections::{BTreeMap, BTreeSet};

use xpulse_model::history::{HistoryRange, ProcessSpan};
use xpulse_model::{Event, EventKind, Metric, Missing, Owner, Process, ProcessMetric, Snapshot};

use crate::redact;

#[derive(Clone)]
pub(crate) enum Visibility {
    All,
    /// Only the processes of the user who has one of these names.
    OnlyUser(Vec<String>),
}

/// What stays of a hidden process is its use of the device. Any other field is private.
const DEVICE_USE: &[ProcessMetric] = {
    use ProcessMetric::*;
    &[
        Pid,
        ForeignPid,
        DeviceId,
        PartitionId,
        Usage,
        MemoryUsed,
        SmUtil,
        MemUtil,
        EncUtil,
        DecUtil,
        VideoUtil,
    ]
};

const HIDDEN_OWNER: &str = "a hidden job";

pub(crate) fn snapshot(snapshot: &Snapshot, user: &[String]) -> Snapshot {
    let mut snapshot = snapshot.clone();
    let Ownership { own_pids, hidden_owners } = processes(snapshot.processes.iter_mut(), user);
    snapshot.jobs.retain(|job| job.pids.iter().all(|pid| own_pids.contains(pid)));
    let reasons = snapshot.accelerators.iter_mut().flat_map(|it| &mut it.health.reasons);
    let findings = snapshot.findings.iter_mut().map(|it| &mut it.evidence);
    for evidence in findings.chain(reasons.map(|it| &mut it.evidence)) {
        redact::replace_names(evidence, &hidden_owners, HIDDEN_OWNER);
    }
    snapshot.events.iter_mut().for_each(|it| event(it, &own_pids));
    snapshot
}

pub(crate) fn past(past: &mut HistoryRange, user: &[String]) {
    past.has_hidden_processes = past.holdings.iter().any(|it| !is_own(&it.process, user));
    let mut by_device = BTreeMap::<&str, Vec<&ProcessSpan>>::new();
    past.holdings.iter().for_each(|it| by_device.entry(&it.device_id).or_default().push(it));
    for spell in past.findings.iter_mut().filter(|it| redact::can_name_an_owner(&it.finding)) {
        // The evidence is from the finding's end, so it names a process that held the device then.
        let holdings = spell.finding.device_ids.iter().filter_map(|id| by_device.get(&**id));
        let holders = holdings.flatten().filter(|it| (it.since..=it.until).contains(&spell.until));
        let are_all_own = holders.map(|it| is_own(&it.process, user)).min() == Some(true);
        if !are_all_own || spell.until > past.until {
            spell.finding.evidence =
                "The evidence names a job that is hidden from this user.".into();
        }
    }
    let Ownership { own_pids, .. } =
        processes(past.holdings.iter_mut().map(|it| &mut it.process), user);
    past.events.iter_mut().for_each(|it| event(it, &own_pids));
}

fn is_own(process: &Process, user: &[String]) -> bool {
    process.text(ProcessMetric::User).is_ok_and(|name| user.iter().any(|own| own == name))
}

struct Ownership {
    /// Without those that a hidden process had at another time.
    own_pids: BTreeSet<u64>,
    /// What findings call the hidden processes.
    hidden_owners: BTreeSet<String>,
}

fn processes<'a>(all: impl Iterator<Item = &'a mut Process>, user: &[String]) -> Ownership {
    let (own, hidden): (Vec<_>, Vec<_>) = all.partition(|process| is_own(process, user));
    let mut own_pids: BTreeSet<_> = own.iter().map(|process| process.pid()).collect();
    let mut hidden_owners = BTreeSet::new();
    for process in hidden {
        own_pids.remove(&process.pid());
        let owner = Some(Owner::of(process)).filter(|it| !matches!(it, Owner::Pid(_)));
        hidden_owners.extend(owner.map(Owner::name));
        // An absent field is overwritten too, since its absence says that the process has no job.
        for &metric in ProcessMetric::ALL.iter().filter(|it| !DEVICE_USE.contains(it)) {
            process[metric] = Err(Missing::Denied);
        }
    }
    Ownership { own_pids, hidden_owners }
}

fn event(event: &mut Event, own_pids: &BTreeSet<u64>) {
    let pid = event.attrs.get("pid").and_then(|pid| pid.parse().ok());
    if pid.is_some_and(|pid| own_pids.contains(&pid)) {
        return;
    }
    redact::event(event);
    if [EventKind::ProcessStart, EventKind::ProcessStop].contains(&event.kind) {
        event.attrs.retain(|name, _| name == "pid");
    }
}
