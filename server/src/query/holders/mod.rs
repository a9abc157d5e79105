//! Questions about the scans of the heap: what is unreachable, and who holds the rest.

mod roots;
mod rows;
mod sentence;
mod tree;

pub use rows::holders;

use crate::model::program::{PoolId, SiteId};
use crate::model::{HeapScan, Holding, Model, Unreachable, is_lost};
use crate::query::range::Range;
use crate::run::RunState;
use crate::words::duration;
use anyhow::{Result, bail, ensure};
use heapline_proto::v1::{Grouping, ScanList, ScanSummary, Scope};
use tree::Tree;

/// The last scan up to this time. Fails, in words for the user, if there is none, if it was refused, or if it has
/// nothing of the pool.
pub fn scan_at(run: &RunState, pool: PoolId, time_ns: u64) -> Result<&HeapScan> {
    let Model {
        scans, position, ..
    } = &run.model;
    let can_scan = run.live && (run.model.status.as_ref()).is_some_and(|status| status.can_scan);
    let first = scans.until(position.time_ns).first();
    match (scans.at(time_ns.min(position.time_ns)), first) {
        (Some(scan), _) => usable(scan, pool),
        (None, Some(first)) => bail!(
            "the heap was first scanned at {}, after the range's end",
            duration(first.time_ns)
        ),
        (None, None) if can_scan => bail!(
            "the heap has not been scanned yet: press Scan in the Holders view, or POST {{\"scan\":true}} to the run's /capture"
        ),
        (None, None) => bail!(
            "this run has no scan of the heap, which `heapline record` and `heapline run` make when the program exits normally, \
             unless HEAPLINE_EXIT_SCAN is off"
        ),
    }
}

/// The last scan up to the range's end, which may have been refused.
pub fn last_scan<'a>(run: &'a RunState, scope: &Scope) -> Result<Option<&'a HeapScan>> {
    Ok(run.model.scans.at(range_end(run, scope)?))
}

/// The range grows outwards to a cut. Scans outlast thinning, so it never shrinks to one.
fn range_end(run: &RunState, scope: &Scope) -> Result<u64> {
    let to_ns = Range::new(run, scope)?.to_ns;
    Ok(run.known_cut_after(to_ns)?.max(to_ns))
}

fn usable(scan: &HeapScan, pool: PoolId) -> Result<&HeapScan> {
    ensure!(scan.refusal.is_empty(), as_clause(&scan.refusal));
    ensure!(scan.covers(pool), "the scan has no blocks of this pool");
    Ok(scan)
}

/// A sentence from a recording, in the form of our own errors.
fn as_clause(sentence: &str) -> String {
    let mut clause = sentence
        .trim_end_matches('.')
        .replace(char::is_control, " ");
    if clause.starts_with("The ") {
        clause.replace_range(..1, "t");
    }
    clause
}

/// What must be said beside a scan's figures, in an answer for a range that ends at this time.
pub fn scan_notes(scan: &HeapScan, end_ns: u64) -> Vec<String> {
    let is_earlier = !scan.at_exit && scan.time_ns < end_ns;
    let when = is_earlier.then(|| format!("The heap was scanned at {}.", duration(scan.time_ns)));
    let caveat = Some(scan.caveat.clone()).filter(|caveat| !caveat.is_empty());
    when.into_iter().chain(caveat).collect()
}

/// The chain of holders that has the most bytes of some sites.
pub struct MainHolder {
    /// Such as `static texture_cache`. Where several roots reach the chain, the nearest holder.
    pub label: String,
    /// Such as `static texture_cache holds a block from Cache::grow, which holds 41,000 blocks from decode_png, 312.0 MiB`.
    pub sentence: String,
}

/// That of each of `count` groups of sites, in one pass over the scan. `None` for a group with no reachable block.
pub fn main_holders(
    model: &Model,
    scan: &HeapScan,
    count: usize,
    group_of: impl Fn(SiteId) -> Option<usize>,
) -> Vec<Option<MainHolder>> {
    let is_wanted =
        |_, row: Holding| !is_lost(scan.roots[row.root].kind()) && group_of(row.site).is_some();
    let mut tree = Tree::new(model, Grouping::Function);
    tree.add(tree::NOW, scan, is_wanted);
    let (own, mut best) = (|id: usize| tree.nodes[id].own[tree::NOW], vec![None; count]);
    // Old pointers in reused memory make many blocks seem shared, while the others show who holds them all.
    let weight = |id: usize| match tree.nodes[id].shared {
        true => own(id).bytes,
        false => own(id).bytes.saturating_mul(4),
    };
    for id in (0..tree.nodes.len()).filter(|&id| own(id).blocks > 0) {
        if let Some(group) = group_of(tree.nodes[id].site)
            && best[group].is_none_or(|other| weight(other) < weight(id))
        {
            best[group] = Some(id);
        }
    }
    let holder = |id: usize| MainHolder {
        label: sentence::holder_of(&tree, id),
        sentence: sentence::to(&tree, id),
    };
    best.into_iter().map(|id| id.map(holder)).collect()
}

pub fn scans(RunState { model, .. }: &RunState) -> ScanList {
    let scans = model.scans.until(model.position.time_ns).iter();
    ScanList {
        scans: scans.map(|scan| summary(model, scan)).collect(),
    }
}

pub fn summary(model: &Model, scan: &HeapScan) -> ScanSummary {
    let of_heap = |&(site, _): &(SiteId, _)| model.tables.pool_of(site) == PoolId::HEAP;
    let lost = scan.unreachable_sites().filter(of_heap);
    let lost: Unreachable = lost.map(|(_, lost)| lost).sum();
    let known = |figure| scan.refusal.is_empty().then_some(figure);
    let [live_blocks, live_bytes] = scan.live(PoolId::HEAP).map(known);
    ScanSummary {
        number: scan.number,
        time_ns: scan.time_ns,
        at_exit: scan.at_exit,
        refusal: scan.refusal.clone(),
        caveat: scan.caveat.clone(),
        paused_ns: scan.paused_ns,
        duration_ns: scan.duration_ns,
        live_blocks,
        live_bytes,
        unreachable_blocks: known(lost.blocks),
        unreachable_bytes: known(lost.bytes),
        cycle_blocks: known(lost.cycle_blocks),
        cycle_bytes: known(lost.cycle_bytes),
    }
}
