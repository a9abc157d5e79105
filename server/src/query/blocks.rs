//! Single live blocks, a page at a time.

use super::frames::blamed_name;
use super::{Selection, page, page_end};
use crate::model::Block;
use crate::run::RunState;
use anyhow::{Context, Result};
use heapline_proto::v1::{BlockOrder, BlockPage, BlockRow, BlocksQuery, Scope};

pub fn blocks(run: &RunState, scope: &Scope, query: &BlocksQuery) -> Result<BlockPage> {
    let address =
        Some(query.address.trim()).filter(|text| !text.is_empty()).map(parse_address).transpose()?;
    let mut selection = Selection::new(run, scope)?;
    let live = selection.ledger_when_live()?;
    let order = query.order();
    let rank = |block: &Block| match order {
        BlockOrder::Largest => (!block.size, block.address),
        BlockOrder::Oldest => (block.born_ns, block.address),
        BlockOrder::Newest => (!block.born_ns, block.address),
        BlockOrder::Address => (0, block.address),
    };

    // Holds at most twice what the page needs. Whatever ranks behind the last trim cannot be on it.
    let (mut best, mut cutoff, needed) =
        (Vec::new(), (u64::MAX, u64::MAX), page_end(query.offset, query.limit));
    let (mut count, mut bytes) = (0, 0u64);
    selection.retained_blocks(&live, |block| {
        let holds = |address: u64| {
            address.checked_sub(block.address).is_some_and(|offset| offset < block.size.max(1))
        };
        if !address.is_none_or(holds) {
            return;
        }
        count += 1;
        bytes = bytes.saturating_add(block.size);
        if rank(block) <= cutoff {
            best.push(*block);
            if best.len() > needed.saturating_mul(2).max(4096) {
                cutoff = rank(best.select_nth_unstable_by_key(needed, rank).1);
                best.truncate(needed);
            }
        }
    })?;
    page(&mut best, query.offset, query.limit, |a, b| rank(a).cmp(&rank(b)));

    if std::mem::take(&mut selection.coverage.estimated) {
        selection.coverage.notes.push("The heap was sampled, so only the sampled blocks are listed.".into());
    }

    let row = |&Block { address, size, born_ns, site }: &Block| BlockRow {
        address: format!("{address:#x}"),
        size,
        born_ns,
        age_ns: live.time_ns.saturating_sub(born_ns),
        site,
        label: blamed_name(&run.model, site),
    };
    Ok(BlockPage { coverage: Some(selection.coverage), count, bytes, blocks: best.iter().map(row).collect() })
}

fn parse_address(text: &str) -> Result<u64> {
    let digits = text.strip_prefix("0x").or(text.strip_prefix("0X")).unwrap_or(text);
    u64::from_str_radix(digits, 16).ok().with_context(|| format!("{text:?} is not a hexadecimal address"))
}
