//! Single live blocks, a page at a time.

use super::Selection;
use crate::model::heap::Block;
use crate::query::stacks::blamed_name;
use crate::query::table::Page;
use crate::run::RunState;
use anyhow::{Context, Result};
use heapline_proto::v1::{BlockOrder, BlockPage, BlockRow, BlocksQuery, Scope};

#[derive(Default)]
struct Found {
    count: u64,
    bytes: u64,
    /// At most twice what the page needs.
    best: Vec<Block>,
    /// Whatever ranks behind this cannot be on the page.
    cutoff: Option<(u64, u64)>,
}

pub fn blocks(run: &RunState, scope: &Scope, query: &BlocksQuery) -> Result<BlockPage> {
    let address = Some(query.address.trim())
        .filter(|text| !text.is_empty())
        .map(parse_address)
        .transpose()?;
    let mut selection = Selection::new(run, scope)?;
    let live = selection.ledger_when_live()?;
    let order = query.order();
    let rank = |block: &Block| match order {
        BlockOrder::Largest => (!block.size, block.address),
        BlockOrder::Oldest => (block.born_ns, block.address),
        BlockOrder::Newest => (!block.born_ns, block.address),
        BlockOrder::Address => (0, block.address),
    };

    let holds = |block: &Block| {
        address.is_none_or(|address| address.wrapping_sub(block.address) < block.size.max(1))
    };
    let page = Page {
        offset: query.offset,
        limit: query.limit,
    };
    let needed = page.end();
    let add = |found: &mut Found, block: &Block| {
        found.count += 1;
        found.bytes = found.bytes.saturating_add(block.size);
        if found.cutoff.is_none_or(|cutoff| rank(block) <= cutoff) {
            found.best.push(*block);
            if found.best.len() > needed.saturating_mul(2).max(4096) {
                found.cutoff = Some(rank(found.best.select_nth_unstable_by_key(needed, rank).1));
                found.best.truncate(needed);
            }
        }
    };
    let (parts, note) = selection.retained_blocks(&live, holds, Found::default, add)?;
    selection.coverage.notes.extend(note);
    let count = parts.iter().map(|found| found.count).sum();
    let bytes = parts
        .iter()
        .fold(0u64, |sum, found| sum.saturating_add(found.bytes));
    let mut best: Vec<Block> = parts.into_iter().flat_map(|found| found.best).collect();
    page.keep(&mut best, |a, b| rank(a).cmp(&rank(b)));

    selection.coverage.estimated = false;
    if selection.sample_bytes() != 0 {
        selection
            .coverage
            .notes
            .push("The heap was sampled, so only the sampled blocks are listed.".into());
    }

    let row = |&Block {
                   address,
                   size,
                   born_ns,
                   site,
               }: &Block| BlockRow {
        address: format!("{address:#x}"),
        size,
        born_ns,
        age_ns: live.time_ns.saturating_sub(born_ns),
        site: site.0,
        label: blamed_name(&run.model, site),
    };
    Ok(BlockPage {
        coverage: Some(selection.coverage),
        count,
        bytes,
        blocks: best.iter().map(row).collect(),
    })
}

fn parse_address(text: &str) -> Result<u64> {
    let digits = text
        .strip_prefix("0x")
        .or(text.strip_prefix("0X"))
        .unwrap_or(text);
    u64::from_str_radix(digits, 16)
        .ok()
        .with_context(|| format!("{text:?} is not a hexadecimal address"))
}
