//! A bit set of members.

use serde::{Deserialize, Serialize};

use crate::roster::Id;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct MemberSet(Vec<u64>);

impl MemberSet {
    pub(crate) fn empty(members: usize) -> Self {
        Self(vec![0; members.div_ceil(64)])
    }

    pub(crate) fn only(member: Id, members: usize) -> Self {
        let mut bits = Self::empty(members);
        bits.set(member, true);
        bits
    }

    /// Whether a received set is valid for a roster of this size.
    pub(super) fn is_valid_for(&self, members: usize) -> bool {
        let unused = self.0.last().map_or(0, |word| word.leading_zeros() as usize);
        self.0.len() == members.div_ceil(64) && self.0.len() * 64 - unused <= members
    }

    pub(super) fn contains(&self, member: Id) -> bool {
        self.0[member as usize / 64] >> (member % 64) & 1 == 1
    }

    /// Returns whether the set changed.
    pub(super) fn set(&mut self, member: Id, is_in: bool) -> bool {
        let is_change = self.contains(member) != is_in;
        self.0[member as usize / 64] ^= u64::from(is_change) << (member % 64);
        is_change
    }

    /// Returns whether the set has grown.
    pub(super) fn add_all(&mut self, other: &Self) -> bool {
        let mut added = 0;
        for (word, more) in self.0.iter_mut().zip(&other.0) {
            added |= more & !*word;
            *word |= more;
        }
        added != 0
    }

    pub(super) fn without(&self, other: &Self) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(word, less)| word & !less).collect())
    }

    pub(super) fn len(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    /// A hash that is cheap enough for every heartbeat. It need not resist attacks, because it is
    /// only compared with that of an authenticated peer.
    pub(super) fn digest(&self, seed: u64) -> u64 {
        let mix = |hash: u64, word: u64| {
            (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
        };
        self.0.iter().copied().fold(seed, mix)
    }
}
