//! Turns what a member knows into faults, in the order in which they began.

use super::Member;
use super::gossip_state::Topic;
use super::member_set::MemberSet;
use super::message::{Evidence, Fact, Presence, Record};
use super::time::RingTime;
use crate::roster::Id;
use crate::text::Text;
use crate::{Fault, FaultKind, Status, TransportError, Uid};

type TimedFault = (RingTime, Fault);

impl Member {
    pub(crate) fn status(&self) -> Status {
        let mut alive = self.joined.without(&self.gossip.gone);
        let mut faults = self.lost();
        for record in self.gossip.all() {
            self.describe(record, &mut faults);
            if matches!(record.fact, Fact::Halted(Some(_))) {
                alive.set(record.subject, false);
            }
        }
        faults.extend(self.never_joined().into_iter().chain(self.stuck()));
        if let Some((since, present)) = self.isolated_since.zip(self.rounds.present()) {
            let before = alive.len();
            alive = alive.without(&alive.without(present));
            faults.push(self.isolated(since, &alive, before));
        }
        // A member that never joined was missing before anything else happened.
        faults.sort_by_key(|(onset, it)| {
            (it.is_consequence, it.kind != FaultKind::NeverJoined, *onset)
        });
        let faults = faults.into_iter().map(|(_, fault)| fault).collect();
        Status { members: self.roster.len(), alive: alive.len(), faults }
    }

    fn fault(
        &self,
        kind: FaultKind,
        [culprit, informer]: [Id; 2],
        onset: RingTime,
        detail: &str,
    ) -> TimedFault {
        let fault = Fault {
            kind,
            culprit: self.roster.uid(culprit).clone(),
            informer: self.roster.uid(informer).clone(),
            time: self.clock.wall_time(onset),
            detail: detail.into(),
            is_consequence: false,
            transport: None,
        };
        (onset, fault)
    }

    fn describe(
        &self,
        &Record { subject, onset, ref fact, .. }: &Record,
        faults: &mut Vec<TimedFault>,
    ) {
        match fact {
            Fact::Presence(Presence::Exited { how, is_consequence }) => {
                let (_, fault) = self.fault(FaultKind::Exited, [subject; 2], onset, how.as_str());
                faults.push((onset, Fault { is_consequence: *is_consequence, ..fault }));
            }
            // The fault remains if the halted work is later ended, because it is the cause of that.
            Fact::Halted(Some(why)) if !self.gossip.is_lost(subject) => {
                faults.push(self.fault(FaultKind::Lost, [subject; 2], onset, why.as_str()));
            }
            &Fact::Link { peer, is_down: true } if self.is_first_on_link(subject, peer, onset) => {
                let detail = "the link to it is down, and others still reach it";
                faults.push(self.fault(FaultKind::LinkDown, [peer, subject], onset, detail));
            }
            &Fact::Transport { peer, code, ref endpoints, .. } => {
                faults.push(self.transport_error([peer, subject], onset, code, endpoints));
            }
            Fact::Devices { informer, findings } => {
                let node = Uid::of_prefix(self.roster.uid(subject).node());
                faults.extend(findings.iter().map(|it| {
                    let ids = [subject, *informer];
                    let (_, fault) = self.fault(FaultKind::Device, ids, onset, it.as_str());
                    (onset, Fault { culprit: node.clone(), ..fault })
                }));
            }
            _ => {}
        }
    }

    /// Both ends report a broken link. Only the earlier report is shown.
    fn is_first_on_link(&self, end: Id, other: Id, onset: RingTime) -> bool {
        let reverse = self.gossip.get(Topic::Link(end), other);
        let reverse = reverse.filter(|it| matches!(it.fact, Fact::Link { is_down: true, .. }));
        self.is_live(end)
            && self.is_live(other)
            && reverse.is_none_or(|it| (onset, end) < (it.onset, other))
    }

    fn transport_error(
        &self,
        ids: [Id; 2],
        onset: RingTime,
        code: i64,
        endpoints: &[Option<Text>; 2],
    ) -> TimedFault {
        let [local_endpoint, remote_endpoint] =
            endpoints.each_ref().map(|id| id.as_ref().map(|id| id.as_str().to_owned()));
        let named = [("local", &local_endpoint), ("remote", &remote_endpoint)];
        let named = named
            .iter()
            .filter_map(|(side, id)| Some(format!(", {side} endpoint {}", id.as_ref()?)));
        let detail = format!("status code {code}{}", named.collect::<String>());
        let (_, fault) = self.fault(FaultKind::TransportError, ids, onset, &detail);
        let error =
            TransportError { peer: fault.culprit.clone(), code, local_endpoint, remote_endpoint };
        (onset, Fault { transport: Some(error), ..fault })
    }

    fn lost(&self) -> Vec<TimedFault> {
        let lost = self.gossip.on(Topic::Presence).filter_map(|record| {
            let Fact::Presence(Presence::Lost { informer, evidence }) = record.fact else {
                return None;
            };
            let detail = match evidence {
                Evidence::Refused { witness: Some(witness) } => {
                    format!("its process is gone, as {} confirms", self.roster.uid(witness))
                }
                Evidence::Refused { witness: None } => {
                    "its process is gone, and no member is left to confirm it".into()
                }
                Evidence::Silent { present: ..2 } => {
                    "it is silent, and no member is left to confirm it".into()
                }
                Evidence::Silent { present } => {
                    format!("it is silent, and none of {present} members reaches it")
                }
            };
            let ids = [record.subject, informer];
            Some((record.subject, self.fault(FaultKind::Lost, ids, record.onset, &detail)))
        });
        self.merge_by_layer(lost.collect(), "are lost")
    }

    fn never_joined(&self) -> Vec<TimedFault> {
        if !self.has_join_time_passed || self.joined.len() == self.roster.len() {
            return Vec::new();
        }
        let detail = "nobody has heard from it";
        let absent = self.roster.ids().iter().filter(|id| !self.joined.contains(**id));
        let start = self.clock.stamp_at_start();
        let fault = |id| self.fault(FaultKind::NeverJoined, [id, self.me], start, detail);
        self.merge_by_layer(absent.map(|id| (*id, fault(*id))).collect(), "are missing")
    }

    /// If all members under a prefix have a fault, merges those into one fault. The input must be
    /// sorted by member.
    fn merge_by_layer(&self, faults: Vec<(Id, TimedFault)>, predicate: &str) -> Vec<TimedFault> {
        let mut merged = Vec::new();
        let mut rest = &faults[..];
        while let Some(&(first, _)) = rest.first() {
            let (prefix, size) = self.widest_layer(first, |start, size| {
                start == first
                    && rest.get(size - 1).is_some_and(|it| (it.0 - first) as usize == size - 1)
            });
            let layer;
            (layer, rest) = rest.split_at(size);
            let earliest = layer.iter().map(|(_, dated)| dated).min_by_key(|(onset, _)| *onset);
            merged.extend(earliest.cloned().map(|(onset, mut fault)| {
                if size > 1 {
                    let Fault { culprit, detail, .. } = &fault;
                    fault.detail =
                        format!("all its {size} members {predicate}; {culprit}: {detail}");
                    fault.culprit = prefix;
                }
                (onset, fault)
            }));
        }
        merged
    }

    /// Returns the member's widest prefix that `accepts` allows, and the number of members under
    /// it.
    fn widest_layer(&self, member: Id, accepts: impl Fn(Id, usize) -> bool) -> (Uid, usize) {
        let ring = self.whole_ring();
        let uid = self.roster.uid(member);
        let mut widest = (uid.as_str(), 1);
        for prefix in uid.prefixes().rev().skip(1) {
            let span = ring.span(member as usize, prefix);
            if !accepts(span.start as Id, span.len()) {
                break;
            }
            if span.len() > widest.1 {
                widest = (prefix, span.len());
            }
        }
        (Uid::of_prefix(widest.0), widest.1)
    }

    fn isolated(&self, since: RingTime, reached: &MemberSet, of: usize) -> TimedFault {
        let (culprit, _) = self.widest_layer(self.me, |start, size| {
            (start..).take(size).all(|id| reached.contains(id))
        });
        let detail = format!("it is cut off, in a part with {} of {of} members", reached.len());
        let (_, fault) = self.fault(FaultKind::Isolated, [self.me; 2], since, &detail);
        (since, Fault { culprit, ..fault })
    }

    fn stuck(&self) -> Option<TimedFault> {
        let steps = || self.known_progress().map(|(it, id)| (it.step, id, it.is_stalled));
        let (step, laggard, _) = steps().filter(|it| it.2).min()?;
        let detail = match steps().max()? {
            (lead, leader, _) if lead > step => {
                format!("it stays at step {step}, while {} reached {lead}", self.roster.uid(leader))
            }
            _ => format!("it stays at step {step}, and no member is known to be ahead"),
        };
        let onset = self.gossip.get(Topic::Progress, laggard)?.onset;
        Some(self.fault(FaultKind::Stuck, [laggard; 2], onset, &detail))
    }
}
