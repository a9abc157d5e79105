//! A block that is replaced by its like, at its address, is a new block.

use super::rig::{self, Rig};
use crate::engine::{Desk, NewBlock, Spacing};
use heapline_proto::HEAP_POOL;

const FRAMES: usize = 24;

/// Each frame has the same temporary blocks, and replaces the oldest of a ring of buffers, as a game does.
/// The thread `freer` frees that one.
fn survivors(ring: u64, temporaries: u64, is_replaced_last: bool, freer: usize) -> usize {
    let mut rig = Rig::new(1 << 20);
    let mut desks = [0, 1].map(|thread| rig::desk_of(rig.engine, thread));
    let site = rig::site(&mut desks[0], HEAP_POOL, 1);
    let block = |number: u64| NewBlock {
        address: 0x10_0000 + 64 * number,
        size: 48,
        site,
        is_sample: false,
        spacing: Spacing::UNKNOWN,
    };
    let free = |desk: &mut Desk, old: NewBlock| desk.freeing(old.address, None, Spacing::UNKNOWN);
    for frame in 0..FRAMES as u64 {
        let (buffer, mut others) = (block(frame % ring), (ring..ring + temporaries).map(block));
        others
            .clone()
            .for_each(|new| rig::allocate(&mut desks[0], new));
        if is_replaced_last {
            others.by_ref().for_each(|old| free(&mut desks[0], old));
        }
        free(&mut desks[freer], buffer);
        rig::allocate(&mut desks[0], buffer);
        others.for_each(|old| free(&mut desks[0], old));
        rig.cut();
        rig.read();
    }
    rig.finish();
    let heap = &rig.listener.pools[&HEAP_POOL];
    assert_eq!(heap.blocks.len() as u64, ring);
    heap.survivors
}

#[test]
fn a_buffer_that_is_replaced_every_few_frames_is_born_each_time() {
    for (ring, temporaries) in [(2, 1), (3, 64), (4, 200), (6, 700)] {
        let counts = [(false, 0), (true, 0), (false, 1)]
            .map(|(is_last, freer)| survivors(ring, temporaries, is_last, freer));
        assert_eq!(counts, [FRAMES; 3], "{ring} buffers");
    }
}
