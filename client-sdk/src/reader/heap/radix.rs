//! Sorts addresses several times faster than comparing would, since a heap's differ in few bits.

use super::pool::clear_and_shrink;
use crate::ledger::Recorded;

/// Fewer keys than this do not repay the counting.
const FEW: usize = 512;
const MAX_DIGIT_BITS: u32 = 12;

/// The memory that sorting takes, kept because fresh pages would cost more than the sorting does.
#[derive(Default)]
pub(super) struct Sorter {
    keys: Vec<u64>,
    scratch: Vec<u64>,
    blocks: Vec<(u64, Recorded)>,
}

impl Sorter {
    pub fn sort_addresses(&mut self, addresses: &mut [u64]) {
        self.scratch.resize(addresses.len(), 0);
        sort(addresses, &mut self.scratch, 0);
    }

    pub fn sort_blocks(&mut self, blocks: &mut Vec<(u64, Recorded)>) {
        if blocks.is_sorted_by_key(|&(address, _)| address) {
            return;
        }
        let varying = blocks
            .iter()
            .fold(0, |bits, (address, _)| bits | address ^ blocks[0].0);
        let index_bits = usize::BITS - blocks.len().leading_zeros();
        if varying.leading_zeros() + varying.trailing_zeros() < index_bits {
            // Only a pool's own numbering can leave no room for an index beside the address.
            return blocks.sort_unstable_by_key(|&(address, _)| address);
        }
        self.keys
            .extend((0..).zip(&*blocks).map(|(index, (address, _))| {
                (address & varying).unbounded_shl(varying.leading_zeros()) | index
            }));
        self.scratch.resize(blocks.len(), 0);
        sort(&mut self.keys, &mut self.scratch, index_bits);
        self.blocks.extend(
            self.keys
                .iter()
                .map(|&key| blocks[key as usize & ((1 << index_bits) - 1)]),
        );
        std::mem::swap(blocks, &mut self.blocks);
        clear_and_shrink(&mut self.keys);
        clear_and_shrink(&mut self.blocks);
        self.scratch.shrink_to(self.keys.capacity());
    }
}

/// Sorts `keys`, which differ above their lowest `ignored_bits`. `scratch` is at least as long.
fn sort(keys: &mut [u64], scratch: &mut [u64], ignored_bits: u32) {
    if keys.len() < FEW {
        return keys.sort_unstable();
    }
    let varying =
        keys.iter().fold(0, |bits, key| bits | key ^ keys[0]) >> ignored_bits << ignored_bits;
    let (lowest, Some(highest)) = (varying.trailing_zeros(), varying.checked_ilog2()) else {
        return;
    };
    let digit_bits = (highest + 1 - lowest).div_ceil(2);
    if digit_bits > MAX_DIGIT_BITS {
        // Mostly this parts one arena from another.
        let (low, high) = partition(keys, 1 << highest);
        sort(low, scratch, ignored_bits);
        return sort(high, scratch, ignored_bits);
    }
    let scratch = &mut scratch[..keys.len()];
    distribute(keys, scratch, lowest, digit_bits);
    distribute(scratch, keys, lowest + digit_bits, digit_bits);
}

fn partition(keys: &mut [u64], bit: u64) -> (&mut [u64], &mut [u64]) {
    let mut low = 0;
    for at in 0..keys.len() {
        let is_low = keys[at] & bit == 0;
        keys.swap(low, at);
        low += usize::from(is_low);
    }
    keys.split_at_mut(low)
}

/// Copies the keys in the order of one digit, and otherwise in the order that they have.
fn distribute(from: &[u64], to: &mut [u64], shift: u32, bits: u32) {
    let digit = |key: u64| {
        key.unbounded_shr(shift) as usize & ((1 << bits) - 1) & ((1 << MAX_DIGIT_BITS) - 1)
    };
    let mut starts = [0u32; 1 << MAX_DIGIT_BITS];
    for &key in from {
        starts[digit(key)] += 1;
    }
    let mut total = 0;
    for start in &mut starts[..1 << bits] {
        total += std::mem::replace(start, total);
    }
    for &key in from {
        let start = &mut starts[digit(key)];
        to[*start as usize] = key;
        *start += 1;
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    proptest! {
        #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn agrees_with_comparing(keys in vec(any::<u64>(), 0..3000), bits in 1..=64u32, shift in 0..64u32) {
            let mut keys: Vec<u64> = keys.iter().map(|key| (key >> (64 - bits)).rotate_left(shift)).collect();
            let (mut expected, mut scratch) = (keys.clone(), keys.clone());
            expected.sort_unstable();
            let mut blocks: Vec<_> = keys.iter().map(|&key| (key, super::Recorded::new(1, key % 1000, false))).collect();
            super::Sorter::default().sort_blocks(&mut blocks);
            prop_assert!(blocks.iter().map(|&(address, block)| (address, block.size())).eq(expected.iter().map(|&key| (key, key % 1000))));
            super::sort(&mut keys, &mut scratch, 0);
            prop_assert_eq!(keys, expected);
        }
    }
}
