//! Recognises a stack that the thread has had before, without unwinding it.
//!
//! Unwinding is slow because each step waits for the one before. But a stack is settled by the leaf's registers and by
//! the words that unwinding it reads, so it is enough to check those words again, and no such load waits for another.
//! The checks form a tree: the stack pointer chooses a run of them, and the word that fails one chooses the next run.
//!
//! The tree is small, to stay in the cache. A thread with too many stacks for it leaves it alone for a while.

use super::{cached::StackCache, memory::Reading};
use crate::{
    own_code,
    platform::linux::{cpu::Registers, modules},
    stack::Code,
};
use std::ops::Range;

const SLOT_BITS: u32 = 10;
const SLOTS: usize = 1 << SLOT_BITS;
const MAX_RUNS: usize = SLOTS / 2;
/// Checks come in groups, to spare the loop's own work.
const GROUP: usize = 4;
const MAX_GROUPS: usize = 2048;
/// A hit earns one credit, and a miss that finds the tree full costs [`MISS_PRICE`].
const MAX_CREDIT: u64 = 1024;
const MISS_PRICE: u64 = 3;
/// The lengths of rests, in allocations. The first rest spares a thread that allocates little the tree's memory.
const RESTS: Range<u32> = 64..1 << 20;

/// A hash of all that leads to a run: the context with the leaf's registers, and then each failed check with the word
/// that it found.
type Key = u64;

#[derive(Clone, Default)]
#[repr(align(32))]
struct Run {
    /// 0 in an empty slot.
    key: Key,
    checks: Box<[[Reading; GROUP]]>,
    id: u32,
    /// How many words above `sp` the leaf's `bp` is; 0 if the stack does not depend on it.
    bp_words: u16,
    /// The number of the stack's list of libraries, from 1; 0 if none of them can be unloaded.
    libraries: u16,
}

#[inline(always)]
fn key_after(before: u64, code: u64, place: u64) -> Key {
    before
        .wrapping_add(code)
        .wrapping_add(place.rotate_left(32))
        .wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

#[derive(Default)]
pub(super) struct KnownStacks {
    /// The runs by key; absent during a rest.
    slots: Option<Box<[Run; SLOTS]>>,
    runs: usize,
    groups: usize,
    /// Each list has a frame of each library that can be unloaded, innermost first.
    libraries: Vec<Vec<Code>>,
    credit: u64,
    /// For how many more allocations the tree is left alone, and for how many it was the last time.
    resting: u32,
    last_rest: u32,
}

impl KnownStacks {
    /// Forgets all stacks, for a thread that takes the tree over.
    pub fn clear(&mut self) {
        self.last_rest = 0;
        self.rest();
    }

    /// The id that this stack was given in this context, which is a hash.
    #[inline(always)]
    pub fn recall(&mut self, leaf: &Registers, context: u64) -> Option<u32> {
        let run = self.descend(leaf, context, |_| {}).ok()?;
        let id = run.id;
        let has_its_bp = run.bp_words == 0 || leaf.bp == leaf.sp + 8 * u64::from(run.bp_words);
        (has_its_bp && (run.libraries == 0 || self.has_its_libraries(run))).then(|| {
            self.credit += 1;
            id
        })
    }

    #[cold]
    fn has_its_libraries(&self, run: &Run) -> bool {
        let listed = self.libraries.get(usize::from(run.libraries) - 1);
        listed.is_some_and(|frames| modules::are_loaded(frames))
    }

    /// Finds the run whose checks all pass, or else the key that has none. `read` sees the other runs' checks so far.
    #[inline(always)]
    fn descend(
        &self,
        leaf: &Registers,
        context: u64,
        mut read: impl FnMut(&Reading),
    ) -> Result<&Run, Key> {
        let mut key = key_after(context, leaf.pc, leaf.sp);
        let slots = self.slots.as_deref().ok_or(key)?;
        'runs: loop {
            let run = slot_of(slots, key).map_err(|_| key)?;
            for group in &run.checks {
                for reading in group {
                    read(reading);
                    let now = reading.word.read();
                    if now != reading.value {
                        key = key_after(key, now, reading.word.address());
                        continue 'runs;
                    }
                }
            }
            return Ok(run);
        }
    }

    /// Takes note of the stack that `cache` has just unwound.
    #[inline(always)]
    pub fn learn(&mut self, cache: &StackCache, leaf: &Registers, context: u64, id: u32) {
        match self.resting.checked_sub(1) {
            Some(left) => self.resting = left,
            None => self.count_miss(cache, leaf, context, id),
        }
    }

    #[inline(never)]
    fn count_miss(&mut self, cache: &StackCache, leaf: &Registers, context: u64, id: u32) {
        if self.credit > 16 * MAX_CREDIT {
            self.last_rest = 0;
        }
        if self.add(cache, leaf, context, id).is_none() {
            self.pay_for_miss();
        }
    }

    /// Takes note of a stack that has been recognised by other means.
    #[inline(always)]
    pub fn pass(&mut self) {
        match self.resting.checked_sub(1) {
            Some(left) => self.resting = left,
            None => self.pay_for_miss(),
        }
    }

    fn pay_for_miss(&mut self) {
        match self.credit.min(MAX_CREDIT).checked_sub(MISS_PRICE) {
            Some(credit) => self.credit = credit,
            None => self.rest(),
        }
    }

    #[cold]
    fn rest(&mut self) {
        let _own = own_code::scope();
        let rest = (self.last_rest * 4).clamp(RESTS.start, RESTS.end);
        *self = Self {
            resting: rest,
            last_rest: rest,
            ..Self::default()
        };
    }

    fn add(&mut self, cache: &StackCache, leaf: &Registers, context: u64, id: u32) -> Option<()> {
        if self.runs == MAX_RUNS
            || self.groups + cache.readings().count().div_ceil(GROUP) > MAX_GROUPS
        {
            return None;
        }
        let bp_words = cache.bp_words(leaf)?;
        own_code::aside(|| self.add_run(cache, leaf, context, id, bp_words))
    }

    fn add_run(
        &mut self,
        cache: &StackCache,
        leaf: &Registers,
        context: u64,
        id: u32,
        bp_words: u16,
    ) -> Option<()> {
        // Each check on the way is of a word that this stack depends on, or only fills its group.
        let mut unread = Vec::new();
        own_code::try_reserve(&mut unread, cache.readings().count())?;
        unread.extend(cache.readings());
        let key = self
            .descend(leaf, context, |old| {
                unread.retain(|new| new.word != old.word)
            })
            .err()?;
        let mut checks: Vec<[Reading; GROUP]> = own_code::try_filled(unread.len().div_ceil(GROUP))?;
        checks.as_flattened_mut()[..unread.len()].copy_from_slice(&unread);
        let libraries = self.list_libraries(cache)?;
        if self.slots.is_none() {
            // Built on the heap, since this thread's stack may be tiny.
            self.slots = own_code::try_filled(SLOTS)?.try_into().ok();
        }
        let slots = self.slots.as_deref_mut()?;
        (self.runs, self.groups) = (self.runs + 1, self.groups + checks.len());
        slots[slot_of(slots, key).err()?] = Run {
            key,
            checks: checks.into(),
            id,
            bp_words,
            libraries,
        };
        Some(())
    }

    fn list_libraries(&mut self, cache: &StackCache) -> Option<u16> {
        let mut list: Vec<Code> = Vec::new();
        for code in cache.libraries() {
            if list
                .iter()
                .all(|listed| listed.unloadable_module() != code.unloadable_module())
            {
                own_code::try_reserve(&mut list, 1)?;
                list.push(code);
            }
        }
        if list.is_empty() {
            return Some(0);
        }
        let room = MAX_RUNS.saturating_sub(self.libraries.len());
        own_code::try_reserve(&mut self.libraries, room)?;
        self.libraries.push(list);
        u16::try_from(self.libraries.len()).ok()
    }
}

/// The run that has the key, or the empty slot where it belongs.
#[inline(always)]
fn slot_of(slots: &[Run; SLOTS], key: Key) -> Result<&Run, usize> {
    let mut slot = (key >> (u64::BITS - SLOT_BITS)) as usize;
    loop {
        match &slots[slot] {
            run if run.key == key => return Ok(run),
            run if run.key == 0 => return Err(slot),
            _ => slot = (slot + 1) % SLOTS,
        }
    }
}
