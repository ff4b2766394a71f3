//! Chooses the peers to which a member keeps links.

use std::iter::successors;
use std::ops::Range;

use crate::roster::{Id, Roster};

/// How many consecutive silent members the ring may skip before they are declared lost.
const MAX_SILENT: usize = 2;
const MIN_CHORD: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum PeerStatus {
    /// Alive, as far as is known.
    Fine,
    /// Its link is kept until it is declared lost, and a link to the next member is added.
    Silent,
    /// Like `Silent`, but any number may be skipped, because a refusal arrives without delay.
    Refusing,
    /// Lost, or not joined yet. Its direct neighbours keep dialling it, and the ring closes around
    /// it.
    Missing,
    /// It has left the ring.
    Departed,
}

/// A sorted group, seen from one of its members.
pub(super) struct Neighbours<'a> {
    pub(super) roster: &'a Roster,
    pub(super) ids: &'a [Id],
    pub(super) place: usize,
}

impl Neighbours<'_> {
    /// The positions of the members that share `prefix` with the member at `place`.
    pub(super) fn span(&self, place: usize, prefix: &str) -> Range<usize> {
        let is_within = |id: &Id| self.roster.uid(*id).is_within(prefix);
        let start = self.ids[..place].partition_point(|id| !is_within(id));
        start..place + self.ids[place..].partition_point(is_within)
    }

    pub(super) fn node(&self, place: usize) -> Range<usize> {
        self.span(place, self.roster.uid(self.ids[place]).node())
    }

    /// The left and right neighbours in each layer and in the whole ring, and at least one member
    /// on another node.
    pub(super) fn neighbours(&self, status_of: &impl Fn(Id) -> PeerStatus) -> Vec<Id> {
        let mut chosen = Vec::new();
        let mut choose = |places: &mut dyn Iterator<Item = usize>| {
            choose_first(places.map(|place| self.ids[place]), status_of, &mut chosen);
        };
        let size = self.ids.len();
        let mut layer = 0..size;
        for (depth, prefix) in self.roster.uid(self.ids[self.place]).prefixes().enumerate() {
            let own = self.span(self.place, prefix);
            for is_rightward in [false, true] {
                choose(&mut self.counterparts(&layer, &own, depth, is_rightward));
            }
            layer = own;
        }
        choose(&mut (1..size).map(|step| (self.place + step) % size));
        choose(&mut (1..size).map(|step| (self.place + size - step) % size));

        let node = self.node(self.place);
        let is_outside = |id: &Id| !(self.ids[node.start]..=self.ids[node.end - 1]).contains(id);
        if !chosen.iter().any(|id| is_outside(id) && status_of(*id) == PeerStatus::Fine) {
            let outside = size - node.len();
            let first = self.place - node.start;
            let places = (0..outside).map(|step| (node.end + (first + step) % outside) % size);
            choose_first(places.map(|place| self.ids[place]), status_of, &mut chosen);
        }
        chosen
    }

    /// Long-distance links, to the members half the ring away, an eighth of it away, and so on.
    /// They give each member of a contiguous minority a link to the majority. A chord to a lost
    /// member is not replaced, because all chords into a lost pod would then end at the member
    /// after it.
    pub(super) fn chords(&self, status_of: &impl Fn(Id) -> PeerStatus) -> Vec<Id> {
        let size = self.ids.len();
        let lengths = successors(Some(size / 2), |length| Some(length / 4));
        lengths
            .take_while(|length| *length >= MIN_CHORD)
            .flat_map(|length| [self.place + length, self.place + size - length])
            .map(|place| self.ids[place % size])
            .filter(|id| status_of(*id) != PeerStatus::Departed)
            .collect()
    }

    /// For each other branch of a layer in turn, the member at the same position as this member has
    /// in its own branch.
    fn counterparts(
        &self,
        layer: &Range<usize>,
        own: &Range<usize>,
        depth: usize,
        is_rightward: bool,
    ) -> impl Iterator<Item = usize> {
        let ordinal = self.place - own.start;
        let next = move |branch: &Range<usize>| {
            let place = match is_rightward {
                true if branch.end == layer.end => layer.start,
                true => branch.end,
                false if branch.start == layer.start => layer.end - 1,
                false => branch.start - 1,
            };
            let prefix = self.roster.uid(self.ids[place]).prefixes().nth(depth)?;
            (!own.contains(&place)).then(|| self.span(place, prefix))
        };
        let branches = successors(next(own), next);
        branches.filter_map(move |mut branch| branch.nth(ordinal))
    }
}

fn choose_first(
    candidates: impl Iterator<Item = Id>,
    status_of: &impl Fn(Id) -> PeerStatus,
    chosen: &mut Vec<Id>,
) {
    let mut silent = 0;
    for (passed, id) in candidates.enumerate() {
        let status_of = status_of(id);
        match status_of {
            PeerStatus::Departed => continue,
            PeerStatus::Missing if passed > 0 => continue,
            _ => chosen.push(id),
        }
        silent += usize::from(status_of == PeerStatus::Silent);
        if status_of == PeerStatus::Fine || silent > MAX_SILENT {
            break;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;
    use crate::simulation::{cluster, roster_of};

    fn neighbours(roster: &Roster, place: usize, departed: &[Id]) -> BTreeSet<Id> {
        let status_of =
            |id| if departed.contains(&id) { PeerStatus::Departed } else { PeerStatus::Fine };
        Neighbours { roster, ids: roster.ids(), place }.neighbours(&status_of).into_iter().collect()
    }

    #[test]
    fn each_layer_is_a_ring_that_closes_around_the_departed() {
        let roster = cluster(3, 12, 8);
        let names = |departed| -> Vec<_> {
            neighbours(&roster, 5, departed).iter().map(|id| roster.uid(*id).as_str()).collect()
        };
        let others = ["pod0/node11/5", "pod1/node0/5", "pod2/node0/5"];
        assert_eq!(names(&[])[..3], ["pod0/node0/4", "pod0/node0/6", "pod0/node1/5"]);
        assert_eq!(names(&[])[3..], others);
        assert_eq!(names(&[3, 4, 13])[..3], ["pod0/node0/2", "pod0/node0/6", "pod0/node2/5"]);
    }

    #[test]
    fn two_members_have_one_neighbour_and_one_has_none() {
        assert_eq!(neighbours(&cluster(1, 1, 2), 0, &[]), [1].into());
        assert_eq!(neighbours(&cluster(1, 1, 1), 0, &[]), [].into());
    }

    proptest! {
        #![proptest_config(crate::seeded(128))]

        #[test]
        fn in_any_shape_every_member_has_a_neighbour_on_another_node(
            uids in prop::collection::btree_set("(p[01]/)?n[0-3]/[0-5]|x[0-2]", 1..40),
            departed in prop::collection::vec(0..40u32, 0..10),
        ) {
            let roster = roster_of(uids);
            for &me in roster.ids() {
                let is_far = |id: &Id| roster.uid(*id).node() != roster.uid(me).node();
                let chosen = neighbours(&roster, me as usize, &departed);
                let is_possible = roster.ids().iter().any(|id| is_far(id) && !departed.contains(id));
                prop_assert_eq!(chosen.iter().any(is_far), is_possible);
                prop_assert!(!chosen.contains(&me) && chosen.len() <= 9);
            }
        }
    }
}
