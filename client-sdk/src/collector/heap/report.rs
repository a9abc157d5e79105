//! The heap's part in snapshots and baselines.

use super::{Heap, table::Place};
use crate::{blind_spots::Recorded, hook::pools::MAPPINGS_POOL};
use heapline_proto::v1::{Baseline, Blocks, LiveBlocks, Snapshot};
use std::sync::atomic::Ordering::Relaxed;

/// A share has the blocks of this many places.
const SHARE_PLACES: Place = if cfg!(test) { 4 } else { 1 << 17 };

/// How far the live blocks behind a baseline have been handed out.
pub(in crate::collector) struct ShareCursor {
    /// Blocks born at this time or later belong to later snapshots.
    baseline_ns: u64,
    pool: usize,
    place: Place,
}

/// Proof that no event has been folded since the last cut. Only an [`AtCut`] has one.
pub(super) struct NoOpenChanges(());

/// The heap right after a cut. It holds the heap, so no event can be folded while it lives.
pub(in crate::collector) struct AtCut<'a> {
    heap: &'a mut Heap,
    proof: NoOpenChanges,
}

impl Heap {
    pub fn recorded(&self) -> Recorded {
        let heap = &self.pools[0];
        let mut recorded = Recorded {
            heap_peak_bytes: heap.totals.peak_bytes,
            live_blocks: heap.totals.live_blocks,
            allocated_bytes: heap.totals.allocated_bytes,
            declared_bytes: heap.ignored_bytes,
            mapped_peak_bytes: 0,
        };
        for totals in self.pools[1..].iter().map(|pool| pool.totals) {
            if totals.pool == MAPPINGS_POOL.load(Relaxed) {
                recorded.mapped_peak_bytes = totals.peak_bytes;
            } else {
                recorded.declared_bytes = recorded.declared_bytes.saturating_add(totals.peak_bytes);
            }
        }
        recorded
    }

    pub fn cut(&mut self, snapshot: &mut Snapshot) -> AtCut<'_> {
        let changes: Vec<_> = self
            .pools
            .iter_mut()
            .map(|pool| pool.cut(snapshot.end_ns))
            .collect();
        let new_peaks: Vec<_> = changes
            .iter()
            .map(|change| {
                Some(
                    change
                        .as_ref()
                        .filter(|change| change.new_peak)?
                        .totals?
                        .peak_bytes,
                )
            })
            .collect();
        snapshot.pools = changes.into_iter().flatten().collect();
        (snapshot.sites, snapshot.spread) = (!snapshot.pools.is_empty())
            .then(|| self.sites.cut(&new_peaks))
            .unzip();
        AtCut {
            heap: self,
            proof: NoOpenChanges(()),
        }
    }
}

impl AtCut<'_> {
    /// The blocks and bytes that the heap has handed out since the run began.
    pub fn allocated(&self) -> [u64; 2] {
        let totals = self.heap.pools[0].totals;
        [totals.allocations, totals.allocated_bytes]
    }

    /// Takes back the buffers of the snapshot that has just been cut.
    pub fn recycle(&mut self, snapshot: Snapshot) {
        for change in snapshot.pools {
            let index = change
                .totals
                .and_then(|totals| self.heap.pool_indexes.get(&totals.pool));
            let blocks = &mut self.heap.pools[index.copied().unwrap_or(0)].blocks;
            blocks.recycle(
                change.reclaim_address_delta,
                change.survivors.unwrap_or_default(),
            );
        }
    }

    /// Gives spare room back. Blocks move, so no [`ShareCursor`] may be in use.
    pub fn shrink(&mut self) {
        self.heap
            .pools
            .iter_mut()
            .for_each(|pool| pool.blocks.shrink(&self.proof));
    }

    /// The next share of a baseline's blocks, as of the cut that has just ended the snapshot with this number.
    pub fn share(&self, cursor: &mut ShareCursor, snapshot: u64) -> LiveBlocks {
        let pool = &self.heap.pools[cursor.pool];
        let places = cursor.place..cursor.place + SHARE_PLACES;
        let share = pool
            .blocks
            .within(places.clone())
            .filter(|(_, block)| block.born_ns() < cursor.baseline_ns);
        let mut blocks = Blocks {
            site: share.map(|(place, _)| place).collect(),
            ..Blocks::default()
        };
        let mut born_us = Vec::new();
        pool.blocks
            .fill_columns(&mut blocks, |block| born_us.push(block.born_ns() / 1000));
        (cursor.pool, cursor.place) = if places.end < pool.blocks.table.places() {
            (cursor.pool, places.end)
        } else {
            (cursor.pool + 1, 0)
        };
        LiveBlocks {
            snapshot,
            pool: pool.totals.pool,
            blocks: Some(blocks),
            born_us,
            last: cursor.pool == self.heap.pools.len(),
        }
    }

    /// All later blocks must be born after `baseline.time_ns`.
    pub fn fill_baseline(&self, baseline: &mut Baseline) -> ShareCursor {
        let AtCut { heap, proof } = self;
        let peaks: Vec<_> = heap
            .pools
            .iter()
            .map(|pool| Some(pool.totals.peak_bytes))
            .collect();
        let (sites, histograms) = heap.sites.baseline(&peaks, proof);
        baseline.pools = heap.pools.iter().map(|pool| pool.baseline()).collect();
        (baseline.sites, baseline.histograms) = (Some(sites), Some(histograms));
        ShareCursor {
            baseline_ns: baseline.time_ns + 1,
            pool: 0,
            place: 0,
        }
    }
}
