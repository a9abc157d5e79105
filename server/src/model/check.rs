//! Refuses records that break the schema's rules, so that the rest of the server can index freely.

use super::Moment;
use super::program::{PoolId, SiteId, Tables};
use super::time::{self, TableSizes};
use heapline_proto::HEAP_POOL;
use heapline_proto::MAX_POOLS;
use heapline_proto::columns::from_deltas;
use heapline_proto::v1::{
    Baseline, Blocks, LiveBlocks, PeakReach, PoolTotals, Position, SiteChanges, SiteHistograms,
    Snapshot,
};

/// Keeps sums of times, and of snapshot numbers, from overflowing. As a time it is 36 years.
const MAX_COUNT: u64 = 1 << 60;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum BadRecord {
    #[error("the columns of {0} differ in length")]
    Ragged(&'static str),
    #[error("{0} {1} is used but not defined")]
    Undefined(&'static str, u32),
    #[error("the table of {0} has a hole before id {1}")]
    Hole(&'static str, u32),
    #[error("the limit of {1} {0} is exceeded")]
    Limit(&'static str, usize),
    #[error("{0} are not in ascending order")]
    Unordered(&'static str),
    #[error("site {0} is used in a pool that is not its own")]
    WrongPool(u32),
    #[error("a pool's change has no totals, or the pool is listed twice")]
    Pools,
    #[error("time or snapshot numbers run backwards or out of range")]
    Backwards,
    #[error("a row of a scan has a holder that is not an earlier row of its own root")]
    Holder,
    #[error(transparent)]
    Time(#[from] time::BadTimeData),
}

/// The number of rows in columns of these lengths, any of which may have been left empty.
pub(super) fn rows(what: &'static str, lengths: &[usize]) -> Result<usize, BadRecord> {
    let rows = lengths.iter().copied().max().unwrap_or(0);
    let even = lengths.iter().all(|&length| length == 0 || length == rows);
    if even {
        Ok(rows)
    } else {
        Err(BadRecord::Ragged(what))
    }
}

/// Like [`rows`], where the first column holds ids and so cannot be left empty.
pub(super) fn keyed_rows(what: &'static str, lengths: &[usize]) -> Result<(), BadRecord> {
    if rows(what, lengths)? == lengths[0] {
        Ok(())
    } else {
        Err(BadRecord::Ragged(what))
    }
}

pub(super) fn defined(what: &'static str, id: u32, count: usize) -> Result<(), BadRecord> {
    if (id as usize) < count {
        Ok(())
    } else {
        Err(BadRecord::Undefined(what, id))
    }
}

pub(super) fn pool(id: u32, tables: &Tables) -> Result<(), BadRecord> {
    defined("name", id, tables.names.len())
}

/// Checks that a cut can come after `position`.
pub(super) fn follows<'a>(
    time_ns: u64,
    pools: impl Iterator<Item = &'a PoolTotals>,
    position: &Position,
) -> Result<(), BadRecord> {
    let is_new = |new: &&PoolTotals| {
        position
            .pools
            .binary_search_by_key(&new.pool, |old| old.pool)
            .is_err()
    };
    if time_ns < position.time_ns {
        Err(BadRecord::Backwards)
    } else if position.pools.len() + pools.filter(is_new).count() > MAX_POOLS {
        Err(BadRecord::Limit("pools", MAX_POOLS))
    } else {
        Ok(())
    }
}

pub(super) fn snapshot(snapshot: &Snapshot, tables: &Tables) -> Result<(), BadRecord> {
    if snapshot.start_ns.max(snapshot.frame_start_ns) > snapshot.end_ns
        || snapshot.end_ns.max(snapshot.number).max(snapshot.frame) > MAX_COUNT
    {
        return Err(BadRecord::Backwards);
    }
    let sizes = TableSizes {
        names: tables.names.len(),
        stacks: tables.stacks.len(),
        zones: tables.zones.len(),
    };
    time::validate(snapshot, sizes)?;
    moment(&snapshot.resident, snapshot.end_ns, tables)?;
    moment(&snapshot.census, snapshot.end_ns, tables)?;
    pools(snapshot.pools.iter().map(|change| change.totals), tables)?;
    for change in &snapshot.pools {
        let pool = change.totals.unwrap_or_default().pool;
        ascending("reclaimed addresses", &change.reclaim_address_delta)?;
        change
            .survivors
            .iter()
            .try_for_each(|survivors| blocks(survivors, pool, tables))?;
        reaches(&change.peak_reaches, pool, tables)?;
    }
    snapshot
        .sites
        .iter()
        .try_for_each(|sites| site_changes(sites, tables))?;
    snapshot
        .histograms
        .iter()
        .try_for_each(|counts| histograms(counts, tables))
}

pub(super) fn baseline(baseline: &Baseline, tables: &Tables) -> Result<(), BadRecord> {
    if baseline.snapshot.max(baseline.time_ns).max(baseline.frames) > MAX_COUNT {
        return Err(BadRecord::Backwards);
    }
    moment(&baseline.resident, baseline.time_ns, tables)?;
    for &name in baseline.gauges.keys() {
        defined("name", name, tables.names.len())?;
    }
    pools(baseline.pools.iter().map(|pool| pool.totals), tables)?;
    for pool in &baseline.pools {
        reaches(
            &pool.peak_reaches,
            pool.totals.unwrap_or_default().pool,
            tables,
        )?;
    }
    baseline
        .sites
        .iter()
        .try_for_each(|sites| site_changes(sites, tables))?;
    baseline
        .histograms
        .iter()
        .try_for_each(|counts| histograms(counts, tables))
}

fn moment(moment: &Option<impl Moment>, cut_ns: u64, tables: &Tables) -> Result<(), BadRecord> {
    match moment {
        Some(moment) if moment.time_ns() > cut_ns => Err(BadRecord::Backwards),
        Some(moment) => moment.check(tables),
        None => Ok(()),
    }
}

pub(super) fn live_blocks(share: &LiveBlocks, tables: &Tables) -> Result<(), BadRecord> {
    pool(share.pool, tables)?;
    keyed_rows(
        "live blocks",
        &[
            share.blocks.as_ref().map_or(0, |blocks| blocks.site.len()),
            share.born_us.len(),
        ],
    )?;
    share
        .blocks
        .iter()
        .try_for_each(|live| blocks(live, share.pool, tables))
}

pub(super) fn blocks(blocks: &Blocks, pool: u32, tables: &Tables) -> Result<(), BadRecord> {
    let rows = blocks.site.len();
    keyed_rows(
        "blocks",
        &[rows, blocks.address_delta.len(), blocks.size.len()],
    )?;
    if rows > 1 && blocks.address_delta.is_empty() {
        return Err(BadRecord::Unordered("block addresses"));
    }
    ascending("block addresses", &blocks.address_delta)?;
    let is_site = |all: bool, &id: &u32| all & (id.wrapping_sub(1) < tables.sites.len() as u32 - 1);
    if pool == HEAP_POOL && !tables.has_pools() && blocks.site.iter().fold(true, is_site) {
        return Ok(());
    }
    blocks
        .site
        .iter()
        .try_for_each(|&site| site_in_pool(site, pool, tables))
}

pub(super) fn histograms(histograms: &SiteHistograms, tables: &Tables) -> Result<(), BadRecord> {
    for buckets in histograms.sizes.iter().chain(&histograms.lifetimes) {
        keyed_rows(
            "buckets",
            &[
                buckets.site_delta.len(),
                buckets.up_to.len(),
                buckets.count.len(),
            ],
        )?;
        sites(&buckets.site_delta, tables)?;
    }
    let SiteHistograms {
        site_delta,
        smallest,
        largest,
        ..
    } = histograms;
    keyed_rows(
        "size extremes",
        &[site_delta.len(), smallest.len(), largest.len()],
    )?;
    sites(site_delta, tables)
}

fn pools(
    totals: impl ExactSizeIterator<Item = Option<PoolTotals>>,
    tables: &Tables,
) -> Result<(), BadRecord> {
    if totals.len() > MAX_POOLS {
        return Err(BadRecord::Limit("pools", MAX_POOLS));
    }
    let mut ids: Vec<u32> = totals
        .map(|totals| Some(totals?.pool))
        .collect::<Option<_>>()
        .ok_or(BadRecord::Pools)?;
    ids.sort_unstable();
    if ids.windows(2).any(|pair| pair[0] == pair[1]) {
        return Err(BadRecord::Pools);
    }
    ids.iter().try_for_each(|&id| pool(id, tables))
}

fn site_changes(changes: &SiteChanges, tables: &Tables) -> Result<(), BadRecord> {
    let lengths = [
        changes.site_delta.len(),
        changes.allocations.len(),
        changes.allocated_bytes.len(),
        changes.live_blocks_change.len(),
        changes.live_bytes_change.len(),
        changes.temporaries.len(),
        changes.reallocs.len(),
        changes.peak_excess_bytes.len(),
    ];
    keyed_rows("site changes", &lengths)?;
    let is_wrong =
        |any: bool, &delta: &u32| any | (delta.wrapping_sub(1) >= tables.sites.len() as u32);
    if changes.site_delta.iter().skip(1).fold(false, is_wrong) {
        return Err(BadRecord::Unordered("sites"));
    }
    sites(&changes.site_delta, tables)
}

fn sites(deltas: &[u32], tables: &Tables) -> Result<(), BadRecord> {
    let last: u64 = deltas.iter().map(|&delta| u64::from(delta)).sum();
    if deltas.first() != Some(&0) && last < tables.sites.len() as u64 {
        return Ok(());
    }
    from_deltas(deltas).try_for_each(|id| site(id, tables))
}

pub(super) fn site(id: u32, tables: &Tables) -> Result<(), BadRecord> {
    if id == 0 {
        Err(BadRecord::Undefined("site", 0))
    } else {
        defined("site", id, tables.sites.len())
    }
}

fn site_in_pool(id: u32, pool: u32, tables: &Tables) -> Result<(), BadRecord> {
    site(id, tables)?;
    if tables.sites[SiteId(id)].pool == PoolId(pool) {
        Ok(())
    } else {
        Err(BadRecord::WrongPool(id))
    }
}

fn reaches(reaches: &[PeakReach], pool: u32, tables: &Tables) -> Result<(), BadRecord> {
    // An importer may know when the peak was, and not who reached it.
    reaches
        .iter()
        .filter(|reach| reach.site != 0)
        .try_for_each(|reach| site_in_pool(reach.site, pool, tables))
}

fn ascending(what: &'static str, deltas: &[u64]) -> Result<(), BadRecord> {
    let Some((&first, rest)) = deltas.split_first() else {
        return Ok(());
    };
    // Without branches, for the usual column whose sum cannot overflow.
    let bits = rest
        .iter()
        .fold(0, |bits, delta| bits | delta.wrapping_sub(1));
    if (u128::from(bits) + 1) * rest.len() as u128 + u128::from(first) <= u64::MAX.into() {
        return Ok(());
    }
    let last = rest.iter().try_fold(first, |at, &delta| {
        at.checked_add(delta).filter(|_| delta > 0)
    });
    last.map(drop).ok_or(BadRecord::Unordered(what))
}
