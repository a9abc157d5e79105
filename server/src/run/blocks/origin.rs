//! Where the blocks are that were live at a checkpoint.

use crate::model::heap::Block;
use crate::model::program::PoolId;
use crate::run::RunState;
use crate::store::Chunk;
use heapline_proto::v1::Content;

pub(super) struct Piece<B> {
    pub blocks: B,
    /// Otherwise all of them outlast the next checkpoint.
    pub may_be_freed: bool,
}

impl<B> Piece<B> {
    pub fn lasting(blocks: B) -> Self {
        Self {
            blocks,
            may_be_freed: false,
        }
    }

    fn all(pieces: impl Iterator<Item = B>, may_be_freed: bool) -> impl Iterator<Item = Self> {
        pieces.map(move |blocks| Self {
            blocks,
            may_be_freed,
        })
    }
}

/// The pieces may also hold blocks that were born later, and those on disk other pools' blocks.
#[derive(Default)]
pub(super) struct Origin<'a> {
    /// Its place in the index. `None` stands for the run's start.
    pub checkpoint: Option<usize>,
    pub on_disk: Vec<Piece<&'a Chunk>>,
    pub in_memory: Vec<Piece<&'a [Block]>>,
}

impl<'a> Origin<'a> {
    /// The last checkpoint by this time if its blocks are known, and else the last restart point.
    pub fn before(run: &'a RunState, pool: PoolId, time_ns: u64) -> Self {
        let count = run.index.count_until(time_ns);
        (run.index.checkpoint_within(count))
            .and_then(|at| Self::from_later(run, pool, at))
            .or_else(|| {
                let restart = run.index.restart_within(count)?;
                let shares = shares(&run.index.chunks[restart.clone()], Content::Blocks);
                Some(Self {
                    checkpoint: Some(restart.end - 1),
                    on_disk: Piece::all(shares, true).collect(),
                    in_memory: Vec::new(),
                })
            })
            .unwrap_or_default()
    }

    /// Each of a checkpoint's blocks is among those reclaimed since, or is still live at the next restart point, or
    /// now if there is none. `None` if a list of reclaimed blocks is missing.
    fn from_later(run: &'a RunState, pool: PoolId, checkpoint: usize) -> Option<Self> {
        let mut origin = Self {
            checkpoint: Some(checkpoint),
            ..Self::default()
        };
        let (later, mut is_first) = (&run.index.chunks[checkpoint + 1..], true);
        for stretch in later.split_inclusive(|chunk| chunk.is(Content::Checkpoint)) {
            let Some(end) = stretch.last().filter(|last| last.is(Content::Checkpoint)) else {
                break;
            };
            let reclaimed = || shares(stretch, Content::Reclaimed);
            // A crash may have cut a list short, or left a part of one that was written again.
            let count = reclaimed().count();
            let belongs = |share: &Chunk| {
                share.label.shares as usize == count
                    && share.label.next_snapshot == end.label.next_snapshot
            };
            if count == 0 || !reclaimed().all(belongs) {
                return None;
            }
            let may_be_freed = std::mem::take(&mut is_first);
            origin.on_disk.extend(Piece::all(reclaimed(), may_be_freed));
            if shares(stretch, Content::Histograms).next().is_some() {
                let live = shares(stretch, Content::Blocks);
                origin.on_disk.extend(Piece::all(live, false));
                return Some(origin);
            }
        }
        let reclaimed = run.model.reclaimed.as_ref()?.of(pool);
        let live = run.model.blocks.get(&pool).into_iter();
        let live = live.flat_map(|live| live.leaves()).map(Piece::lasting);
        origin.in_memory = Piece::all(reclaimed, is_first).chain(live).collect();
        Some(origin)
    }
}

fn shares(chunks: &[Chunk], content: Content) -> impl Iterator<Item = &Chunk> {
    chunks.iter().filter(move |chunk| chunk.is(content))
}
