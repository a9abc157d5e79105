//! One pool's live blocks, by address. Changes come sorted, so the blocks lie in short sorted vectors.

use crate::ledger::Recorded;
use std::collections::BTreeMap;

const LEAF: usize = if cfg!(test) { 4 } else { 64 };

#[derive(Clone, Copy)]
pub(super) struct Live {
    pub address: u64,
    pub block: Recorded,
    pub born_ns: u64,
}

#[derive(Default)]
pub(super) struct Roster {
    /// Keyed by the highest address that each may hold.
    leaves: BTreeMap<u64, Vec<Live>>,
}

/// Takes what is at most `bound` off the front of an ascending list.
fn split_off<'a, T>(list: &mut &'a [T], bound: u64, address: impl Fn(&T) -> u64) -> &'a [T] {
    let own;
    (own, *list) = list.split_at(
        list.iter()
            .take_while(|item| address(item) <= bound)
            .count(),
    );
    own
}

impl Roster {
    pub fn from(&self, address: u64) -> impl Iterator<Item = &Live> {
        self.leaves
            .range(address..)
            .flat_map(|(_, leaf)| leaf)
            .skip_while(move |live| live.address < address)
    }

    /// Takes out the blocks at the `reclaims`, and puts in the `births`; both ascend. `gone` sees each block that is
    /// taken out or replaced, in order.
    pub fn apply(
        &mut self,
        mut reclaims: &[u64],
        mut births: &[(u64, Recorded)],
        born_ns: u64,
        mut gone: impl FnMut(Live),
    ) {
        let mut merged = Vec::new();
        while let Some(first) = reclaims
            .first()
            .into_iter()
            .chain(births.first().map(|(address, _)| address))
            .min()
            .copied()
        {
            let (bound, leaf) = match self.leaves.range_mut(first..).next() {
                Some((&bound, leaf)) => (bound, leaf),
                None => (u64::MAX, self.leaves.entry(u64::MAX).or_default()),
            };
            let mut own_reclaims = split_off(&mut reclaims, bound, |&address| address);
            let mut own_births = split_off(&mut births, bound, |&(address, _)| address);
            let born = |&(address, block): &(u64, Recorded)| Live {
                address,
                block,
                born_ns,
            };
            let start = leaf.partition_point(|live| live.address < first);
            let mut end = start;
            merged.clear();
            while let Some(&live) = leaf
                .get(end)
                .filter(|_| !own_reclaims.is_empty() || !own_births.is_empty())
            {
                let arrived = split_off(&mut own_births, live.address, |&(address, _)| address);
                let freed = split_off(&mut own_reclaims, live.address, |&address| address);
                merged.extend(arrived.iter().map(born));
                if freed.last() == Some(&live.address)
                    || arrived
                        .last()
                        .is_some_and(|&(address, _)| address == live.address)
                {
                    gone(live);
                } else {
                    merged.push(live);
                }
                end += 1;
            }
            let length = leaf.len() - (end - start) + merged.len() + own_births.len();
            if length < 2 * LEAF {
                merged.extend(own_births.iter().map(born));
                leaf.reserve_exact(length.next_multiple_of(8).saturating_sub(leaf.len()));
                leaf.splice(start..end, merged.iter().copied());
                if length == 0 {
                    self.leaves.remove(&bound);
                } else if leaf.capacity() > 2 * length + 8 {
                    leaf.shrink_to_fit();
                }
            } else {
                let old = std::mem::take(leaf);
                let mut all = old[..start]
                    .iter()
                    .chain(&merged)
                    .copied()
                    .chain(own_births.iter().map(born))
                    .chain(old[end..].iter().copied());
                for _ in 1..length / LEAF {
                    let piece: Vec<_> = all.by_ref().take(LEAF).collect();
                    self.leaves.insert(piece[LEAF - 1].address, piece);
                }
                self.leaves.insert(bound, all.collect());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{collection::btree_set, collection::vec, prelude::*, test_runner::RngSeed};

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn agrees_with_a_map(steps in vec((btree_set(0..200u64, 0..150), btree_set(0..200u64, 0..90)), 1..8), step in prop::sample::select(vec![1, u64::MAX / 199])) {
            let (mut roster, mut map) = (Roster::default(), BTreeMap::new());
            for (born_ns, (freed, born)) in (0..).zip(steps) {
                let mut gone = Vec::new();
                let reclaims: Vec<_> = freed.iter().map(|at| at * step).collect();
                let births: Vec<_> = born.iter().map(|at| (at * step, Recorded::default())).collect();
                roster.apply(&reclaims, &births, born_ns, |live| gone.push((live.address, live.born_ns)));
                let expected: Vec<_> = freed.union(&born).filter_map(|at| map.remove_entry(&(at * step))).collect();
                map.extend(born.iter().map(|at| (at * step, born_ns)));
                prop_assert_eq!(gone, expected);
                prop_assert!(roster.from(step).map(|live| (&live.address, &live.born_ns)).eq(map.range(step..)));
            }
        }
    }
}
