//! A realloc is the one event during which another thread can get the same address.

use super::rig::{self, Rig};
use crate::engine::{Desk, NewBlock, Spacing};
use heapline_proto::HEAP_POOL;

const OLD: u64 = 0x1000;
const NEW: u64 = 0x2000;

fn block(desk: &mut Desk, address: u64, size: u64) -> NewBlock {
    let site = rig::site(desk, HEAP_POOL, 1);
    NewBlock {
        address,
        size,
        site,
        is_sample: false,
        spacing: Spacing::UNKNOWN,
    }
}

fn allocate(desk: &mut Desk, address: u64, size: u64) {
    let block = block(desk, address, size);
    desk.allocated(block, None);
}

/// The address and size of each block that is live once two threads have played.
fn live_after(play: impl FnOnce(&mut Rig, &mut Desk, &mut Desk)) -> Vec<(u64, u64)> {
    let mut rig = Rig::new(1 << 20);
    let [mut first, mut second] = [0, 1].map(|thread| rig::desk_of(rig.engine, thread));
    play(&mut rig, &mut first, &mut second);
    rig.finish();
    let blocks = &rig.listener.pools[&HEAP_POOL].blocks;
    blocks
        .iter()
        .map(|(&address, &(size, _))| (address, size))
        .collect()
}

#[test]
fn the_new_address_may_have_been_freed_after_a_cut() {
    let live = live_after(|rig, resizer, other| {
        allocate(resizer, OLD, 10);
        allocate(other, NEW, 20);
        let new = block(resizer, NEW, 30);
        let parked = resizer.park(OLD, None, Spacing::UNKNOWN);
        rig.cut();
        other.freeing(NEW, None, Spacing::UNKNOWN);
        resizer.commit(parked, Some(new));
    });
    assert_eq!(live, [(NEW, 30)]);
}

#[test]
fn another_thread_keeps_the_old_address_if_the_program_dies_in_between() {
    for resizer in 0..2 {
        let live = live_after(|_, first, second| {
            allocate(first, NEW, 30);
            let desks = [first, second];
            allocate(desks[resizer], OLD, 10);
            desks[resizer].park(OLD, None, Spacing::UNKNOWN);
            allocate(desks[1 - resizer], OLD, 20);
        });
        assert_eq!(live, [(OLD, 20), (NEW, 30)]);
    }
}
