//! Memory that the program manages itself.

use super::{
    names::{LazyId, Name},
    profiler::is_recording,
};
#[cfg(feature = "enabled")]
use crate::{
    engine::{PoolBlock, PoolChange},
    hook::pools,
    platform::Origin,
    tables,
};

/// An arena, a GPU's memory or a script's heap. Each pool has its own totals and peak, apart from the heap's,
/// so its blocks may lie inside one of the heap's and are not counted twice.
///
/// An address is any number that tells a live block from the pool's others, 0 included. Record an allocation
/// after the block is obtained and a free before it is released, so that threads cannot disagree on who has it.
///
/// ```
/// static VRAM: heapline::Pool = heapline::Pool::new("VRAM");
///
/// VRAM.alloc_typed(0x1000, 4 << 20, "Texture");
/// VRAM.alloc(0x2000, 256);
/// VRAM.set_type(0x2000, "Buffer");
/// VRAM.realloc(0x2000, 0x3000, 512);
/// VRAM.free(0x1000);
/// VRAM.reset();
/// ```
#[derive(Debug)]
pub struct Pool {
    name: &'static str,
    id: LazyId,
}

impl Pool {
    /// Pools with the same name are one pool.
    pub const fn new(name: &'static str) -> Self {
        Self {
            name,
            id: LazyId::new(),
        }
    }

    /// Records a block, with the calling stack. A block that had the address counts as freed.
    #[inline(always)]
    pub fn alloc(&self, address: u64, size: u64) {
        if_enabled!({ self.allocated(address, size, || PoolBlock::Plain) });
    }

    /// Records a block with the name of its type.
    #[inline(always)]
    pub fn alloc_typed(&self, address: u64, size: u64, type_name: &str) {
        if_enabled!({
            self.allocated(address, size, || PoolBlock::Typed(Name::id_of(&type_name)))
        });
    }

    /// Names the type of the block that this thread has just recorded, for a runtime that learns it a moment
    /// later. It has no effect once the thread has recorded or freed another block, or this thread has ended a frame.
    #[inline]
    pub fn set_type(&self, address: u64, type_name: &str) {
        if_enabled!({
            self.record(|| PoolChange::SetType {
                address,
                type_name: Name::id_of(&type_name),
            })
        });
    }

    /// Records that a block has moved or changed its size. It keeps its type.
    #[inline(always)]
    pub fn realloc(&self, old_address: u64, new_address: u64, new_size: u64) {
        if_enabled!({ self.allocated(new_address, new_size, || PoolBlock::Replaces(old_address)) });
    }

    /// Records a free. An unknown address is ignored.
    #[inline]
    pub fn free(&self, address: u64) {
        if_enabled!({ self.record(|| PoolChange::Free(address)) });
    }

    /// Records that all of the pool's blocks are freed.
    #[inline]
    pub fn reset(&self) {
        if_enabled!({ self.record(|| PoolChange::Reset) });
    }

    /// Begins a garbage collection, for a collector that knows what it keeps but not what it frees.
    ///
    /// ```
    /// static SCRIPTS: heapline::Pool = heapline::Pool::new("scripts");
    ///
    /// let phase = SCRIPTS.begin_marking();
    /// phase.mark(0x1000);
    /// phase.sweep();
    /// ```
    #[inline]
    pub fn begin_marking(&self) -> MarkPhase<'_> {
        if_enabled!({ self.record(|| PoolChange::BeginMarking) });
        MarkPhase(self)
    }

    #[cfg(feature = "enabled")]
    #[inline(always)]
    fn id(&self) -> u32 {
        self.id.get(|| tables::pool(self.name))
    }

    #[cfg(feature = "enabled")]
    #[inline(always)]
    fn allocated(&self, address: u64, size: u64, kind: impl FnOnce() -> PoolBlock) {
        if is_recording() {
            pools::allocated(self.id(), address, size, kind(), Origin::here());
            // A tail call would take away the frame that the unwinder starts from.
            std::hint::black_box(());
        }
    }

    #[cfg(feature = "enabled")]
    #[inline(always)]
    fn record(&self, change: impl FnOnce() -> PoolChange) {
        if is_recording() {
            pools::change(self.id(), change());
        }
    }
}

/// A garbage collection of one [`Pool`]. Dropping it without a sweep frees nothing.
#[derive(Debug)]
#[must_use = "nothing is freed until `sweep` is called"]
pub struct MarkPhase<'a>(&'a Pool);

impl MarkPhase<'_> {
    /// Keeps a block. Any thread may do so.
    #[inline]
    pub fn mark(&self, address: u64) {
        if_enabled!({ self.0.record(|| PoolChange::Mark(address)) });
    }

    /// Records that every block is freed which was neither marked nor allocated since the phase began.
    #[inline]
    pub fn sweep(self) {
        if_enabled!({ self.0.record(|| PoolChange::Sweep) });
    }
}
