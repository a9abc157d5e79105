//! A script runtime with a collected heap of its own, which rises and falls like a saw.

use fastrand::Rng;
use heapline::Pool;
use std::collections::VecDeque;

static SCRIPT_HEAP: Pool = Pool::new("script heap");

const TYPES: [(&str, u64); 3] = [("Table", 112), ("Closure", 48), ("String", 32)];
const REACHABLE: usize = 500;
const COLLECT_AFTER_BYTES: u64 = 256 << 10;

pub struct Scripts {
    reachable: VecDeque<u64>,
    next_address: u64,
    collected_at: u64,
}

impl Scripts {
    pub fn new() -> Self {
        Self {
            reachable: VecDeque::with_capacity(REACHABLE),
            next_address: 0,
            collected_at: 0,
        }
    }

    #[inline(never)]
    pub fn run(&mut self, dice: &mut Rng) {
        heapline::zone!("scripts", colour = 0x10b981);
        for _ in 0..30 {
            self.new_object(TYPES[dice.usize(..TYPES.len())]);
        }
        if self.next_address - self.collected_at > COLLECT_AFTER_BYTES {
            self.collect_garbage();
        }
    }

    #[inline(never)]
    fn new_object(&mut self, (type_name, size): (&str, u64)) {
        SCRIPT_HEAP.alloc_typed(self.next_address, size, type_name);
        if self.reachable.len() == REACHABLE {
            self.reachable.pop_front();
        }
        self.reachable.push_back(self.next_address);
        self.next_address += size;
    }

    #[inline(never)]
    fn collect_garbage(&mut self) {
        let _pause = heapline::gc_pause();
        let phase = SCRIPT_HEAP.begin_marking();
        for &address in &self.reachable {
            phase.mark(address);
        }
        phase.sweep();
        self.collected_at = self.next_address;
    }
}
