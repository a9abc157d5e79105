//! Records the program's own pools.

use super::thread::with_recorder;
use crate::{platform::Origin, rings::Event};
use std::sync::atomic::AtomicU32;

/// The id of the pool that holds the anonymous mappings, once there is one.
pub(crate) static MAPPINGS_POOL: AtomicU32 = AtomicU32::new(0);

/// `prefix` gives the block's type, or the block that it replaces.
#[inline(never)]
pub(crate) fn allocated(pool: u32, address: u64, size: u64, prefix: Option<Event>, origin: Origin) {
    with_recorder(|recorder| {
        let stamp = recorder.clock.ordered_stamp();
        let site = recorder.site(&origin, pool);
        if let Some(prefix) = prefix {
            recorder.ring.push(stamp, prefix);
        }
        recorder.ring.push(
            stamp,
            Event::PoolAlloc {
                pool,
                address,
                size,
                site,
            },
        );
    });
}

/// Records a pool event that needs no stack.
#[inline(never)]
pub(crate) fn record(event: Event) {
    with_recorder(|recorder| recorder.ring.push(recorder.clock.ordered_stamp(), event));
}
