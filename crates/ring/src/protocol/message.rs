//! The messages between members. The order of variants and fields is the wire format.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::member_set::MemberSet;
use super::time::{MAX_RING_TIME, RingTime};
use crate::roster::Id;
use crate::text::Text;

pub(crate) const MAX_TRANSPORT_ERRORS: u8 = 16;
pub(super) const MAX_FINDINGS: usize = 8;
/// This many records of the maximum size fit in one frame.
pub(super) const MAX_RECORDS: usize = 24;
const MAX_COUNT: u64 = 1 << 56;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Message {
    Beat(Beat),
    News {
        clock: RingTime,
        records: Vec<Record>,
    },
    /// The members that are known to have joined.
    Joined(Arc<MemberSet>),
    /// The members that are known to have answered a reachability round.
    ReachabilityRound {
        round: u64,
        age_ms: u32,
        present: Arc<MemberSet>,
    },
    /// Asks the receiver to connect to a member. If `crashed` is set and that connection is refused
    /// too, the receiver reports the member as lost.
    Check {
        member: Id,
        crashed: Option<RingTime>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Beat {
    pub(crate) clock: RingTime,
    pub(crate) records_digest: u64,
    pub(crate) sets_digest: u64,
    pub(crate) needs_link: bool,
    pub(crate) wants_reply: bool,
}

/// The latest fact on one topic about one member.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) subject: Id,
    pub(crate) version: u64,
    pub(crate) onset: RingTime,
    pub(crate) fact: Fact,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Fact {
    Presence(Presence),
    /// Why the subject's work is not running.
    Halted(Option<Text>),
    Link {
        peer: Id,
        is_down: bool,
    },
    Transport {
        slot: u8,
        peer: Id,
        code: i64,
        endpoints: [Option<Text>; 2],
    },
    /// The subject is the first member of the node.
    Devices {
        informer: Id,
        findings: Vec<Text>,
    },
    Progress(Option<Progress>),
    /// Where the subject listens, if not where the roster says.
    Address(Option<Text>),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Presence {
    Alive,
    Lost { informer: Id, evidence: Evidence },
    Left,
    Exited { how: Text, is_consequence: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Evidence {
    Refused {
        witness: Option<Id>,
    },
    /// The subject missed a reachability round that `present` members answered.
    Silent {
        present: u32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub(crate) step: u64,
    pub(crate) is_stalled: bool,
}

impl Message {
    /// Whether all ids and numbers are in range for a roster of this size.
    pub(super) fn is_valid_for(&self, members: usize) -> bool {
        match self {
            Self::Beat(beat) => beat.clock <= MAX_RING_TIME,
            Self::News { clock, records } => {
                *clock <= MAX_RING_TIME && records.iter().all(|record| record.is_valid_for(members))
            }
            Self::Joined(bits) => bits.is_valid_for(members),
            Self::ReachabilityRound { round, present, .. } => {
                *round <= MAX_COUNT && present.is_valid_for(members)
            }
            Self::Check { member, crashed } => {
                (*member as usize) < members && crashed.is_none_or(|onset| onset <= MAX_RING_TIME)
            }
        }
    }
}

impl Record {
    fn is_valid_for(&self, members: usize) -> bool {
        let exists = |id: &Id| (*id as usize) < members;
        let is_fact_valid = match &self.fact {
            Fact::Presence(Presence::Lost { informer, evidence }) => match evidence {
                Evidence::Refused { witness } => exists(informer) && witness.iter().all(exists),
                Evidence::Silent { .. } => exists(informer),
            },
            Fact::Link { peer, .. } => exists(peer),
            Fact::Transport { slot, peer, .. } => *slot < MAX_TRANSPORT_ERRORS && exists(peer),
            Fact::Devices { informer, findings } => {
                exists(informer) && findings.len() <= MAX_FINDINGS
            }
            _ => true,
        };
        is_fact_valid
            && exists(&self.subject)
            && self.version <= MAX_COUNT
            && self.onset <= MAX_RING_TIME
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::encode;

    fn text(text: &str) -> Option<Text> {
        Some(Text::new(text))
    }

    #[test]
    fn the_messages_of_version_1_stay_as_they_are() {
        let beat = Beat {
            clock: 300,
            records_digest: 2,
            sets_digest: 3,
            needs_link: true,
            wants_reply: false,
        };
        let record = Record { subject: 2, version: 3, onset: 4, fact: Fact::Halted(None) };
        let second = Arc::new(MemberSet::only(1, 8));
        assert_eq!(
            (record.digest(), second.digest(7)),
            (0xf875_777c_a1ed_3159, 0xef8e_8d8d_22e2_ac13)
        );
        for (message, bytes) in [
            (Message::Beat(beat), &[0, 0xac, 2, 2, 3, 1, 0][..]),
            (Message::News { clock: 9, records: vec![record] }, &[1, 9, 1, 2, 3, 4, 1, 0]),
            (Message::Joined(second.clone()), &[2, 1, 2]),
            (Message::ReachabilityRound { round: 7, age_ms: 8, present: second }, &[3, 7, 8, 1, 2]),
            (Message::Check { member: 5, crashed: Some(6) }, &[4, 5, 1, 6]),
        ] {
            assert_eq!(encode(&message), bytes, "{message:?}");
        }
    }

    #[test]
    fn the_facts_of_version_1_stay_as_they_are() {
        let lost = |evidence| Fact::Presence(Presence::Lost { informer: 5, evidence });
        let exited = Presence::Exited { how: Text::new("a"), is_consequence: true };
        let transport =
            Fact::Transport { slot: 4, peer: 5, code: -4, endpoints: [text("a"), None] };
        for (fact, bytes) in [
            (Fact::Presence(Presence::Alive), &b"\0\0"[..]),
            (lost(Evidence::Refused { witness: Some(6) }), b"\0\x01\x05\0\x01\x06"),
            (lost(Evidence::Silent { present: 6 }), b"\0\x01\x05\x01\x06"),
            (Fact::Presence(Presence::Left), b"\0\x02"),
            (Fact::Presence(exited), b"\0\x03\x01a\x01"),
            (Fact::Halted(text("a")), b"\x01\x01\x01a"),
            (Fact::Link { peer: 5, is_down: true }, b"\x02\x05\x01"),
            (transport, b"\x03\x04\x05\x07\x01\x01a\0"),
            (Fact::Devices { informer: 5, findings: vec![Text::new("a")] }, b"\x04\x05\x01\x01a"),
            (Fact::Progress(Some(Progress { step: 9, is_stalled: false })), b"\x05\x01\x09\0"),
            (Fact::Address(text("a")), b"\x06\x01\x01a"),
        ] {
            assert_eq!(encode(&fact), bytes, "{fact:?}");
        }
    }
}
