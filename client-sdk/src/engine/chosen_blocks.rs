//! Chooses the blocks that sampled mode records, and recognises them when they are freed.
//!
//! Sampling points fall on each thread's allocated bytes as a Poisson process, so no pattern of allocations
//! can keep in step with them. A block that is hit is kept with the probability that makes it stand for
//! exactly [`blocks_per_sample`] blocks, which is why the estimates are whole numbers and still unbiased.

use super::sheet::Kept;
use crate::{clock, guest::lock, own_code, stack::mix};
use heapline_proto::blocks_per_sample;
use rustc_hash::FxHashMap;
use std::{
    cell::Cell,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

const FILTER_BITS: u32 = 16;
const SHARDS: usize = 16;
/// A thread goes at most this far before it notices that a new run has another interval.
const MAX_NEAR: u64 = 64 << 10;

const SLOTS: usize = 1 << FILTER_BITS;
const SHARD_SLOTS: usize = SLOTS / SHARDS;

pub(super) struct ChosenBlocks {
    /// A bit for each hash that a chosen block has. It is small enough to stay in the nearest cache, and is all that most
    /// frees read. A word is changed only under its shard's lock.
    filter: [AtomicU64; SLOTS / 64],
    shards: [Mutex<Shard>; SHARDS],
}

#[derive(Default)]
struct Shard {
    blocks: FxHashMap<u64, Kept>,
    /// How many of them have each of the shard's hashes; empty until there is one.
    counts: Vec<u32>,
}

crate::platform::lasting_thread_local! {
    static GAP: Gap = const { Gap { near: Cell::new(0), far: Cell::new(0), interval: Cell::new(0), seed: Cell::new(0) } };
}

/// The bytes before the thread's next sampling point, in two parts.
struct Gap {
    /// The part that the fast path counts down. It is at most [`MAX_NEAR`], and less than the interval, so that no
    /// large block passes for one that is skipped.
    near: Cell<u64>,
    far: Cell<u64>,
    /// The interval that the gap was drawn for.
    interval: Cell<u64>,
    /// The state of the thread's generator; 0 until its first use.
    seed: Cell<u64>,
}

#[inline(always)]
fn slot(address: u64) -> usize {
    (address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - FILTER_BITS)) as usize
}

/// Whether a new block is to be recorded, given the mean distance between sampling points.
#[inline(always)]
pub(super) fn chooses(size: u64, interval: &AtomicU64) -> bool {
    !skips(size) && GAP.with(|gap| gap.reaches_point(size.max(1), interval.load(Relaxed).max(1)))
}

/// Whether a new block is sure not to be chosen. Only then are its bytes counted.
#[inline(always)]
pub(crate) fn skips(size: u64) -> bool {
    // An empty block needs a chance too.
    GAP.with(|gap| {
        gap.near
            .get()
            .checked_sub(size.max(1))
            .map(|near| gap.near.set(near))
            .is_some()
    })
}

impl Gap {
    #[cold]
    fn reaches_point(&self, size: u64, interval: u64) -> bool {
        let stands_for = blocks_per_sample(interval, size);
        if stands_for == 1 {
            return true;
        }
        let draw = || (-self.uniform().ln() * interval as f64) as u64;
        let gap = if self.interval.replace(interval) != interval {
            draw()
        } else {
            self.near.get() + self.far.get()
        };
        let left = gap.checked_sub(size).unwrap_or_else(draw);
        self.near.set(left.min(interval - 1).min(MAX_NEAR));
        self.far.set(left - self.near.get());
        let chance_of_hit = || -(-(size as f64) / interval as f64).exp_m1();
        gap < size && self.uniform() * chance_of_hit() * stands_for as f64 <= 1.0
    }

    /// A random number above 0 and at most 1.
    fn uniform(&self) -> f64 {
        let mut random = fastrand::Rng::with_seed(match self.seed.get() {
            0 => mix(clock::stamp(), std::ptr::from_ref(self).addr() as u64),
            seed => seed,
        });
        let below_one = random.f64();
        self.seed.set(random.get_seed());
        1.0 - below_one
    }
}

impl ChosenBlocks {
    pub fn new() -> Self {
        Self {
            filter: [const { AtomicU64::new(0) }; _],
            shards: Default::default(),
        }
    }

    #[inline(always)]
    pub fn may_have(&self, address: u64) -> bool {
        self.filter[slot(address) / 64].load(Relaxed) >> (slot(address) % 64) & 1 != 0
    }

    /// Forgets a block that is being freed, if it is a chosen one.
    #[inline(always)]
    pub fn take(&self, address: u64) -> Option<Kept> {
        self.may_have(address)
            .then(|| self.change(address, -1, |blocks| blocks.remove(&address)))?
    }

    /// Remembers a block that is not known. False for want of memory.
    pub fn put(&self, address: u64, kept: Kept) -> bool {
        let insert = |blocks: &mut FxHashMap<u64, Kept>| {
            blocks
                .try_reserve(1)
                .ok()
                .map(|()| blocks.insert(address, kept))
        };
        self.change(address, 1, insert).is_some()
    }

    #[cold]
    fn change<T>(
        &self,
        address: u64,
        step: i32,
        change: impl FnOnce(&mut FxHashMap<u64, Kept>) -> Option<T>,
    ) -> Option<T> {
        let (_own, slot) = (own_code::scope(), slot(address));
        let Shard { blocks, counts } = &mut *lock(&self.shards[slot / SHARD_SLOTS]);
        let result = change(blocks)?;
        counts.resize(SHARD_SLOTS, 0);
        let (count, word) = (&mut counts[slot % SHARD_SLOTS], &self.filter[slot / 64]);
        *count = count.saturating_add_signed(step);
        word.store(
            word.load(Relaxed) & !(1 << (slot % 64)) | u64::from(*count != 0) << (slot % 64),
            Relaxed,
        );
        Some(result)
    }

    pub fn release(&self) {
        self.shards
            .iter()
            .for_each(|shard| *lock(shard) = Shard::default());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_size_is_chosen_as_often_as_its_weight_says() {
        const ROUNDS: u64 = 100_000;
        // They add up to twice the interval, which would defeat a fixed stride.
        const SIZES: [u64; 7] = [0, 1, 24, 175, 700, 1023, 124];
        let interval = AtomicU64::new(1024);
        GAP.with(|gap| gap.seed.set(7));
        let mut chosen = [0; SIZES.len()];
        for _ in 0..ROUNDS {
            for (size, chosen) in SIZES.into_iter().zip(&mut chosen) {
                *chosen += u64::from(chooses(size, &interval));
            }
            assert!(chooses(1024, &interval));
        }
        for (size, chosen) in SIZES.into_iter().zip(chosen) {
            let weight = blocks_per_sample(1024, size);
            let deviation = ((ROUNDS * (weight - 1)) as f64).sqrt();
            assert!(
                ((chosen * weight).abs_diff(ROUNDS) as f64) < 4.0 * deviation,
                "{size}: {chosen} x {weight}"
            );
        }
    }
}
