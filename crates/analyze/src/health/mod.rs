//! Each device's health, by the table of rules.

mod checks;
mod past;
mod rules;

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use xpulse_model::catalog::Maker;
use xpulse_model::{
    Accelerator, CollectorStatus, DeviceMetric, Event, EventKind, Health, HealthStatus, Missing,
    Moment, PortMetric, Reason, Severity, Snapshot, Source, State,
};

pub(crate) use self::checks::clock_cost;
use self::checks::{Facts, Verdict};
pub(crate) use self::past::LinkErrors;
use self::past::{Outages, Past};
pub use self::rules::{RULES, Rule};

const LINGER: SignedDuration = SignedDuration::from_secs(10);

/// The latest evidence of a device's reasons by their codes, and when it was seen.
type Standing = BTreeMap<&'static str, (String, Timestamp)>;

#[derive(Default)]
pub(crate) struct Examiner {
    /// By the devices' indices.
    pasts: BTreeMap<u64, Past>,
    standing: BTreeMap<u64, Standing>,
    ports: Outages<String>,
    started: Option<Timestamp>,
    stored: Vec<Event>,
}

impl Examiner {
    pub(crate) fn remember(&mut self, mut events: Vec<Event>) {
        events.retain(|it| {
            [EventKind::Xid, EventKind::GpuReset, EventKind::DeviceError].contains(&it.kind)
        });
        self.stored = events;
        self.pasts.values_mut().for_each(|past| past.recalled_as.clear());
    }

    /// The snapshot must have its events.
    pub(crate) fn examine(&mut self, snapshot: &mut Snapshot, source: Source) {
        let (now, started) = (snapshot.time, *self.started.get_or_insert(snapshot.time));
        for port in &snapshot.host.infiniband {
            if let (Ok(adapter), Ok(number), Ok(state)) = (
                port.text(PortMetric::Device),
                port.integer(PortMetric::Port),
                port.text(PortMetric::State),
            ) {
                self.ports.note(format!("{adapter}:{number}"), state == "active", now);
            }
        }
        let sees_log = snapshot
            .collectors
            .iter()
            .any(|it| it.name == "kmsg" && it.status == CollectorStatus::Ok);
        for device in &mut snapshot.accelerators {
            let past = self.pasts.entry(device.index()).or_default();
            let concerns_it = |event: &&Event| match &event.device_id {
                Some(id) => **id == *device.id(),
                None => {
                    event.kind == EventKind::GpuReset
                        && event
                            .attrs
                            .get("vendor")
                            .is_some_and(|it| device.readings.text(DeviceMetric::Vendor) == Ok(it))
                }
            };
            if past.recalled_as != device.id() {
                past.recalled_as = device.id().into();
                self.stored
                    .iter()
                    .filter(concerns_it)
                    .for_each(|event| past.note_event(event, started, true));
            }
            snapshot
                .events
                .iter()
                .filter(concerns_it)
                .for_each(|event| past.note_event(event, started, false));
            past.note_readings(device, now);
            device.health = judge(
                &Facts { device, past, ports: &self.ports, sees_log, now },
                self.standing.entry(device.index()).or_default(),
            );
            past.previous_util = device.readings.number(DeviceMetric::Util).unwrap_or(0.0);

            let unknown = device.state.absence().unwrap_or(Missing::Unsupported);
            device.readings.set(
                DeviceMetric::HealthScore,
                device.health.score.map(u32::from).ok_or(unknown),
                source,
                Moment::default(),
            );
            device.readings.set(
                DeviceMetric::HealthStatus,
                Ok(device.health.status.name()),
                source,
                Moment::default(),
            );
        }
    }

    /// The latest Xid that was a program's own doing, with its count and what to do.
    pub(crate) fn program_fault(
        &self,
        device: &Accelerator,
        now: Timestamp,
    ) -> Option<(String, &'static str)> {
        let is_recent_bug = |it: &&past::Sighting| {
            [13, 31].contains(&it.code)
                && now.duration_since(it.last) < SignedDuration::from_mins(10)
        };
        self.pasts
            .get(&device.index())?
            .xids
            .iter()
            .find(is_recent_bug)
            .map(|it| (it.describe(now), it.action))
    }
}

/// A reason outlasts its evidence where that comes and goes, or can no longer be read.
fn apply(rule: &Rule, facts: &Facts, standing: &mut Standing) -> Verdict {
    let verdict = (rule.check)(facts);
    if let Ok(Some(evidence)) = &verdict {
        standing.insert(rule.code, (evidence.clone(), facts.now));
    } else if let Some((evidence, seen)) = standing.get(rule.code) {
        let stands = if rule.lingers {
            facts.now.duration_since(*seen) < LINGER
        } else {
            facts.device.state == State::Ok
                && matches!(verdict, Err(Missing::TimedOut | Missing::Error))
        };
        if stands {
            return Ok(Some(evidence.clone()));
        } else if verdict.is_ok() {
            standing.remove(rule.code);
        }
    }
    verdict
}

fn judge(facts: &Facts, standing: &mut Standing) -> Health {
    let (mut health, mut points_left, mut was_checked) = (Health::default(), 100, false);
    let maker = Maker::of(facts.device);
    // Another vendor's rule is not one that lacked data.
    for rule in RULES.iter().filter(|rule| [Maker::Any, maker].contains(&rule.maker)) {
        let verdict = apply(rule, facts, standing);
        was_checked |= verdict.is_ok() && rule.shows_health;
        match verdict {
            Err(_) => health.not_checked.push(rule.code.into()),
            // Of a device that is gone, the one reason tells the cause.
            Ok(Some(evidence)) if !facts.device.state.is_fault() || health.reasons.is_empty() => {
                let action = facts
                    .cause(rule.severity)
                    .filter(|_| rule.follows_xid)
                    .map_or(rule.action, |xid| xid.action);
                let [code, title, action] = [rule.code, rule.title, action].map(Into::into);
                let points = rule.points.min(points_left);
                points_left -= points;
                health.reasons.push(Reason {
                    code,
                    severity: rule.severity,
                    title,
                    points,
                    evidence,
                    action,
                });
            }
            Ok(_) => {}
        }
    }
    health.status = match health.reasons.first().map(|worst| worst.severity) {
        Some(Severity::Critical) => HealthStatus::Critical,
        Some(_) => HealthStatus::Warning,
        None if was_checked => HealthStatus::Ok,
        None => HealthStatus::Unknown,
    };
    Health { score: (health.status != HealthStatus::Unknown).then_some(points_left), ..health }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn critical_rules_come_first_and_each_leaves_a_score_below_fifty() {
        assert!(RULES.is_sorted_by_key(|rule| std::cmp::Reverse(rule.severity)));
        assert!(
            RULES.iter().all(|rule| (rule.severity == Severity::Critical) == (rule.points > 50)
                && rule.title.len() <= 12)
        );
    }
}
