//! Records the heap's events on a desk.
//!
//! A thread records while it alone has the address: a free before the block is released, an allocation after it is obtained.

use super::{
    Desk, Engine, Spacing,
    block_map::Slot,
    sheet::{Allocation, Kept, add},
};
use crate::{clock, ledger::Recorded, platform};
use std::sync::atomic::Ordering::Relaxed;

/// A block that has just been obtained.
#[derive(Clone, Copy)]
pub(crate) struct NewBlock {
    pub address: u64,
    pub size: u64,
    /// 0 if it is not to be recorded.
    pub site: u32,
    pub is_sample: bool,
    pub spacing: Spacing,
}

/// A block of the commonest sizes, and its place in the map.
pub(crate) struct UsualPlace {
    slot: Slot,
    address: u64,
    size: u8,
}

/// The old block of a realloc that is under way. It is live, but its address may already be another thread's.
pub(crate) struct Parked {
    address: u64,
    kept: Option<(Kept, bool)>,
}

/// Tells a block from the others that have had its address of late, and is not 0.
#[inline(always)]
fn identity(address: u64, kept: Kept) -> u64 {
    address ^ u64::from(kept.place) << 37
}

impl Engine {
    /// Whether the block at `address` may be a recorded one.
    #[inline(always)]
    pub fn may_have(&self, address: u64) -> bool {
        let switch = self.controls.heap();
        switch.has_been_exact() || self.chosen.may_have(address)
    }

    /// Whether a new block is to be a sample. Its bytes count toward the next one in any case.
    #[inline(always)]
    pub fn chooses(&self, size: u64) -> bool {
        super::chosen_blocks::chooses(size, &self.controls.sample_bytes)
    }

    /// The place of a block of the commonest sizes, if it can be had without a search. The hook asks before all else,
    /// so that its other work hides the cache miss.
    #[inline(always)]
    pub fn usual_place(&self, address: u64, size: u64, spacing: Spacing) -> Option<UsualPlace> {
        let slot = self.blocks.usual_slot(address, size, spacing)?;
        slot.prefetch();
        Some(UsualPlace {
            slot,
            address,
            size: size as u8,
        })
    }

    /// Takes any block out of the maps, and tells whether it is a sample.
    #[inline(always)]
    fn forget(&self, address: u64, size: Option<u64>, spacing: Spacing) -> Option<(Kept, bool)> {
        let switch = self.controls.heap();
        if switch.has_been_exact()
            && let Some(kept) = self.blocks.take(address, size, spacing)
        {
            return Some((kept, false));
        }
        switch
            .has_been_sampled()
            .then(|| Some((self.chosen.take(address)?, true)))?
    }

    fn count_of(&self, block: Recorded) -> u64 {
        block.count(self.controls.sample_bytes.load(Relaxed))
    }
}

impl Desk {
    /// One allocation in this many is timed. It is prime, to keep out of step with the program's loops.
    pub(super) const TIMED_EVERY: u32 = 1021;

    /// Whether the next allocation is not one that is timed.
    #[inline(always)]
    pub fn is_as_usual(&self) -> bool {
        self.untimed > 1
    }

    /// Does what [`Self::allocated`] would, in half the instructions.
    #[inline(always)]
    pub fn allocated_as_usual(
        &mut self,
        UsualPlace {
            slot,
            address,
            size,
        }: UsualPlace,
        site: u32,
    ) {
        if site == 0 {
            // Its loss has been counted.
            return self.newest = 0;
        }
        if !self.sheet.enter() {
            return self.sheet.note_missed();
        }
        self.untimed -= 1;
        self.fill_slot(
            slot,
            address,
            Recorded::new(site, size.into(), false),
            false,
        );
        self.sheet.leave();
    }

    /// The stamp to pass to [`Self::allocated`], if it is this allocation's turn to be timed.
    #[inline(always)]
    pub fn begin_timing(&mut self) -> Option<u64> {
        self.untimed -= 1;
        (self.untimed == 0).then(|| {
            self.untimed = Self::TIMED_EVERY;
            clock::stamp()
        })
    }

    #[inline]
    pub fn allocated(&mut self, block: NewBlock, began: Option<u64>) {
        if !self.sheet.enter() {
            return self.sheet.note_missed();
        }
        self.record_birth(block, false);
        if let Some(began) = began {
            self.count_cost(began);
        }
        self.sheet.leave();
    }

    /// The reading of the clock stands for what the block's free will cost.
    #[cold]
    fn count_cost(&self, began: u64) {
        // A call that took longer was preempted.
        let most = clock::ticks_of_a_moment();
        add(
            &self.sheet.level.cost_ticks,
            clock::stamp().saturating_sub(began).min(most) * u64::from(Self::TIMED_EVERY),
        );
    }

    #[inline(always)]
    fn record_birth(&mut self, new: NewBlock, is_realloc: bool) {
        if new.site == 0 || new.is_sample {
            return self.record_ignored_or_sample(new, is_realloc);
        }
        let block = Recorded::new(new.site, new.size, false);
        match self.engine.blocks.slot(new.address, new.size, new.spacing) {
            Some(slot) => self.fill_slot(slot, new.address, block, is_realloc),
            None => self.sheet.note_missed(),
        }
    }

    #[inline(always)]
    fn fill_slot(&mut self, slot: Slot, address: u64, block: Recorded, is_realloc: bool) {
        if !slot.is_empty() {
            self.empty_slot(slot, address);
        }
        let allocation = Allocation {
            block,
            count: 1,
            is_realloc,
        };
        if let Some(kept) = self.count_birth(address, allocation) {
            slot.put(kept);
            self.newest = identity(address, kept);
        }
    }

    #[cold]
    #[inline(never)]
    fn empty_slot(&mut self, slot: Slot, address: u64) {
        if let Some((address, stale)) = slot.take_stale(address) {
            self.record_unseen_free(address, stale);
        }
    }

    #[inline(always)]
    fn count_birth(&mut self, address: u64, allocation: Allocation) -> Option<Kept> {
        let (peak, holder) = (&self.engine.peak, &mut self.holder);
        let kept = self
            .sheet
            .born(self.sheet.level, address, allocation, |bytes| {
                peak.change::<false>(holder, bytes)
            });
        if kept.is_none() {
            self.sheet.note_missed();
        }
        kept
    }

    #[cold]
    fn record_ignored_or_sample(&mut self, new: NewBlock, is_realloc: bool) {
        let (engine, block) = (
            self.engine,
            Recorded::new(new.site, new.size, new.is_sample),
        );
        let count = engine.count_of(block);
        self.newest = 0;
        if new.site == 0 {
            add(
                &self.sheet.level.ignored_bytes,
                new.size.saturating_mul(count),
            );
            return;
        }
        if let Some(stale) = engine.chosen.take(new.address) {
            self.record_unseen_free(new.address, stale);
        }
        if let Some(kept) = self.count_birth(
            new.address,
            Allocation {
                block,
                count,
                is_realloc,
            },
        ) && !engine.chosen.put(new.address, kept)
        {
            self.sheet.note_missed();
            self.record_unseen_free(new.address, kept);
        }
    }

    /// Ends a sample, or a block whose address was handed out again without a word, as an arena may do.
    #[cold]
    fn record_unseen_free(&mut self, address: u64, kept: Kept) {
        self.count_death(address, kept, self.engine.count_of(kept.block), false);
    }

    #[inline(always)]
    fn count_death(&mut self, address: u64, kept: Kept, count: u64, is_temporary: bool) {
        let (peak, holder) = (&self.engine.peak, &mut self.holder);
        self.sheet.died::<true>(
            self.sheet.level,
            address,
            kept,
            count,
            is_temporary,
            |bytes| peak.change::<true>(holder, bytes),
        );
    }

    #[inline(always)]
    fn record_death(&mut self, address: u64, kept: Option<(Kept, bool)>) {
        let newest = std::mem::take(&mut self.newest);
        match kept {
            Some((kept, false)) => {
                self.count_death(address, kept, 1, newest == identity(address, kept))
            }
            Some((kept, true)) => self.record_unseen_free(address, kept),
            None => {}
        }
    }

    /// An unknown block is one from before the run, or one that was ignored.
    #[inline(always)]
    pub fn freeing(&mut self, address: u64, size: Option<u64>, spacing: Spacing) {
        // The allocator is about to touch the block, so its miss can overlap ours.
        platform::prefetch(std::ptr::without_provenance::<u8>(address as usize).wrapping_sub(8));
        match self.engine.blocks.take_usual(address, size, spacing) {
            Some(kept) => self.freeing_kept(address, Some((kept, false))),
            None => self.freeing_uncommon(address, size, spacing),
        }
    }

    #[cold]
    #[inline(never)]
    fn freeing_uncommon(&mut self, address: u64, size: Option<u64>, spacing: Spacing) {
        self.freeing_kept(address, self.engine.forget(address, size, spacing));
    }

    #[inline(always)]
    fn freeing_kept(&mut self, address: u64, kept: Option<(Kept, bool)>) {
        if !self.sheet.enter() {
            return self.sheet.note_missed();
        }
        self.record_death(address, kept);
        self.sheet.leave();
    }

    /// The first half of a realloc. The thread keeps its seat until the second, so that the old block's end is in no
    /// later epoch than another thread's use of its address.
    #[inline(always)]
    pub fn park(&mut self, address: u64, size: Option<u64>, spacing: Spacing) -> Parked {
        let is_seated = self.sheet.enter();
        let kept = self.engine.forget(address, size, spacing);
        if let Some((kept, _)) = kept.filter(|_| is_seated) {
            self.sheet.level.resized.fill(address, kept.block);
        }
        Parked { address, kept }
    }

    /// The second half of a realloc that has succeeded.
    #[inline(always)]
    pub fn commit(&mut self, old: Parked, new: Option<NewBlock>) {
        if !self.sheet.resume() {
            return self.sheet.note_missed();
        }
        self.record_death(old.address, old.kept);
        // Another thread may have freed the new address after a cut that this one has not seen.
        match new {
            Some(new) if self.sheet.enter() => self.record_birth(new, true),
            Some(_) => self.sheet.note_missed(),
            None => {}
        }
        self.sheet.leave();
    }

    /// The realloc has failed, and the old block lives on.
    #[cold]
    pub fn restore(&mut self, Parked { address, kept }: Parked, spacing: Spacing) {
        let is_restored = match kept {
            None => true,
            Some((kept, true)) => self.engine.chosen.put(address, kept),
            Some((kept, false)) => self
                .engine
                .blocks
                .slot(address, kept.block.size(), spacing)
                .map(|slot| slot.put(kept))
                .is_some(),
        };
        if !is_restored {
            self.sheet.note_missed();
        }
        self.sheet.leave();
    }
}
