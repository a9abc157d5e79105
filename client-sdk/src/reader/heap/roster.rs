//! One pool's live blocks, by address. Changes come sorted, so the blocks lie in short sorted vectors.

use super::births::Births;
use crate::ledger::Recorded;
use std::collections::BTreeMap;

const LEAF: usize = if cfg!(test) { 4 } else { 64 };

/// A leaf's addresses differ only in so many low bits, which leaves room beside them for nine years of microseconds.
const LOW_BITS: u32 = 16;
const LOW: u64 = (1 << LOW_BITS) - 1;

#[derive(Clone, Copy)]
pub(super) struct Live {
    pub address: u64,
    pub block: Recorded,
    pub born_us: u64,
}

/// A [`Live`] as a leaf has it.
#[derive(Clone, Copy)]
struct Entry {
    born_and_low: u64,
    block: Recorded,
}

impl Entry {
    fn unpack(self, bound: u64) -> Live {
        Live {
            address: bound & !LOW | self.born_and_low & LOW,
            block: self.block,
            born_us: self.born_and_low >> LOW_BITS,
        }
    }
}

#[derive(Default)]
pub(super) struct Roster {
    /// Keyed by the highest address that each may hold.
    leaves: BTreeMap<u64, Vec<Entry>>,
    last_birth_us: Option<u64>,
}

/// Takes what is at most `bound` off the front of an ascending list.
fn split_off<'a>(list: &mut &'a [u64], bound: u64) -> &'a [u64] {
    let own;
    (own, *list) = list.split_at(list.iter().take_while(|&&address| address <= bound).count());
    own
}

impl Roster {
    pub fn from(&self, address: u64) -> impl Iterator<Item = Live> {
        self.leaves
            .range(address..)
            .flat_map(|(&bound, leaf)| leaf.iter().map(move |entry| entry.unpack(bound)))
            .skip_while(move |live| live.address < address)
    }

    /// No block so far was born later, and every further one will be.
    pub fn last_birth_us(&self) -> Option<u64> {
        self.last_birth_us
    }

    /// Takes out the blocks at the `reclaims`, and puts in the `births`; both ascend. `gone` sees each block that is
    /// taken out or replaced, in order.
    pub fn apply(
        &mut self,
        mut reclaims: &[u64],
        births: &Births,
        born_ns: u64,
        mut gone: impl FnMut(Live),
    ) {
        let born_us = (born_ns / 1000).max(self.last_birth_us.map_or(0, |last| last + 1));
        if !births.addresses.is_empty() {
            self.last_birth_us = Some(born_us);
        }
        let (mut addresses, mut blocks) = (&births.addresses[..], &births.blocks[..]);
        let mut merged = Vec::new();
        while let Some(&first) = reclaims.first().into_iter().chain(addresses.first()).min() {
            let (bound, leaf) = match self.leaves.range_mut(first..=first | LOW).next() {
                Some((&bound, leaf)) => (bound, leaf),
                None => (first | LOW, self.leaves.entry(first | LOW).or_default()),
            };
            let (own_reclaims, own_births) = (
                split_off(&mut reclaims, bound),
                split_off(&mut addresses, bound),
            );
            let own_blocks;
            (own_blocks, blocks) = blocks.split_at(own_births.len());
            let born = |at: usize| Entry {
                born_and_low: born_us << LOW_BITS | own_births[at] & LOW,
                block: own_blocks[at],
            };
            let start = leaf
                .iter()
                .take_while(|entry| entry.unpack(bound).address < first)
                .count();
            let (mut end, mut reclaimed, mut arrived) = (start, 0, 0);
            merged.clear();
            while let Some(&entry) = leaf
                .get(end)
                .filter(|_| reclaimed < own_reclaims.len() || arrived < own_births.len())
            {
                let (live, mut is_gone) = (entry.unpack(bound), false);
                while let Some(&address) = own_reclaims
                    .get(reclaimed)
                    .filter(|&&address| address <= live.address)
                {
                    (is_gone, reclaimed) = (address == live.address, reclaimed + 1);
                }
                while let Some(&address) = own_births
                    .get(arrived)
                    .filter(|&&address| address <= live.address)
                {
                    merged.push(born(arrived));
                    (is_gone, arrived) = (is_gone || address == live.address, arrived + 1);
                }
                if is_gone {
                    gone(live)
                } else {
                    merged.push(entry)
                }
                end += 1;
            }
            let later_births = (arrived..own_births.len()).map(born);
            let length = leaf.len() - (end - start) + merged.len() + later_births.len();
            if length < 2 * LEAF {
                merged.extend(later_births);
                leaf.reserve_exact(length.next_multiple_of(4).saturating_sub(leaf.len()));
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
                    .chain(later_births)
                    .chain(old[end..].iter().copied());
                for _ in 1..length / LEAF {
                    let mut piece = Vec::with_capacity(LEAF);
                    piece.extend(all.by_ref().take(LEAF));
                    self.leaves
                        .insert(piece[LEAF - 1].unpack(bound).address, piece);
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
        fn agrees_with_a_map(steps in vec((btree_set(0..200u64, 0..150), btree_set(0..200u64, 0..90)), 1..8), step in prop::sample::select(vec![1, 5000, u64::MAX / 199])) {
            let (mut roster, mut map) = (Roster::default(), BTreeMap::new());
            for (born_us, (freed, born)) in (0..).zip(steps) {
                let (mut gone, mut births) = (Vec::new(), Births::default());
                let reclaims: Vec<_> = freed.iter().map(|at| at * step).collect();
                born.iter().for_each(|at| births.push(at * step, Recorded::default()));
                roster.apply(&reclaims, &births, born_us * 1000, |live| gone.push((live.address, live.born_us)));
                let expected: Vec<_> = freed.union(&born).filter_map(|at| map.remove_entry(&(at * step))).collect();
                map.extend(born.iter().map(|at| (at * step, born_us)));
                prop_assert_eq!(gone, expected);
                prop_assert!(roster.from(step).map(|live| (live.address, live.born_us)).eq(map.range(step..).map(|(&address, &born_us)| (address, born_us))));
            }
        }
    }
}
