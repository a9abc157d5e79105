//! The heap's records: what one thread did to one pool in one epoch.
//!
//! Only the thread writes to a row or a level, with plain loads and stores. It may die between any two, so the reader
//! takes the live heap from the blocks alone, each of which comes or goes with one store.

use heapline_proto::{size_bucket, spread};
use std::sync::atomic::{
    AtomicU32, AtomicU64,
    Ordering::{Acquire, Relaxed, Release},
};

pub(crate) const SITE_BITS: u32 = 21;

/// The figures of one site's blocks in one bucket of sizes.
#[derive(Default)]
#[repr(C, align(64))]
pub(crate) struct Row {
    /// See [`Row::key`]. It is written last, and is 0 where a sheet ends.
    pub key: AtomicU32,
    /// The number of the pool's latest peak when the row last changed.
    pub peak: AtomicU32,
    pub allocations: AtomicU64,
    pub allocated_bytes: AtomicU64,
    pub freed_bytes: AtomicU64,
    /// Allocated less freed, before that peak. So a new peak costs nothing here, however many rows there are.
    pub before_peak: AtomicU64,
    pub temporaries: AtomicU32,
    pub reallocs: AtomicU32,
    /// Sizes, less their lowest [`Row::coarseness`] bits.
    pub smallest: AtomicU32,
    pub largest: AtomicU32,
    /// The [`lifetime_code`] of the last block that was timed, and was born and freed in the epoch; else 0.
    pub lifetime: AtomicU32,
    /// When an allocation first brought the pool back to that peak, in [`Row::REACH_TICKS`]; 0 if none did.
    pub reach: AtomicU32,
}

impl Row {
    pub const REACH_TICKS: u64 = 16;
    /// Up to this size, a bucket's number is the power of two that bounds it.
    const PLAIN_BYTES: u64 = 8 << 20;

    /// The key of the row that has such a block, and its size as the row's extremes have it.
    #[inline(always)]
    pub fn key(site: u32, size: u64) -> (u32, u32) {
        #[cold]
        fn large(size: u64) -> (u32, u32) {
            let bucket = spread::number_of(size_bucket(size)) as u32;
            (bucket, (size >> Row::coarseness(bucket)) as u32)
        }
        const fn plain(size: u64) -> u32 {
            (size.saturating_sub(1) << 1 | 1).ilog2()
        }
        /// Some processors are slow to find a highest bit.
        static SMALL: [u8; 256] = {
            let (mut buckets, mut size) = ([0; 256], 0);
            while size < buckets.len() {
                buckets[size] = plain(size as u64) as u8;
                size += 1;
            }
            buckets
        };
        let (bucket, size) = match size {
            ..256 => (SMALL[size as usize].into(), size as u32),
            256..=Self::PLAIN_BYTES => (plain(size), size as u32),
            _ => large(size),
        };
        (site << 8 | bucket, size)
    }

    /// Whether the row has been made and nothing has been counted in it, or all has been moved to another.
    #[inline]
    pub fn is_blank(&self) -> bool {
        self.allocations.load(Relaxed)
            | self.freed_bytes.load(Relaxed)
            | u64::from(self.temporaries.load(Relaxed))
            == 0
    }

    /// The site and the bucket's number.
    pub fn split_key(key: u32) -> (u32, u32) {
        (key >> 8, key & 0xff)
    }

    pub fn coarseness(bucket: u32) -> u32 {
        spread::bound_of(bucket.into()).ilog2().saturating_sub(31)
    }
}

/// The thread's part in a pool's total.
#[repr(C, align(64))]
pub(crate) struct Level {
    /// [`Level::MARK`], where a row has its key.
    pub mark: AtomicU32,
    pub pool: AtomicU32,
    pub allocations: AtomicU64,
    pub allocated_bytes: AtomicU64,
    /// The change in live bytes, and its extremes, all signed.
    pub net: AtomicU64,
    pub high: AtomicU64,
    pub low: AtomicU64,
    pub seat: AtomicU32,
    /// The last allocation that took the pool above its latest peak: that peak's number, by how much, who and when.
    pub risen_from: AtomicU32,
    pub risen_by: AtomicU64,
    pub rise_site: AtomicU64,
    pub rise_stamp: AtomicU64,
    /// What the program allocated while it had us ignore it.
    pub ignored_bytes: AtomicU64,
    /// What recording has cost the thread, judging by the allocations that were timed.
    pub cost_ticks: AtomicU64,
    /// Time data for which there was no room.
    pub dropped_events: AtomicU64,
    /// The old block of the thread's last realloc. If that never ended, another block may have its address too.
    pub resized: BlockRecord,
    /// Blocks that have been freed, and have yet to be taken out of the births or put among the reclaims. Their
    /// records are on their way to the cache.
    pub freed: [BlockRecord; Level::FREED],
    /// The places of those records. Each is written while its block above is vacant.
    pub freed_places: [AtomicU32; Level::FREED],
}

impl Level {
    pub const MARK: u32 = u32::MAX;
    pub const FREED: usize = 4;
}

/// All that the reader is told of a block but its address, in one word that is never 0.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Recorded(u64);

impl From<u64> for Recorded {
    #[inline]
    fn from(word: u64) -> Self {
        Self(word)
    }
}

impl From<Recorded> for u64 {
    #[inline]
    fn from(block: Recorded) -> Self {
        block.0
    }
}

impl Recorded {
    const SAMPLE: u64 = 1 << SITE_BITS;
    const COARSE: u64 = 2 << SITE_BITS;
    const SIZE_SHIFT: u32 = SITE_BITS + 2;
    /// From here on, which is 2 TiB, sizes are kept in units of 128 bytes, up to 256 TiB.
    const EXACT_BYTES: u64 = 1 << (u64::BITS - Self::SIZE_SHIFT);

    /// A sample stands for other blocks too.
    #[inline]
    pub fn new(site: u32, size: u64, is_sample: bool) -> Self {
        let size = match size {
            ..Self::EXACT_BYTES => size << Self::SIZE_SHIFT,
            _ => (size >> 7).min(Self::EXACT_BYTES - 1) << Self::SIZE_SHIFT | Self::COARSE,
        };
        Self(size | if is_sample { Self::SAMPLE } else { 0 }).at_site(site)
    }

    #[inline]
    pub fn at_site(self, site: u32) -> Self {
        Self(self.0 & !(Self::SAMPLE - 1) | u64::from(site) & (Self::SAMPLE - 1))
    }

    #[inline]
    pub fn site(self) -> u32 {
        (self.0 & (Self::SAMPLE - 1)) as u32
    }

    #[inline]
    pub fn size(self) -> u64 {
        self.0 >> Self::SIZE_SHIFT << if self.0 & Self::COARSE != 0 { 7 } else { 0 }
    }

    /// How many blocks this one stands for.
    #[inline]
    pub fn count(self, sample_bytes: u64) -> u64 {
        if self.0 & Self::SAMPLE == 0 {
            1
        } else {
            heapline_proto::blocks_per_sample(sample_bytes, self.size())
        }
    }
}

/// Among the births, a block of this epoch that is still live. Among the reclaims, an older one that was freed.
#[repr(C)]
pub(crate) struct BlockRecord {
    address: AtomicU64,
    /// 0 while the record is vacant.
    block: AtomicU64,
}

impl BlockRecord {
    #[inline]
    pub fn fill(&self, address: u64, block: Recorded) {
        self.address.store(address, Relaxed);
        self.block.store(block.0, Release);
    }

    #[inline]
    pub fn vacate(&self) {
        self.block.store(0, Release);
    }

    /// `block` is a real one.
    #[inline]
    pub fn has(&self, address: u64, block: Recorded) -> bool {
        self.block.load(Acquire) == block.0 && self.address.load(Relaxed) == address
    }

    #[inline]
    pub fn is_vacant(&self) -> bool {
        self.block.load(Relaxed) == 0
    }

    #[inline]
    pub fn get(&self) -> Option<(u64, Recorded)> {
        let block = self.block.load(Acquire);
        (block != 0).then(|| (self.address.load(Relaxed), Recorded(block)))
    }
}

/// A length of time in a byte that is never 0, to a quarter of a doubling.
pub(crate) fn lifetime_code(ticks: u64) -> u8 {
    let ticks = ticks.clamp(4, 1 << 62);
    let power = ticks.ilog2();
    (power << 2) as u8 | (ticks >> (power - 2)) as u8 & 3
}

pub(crate) fn lifetime_ticks(code: u8) -> u64 {
    (u64::from(code & 3) * 2 + 9).unbounded_shl(u32::from(code >> 2).min(60)) >> 3
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_keeps_its_site_and_size() {
        for size in [0, 1, 4 << 30, (2 << 40) - 1, 2 << 40, 100 << 40] {
            let block = Recorded::new(0x1f_ffff, size, false).at_site(7);
            assert_eq!(
                (block.site(), block.size(), block.count(1 << 20)),
                (7, size, 1)
            );
        }
    }

    #[test]
    fn a_rows_bucket_is_that_of_the_schema() {
        for size in
            (0..40).flat_map(|power| [(1 << power) - 1, 1 << power, (1 << power) + 1, 10 << power])
        {
            let (key, kept) = Row::key(5, size);
            let (site, bucket) = Row::split_key(key);
            assert_eq!(
                (site, spread::bound_of(bucket.into())),
                (5, size_bucket(size))
            );
            assert_eq!(u64::from(kept), size >> Row::coarseness(bucket));
        }
    }

    #[test]
    fn a_lifetime_is_kept_to_an_eighth() {
        for ticks in (3..55).flat_map(|power| [1u64 << power, 3 << power, (7 << power) - 1]) {
            assert!(
                lifetime_ticks(lifetime_code(ticks)).abs_diff(ticks) <= ticks / 8,
                "{ticks}"
            );
        }
    }
}
