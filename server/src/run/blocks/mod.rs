//! The blocks that were live at a cut: from memory for the present and the recent past, else from disk.
//!
//! Those on disk are the blocks of an earlier checkpoint, less what the records after it freed, and those that were
//! born in these records. Matching millions of frees with their blocks takes seconds, so a large heap's recording
//! lets that start at any checkpoint, and not only at a restart point.

mod origin;
mod rewind;
mod sieve;

use super::{RunState, stored};
use crate::model::heap::Block;
use crate::model::program::{PoolId, SiteId};
use crate::parallel::{in_shares, in_turns};
use crate::store::Chunk;
use heapline_proto::stored::BlockRow;
use origin::{Origin, Piece};
use rustc_hash::FxHashSet;
use sieve::Sieve;
use std::io;
use std::ops::RangeInclusive;

/// Fewer pieces of a heap in memory are not worth a thread.
const LEAST_SHARED_PIECES: usize = 512;

/// Which blocks to add up, and how.
struct Sum<W, S, A> {
    wanted: W,
    start: S,
    add: A,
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
        let sum = Sum { wanted, start, add };
        let first_ns = *born.start();
        let born_until = |last_ns: u64| [first_ns, last_ns.min(*born.end())];
        if let Some(pieces) = self.model.blocks_since(pool, time_ns) {
            let pieces = Vec::from_iter(pieces.into_iter().map(Piece::lasting));
            let parts = sum.in_memory(&pieces, born_until(time_ns), &FxHashSet::default());
            return Ok((parts, !self.model.position.blocks_due));
        }

        let origin = Origin::before(self, pool, time_ns);
        let mut latest = Sieve::new((sum.start)(), &sum.add);
        let passed = self.rewind(
            pool,
            first_ns..=time_ns,
            origin.checkpoint.map_or(0, |at| at + 1),
            |block, freed| sum.offer(&mut latest, block, born_until(time_ns), Some(freed)),
        )?;
        let mut parts = vec![latest.finish()];
        let checkpoint = match origin.checkpoint.map(|at| &self.index.chunks[at]) {
            _ if passed.baseline => return Ok((parts, passed.last_share)),
            Some(checkpoint) if checkpoint.label.time_ns >= first_ns => checkpoint,
            _ => return Ok((parts, true)),
        };
        let born = born_until(checkpoint.label.time_ns);
        parts.extend(sum.in_memory(&origin.in_memory, born, &passed.freed));
        parts.extend(sum.on_disk(self, pool, &origin.on_disk, born, &passed.freed)?);
        let position = stored::read(checkpoint)?
            .checkpoint
            .and_then(|checkpoint| checkpoint.position);
        Ok((
            parts,
            passed.last_share || !position.unwrap_or_default().blocks_due,
        ))
    }
}

impl<T, W, S, A> Sum<W, S, A>
where
    T: Send,
    W: Fn(&Block) -> bool + Sync,
    S: Fn() -> T + Sync,
    A: Fn(&mut T, &Block) + Sync,
{
    #[inline(always)]
    fn offer(
        &self,
        sieve: &mut Sieve<T, A>,
        block: Block,
        [first_ns, last_ns]: [u64; 2],
        freed: Option<&FxHashSet<u64>>,
    ) {
        let mut counts =
            (first_ns <= block.born_ns) & (block.born_ns <= last_ns) & (self.wanted)(&block);
        if let Some(freed) = freed {
            counts = counts && !freed.contains(&{ block.address });
        }
        sieve.offer(block, counts);
    }

    fn in_memory(
        &self,
        pieces: &[Piece<&[Block]>],
        born: [u64; 2],
        freed: &FxHashSet<u64>,
    ) -> Vec<T> {
        in_shares(pieces, LEAST_SHARED_PIECES, |pieces| {
            let mut sieve = Sieve::new((self.start)(), &self.add);
            for piece in pieces {
                let freed = piece.may_be_freed.then_some(freed);
                for &block in piece.blocks {
                    self.offer(&mut sieve, block, born, freed);
                }
            }
            sieve.finish()
        })
    }

    fn on_disk(
        &self,
        run: &RunState,
        pool: PoolId,
        pieces: &[Piece<&Chunk>],
        born: [u64; 2],
        freed: &FxHashSet<u64>,
    ) -> io::Result<Vec<T>> {
        let sum_up = |pieces: &mut dyn Iterator<Item = &Piece<&Chunk>>| {
            let mut sum = (self.start)();
            for piece in pieces {
                run.interest.check()?;
                let (entry, freed) = (
                    stored::read(piece.blocks)?,
                    piece.may_be_freed.then_some(freed),
                );
                let share = entry.blocks.or(entry.reclaimed);
                let Some(share) = share.filter(|share| PoolId(share.pool) == pool) else {
                    continue;
                };
                let visit = |row: BlockRow| {
                    let block = Block {
                        address: row.address,
                        size: row.size,
                        born_ns: row.born_ns,
                        site: SiteId(row.site),
                    };
                    if (self.wanted)(&block)
                        && freed.is_none_or(|freed| !freed.contains(&row.address))
                    {
                        (self.add)(&mut sum, &block);
                    }
                };
                share
                    .for_each(run.model.tables.sites.len(), born[0]..=born[1], visit)
                    .map_err(|cause| piece.blocks.damage(cause))?;
            }
            Ok(sum)
        };
        in_turns(pieces, sum_up).into_iter().collect()
    }
}
