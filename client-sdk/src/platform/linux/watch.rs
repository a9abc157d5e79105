//! Knows that a library is still loaded without asking the loader, where we see every call of `free`.
//!
//! The loader frees its record of a library when it unloads it, and before it can load another in its place.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

const SLOT_BITS: u32 = 8;
const ID_SHIFT: u32 = 48;

static SEES_FREES: AtomicBool = AtomicBool::new(false);
/// Records that have not been freed, each with its module's id. One that is pushed out is merely asked about again.
static RECORDS: [AtomicU64; 1 << SLOT_BITS] = [const { AtomicU64::new(0) }; _];

#[inline(always)]
fn slot(record: u64) -> &'static AtomicU64 {
    &RECORDS[(record.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - SLOT_BITS)) as usize]
}

/// Turns the watch on if a block that the C library frees is seen to reach [`notice_free`]. The loader's frees then
/// do too.
#[cfg(all(feature = "__c-library", target_env = "gnu"))]
pub(crate) fn start() {
    let freed = super::loader::have_libc_free(|block| slot(block).store(block, Relaxed));
    SEES_FREES.store(
        freed.is_some_and(|block| slot(block).swap(0, Relaxed) != block),
        Relaxed,
    );
}

#[cfg(feature = "__c-library")]
#[inline(always)]
pub(crate) fn notice_free(address: u64) {
    if slot(address).load(Relaxed) & ((1 << ID_SHIFT) - 1) == address {
        std::hint::cold_path();
        slot(address).store(0, Relaxed);
    }
}

/// Starts watching a library's record. The library must be on the calling thread's stack, so that it cannot go meanwhile.
pub(super) fn begin(record: u64, id: u16) {
    if SEES_FREES.load(Relaxed) {
        slot(record).store(record | u64::from(id) << ID_SHIFT, Relaxed);
    }
}

#[inline(always)]
pub(super) fn is_loaded(record: u64, id: u16) -> bool {
    slot(record).load(Relaxed) == record | u64::from(id) << ID_SHIFT
}
