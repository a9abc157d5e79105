//! Chooses the blocks that sampled mode records, and recognises them when they are freed.
//!
//! Sampling points fall on each thread's allocated bytes as a Poisson process, so no pattern of allocations
//! can keep in step with them. A block that is hit is kept with the probability that makes it stand for
//! exactly [`blocks_per_sample`] blocks, which is why the estimates are whole numbers and still unbiased.

use super::heap;
use crate::{clock, guest::lock, own_code, platform::Origin, stack::mix};
use heapline_proto::blocks_per_sample;
use rustc_hash::{FxBuildHasher, FxHashSet};
use std::{
    cell::Cell,
    sync::{
        Mutex,
        atomic::{AtomicU8, AtomicU64, Ordering::Relaxed},
    },
};

const FILTER_BITS: u32 = 16;
const SLOTS_A_BIT: usize = 4;
const SLOTS_A_WORD: usize = 64 * SLOTS_A_BIT;
const SHARDS: usize = 16;
/// A thread goes at most this far before it notices that a new run has another interval.
const MAX_NEAR: u64 = 64 << 10;

/// The mean distance between sampling points.
static INTERVAL: AtomicU64 = AtomicU64::new(1);
/// Whether any of a few adjacent counts of [`FILTER`] is not 0. It is small enough to stay in the nearest cache, and is
/// all that most frees read.
static SUMMARY: [AtomicU64; FILTER.len() / SLOTS_A_WORD] = [const { AtomicU64::new(0) }; _];
/// How many sampled blocks have each hash. A count and its summary are changed only under their shard's lock, and a
/// count stays at its maximum once it gets there.
static FILTER: [AtomicU8; 1 << FILTER_BITS] = [const { AtomicU8::new(0) }; 1 << FILTER_BITS];
static CHOSEN: [Mutex<FxHashSet<u64>>; SHARDS] =
    [const { Mutex::new(FxHashSet::with_hasher(FxBuildHasher)) }; SHARDS];

thread_local! {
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

/// Forgets the blocks of an earlier run.
pub(super) fn restart(interval: u64) {
    INTERVAL.store(interval, Relaxed);
    for shard in &CHOSEN {
        let mut blocks = lock(shard);
        for address in blocks.drain() {
            set_count(slot(address), 0);
        }
    }
}

#[inline(always)]
fn slot(address: u64) -> usize {
    (address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - FILTER_BITS)) as usize
}

#[inline(always)]
fn summary_of(slot: usize) -> (&'static AtomicU64, u64) {
    (
        &SUMMARY[slot / SLOTS_A_WORD],
        1 << (slot / SLOTS_A_BIT % 64),
    )
}

fn set_count(slot: usize, count: u8) {
    FILTER[slot].store(count, Relaxed);
    let (word, bit) = summary_of(slot);
    let is_used = FILTER[slot - slot % SLOTS_A_BIT..][..SLOTS_A_BIT]
        .iter()
        .any(|count| count.load(Relaxed) != 0);
    word.store(
        word.load(Relaxed) & !bit | if is_used { bit } else { 0 },
        Relaxed,
    );
}

/// Whether a new block is to be recorded, in which case it must be [remembered](remember).
#[inline(always)]
pub(super) fn chooses(size: u64) -> bool {
    !skips(size) && GAP.with(|gap| gap.reaches_point(size.max(1)))
}

/// Whether a new block is sure not to be chosen. Only then are its bytes counted.
#[inline(always)]
pub(super) fn skips(size: u64) -> bool {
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
    fn reaches_point(&self, size: u64) -> bool {
        let interval = INTERVAL.load(Relaxed);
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

#[cold]
pub(super) fn allocated(address: u64, size: u64, origin: Origin) {
    remember(address);
    heap::record_allocation(address, size, origin);
}

pub(super) fn remember(address: u64) {
    change_blocks(address, 1, |blocks| blocks.insert(address));
}

#[inline(always)]
pub(super) fn may_have(address: u64) -> bool {
    let (word, bit) = summary_of(slot(address));
    word.load(Relaxed) & bit != 0
}

/// Forgets a block that is being freed, and returns whether it was a chosen one.
#[inline(always)]
pub(super) fn forget(address: u64) -> bool {
    may_have(address)
        && FILTER[slot(address)].load(Relaxed) != 0
        && change_blocks(address, -1, |blocks| blocks.remove(&address))
}

#[cold]
fn change_blocks(address: u64, step: i8, change: impl FnOnce(&mut FxHashSet<u64>) -> bool) -> bool {
    let _own = own_code::scope();
    let mut blocks = lock(&CHOSEN[slot(address) / SLOTS_A_WORD % SHARDS]);
    let (has_changed, count) = (change(&mut blocks), FILTER[slot(address)].load(Relaxed));
    if has_changed && count != u8::MAX {
        set_count(slot(address), count.saturating_add_signed(step));
    }
    has_changed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_size_is_chosen_as_often_as_its_weight_says() {
        const ROUNDS: u64 = 100_000;
        // They add up to twice the interval, which would defeat a fixed stride.
        const SIZES: [u64; 7] = [0, 1, 24, 175, 700, 1023, 124];
        restart(1024);
        GAP.with(|gap| gap.seed.set(7));
        let mut chosen = [0; SIZES.len()];
        for _ in 0..ROUNDS {
            for (size, chosen) in SIZES.into_iter().zip(&mut chosen) {
                *chosen += u64::from(chooses(size));
            }
            assert!(chooses(1024));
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
