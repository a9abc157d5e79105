//! Records the heap.
//!
//! The collector orders events by their stamps, so each is stamped and published while its thread alone has
//! the address: a free before the block is released, an allocation after it is obtained.

use super::thread::with_recorder;
use crate::{clock, platform::Origin, rings::Event};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// One allocation in this many is timed, to report our overhead.
pub(crate) const TIMED_EVERY: u32 = 128;

static TRACKED: AtomicBool = AtomicBool::new(false);

#[inline(always)]
pub(crate) fn is_tracked() -> bool {
    TRACKED.load(Relaxed)
}

pub(super) fn set_tracked(tracked: bool) {
    TRACKED.store(tracked, Relaxed);
}

#[inline(never)]
pub(crate) fn allocated(address: u64, size: u64, origin: Origin) {
    with_recorder(|recorder| {
        // Stamping first lets the fence go by before the unwinder's loads are under way.
        let stamp = clock::ordered_stamp();
        let site = recorder.site(origin, heapline_proto::HEAP_POOL);
        recorder.ring.push(stamp, Event::Alloc { address, size, site });
        recorder.allocations = recorder.allocations.wrapping_add(1);
        if recorder.allocations % TIMED_EVERY == 0 {
            recorder.ring.push(stamp, Event::Cost { ticks: clock::stamp().saturating_sub(stamp) });
        }
    });
}

#[inline(never)]
pub(crate) fn freeing(address: u64) {
    with_recorder(|recorder| recorder.ring.push(clock::ordered_stamp(), Event::Free { address }));
}

/// Call [`reallocated`] afterwards.
#[inline(never)]
pub(crate) fn reallocating(address: u64) {
    with_recorder(|recorder| recorder.ring.push(clock::ordered_stamp(), Event::Park { address }));
}

/// `address` is 0 if the realloc failed.
#[inline(never)]
pub(crate) fn reallocated(address: u64, size: u64, origin: Origin) {
    with_recorder(|recorder| {
        let stamp = clock::ordered_stamp();
        let event = match address {
            0 => Event::Restore,
            _ => Event::Commit { address, size, site: recorder.site(origin, heapline_proto::HEAP_POOL) },
        };
        recorder.ring.push(stamp, event);
    });
}
