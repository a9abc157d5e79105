//! Reads checked columns as rows.

use super::Block;
use crate::model::program::SiteId;
use heapline_proto::columns::{cell, from_deltas};
use heapline_proto::v1::{Blocks, Buckets};

pub(crate) fn block_rows(
    blocks: &Blocks,
    born_ns: impl Fn(usize) -> u64,
) -> impl ExactSizeIterator<Item = Block> {
    let mut address = 0u64;
    blocks.site.iter().enumerate().map(move |(row, &site)| {
        address = address.wrapping_add(cell(&blocks.address_delta, row));
        Block {
            address,
            size: cell(&blocks.size, row),
            born_ns: born_ns(row),
            site: SiteId(site),
        }
    })
}

/// Each bucket's site, bound and count.
pub(crate) fn bucket_rows(buckets: &Option<Buckets>) -> impl Iterator<Item = (SiteId, u64, u64)> {
    buckets.iter().flat_map(|buckets| {
        let row = |(row, site)| (site, cell(&buckets.up_to, row), cell(&buckets.count, row));
        site_rows(&buckets.site_delta).enumerate().map(row)
    })
}

/// The ids in a `site_delta` column.
pub(crate) fn site_rows(deltas: &[u32]) -> impl Iterator<Item = SiteId> {
    from_deltas(deltas).map(SiteId)
}
