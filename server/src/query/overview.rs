//! Where a run stands now.

use super::heap::figures::available;
use crate::model::Model;
use crate::model::program::PoolId;
use crate::run::RunState;
use heapline_proto::v1::{Figure, Gap, Overview, PoolSummary, RunSummary};
use std::collections::BTreeSet;

pub fn summary(run: &RunState) -> RunSummary {
    let Model { info, position, .. } = &run.model;
    let heap = pool_summary(&run.model, PoolId::HEAP);
    RunSummary {
        id: run.id.clone(),
        app: info.app.clone(),
        command: info.command.clone(),
        host: info.host.clone(),
        process_id: info.process_id,
        start_unix_ms: info.start_unix_ns / 1_000_000,
        duration_ns: position.time_ns,
        frames: position.frames,
        live: run.live,
        complete: run.is_complete(),
        live_bytes: heap.live_bytes,
        peak_bytes: heap.peak_bytes,
        file: run.file.clone(),
        ending: run.model.ending.clone(),
        heap_sample_bytes: run.model.sample_bytes(PoolId::HEAP),
        parent_process_id: info.parent_process_id,
        tree_id: info.tree_id.clone(),
        title: title(&run.model).to_owned(),
    }
}

/// An ended process goes by what it was called in mid-life, since its last title may only say that it is leaving.
fn title(model: &Model) -> &str {
    let earlier = model
        .resident
        .at(model.position.time_ns / 2)
        .filter(|_| model.position.ended);
    let mut titles = earlier
        .into_iter()
        .chain(model.resident.latest())
        .map(|reading| &*reading.title);
    titles.find(|title| !title.is_empty()).unwrap_or_default()
}

pub fn overview(run: &RunState) -> Overview {
    let model = &run.model;
    let others = model
        .position
        .pools
        .iter()
        .map(|totals| PoolId(totals.pool))
        .filter(|&pool| pool != PoolId::HEAP);
    let pools: Vec<PoolId> = model
        .has(Figure::Heap, PoolId::HEAP)
        .then_some(PoolId::HEAP)
        .into_iter()
        .chain(others)
        .collect();
    let metrics: BTreeSet<i32> = pools
        .iter()
        .flat_map(|&pool| available(model, pool))
        .map(i32::from)
        .collect();
    let mut warnings = model.warnings.clone();
    if run.cut_short {
        warnings.push(
            "The recording was cut short. Every whole snapshot before the cut is shown.".into(),
        );
    }
    Overview {
        run: Some(summary(run)),
        pools: pools
            .iter()
            .map(|&pool| pool_summary(model, pool))
            .collect(),
        metrics: metrics.into_iter().collect(),
        has_timeline: model.has(Figure::Time, PoolId::HEAP),
        has_blocks: pools.iter().any(|&pool| model.has(Figure::Blocks, pool)),
        rss_bytes: Some(model.position.rss_bytes).filter(|&bytes| bytes != 0),
        sites: model.tables.sites.len() as u64 - 1,
        gaps: gaps(model).collect(),
        thinned_until_ns: model.thinned_until_ns,
        warnings,
        sdk_memory_bytes: model.position.sdk_memory_bytes,
        sdk_waited_ns: model.position.sdk_waited_ns,
        capture: Some(run.time().capture()),
        producer: model.info.producer.clone(),
        blind_spots: model.blind_spots(),
        has_resident: model.resident.latest().is_some(),
        scan: (model.scans.at(model.position.time_ns))
            .map(|scan| super::holders::summary(model, scan)),
    }
}

pub(super) fn gaps(model: &Model) -> impl Iterator<Item = Gap> {
    let gaps = model.position.gaps.iter();
    gaps.map(|gap| Gap {
        from_ns: gap.from_ns,
        to_ns: gap.to_ns,
        lost_snapshots: gap.lost_snapshots,
    })
}

pub(super) fn pool_summary(model: &Model, pool: PoolId) -> PoolSummary {
    let totals = model.totals(pool);
    let known = |figure, value: u64| model.has(figure, pool).then_some(value.cast_signed());
    // A peak that rose in a gap has no time until the next baseline.
    let ledger = model
        .ledger
        .pools
        .get(&pool)
        .filter(|ledger| ledger.totals.peak_bytes == totals.peak_bytes);
    let first_reach = ledger.and_then(|ledger| ledger.peak_reaches.first());
    PoolSummary {
        name: model.tables.name(pool.name()).to_owned(),
        estimated: model.sample_bytes(pool) != 0,
        allocations: known(Figure::AllocationCounts, totals.allocations),
        allocated_bytes: known(Figure::AllocatedBytes, totals.allocated_bytes),
        live_blocks: known(Figure::LiveBlocks, totals.live_blocks),
        live_bytes: known(Figure::LiveBytes, totals.live_bytes),
        peak_bytes: known(Figure::Peak, totals.peak_bytes),
        peak_ns: first_reach
            .map(|reach| reach.time_ns)
            .filter(|_| model.has(Figure::Time, pool)),
    }
}
