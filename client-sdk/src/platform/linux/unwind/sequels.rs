//! Recognises a stack by the one before it, for a thread that has too many for [`super::known`].
//!
//! Programs repeat themselves: the same stack follows the same stack. So each such step is noted with only the words
//! that it changed, and with the step that came next, which is fetched while the program is still at work. The words
//! that did not change are checked in a copy of the last stack, which stays in the nearest cache.

use super::{
    cached::StackCache,
    memory::{Anchor, ShortReading},
};
use crate::{
    own_code,
    platform::linux::{cpu::Registers, modules, prefetch},
    stack::{Code, MAX_DEPTH, mix},
};
use std::{
    ops::Range,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

/// Readings come in fours, to spare the loops' own work. The last four is filled up with repeats.
type Four = [ShortReading; 4];

/// What all threads together may take.
const BUDGET_BYTES: usize = 12 << 20;
static TAKEN_BYTES: AtomicUsize = AtomicUsize::new(0);
/// A return address and a saved `bp` for each frame.
const MAX_FOURS: usize = 2 * MAX_DEPTH / 4;
const FIRST_STEPS: usize = 512;
/// Steps from one stack that look alike at first are told apart by the word that differs, so many times at most.
const MAX_TRIES: usize = 8;
/// A hit earns one credit, and a miss that finds no room costs [`MISS_PRICE`].
const MAX_CREDIT: u64 = 16_384;
const MISS_PRICE: u64 = 2;
/// The lengths of rests, in allocations. The first spares a thread that allocates little the memory.
const RESTS: Range<u32> = 4096..1 << 24;

#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct Step {
    /// A hash of the stack before, the context and the leaf's registers.
    key: u64,
    id: u32,
    /// With the id, a hash of all the stack's readings.
    shape: u32,
    /// The step that came next, the last time.
    next: u32,
    /// The stack has this many fours of the one before, and then its own.
    first_four: u32,
    kept: u8,
    fours: u8,
    /// How many words above `sp` the leaf's `bp` is; 0 if the stack does not depend on it.
    bp_words: u16,
    /// The stack's frames in libraries that can be unloaded.
    first_library: u16,
    libraries: u8,
}

#[derive(Default)]
pub(super) struct Sequels {
    /// Step 0 is none. This is empty during a rest.
    steps: Vec<Step>,
    fours: Vec<Four>,
    /// The high half of a hash above a step's number. The length is a power of two.
    slots: Vec<u64>,
    /// A frame of each such library, for each set of them, innermost first.
    libraries: Vec<Code>,
    /// The last stack, outermost first, and room for the one that is being learnt.
    last: Vec<Four>,
    learning: Vec<ShortReading>,
    last_fours: usize,
    last_step: u32,
    /// Names the last stack.
    state: u64,
    anchor: Anchor,
    /// After a miss: its key, and the hash under which it was looked for in vain.
    missed: Option<(u64, Option<u64>)>,
    taken_bytes: usize,
    credit: u64,
    resting: u32,
    last_rest: u32,
}

#[inline(never)]
fn has_its_libraries(step: &Step, lists: &[Code]) -> bool {
    modules::are_loaded(&lists[step.first_library.into()..][..step.libraries.into()])
}

impl Drop for Sequels {
    fn drop(&mut self) {
        TAKEN_BYTES.fetch_sub(self.taken_bytes, Relaxed);
    }
}

impl Sequels {
    /// Forgets all stacks, for a thread that takes over.
    pub fn clear(&mut self, anchor: Anchor) {
        (self.anchor, self.last_rest) = (anchor, 0);
        self.rest();
    }

    #[cold]
    fn rest(&mut self) {
        let _own = own_code::scope();
        let (anchor, rest) = (
            self.anchor,
            self.last_rest
                .saturating_mul(16)
                .clamp(RESTS.start, RESTS.end),
        );
        *self = Self::default();
        (self.anchor, self.resting, self.last_rest) = (anchor, rest, rest);
    }

    /// The id that this stack was given in this context, which is a hash.
    #[inline(always)]
    pub fn recall(&mut self, leaf: &Registers, context: u64) -> Option<u32> {
        let guess = self.steps.get(self.last_step as usize)?.next;
        let key = mix(
            self.state.wrapping_add(context).wrapping_add(leaf.pc),
            leaf.sp,
        ) | 1;
        self.take(guess, key, leaf)
            .or_else(|| self.search(key, leaf))
    }

    /// Takes the step and returns its id, if it leads to the present stack.
    #[inline(always)]
    fn take(&mut self, number: u32, key: u64, leaf: &Registers) -> Option<u32> {
        let step = self
            .steps
            .get(number as usize)
            .filter(|step| step.key == key)?;
        let (first, kept) = (step.first_four as usize, usize::from(step.kept));
        let own = self.fours.get(first..first + usize::from(step.fours))?;
        let (callers, places) = self.last.get_mut(..kept + own.len())?.split_at_mut(kept);
        prefetch(own.as_ptr());
        let differences = self
            .anchor
            .differences(own, self.anchor.differences(callers, 0));
        let fits = ShortReading::is_no_difference(differences)
            && (step.bp_words == 0 || leaf.bp == leaf.sp + 8 * u64::from(step.bp_words))
            && (step.libraries == 0 || has_its_libraries(step, &self.libraries));
        if !fits {
            return None;
        }
        for (place, four) in places.iter_mut().zip(own) {
            *place = *four;
            // Keeps this from being unrolled, or becoming a call of `memcpy`.
            std::hint::black_box(());
        }
        (self.last_step, self.state) = (number, u64::from(step.id) << 32 | u64::from(step.shape));
        self.last_fours = kept + own.len();
        self.credit += 1;
        prefetch(self.steps.as_ptr().wrapping_add(step.next as usize));
        Some(step.id)
    }

    /// The step's readings, outermost first.
    #[inline(always)]
    fn readings(&self, step: &Step) -> Option<[&[Four]; 2]> {
        Some([
            self.last.get(..step.kept.into())?,
            self.fours
                .get(step.first_four as usize..)?
                .get(..step.fours.into())?,
        ])
    }

    #[cold]
    #[inline(never)]
    fn search(&mut self, key: u64, leaf: &Registers) -> Option<u32> {
        let (mut hash, before) = (key, self.last_step as usize);
        for _ in 0..MAX_TRIES {
            let number @ 1.. = self.slots[Self::slot_of(&self.slots, hash)] as u32 else {
                self.missed = Some((key, Some(hash)));
                return None;
            };
            if let Some(id) = self.take(number, key, leaf) {
                self.steps[before].next = number;
                return Some(id);
            }
            // All that is inside this word agrees, so the present stack depends on it too.
            let step = Some(&self.steps[number as usize]).filter(|step| step.key == key);
            let innermost_first = step
                .and_then(|step| self.readings(step))
                .into_iter()
                .flatten()
                .flatten()
                .flatten()
                .rev();
            let difference = innermost_first
                .map(|&reading| self.anchor.difference(reading))
                .find(|&difference| !ShortReading::is_no_difference(difference));
            hash = mix(hash, difference.unwrap_or(leaf.bp));
        }
        self.missed = Some((key, None));
        None
    }

    /// The slot that has the hash, or the empty one where it belongs.
    fn slot_of(slots: &[u64], hash: u64) -> usize {
        let mut at = (hash >> 32) as usize & (slots.len() - 1);
        while slots[at] != 0 && slots[at] >> 32 != hash >> 32 {
            at = (at + 1) & (slots.len() - 1);
        }
        at
    }

    /// Takes note of the stack that `cache` has just unwound.
    #[inline(always)]
    pub fn learn(&mut self, cache: &StackCache, leaf: &Registers, id: u32) {
        match self.resting.checked_sub(1) {
            Some(left) => self.resting = left,
            None => self.count_miss(cache, leaf, id),
        }
    }

    #[inline(never)]
    fn count_miss(&mut self, cache: &StackCache, leaf: &Registers, id: u32) {
        if self.credit > 64 * MAX_CREDIT {
            self.last_rest = 0;
        }
        if self.add(cache, leaf, id).is_none() {
            match self.credit.min(MAX_CREDIT).checked_sub(MISS_PRICE) {
                Some(credit) => self.credit = credit,
                None => self.rest(),
            }
        }
    }

    /// Makes this stack the last one, and notes the step to it if there is room.
    fn add(&mut self, cache: &StackCache, leaf: &Registers, id: u32) -> Option<()> {
        let missed = self.missed.take();
        if self.steps.is_empty() {
            self.grow()?;
        }
        let (last_step, last_fours) = (self.last_step, self.last_fours);
        (self.last_step, self.last_fours, self.state) = (0, 0, 0);
        self.learning.clear();
        cache.each_reading_inwards(|reading| {
            self.anchor
                .shorten(reading)
                .map(|reading| self.learning.push(reading))
        })?;
        self.learning.resize(
            self.learning.len().next_multiple_of(4),
            *self.learning.last()?,
        );
        let new = self.learning.as_chunks::<4>().0;
        let kept = self
            .last
            .iter()
            .zip(new)
            .take(last_fours)
            .take_while(|(old, new)| old == new)
            .count();
        self.last
            .get_mut(kept..new.len())?
            .copy_from_slice(&new[kept..]);
        let shape = self.learning.iter().fold(0u64, |sum, reading| {
            sum.wrapping_add(mix(0, reading.bits()))
        }) as u32;
        let length = u8::try_from(new.len()).ok()?;
        (self.last_fours, self.state) = (new.len(), u64::from(id) << 32 | u64::from(shape));
        let Some((key, hash)) = missed else {
            return Some(());
        };
        let (hash, own) = (hash?, kept..usize::from(length));
        let bp_words = cache.bp_words(leaf)?;
        if self.steps.len() == self.steps.capacity()
            || self.fours.capacity() - self.fours.len() < own.len()
        {
            self.grow()?;
        }
        let (first_library, libraries) = self.list_libraries(cache)?;
        let (number, first_four) = (self.steps.len() as u32, self.fours.len() as u32);
        self.steps.push(Step {
            key,
            id,
            shape,
            next: 0,
            first_four,
            kept: kept as u8,
            fours: own.len() as u8,
            bp_words,
            first_library,
            libraries,
        });
        self.fours.extend_from_slice(&self.last[own]);
        let slot = Self::slot_of(&self.slots, hash);
        self.slots[slot] = hash >> 32 << 32 | u64::from(number);
        (self.steps[last_step as usize].next, self.last_step) = (number, number);
        Some(())
    }

    /// Where the stack's libraries are listed. Few sets of them occur.
    fn list_libraries(&mut self, cache: &StackCache) -> Option<(u16, u8)> {
        const MOST: usize = 8;
        const ALL_LISTS: usize = 256;
        let (mut list, mut count) = ([Code::default(); MOST], 0);
        for code in cache.libraries() {
            if list[..count]
                .iter()
                .all(|listed| listed.unloadable_module() != code.unloadable_module())
            {
                *list.get_mut(count)? = code;
                count += 1;
            }
        }
        let is_alike = |listed: &[Code]| {
            listed
                .iter()
                .map(|code| code.unloadable_module())
                .eq(list[..count].iter().map(|code| code.unloadable_module()))
        };
        let found = if count == 0 {
            Some(0)
        } else {
            self.libraries.windows(count).position(is_alike)
        };
        let first = found.or_else(|| {
            let _own = own_code::scope();
            (self.libraries.len() < ALL_LISTS).then(|| self.libraries.extend(&list[..count]))?;
            Some(self.libraries.len() - count)
        })?;
        Some((first as u16, count as u8))
    }

    /// Doubles what is full, if the budget allows.
    #[cold]
    fn grow(&mut self) -> Option<()> {
        let more_steps = if self.steps.len() == self.steps.capacity() {
            self.steps.capacity().max(FIRST_STEPS)
        } else {
            0
        };
        let more_fours = if self.fours.capacity() - self.fours.len() < MAX_FOURS {
            self.fours.capacity().max(4 * FIRST_STEPS)
        } else {
            0
        };
        let bytes = more_steps * (size_of::<Step>() + 2 * size_of::<u64>())
            + more_fours * size_of::<Four>();
        TAKEN_BYTES
            .try_update(Relaxed, Relaxed, |taken| {
                Some(taken + bytes).filter(|&taken| taken <= BUDGET_BYTES)
            })
            .ok()?;
        self.taken_bytes += bytes;
        own_code::aside(|| {
            let count = 2 * (self.steps.capacity() + more_steps).next_power_of_two();
            if count > self.slots.len() {
                let mut slots = own_code::try_filled(count)?;
                for &slot in self.slots.iter().filter(|&&slot| slot != 0) {
                    let at = Self::slot_of(&slots, slot);
                    slots[at] = slot;
                }
                self.slots = slots;
            }
            let room = self.fours.capacity() - self.fours.len();
            own_code::try_reserve(&mut self.fours, room + more_fours)?;
            own_code::try_reserve(&mut self.steps, more_steps)?;
            if self.steps.is_empty() {
                self.last = own_code::try_filled(MAX_FOURS)?;
                own_code::try_reserve(&mut self.learning, 4 * MAX_FOURS)?;
                self.steps.push(Step::default());
            }
            Some(())
        })
    }
}
