//! What members say to each other. The order of variants and fields is the wire format.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::bits::Bits;
use super::time::{MAX_STAMP, Stamp};
use crate::roster::Id;
use crate::text::Text;

pub(crate) const MAX_TRANSPORT_ERRORS: u8 = 16;
pub(super) const MAX_FINDINGS: usize = 8;
/// So many of the largest records still fit a frame.
pub(super) const MAX_RECORDS: usize = 24;
const MAX_COUNT: u64 = 1 << 56;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Message {
    Beat(Beat),
    News {
        clock: Stamp,
        records: Vec<Record>,
    },
    /// Everybody who is known to have joined.
    Joined(Arc<Bits>),
    /// Everybody who is known to have answered a roll call.
    Roll {
        round: u64,
        age_ms: u32,
        present: Arc<Bits>,
    },
    /// Asks the receiver to try a member itself. With `crashed`, to name it if it is refused too.
    Check {
        member: Id,
        crashed: Option<Stamp>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Beat {
    pub(crate) clock: Stamp,
    pub(crate) records_digest: u64,
    pub(crate) sets_digest: u64,
    pub(crate) needs_link: bool,
    pub(crate) wants_reply: bool,
}

/// The latest word on one topic about one member.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) subject: Id,
    pub(crate) version: u64,
    pub(crate) onset: Stamp,
    pub(crate) fact: Fact,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Fact {
    Presence(Presence),
    /// Why the work that the subject stands for does not run.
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
    /// `present` members answered a roll call that the subject missed.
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
    /// Whether everything in it is in range for a roster of this size.
    pub(super) fn fits(&self, members: usize) -> bool {
        match self {
            Self::Beat(beat) => beat.clock <= MAX_STAMP,
            Self::News { clock, records } => {
                *clock <= MAX_STAMP && records.iter().all(|record| record.fits(members))
            }
            Self::Joined(bits) => bits.fits(members),
            Self::Roll { round, present, .. } => *round <= MAX_COUNT && present.fits(members),
            Self::Check { member, crashed } => {
                (*member as usize) < members && crashed.is_none_or(|onset| onset <= MAX_STAMP)
            }
        }
    }
}

impl Record {
    fn fits(&self, members: usize) -> bool {
        let exists = |id: &Id| (*id as usize) < members;
        let fact_fits = match &self.fact {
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
        fact_fits && exists(&self.subject) && self.version <= MAX_COUNT && self.onset <= MAX_STAMP
    }
}
