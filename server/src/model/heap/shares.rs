//! Blocks as a recording stores them.

use super::{Block, block_rows};
use crate::model::check::{self, BadRecord};
use crate::model::program::{PoolId, Tables};
use heapline_proto::columns::{cell, from_deltas, sparse, to_deltas};
use heapline_proto::v1::{Blocks, StoredBlocks};

/// Takes blocks by ascending address, and puts `size` in each share but the last.
pub(crate) fn write(
    pool: PoolId,
    mut blocks: impl Iterator<Item = Block>,
    size: usize,
) -> impl Iterator<Item = StoredBlocks> {
    std::iter::from_fn(move || {
        let share = Vec::from_iter(blocks.by_ref().take(size));
        let mut births: Vec<u64> = share.iter().map(|block| block.born_ns).collect();
        births.dedup();
        births.sort_unstable();
        births.dedup();
        let birth = |block: &Block| births.partition_point(|&time| time < block.born_ns) as u32;
        (!share.is_empty()).then(|| StoredBlocks {
            pool: pool.0,
            blocks: Some(columns(&share)),
            birth: sparse(share.iter().map(birth)),
            birth_ns_delta: to_deltas(births.iter().copied()),
        })
    })
}

pub(crate) fn columns(blocks: &[Block]) -> Blocks {
    Blocks {
        address_delta: to_deltas(blocks.iter().map(|block| block.address)),
        size: blocks.iter().map(|block| block.size).collect(),
        site: blocks.iter().map(|block| block.site.0).collect(),
    }
}

pub(crate) fn read(share: &StoredBlocks, tables: &Tables) -> Result<Vec<Block>, BadRecord> {
    let Some(blocks) = &share.blocks else {
        return Ok(Vec::new());
    };
    check::blocks(blocks, share.pool, tables)?;
    let births: Vec<u64> = from_deltas(&share.birth_ns_delta).collect();
    let born_ns = |row| cell(&births, cell(&share.birth, row) as usize);
    Ok(block_rows(blocks, born_ns).collect())
}
