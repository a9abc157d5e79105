//! Records the heap.
//!
//! The collector orders events by their stamps, so each is stamped and published while its thread alone has
//! the address: a free before the block is released, an allocation after it is obtained.

use super::{after_end, chosen_blocks, thread::with_heap_recorder};
use crate::{
    clock, own_code,
    platform::{self, Origin},
    rings::Event,
};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

/// One allocation in this many is timed, to report our overhead.
pub(crate) const TIMED_EVERY: u32 = 128;

const OFF: u8 = 0;
const EXACT: u8 = 1;
const SAMPLED: u8 = 2;

static MODE: AtomicU8 = AtomicU8::new(OFF);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Mode {
    Off,
    Exact,
    /// With the mean number of bytes between samples.
    Sampled(u64),
}

impl Mode {
    /// 0 unless the heap is sampled.
    pub fn sample_bytes(self) -> u64 {
        if let Self::Sampled(bytes) = self {
            bytes
        } else {
            0
        }
    }
}

pub(super) fn set_mode(mode: Mode) {
    let mode = match mode {
        Mode::Off => OFF,
        Mode::Exact => EXACT,
        Mode::Sampled(bytes) => {
            chosen_blocks::restart(bytes);
            SAMPLED
        }
    };
    MODE.store(mode, Relaxed);
}

/// The mode for the calling thread, which is off while it runs the SDK's own code.
#[inline(always)]
fn mode() -> u8 {
    match MODE.load(Relaxed) {
        OFF => OFF,
        _ if own_code::is_running() => OFF,
        mode => mode,
    }
}

/// Whether sampling leaves out the program's next block. If so, [`allocated`] is not to be told of it.
#[inline(always)]
pub(crate) fn passes_over(size: u64) -> bool {
    MODE.load(Relaxed) == SAMPLED && !own_code::is_running() && chosen_blocks::skips(size)
}

/// Whether sampling leaves out both blocks of a realloc. If so, [`reallocate`] is not to be told of it.
#[inline(always)]
pub(crate) fn passes_over_realloc(address: u64, size: u64) -> bool {
    !may_be_recorded(address) && passes_over(size)
}

/// Whether the block at `address` may be a recorded one. The free of any other need not reach [`freeing`].
#[inline(always)]
pub(crate) fn may_be_recorded(address: u64) -> bool {
    MODE.load(Relaxed) == EXACT || chosen_blocks::may_have(address)
}

/// Records a block that has just been obtained. The stack begins in the function that this is inlined into.
#[inline(always)]
pub(crate) fn allocated(address: u64, size: u64) {
    match mode() {
        OFF => after_end::allocated(size),
        EXACT => record_allocation(address, size, Origin::here()),
        _ if chosen_blocks::chooses(size) => {
            chosen_blocks::allocated(address, size, Origin::here())
        }
        _ => {}
    }
}

/// Records a block that is about to be released.
#[inline(always)]
pub(crate) fn freeing(address: u64) {
    let mode = mode();
    if mode != OFF && (mode == EXACT || chosen_blocks::forget(address)) {
        record_free(address);
    }
}

/// Runs and records a realloc. `resize` returns null if it fails.
#[inline(always)]
pub(crate) fn reallocate(address: u64, size: u64, resize: impl FnOnce() -> *mut u8) -> *mut u8 {
    let mode = mode();
    if mode == OFF {
        after_end::allocated(size);
        return resize();
    }
    let was_recorded = mode == EXACT || chosen_blocks::forget(address);
    if was_recorded {
        record_parking(address);
    }
    let resized = resize();
    let new_address = resized.addr() as u64;
    let is_recorded = !resized.is_null() && (mode == EXACT || chosen_blocks::chooses(size));
    if mode == SAMPLED && (is_recorded || was_recorded && resized.is_null()) {
        chosen_blocks::remember(if is_recorded { new_address } else { address });
    }
    if was_recorded || is_recorded {
        record_reallocation(new_address, size, is_recorded, Origin::here());
    }
    resized
}

#[inline(never)]
pub(super) fn record_allocation(address: u64, size: u64, origin: Origin) {
    with_heap_recorder(|recorder| {
        // Stamping first lets the fence go by before the unwinder's loads are under way.
        let stamp = recorder.clock.ordered_stamp();
        let site = recorder.site(&origin, heapline_proto::HEAP_POOL);
        recorder.ring.push(
            stamp,
            Event::Alloc {
                address,
                size,
                site,
            },
        );
        recorder.allocations = recorder.allocations.wrapping_add(1);
        if recorder.allocations % TIMED_EVERY == 0 {
            recorder.ring.push(
                stamp,
                Event::Cost {
                    ticks: clock::stamp().saturating_sub(stamp),
                },
            );
        }
    });
}

#[inline(never)]
fn record_free(address: u64) {
    // The allocator is about to touch the block, and the clock is slow enough to hide the miss.
    platform::prefetch_to_write(
        std::ptr::without_provenance::<u8>(address as usize).wrapping_sub(8),
    );
    with_heap_recorder(|recorder| {
        recorder
            .ring
            .push(recorder.clock.ordered_stamp(), Event::Free { address })
    });
}

#[inline(never)]
fn record_parking(address: u64) {
    with_heap_recorder(|recorder| {
        recorder
            .ring
            .push(recorder.clock.ordered_stamp(), Event::Park { address })
    });
}

/// `address` is 0 if the realloc failed. Unless the new block `is_recorded`, only the old one's end is.
#[inline(never)]
fn record_reallocation(address: u64, size: u64, is_recorded: bool, origin: Origin) {
    with_heap_recorder(|recorder| {
        let stamp = recorder.clock.ordered_stamp();
        let site = if is_recorded {
            recorder.site(&origin, heapline_proto::HEAP_POOL)
        } else {
            0
        };
        recorder.ring.push(
            stamp,
            if address == 0 {
                Event::Restore
            } else {
                Event::Commit {
                    address,
                    size,
                    site,
                }
            },
        );
    });
}
