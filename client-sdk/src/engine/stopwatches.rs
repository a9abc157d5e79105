//! When the few blocks that are timed were born. A block that loses its slot to another is simply not timed.

use crate::{arena::Arena, stack::mix};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const SLOTS: usize = 1 << 13;
const CHECK_BITS: u32 = 16;

/// Each slot has a stamp above some bits of the address's hash.
pub(super) struct Stopwatches(&'static [AtomicU64]);

impl Stopwatches {
    pub fn new(arena: &mut Arena) -> Option<Self> {
        arena.take(SLOTS).map(Self)
    }

    fn slot(&self, address: u64) -> (&AtomicU64, u16) {
        let hash = mix(0, address);
        (&self.0[(hash >> CHECK_BITS) as usize % SLOTS], hash as u16)
    }

    pub fn start(&self, address: u64, stamp: u64) {
        let (slot, check) = self.slot(address);
        slot.store(stamp << CHECK_BITS | u64::from(check), Relaxed);
    }

    /// The ticks since the start.
    pub fn read(&self, address: u64, stamp: u64) -> Option<u64> {
        let (slot, check) = self.slot(address);
        let started = Some(slot.load(Relaxed)).filter(|&started| started as u16 == check)?;
        let ticks = (stamp << CHECK_BITS | u64::from(check))
            .wrapping_sub(started)
            .cast_signed()
            >> CHECK_BITS;
        Some(ticks.max(0).cast_unsigned())
    }
}
