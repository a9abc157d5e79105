//! The blocks that were live at a cut: from memory for the present and the recent past, else from disk.

use super::parallel::{in_order, in_shares};
use super::{Parts, RunState};
use crate::model::{Block, LiveSet, block_rows, shared_blocks};
use crate::store::Chunk;
use heapline_proto::columns::from_deltas;
use heapline_proto::v1::record::Kind;
use rustc_hash::FxHashSet;
use std::io;
use std::ops::{ControlFlow, RangeInclusive};

impl RunState {
    /// Adds up, in no order and in one or more parts, a pool's wanted blocks that were born within these
    /// times and live at a cut. Also says whether all were known: after a baseline they take a while to arrive.
    pub fn blocks_at<T: Send>(
        &self,
        (pool, time_ns): (u32, u64),
        born: RangeInclusive<u64>,
        wanted: impl Fn(&Block) -> bool + Sync,
        start: impl Fn() -> T + Sync,
        add: impl Fn(&mut T, &Block) + Sync,
    ) -> io::Result<(Vec<T>, bool)> {
        let (first_ns, last_ns) = (*born.start(), time_ns.min(*born.end()));
        let wanted =
            move |block: &Block| wanted(block) && first_ns <= block.born_ns && block.born_ns <= last_ns;
        if let Some(pieces) = self.model.blocks_since(pool, time_ns) {
            let sums = in_shares(&pieces, |pieces| {
                let mut sum = start();
                for piece in pieces {
                    piece.iter().filter(|block| wanted(block)).for_each(|block| add(&mut sum, block));
                }
                sum
            });
            return Ok((sums, !self.model.position.blocks_due));
        }
        let mut sum = start();
        let all_known = self.rewind(pool, time_ns, first_ns, &wanted, &mut |block| add(&mut sum, block))?;
        Ok((vec![sum], all_known))
    }

    /// Goes back from the cut, at most to the last restart point: a block is live unless a free of its address
    /// was passed on the way. That needs no copy of the heap.
    fn rewind(
        &self,
        pool: u32,
        time_ns: u64,
        first_ns: u64,
        wanted: &(impl Fn(&Block) -> bool + Sync),
        visit: &mut impl FnMut(&Block),
    ) -> io::Result<bool> {
        let restart = self.index.restart_within(self.index.count_until(time_ns)).unwrap_or(0..0);
        let mut chunks = self.record_chunks(restart.end, time_ns);
        chunks.retain(|chunk| chunk.is_none_or(|chunk| chunk.label.time_ns >= first_ns));
        chunks.reverse();
        let (mut freed, mut all_shared) = (FxHashSet::default(), false);
        let decode = |&chunk: &_| self.records_until(chunk, time_ns, Parts { blocks: true, ..Parts::NONE });
        let mut undo = |record: &Kind| {
            let mut born = |block: Block, freed: &FxHashSet<u64>| {
                if wanted(&block) && !freed.contains(&{ block.address }) {
                    visit(&block);
                }
            };
            match record {
                Kind::Snapshot(snapshot) => {
                    for change in &snapshot.pools {
                        if change.totals.unwrap_or_default().pool == pool {
                            let blocks =
                                change.survivors.as_ref().map(|new| block_rows(new, |_| snapshot.end_ns));
                            blocks.into_iter().flatten().for_each(|block| born(block, &freed));
                            freed.extend(from_deltas(&change.reclaim_address_delta));
                        }
                    }
                }
                Kind::LiveBlocks(share) => {
                    all_shared |= share.last;
                    let blocks = shared_blocks(share).filter(|_| share.pool == pool);
                    blocks.into_iter().flatten().for_each(|block| born(block, &freed));
                }
                // It starts the heap afresh.
                Kind::Baseline(_) => return ControlFlow::Break(()),
                _ => {}
            }
            ControlFlow::Continue(())
        };
        if in_order(&chunks, decode, |records| records.iter().rev().try_for_each(&mut undo))?.is_break() {
            return Ok(all_shared);
        }

        let [shares @ .., _histograms, checkpoint] = &self.index.chunks[restart] else { return Ok(true) };
        if checkpoint.label.time_ns < first_ns {
            return Ok(true);
        }
        let decode = |chunk: &Chunk| {
            let Some(share) = chunk.entry()?.blocks.filter(|share| share.pool == pool) else {
                return Ok(Vec::new());
            };
            let mut blocks =
                LiveSet::stored_blocks(&share, &self.model.tables).map_err(|error| chunk.damage(error))?;
            blocks.retain(|block| wanted(block) && !freed.contains(&{ block.address }));
            Ok(blocks)
        };
        let _ = in_order(shares, decode, |blocks| {
            blocks.iter().for_each(&mut *visit);
            ControlFlow::Continue(())
        })?;
        let position = checkpoint.entry()?.checkpoint.and_then(|checkpoint| checkpoint.position);
        Ok(all_shared || !position.unwrap_or_default().blocks_due)
    }
}
