//! Reads the records backwards from a cut.

use crate::model::heap::{Block, block_rows};
use crate::model::program::PoolId;
use crate::model::shared_blocks;
use crate::parallel::in_order;
use crate::run::RunState;
use heapline_proto::columns::from_deltas;
use heapline_proto::parts::Parts;
use heapline_proto::v1::record::Kind;
use rustc_hash::FxHashSet;
use std::io;
use std::ops::{ControlFlow, RangeInclusive};

/// What was passed on the way back from a cut.
#[derive(Default)]
pub(super) struct Passed {
    pub freed: FxHashSet<u64>,
    /// The last of a baseline's blocks.
    pub last_share: bool,
    /// The snapshot is a baseline, so nothing before it counts.
    pub baseline: bool,
}

impl RunState {
    /// Goes back through these times, at most to `first_chunk`, and visits each block that was born with the
    /// addresses freed after it. That needs no copy of the heap.
    pub(super) fn rewind(
        &self,
        pool: PoolId,
        times: RangeInclusive<u64>,
        first_chunk: usize,
        mut visit: impl FnMut(Block, &FxHashSet<u64>),
    ) -> io::Result<Passed> {
        let (first_ns, time_ns) = times.into_inner();
        let mut chunks = self.record_chunks(first_chunk, time_ns);
        chunks.retain(|chunk| chunk.is_none_or(|chunk| chunk.label.time_ns >= first_ns));
        chunks.reverse();
        let mut passed = Passed::default();
        let decode = |&chunk: &_| {
            self.records_within(
                chunk,
                first_ns..=time_ns,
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
                                .for_each(|block| visit(block, &passed.freed));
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
                        .for_each(|block| visit(block, &passed.freed));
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
