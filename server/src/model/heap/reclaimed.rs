//! The blocks that were live at the last checkpoint, and have been freed since.

use super::{Block, shares};
use crate::model::program::PoolId;
use heapline_proto::v1::StoredBlocks;
use std::collections::BTreeMap;
use std::sync::Arc;

/// There are never more than were live then.
#[derive(Clone)]
pub struct Reclaimed {
    since_ns: u64,
    /// A piece for each cut, so that a clone is cheap.
    pools: BTreeMap<PoolId, Vec<Arc<[Block]>>>,
}

impl Reclaimed {
    pub(crate) fn since(since_ns: u64) -> Self {
        Self {
            since_ns,
            pools: BTreeMap::new(),
        }
    }

    /// Whether a block of this birth counts as live at the checkpoint.
    pub(crate) fn covers(&self, born_ns: u64) -> bool {
        born_ns <= self.since_ns
    }

    pub(crate) fn add(&mut self, pool: PoolId, blocks: &[Block]) {
        if !blocks.is_empty() {
            self.pools.entry(pool).or_default().push(blocks.into());
        }
    }

    pub fn of(&self, pool: PoolId) -> impl Iterator<Item = &[Block]> {
        let pieces = self.pools.get(&pool).into_iter().flatten();
        pieces.map(|piece| &**piece)
    }

    /// How many shares of at most `size` blocks they make, and those. There is one even for no blocks.
    pub(crate) fn to_stored(&self, size: usize) -> (usize, impl Iterator<Item = StoredBlocks>) {
        let of_pool = move |pool: PoolId| {
            let mut blocks = Vec::from_iter(self.of(pool)).concat();
            blocks.sort_unstable_by_key(|block| block.address);
            shares::write(pool, blocks.into_iter(), size)
        };
        let count = |&pool: &PoolId| self.of(pool).map(<[_]>::len).sum::<usize>().div_ceil(size);
        let count: usize = self.pools.keys().map(count).sum();
        let stored = self.pools.keys().copied().flat_map(of_pool);
        let none = (count == 0).then(StoredBlocks::default);
        (count.max(1), stored.chain(none))
    }
}
