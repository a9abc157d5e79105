//! Pools, and a collected heap.

use crate::Scenario;
use heapline::Pool;

pub const SCENARIOS: &[Scenario] = &[("pools", pools)];

static ARENA: Pool = Pool::new("arena");
static SCRIPTS: Pool = Pool::new("scripts");

fn pools() {
    // The arena peaks at 1,000 bytes and ends with 30 at address 0.
    (0..10).for_each(|slot| ARENA.alloc(slot * 100, 100));
    heapline::frame();
    ARENA.reset();
    ARENA.alloc(0, 30);
    ARENA.free(999);

    // Of 100 tables and 50 strings, every tenth is kept, with one grown string and one table born while marking.
    (0..100).for_each(|id| SCRIPTS.alloc_typed(id, 64, "Table"));
    for id in 100..150 {
        SCRIPTS.alloc(id, 20);
        SCRIPTS.set_type(id, "String");
    }
    heapline::frame();
    SCRIPTS.realloc(101, 200, 500);
    {
        let _pause = heapline::gc_pause();
        let phase = SCRIPTS.begin_marking();
        (0..=200).step_by(10).for_each(|id| phase.mark(id));
        SCRIPTS.alloc_typed(301, 64, "Table");
        phase.sweep();
    }
    heapline::frame();
}
