//! The blocks that were live at a cut: from memory for the present and the recent past, else from disk.

use super::RunState;
use super::stored;
use crate::model::heap::{Block, block_rows};
use crate::model::program::{PoolId, SiteId};
use crate::model::shared_blocks;
use crate::parallel::{in_order, in_shares};
use crate::store::Chunk;
use heapline_proto::columns::from_deltas;
use heapline_proto::parts::Parts;
use heapline_proto::stored::BlockRow;
use heapline_proto::v1::record::Kind;
use rustc_hash::FxHashSet;
use std::io;
use std::ops::{ControlFlow, RangeInclusive};

/// Fewer pieces of a heap in memory are not worth a thread.
const LEAST_SHARED_PIECES: usize = 512;

/// What was passed on the way back from a cut.
#[derive(Default)]
struct Passed {
    freed: FxHashSet<u64>,
    /// The last of a baseline's blocks.
    last_share: bool,
    /// The snapshot is a baseline, so nothing before it counts.
    baseline: bool,
}

impl RunState {
    /// Adds up, in no order and in one or more parts, a pool's wanted blocks that were born within these
    /// times and live at a cut. Also says whether all were known: after a baseline they take a while to arrive.
    pub(crate) fn blocks_at<T: Send>(
        &self,
        (pool, time_ns): (PoolId, u64),
        born: RangeInclusive<u64>,
        wanted: impl Fn(&Block) -> bool + Sync,
        start: impl Fn() -> T + Sync,
        add: impl Fn(&mut T, &Block) + Sync,
    ) -> io::Result<(Vec<T>, bool)> {
        let (first_ns, last_ns) = (*born.start(), time_ns.min(*born.end()));
        let wanted = move |block: &Block| {
            wanted(block) && first_ns <= block.born_ns && block.born_ns <= last_ns
        };
        if let Some(pieces) = self.model.blocks_since(pool, time_ns) {
            let sums = in_shares(&pieces, LEAST_SHARED_PIECES, |pieces| {
                let mut sum = start();
                for piece in pieces {
                    piece
                        .iter()
                        .filter(|block| wanted(block))
                        .for_each(|block| add(&mut sum, block));
                }
                sum
            });
            return Ok((sums, !self.model.position.blocks_due));
        }

        let add_if_live = |sum: &mut T, block: &Block, freed: &FxHashSet<u64>| {
            if wanted(block) && !freed.contains(&{ block.address }) {
                add(sum, block);
            }
        };
        let restart = self
            .index
            .restart_within(self.index.count_until(time_ns))
            .unwrap_or(0..0);
        let mut latest = start();
        let passed = self.rewind(pool, first_ns..=time_ns, restart.end, |block, freed| {
            add_if_live(&mut latest, block, freed);
        })?;
        let (shares, checkpoint) = match &self.index.chunks[restart] {
            _ if passed.baseline => return Ok((vec![latest], passed.last_share)),
            [shares @ .., _histograms, checkpoint] if checkpoint.label.time_ns >= first_ns => {
                (shares, checkpoint)
            }
            _ => return Ok((vec![latest], true)),
        };
        let sum_up = |chunks: &[Chunk]| {
            let mut sum = start();
            for chunk in chunks {
                self.interest.check()?;
                if let Some(share) = stored::read(chunk)?
                    .blocks
                    .filter(|share| PoolId(share.pool) == pool)
                {
                    let visit = |row: BlockRow| {
                        let block = Block {
                            address: row.address,
                            size: row.size,
                            born_ns: row.born_ns,
                            site: SiteId(row.site),
                        };
                        add_if_live(&mut sum, &block, &passed.freed)
                    };
                    share
                        .for_each(self.model.tables.sites.len(), visit)
                        .map_err(|cause| chunk.damage(cause))?;
                }
            }
            Ok(sum)
        };
        let sums = in_shares(shares, 1, sum_up)
            .into_iter()
            .chain([Ok(latest)])
            .collect::<io::Result<_>>()?;
        let position = stored::read(checkpoint)?
            .checkpoint
            .and_then(|checkpoint| checkpoint.position);
        Ok((
            sums,
            passed.last_share || !position.unwrap_or_default().blocks_due,
        ))
    }

    /// Goes back through these times, at most to `first_chunk`, and visits each block that was born with the
    /// addresses freed after it. That needs no copy of the heap.
    fn rewind(
        &self,
        pool: PoolId,
        times: RangeInclusive<u64>,
        first_chunk: usize,
        mut visit: impl FnMut(&Block, &FxHashSet<u64>),
    ) -> io::Result<Passed> {
        let (first_ns, time_ns) = times.into_inner();
        let mut chunks = self.record_chunks(first_chunk, time_ns);
        chunks.retain(|chunk| chunk.is_none_or(|chunk| chunk.label.time_ns >= first_ns));
        chunks.reverse();
        let mut passed = Passed::default();
        let decode = |&chunk: &_| {
            self.records_until(
                chunk,
                time_ns,
                Parts {
                    blocks: true,
                    ..Parts::NONE
                },
            )
        };
        let mut undo = |record: &Kind| {
            match record {
                Kind::Snapshot(snapshot) => {
                    for change in snapshot
                        .pools
                        .iter()
                        .filter(|change| PoolId(change.totals.unwrap_or_default().pool) == pool)
                    {
                        if let Some(new) = &change.survivors {
                            block_rows(new, |_| snapshot.end_ns)
                                .for_each(|block| visit(&block, &passed.freed));
                        }
                        passed
                            .freed
                            .extend(from_deltas(&change.reclaim_address_delta));
                    }
                }
                Kind::LiveBlocks(share) => {
                    passed.last_share |= share.last;
                    let blocks = shared_blocks(share).filter(|_| PoolId(share.pool) == pool);
                    blocks
                        .into_iter()
                        .flatten()
                        .for_each(|block| visit(&block, &passed.freed));
                }
                Kind::Baseline(_) => return ControlFlow::Break(()),
                _ => {}
            }
            ControlFlow::Continue(())
        };
        let flow = in_order(&chunks, decode, |records| {
            records.iter().rev().try_for_each(&mut undo)
        })?;
        Ok(Passed {
            baseline: flow.is_break(),
            ..passed
        })
    }
}
