//! The heap's part in snapshots and baselines.

use super::{
    Heap,
    blocks::{self, SHARDS},
};
use heapline_proto::v1::{Baseline, LiveBlocks, Snapshot};

/// A share takes whole shards until it has this many blocks.
const SHARE_BLOCKS: usize = if cfg!(test) { 4 } else { 1 << 17 };

/// How far the live blocks behind a baseline have been handed out.
pub(in crate::collector) struct ShareCursor {
    /// Blocks born at this time or later belong to later snapshots.
    baseline_ns: u64,
    pool: usize,
    shard: usize,
}

impl Heap {
    pub fn cut(&mut self, snapshot: &mut Snapshot, with_histograms: bool) {
        let changes: Vec<_> =
            self.pools.iter_mut().map(|pool| pool.cut(&mut self.sites, snapshot.end_ns)).collect();
        let new_peaks: Vec<_> = changes
            .iter()
            .map(|change| Some(change.as_ref().filter(|change| change.new_peak)?.totals?.peak_bytes))
            .collect();
        snapshot.pools = changes.into_iter().flatten().collect();
        snapshot.sites = (!snapshot.pools.is_empty()).then(|| self.sites.cut(&new_peaks));
        if with_histograms {
            self.pools.iter_mut().for_each(|pool| pool.blocks.shrink());
        }
        snapshot.histograms = with_histograms.then(|| self.sites.take_histograms());
    }

    /// Only right after a cut with histograms. All later blocks must be born after `baseline.time_ns`.
    pub fn fill_baseline(&self, baseline: &mut Baseline) -> ShareCursor {
        let peaks: Vec<_> = self.pools.iter().map(|pool| Some(pool.totals.peak_bytes)).collect();
        let (sites, histograms) = self.sites.baseline(&peaks);
        baseline.pools = self.pools.iter().map(|pool| pool.baseline()).collect();
        (baseline.sites, baseline.histograms) = (Some(sites), Some(histograms));
        ShareCursor { baseline_ns: baseline.time_ns + 1, pool: 0, shard: 0 }
    }

    /// The next share of a baseline's blocks, as of the cut that has just ended the snapshot with this number.
    pub fn share(&self, cursor: &mut ShareCursor, snapshot: u64) -> LiveBlocks {
        let pool = &self.pools[cursor.pool];
        let mut share = Vec::new();
        while cursor.shard < SHARDS && share.len() < SHARE_BLOCKS {
            share.extend(
                pool.blocks.old_in_shard(cursor.shard).filter(|block| block.born_ns() < cursor.baseline_ns),
            );
            cursor.shard += 1;
        }
        if cursor.shard == SHARDS {
            (cursor.pool, cursor.shard) = (cursor.pool + 1, 0);
        }
        LiveBlocks {
            snapshot,
            pool: pool.totals.pool,
            blocks: Some(blocks::columns(&mut share)),
            born_us: share.iter().map(|block| block.born_ns() / 1000).collect(),
            last: cursor.pool == self.pools.len(),
        }
    }
}
