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
            let own_reclaims = split_off(&mut reclaims, bound, |&address| address);
            let own_births = split_off(&mut births, bound, |&(address, _)| address);
            let born = |&(address, block): &(u64, Recorded)| Live {
                address,
                block,
                born_ns,
            };
            let start = leaf.iter().take_while(|live| live.address < first).count();
            let (mut end, mut reclaimed, mut arrived) = (start, 0, 0);
            merged.clear();
            while let Some(&live) = leaf
                .get(end)
                .filter(|_| reclaimed < own_reclaims.len() || arrived < own_births.len())
            {
                let mut is_gone = false;
                while let Some(&address) = own_reclaims
                    .get(reclaimed)
                    .filter(|&&address| address <= live.address)
                {
                    (is_gone, reclaimed) = (address == live.address, reclaimed + 1);
                }
                while let Some(birth) = own_births
                    .get(arrived)
                    .filter(|birth| birth.0 <= live.address)
                {
                    merged.push(born(birth));
                    (is_gone, arrived) = (is_gone || birth.0 == live.address, arrived + 1);
                }
                if is_gone {
                    gone(live)
                } else {
                    merged.push(live)
                }
                end += 1;
            }
            let own_births = &own_births[arrived..];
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
                    let mut piece = Vec::with_capacity(LEAF);
                    piece.extend(all.by_ref().take(LEAF));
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
