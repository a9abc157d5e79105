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

/// What leads to a run: the context with the leaf's `pc`, and its `sp`; or a failed check's number and the word that
/// it found. The first half is 0 only in an empty slot.
type Key = (u64, u64);

#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct Run {
    key: Key,
    id: u32,
    /// How far above `sp` the leaf's `rbp` is; 0 if the stack does not depend on it.
    bp_offset: u32,
    /// The stack's frames in libraries that can be unloaded.
    first_library: u16,
    libraries: u16,
    /// The run's groups of checks.
    start: u16,
    end: u16,
}

#[derive(Default)]
pub(super) struct KnownStacks {
    /// The runs by key; absent during a rest.
    slots: Option<Box<[Run; SLOTS]>>,
    runs: usize,
    checks: Vec<[Reading; GROUP]>,
    /// For each stack, a frame of each such library, innermost first.
    libraries: Vec<Code>,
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
        let has_its_bp = run.bp_offset == 0 || leaf.bp == leaf.sp + u64::from(run.bp_offset);
        (has_its_bp && (run.libraries == 0 || self.has_its_libraries(run))).then(|| {
            self.credit += 1;
            id
        })
    }

    fn has_its_libraries(&self, run: &Run) -> bool {
        let listed = self
            .libraries
            .get(run.first_library.into()..)
            .unwrap_or_default();
        listed
            .get(..run.libraries.into())
            .is_some_and(modules::are_loaded)
    }

    /// Finds the run whose checks all pass, or else the key that has none. `read` sees the other runs' checks so far.
    #[inline(always)]
    fn descend(
        &self,
        leaf: &Registers,
        context: u64,
        mut read: impl FnMut(Range<usize>),
    ) -> Result<&Run, Key> {
        let mut key = (context.wrapping_add(leaf.pc) | 1 << 63, leaf.sp);
        let slots = self.slots.as_deref().ok_or(key)?;
        loop {
            let run = slot_of(slots, key).map_err(|_| key)?;
            let groups = self
                .checks
                .get(run.start.into()..run.end.into())
                .ok_or(key)?;
            let Some((failed, found)) = first_change(groups) else {
                return Ok(run);
            };
            let checks =
                GROUP * usize::from(run.start)..GROUP * usize::from(run.start) + failed + 1;
            key = (checks.end as u64, found);
            read(checks);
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
        let readings = cache.readings();
        if self.runs == MAX_RUNS
            || self.checks.len() + readings.count().div_ceil(GROUP) > MAX_GROUPS
        {
            return None;
        }
        let bp_offset = u32::try_from(leaf.bp.wrapping_sub(leaf.sp))
            .ok()
            .filter(|&offset| offset != 0);
        let bp_offset = if cache.depends_on_bp() { bp_offset? } else { 0 };
        own_code::aside(|| self.add_run(cache, leaf, context, id, bp_offset))
    }

    fn add_run(
        &mut self,
        cache: &StackCache,
        leaf: &Registers,
        context: u64,
        id: u32,
        bp_offset: u32,
    ) -> Option<()> {
        let readings = cache.readings();
        let (start, mut passed) = (self.checks.len() as u16, Vec::new());
        let key = self
            .descend(leaf, context, |checks| {
                passed.extend(&self.checks.as_flattened()[checks])
            })
            .err()?;
        let mut unread = readings
            .filter(|new| !passed.iter().any(|old: &Reading| old.word == new.word))
            .peekable();
        while unread.peek().is_some() {
            self.checks
                .push(std::array::from_fn(|_| unread.next().unwrap_or_default()));
        }
        let first_library = self.libraries.len();
        for code in cache.libraries() {
            let is_listed = |other: &Code| other.unloadable_module() == code.unloadable_module();
            if !self.libraries[first_library..].iter().any(is_listed) {
                self.libraries.push(code);
            }
        }
        let (first_library, libraries) = (
            u16::try_from(first_library).ok()?,
            (self.libraries.len() - first_library) as u16,
        );
        if self.slots.is_none() {
            // Built on the heap, since this thread's stack may be tiny.
            self.slots = vec![Run::default(); SLOTS].try_into().ok();
        }
        let slots = self.slots.as_deref_mut()?;
        slots[slot_of(slots, key).err()?] = Run {
            key,
            id,
            bp_offset,
            first_library,
            libraries,
            start,
            end: self.checks.len() as u16,
        };
        self.runs += 1;
        Some(())
    }
}

/// The run that has the key, or the empty slot where it belongs.
#[inline(always)]
fn slot_of(slots: &[Run; SLOTS], key: Key) -> Result<&Run, usize> {
    let hash = (key.0 << 20)
        .wrapping_add(key.1)
        .wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mut slot = (hash >> (u64::BITS - SLOT_BITS)) as usize;
    loop {
        match &slots[slot] {
            run if run.key == key => return Ok(run),
            run if run.key.0 == 0 => return Err(slot),
            _ => slot = (slot + 1) % SLOTS,
        }
    }
}

/// The index of the first word that is not as it was, and what it is now.
#[inline(always)]
fn first_change(groups: &[[Reading; GROUP]]) -> Option<(usize, u64)> {
    for (index, group) in groups.iter().enumerate() {
        for (within, reading) in group.iter().enumerate() {
            let now = reading.word.read();
            if now != reading.value {
                return Some((index * GROUP + within, now));
            }
        }
    }
    None
}
