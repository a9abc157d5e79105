//! A game whose frames are all alike but one, so that any range of it has known figures.

use crate::{Scenario, block};
use std::{thread::sleep, time::Duration};

pub const SCENARIOS: &[Scenario] = &[("steady", steady)];

static SCRIPTS: heapline::Pool = heapline::Pool::new("scripts");

fn steady() {
    heapline::gauge!("level", 7);
    heapline::zone!("session");
    drop((block(16), block(1 << 20)));
    // One call site, from which the largest block moves away when it gets its type.
    for (address, size) in [(0, 30), (100, 40), (200, 5000)] {
        SCRIPTS.alloc(address, size);
    }
    SCRIPTS.set_type(200, "table");
    for frame in 0..200 {
        (0..17).for_each(|_| drop(block(4096)));
        if frame == 150 {
            (0..1215).for_each(|index| drop(block(3000 + index)));
        }
        for depth in [1, 100, 4] {
            heapline::gauge!("queue", depth);
        }
        heapline::counter!("draws", 3);
        // Frame 58 takes several snapshots.
        sleep(Duration::from_millis(if frame == 58 { 120 } else { 1 }));
        heapline::frame();
    }
}
