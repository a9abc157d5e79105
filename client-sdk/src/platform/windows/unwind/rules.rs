//! A thread's rules, by return address. The table grows with the code that the thread allocates from.

use super::codes::{self, Rule};
use crate::{own_code, platform::windows::modules, stack::Code};
use std::ops::RangeInclusive;

/// A table that fills at its largest, 1 MiB, is emptied.
const SLOTS: RangeInclusive<usize> = 1 << 8..=1 << 16;

#[derive(Default)]
pub(super) struct Rules {
    /// A power of two of them, at most a quarter used. An empty one has the address 0.
    slots: Vec<(Code, Rule)>,
    used: usize,
    /// The modules' generation that the rules belong to.
    generation: u64,
}

impl Rules {
    /// Comes before each walk, and tells whether a module has gone. None that is on the stack can go during one.
    #[inline(always)]
    pub fn forget_unloaded(&mut self) -> bool {
        let generation = modules::generation();
        let is_outdated = std::mem::replace(&mut self.generation, generation) != generation;
        if is_outdated {
            self.clear();
        }
        is_outdated
    }

    #[cold]
    fn clear(&mut self) {
        self.slots.fill(Default::default());
        self.used = 0;
    }

    /// For a return address on this thread's stack. The code is 0 if that is in no module.
    #[inline(always)]
    pub fn find(&mut self, pc: u64) -> (Code, Rule) {
        match self.slots.get(slot_of(&self.slots, pc)) {
            Some(&(code, rule)) if code.0 != 0 => (code, rule),
            _ => self.learn(pc),
        }
    }

    #[cold]
    #[inline(never)]
    fn learn(&mut self, pc: u64) -> (Code, Rule) {
        let Some((image, module)) = modules::on_stack_at(pc) else {
            return Default::default();
        };
        let learnt = (Code::in_unloadable(pc, module), codes::rule_at(image, pc));
        if 4 * self.used >= self.slots.len() && self.enlarge().is_none() {
            self.clear();
        }
        let slot = slot_of(&self.slots, pc);
        if let Some(slot) = self.slots.get_mut(slot) {
            (*slot, self.used) = (learnt, self.used + 1);
        }
        learnt
    }

    fn enlarge(&mut self) -> Option<()> {
        let _own = own_code::scope();
        let length = (4 * self.slots.len()).max(*SLOTS.start());
        let mut larger = SLOTS
            .contains(&length)
            .then(|| own_code::try_filled(length))??;
        for &known in self.slots.iter().filter(|known| known.0.0 != 0) {
            let slot = slot_of(&larger, known.0.address());
            larger[slot] = known;
        }
        self.slots = larger;
        Some(())
    }
}

/// The slot that has the address, or the empty one where it belongs.
#[inline(always)]
fn slot_of(slots: &[(Code, Rule)], pc: u64) -> usize {
    let mask = slots.len().wrapping_sub(1);
    let mut slot = (pc.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48) as usize & mask;
    while slots
        .get(slot)
        .is_some_and(|(code, _)| code.address() != pc && code.0 != 0)
    {
        slot = (slot + 1) & mask;
    }
    slot
}
