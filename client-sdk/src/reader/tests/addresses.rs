//! An allocator of addresses alone. It packs tightly and takes the first fit, so that threads keep getting each
//! other's addresses.

use crate::engine::Spacing;
use fastrand::Rng;
use std::collections::BTreeMap;

pub struct Addresses {
    pub spacing: Spacing,
    /// What a block takes at least, and what its start is a multiple of.
    least: u64,
    alignment: u64,
    /// The end of each block, by its start.
    taken: BTreeMap<u64, u64>,
}

impl Addresses {
    pub fn new(is_like_glibc: bool) -> Self {
        let (spacing, least, alignment) = match is_like_glibc {
            true => (Spacing::GLIBC, 32, 16),
            false => (Spacing::UNKNOWN, 1, 1),
        };
        Self {
            spacing,
            least,
            alignment,
            taken: BTreeMap::new(),
        }
    }

    pub fn take(&mut self, size: u64) -> u64 {
        // Just below a boundary of every table.
        let (mut start, length) = (
            (1 << 40) - 208,
            size.max(self.least).next_multiple_of(self.alignment),
        );
        for (&next, &end) in &self.taken {
            if start + length <= next {
                break;
            }
            start = end;
        }
        self.taken.insert(start, start + length);
        start
    }

    pub fn release(&mut self, address: u64) {
        self.taken.remove(&address).unwrap();
    }
}

/// A size of any tier, often at its edge.
pub fn any_size(dice: &mut Rng) -> u64 {
    let edge = 1 << [1, 3, 5, 5, 8, 8, 12, 18, 23][dice.usize(..9)];
    match dice.u8(..40) {
        0 => dice.u64(1..20) << 30,
        1..20 => edge - 2 + dice.u64(..4),
        _ => dice.u64(..edge),
    }
}
