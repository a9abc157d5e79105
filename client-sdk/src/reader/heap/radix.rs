//! Sorts addresses several times faster than comparing would, since a heap's differ in few bits.

/// Fewer keys than this do not repay the counting.
const FEW: usize = 512;
const MAX_DIGIT_BITS: u32 = 12;

/// The caller keeps `scratch`, because fresh pages would cost more than the sorting does.
pub(super) fn sort_alone(addresses: &mut [u64], scratch: &mut Vec<u64>) {
    scratch.resize(addresses.len().max(scratch.len()), 0);
    sort(addresses, scratch, 0);
}

/// Sorts the addresses, and moves their values with them.
pub(super) fn sort_with<T: Copy + From<u64> + Into<u64>>(
    addresses: &mut Vec<u64>,
    values: &mut Vec<T>,
    scratch: &mut Vec<u64>,
) {
    if addresses.is_sorted() {
        return;
    }
    let varying = addresses
        .iter()
        .fold(0, |bits, address| bits | address ^ addresses[0]);
    let (shift, fixed) = (varying.leading_zeros(), addresses[0] & !varying);
    let index_bits = usize::BITS - addresses.len().leading_zeros();
    if shift + varying.trailing_zeros() < index_bits {
        // Only a pool's own numbering can leave no room for an index beside the address.
        let mut pairs: Vec<_> = addresses.drain(..).zip(values.drain(..)).collect();
        pairs.sort_unstable_by_key(|&(address, _)| address);
        return (*addresses, *values) = pairs.into_iter().unzip();
    }
    for (index, key) in (0..).zip(&mut *addresses) {
        *key = (*key & varying) << shift | index;
    }
    scratch.resize(addresses.len().max(scratch.len()), 0);
    sort(addresses, scratch, index_bits);
    for (key, sorted) in addresses.iter_mut().zip(&mut *scratch) {
        let index = *key & ((1 << index_bits) - 1);
        (*key, *sorted) = (
            (*key - index) >> shift | fixed,
            values[index as usize].into(),
        );
    }
    for (value, &sorted) in values.iter_mut().zip(&*scratch) {
        *value = sorted.into();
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
            let (mut addresses, mut values): (Vec<u64>, Vec<u64>) = keys.iter().map(|&key| (key, key % 1000)).unzip();
            super::sort_with(&mut addresses, &mut values, &mut Vec::new());
            prop_assert!(addresses.into_iter().zip(values).eq(expected.iter().map(|&key| (key, key % 1000))));
            super::sort(&mut keys, &mut scratch, 0);
            prop_assert_eq!(keys, expected);
        }
    }
}
