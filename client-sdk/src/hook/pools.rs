//! Records the program's own pools.

use super::thread::{Thread, with_desk};
use crate::{
    engine::{Engine, PoolBlock, PoolChange},
    platform::Origin,
};

#[inline(always)]
fn with_thread(pool: u32, record: impl FnOnce(&mut Thread<'_>)) {
    match Engine::current() {
        Some(engine) if pool == 0 => engine.ledger.note_missed(),
        Some(engine) => drop(with_desk(engine, true, record)),
        None => {}
    }
}

#[inline(never)]
pub(crate) fn allocated(pool: u32, address: u64, size: u64, kind: PoolBlock, origin: Origin) {
    with_thread(pool, |thread| {
        let site = thread.site(&origin, pool);
        thread
            .desk
            .pool_allocated(pool, (address, size), site, kind, thread.is_patient());
    });
}

/// Records a change that needs no stack.
#[inline(never)]
pub(crate) fn change(pool: u32, change: PoolChange) {
    with_thread(pool, |thread| {
        thread
            .desk
            .change_pool_by(pool, change, thread.is_patient())
    });
}
