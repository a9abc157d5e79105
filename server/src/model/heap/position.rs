//! Follows what holds even across a gap: time, frames and each pool's own totals.

use super::site_rows;
use crate::model::Model;
use crate::model::program::{PoolId, Tables};
use heapline_proto::columns::cell;
use heapline_proto::v1::{Baseline, Point, PoolChange, PoolTotals, Position, Snapshot, StoredGap};

/// Beyond this the oldest gaps are shown as one.
const MAX_GAPS: usize = 1000;

pub(crate) fn totals(position: &Position, pool: PoolId) -> PoolTotals {
    let found = position
        .pools
        .binary_search_by_key(&pool.0, |totals| totals.pool);
    found.map_or(
        PoolTotals {
            pool: pool.0,
            ..PoolTotals::default()
        },
        |index| position.pools[index],
    )
}

impl Model {
    /// The gap because of which the sites are unknown at this time.
    pub fn gap_at(&self, time_ns: u64) -> Option<&StoredGap> {
        self.position
            .gaps
            .iter()
            .find(|gap| gap.from_ns < time_ns && time_ns <= gap.to_ns)
    }
}

/// Notes that the snapshots before `arrived` never came, and that sites are unknown until `to_ns`.
pub(crate) fn extend_gap(position: &mut Position, in_gap: bool, arrived: u64, to_ns: u64) {
    if !in_gap {
        position.gaps.push(StoredGap {
            from_ns: position.time_ns,
            ..StoredGap::default()
        });
    }
    if let Some(gap) = position.gaps.last_mut() {
        gap.to_ns = to_ns;
        gap.lost_snapshots += arrived - position.next_snapshot;
    }
    if position.gaps.len() > MAX_GAPS {
        let oldest = position.gaps.remove(0);
        position.gaps[0].from_ns = oldest.from_ns;
        position.gaps[0].lost_snapshots += oldest.lost_snapshots;
    }
}

pub(crate) fn jump(position: &mut Position, baseline: &Baseline) {
    if baseline.snapshot >= position.next_snapshot {
        (position.frame_allocations, position.frame_allocated_bytes) = (0, 0);
    }
    position.next_snapshot = baseline.snapshot + 1;
    position.time_ns = baseline.time_ns;
    position.frames = baseline.frames;
    position.blocks_due = true;
    position.pools = baseline
        .pools
        .iter()
        .filter_map(|pool| pool.totals)
        .collect();
    position.pools.sort_by_key(|totals| totals.pool);
}

/// Moves past a snapshot, and returns a point for the heap and for each other pool that changed.
pub(crate) fn advance(
    position: &mut Position,
    snapshot: &Snapshot,
    attached: bool,
    tables: &Tables,
) -> Vec<(PoolId, Point)> {
    // The frame's number also jumps where frames were merged, because their reader stood still.
    let follows = (snapshot.number, snapshot.frame) == (position.next_snapshot, position.frames);
    if !follows || snapshot.earlier_frame_allocations > 0 {
        position.frame_allocations = snapshot.earlier_frame_allocations;
        position.frame_allocated_bytes = snapshot.earlier_frame_allocated_bytes;
    }
    let idle = totals(position, PoolId::HEAP);
    let idle = PoolChange {
        totals: Some(idle),
        high_bytes: idle.live_bytes,
        low_bytes: idle.live_bytes,
        ..PoolChange::default()
    };
    let heap_changed = snapshot
        .pools
        .iter()
        .any(|change| PoolId(change.totals.unwrap_or_default().pool) == PoolId::HEAP);
    let mut points = Vec::new();
    for change in snapshot
        .pools
        .iter()
        .chain((!heap_changed).then_some(&idle))
    {
        let after = change.totals.unwrap_or_default();
        let pool = PoolId(after.pool);
        let before = totals(position, pool);
        match position
            .pools
            .binary_search_by_key(&after.pool, |totals| totals.pool)
        {
            Ok(index) => position.pools[index] = after,
            Err(index) => position.pools.insert(index, after),
        }
        let (allocations, allocated_bytes) = if attached {
            (
                after.allocations.wrapping_sub(before.allocations),
                after.allocated_bytes.wrapping_sub(before.allocated_bytes),
            )
        } else {
            // The difference of the totals would take in the lost snapshots too.
            allocated_by_sites(snapshot, pool, tables)
        };
        let mut point = Point {
            start_ns: snapshot.start_ns,
            end_ns: snapshot.end_ns,
            snapshots: 1,
            live_bytes: after.live_bytes,
            live_blocks: after.live_blocks,
            high_bytes: change.high_bytes.max(after.live_bytes),
            low_bytes: change.low_bytes.min(after.live_bytes),
            allocations,
            allocated_bytes,
            ..Point::default()
        };
        if pool == PoolId::HEAP {
            add_frame(position, snapshot, &mut point);
        }
        points.push((pool, point));
    }
    position.next_snapshot = snapshot.number + 1;
    position.time_ns = snapshot.end_ns;
    position.frames = snapshot.frame + u64::from(snapshot.ends_frame);
    if let Some(overhead) = snapshot.overhead {
        position.sdk_memory_bytes = overhead.memory_bytes;
        position.sdk_waited_ns = position.sdk_waited_ns.saturating_add(overhead.waited_ns);
    }
    points
}

fn add_frame(position: &mut Position, snapshot: &Snapshot, point: &mut Point) {
    if snapshot.rss_bytes != 0 {
        position.rss_bytes = snapshot.rss_bytes;
    }
    point.rss_bytes = position.rss_bytes;
    position.frame_allocations = position.frame_allocations.saturating_add(point.allocations);
    position.frame_allocated_bytes = position
        .frame_allocated_bytes
        .saturating_add(point.allocated_bytes);
    if snapshot.ends_frame {
        point.frames = 1;
        point.frame = snapshot.frame;
        point.frame_start_ns = snapshot.frame_start_ns;
        point.frame_ns = snapshot.end_ns - snapshot.frame_start_ns;
        point.frame_allocations = std::mem::take(&mut position.frame_allocations);
        point.frame_allocated_bytes = std::mem::take(&mut position.frame_allocated_bytes);
    }
}

/// The blocks and bytes that a snapshot allocated, which takes no earlier totals.
pub(crate) fn allocated_by_sites(snapshot: &Snapshot, pool: PoolId, tables: &Tables) -> (u64, u64) {
    let Some(changes) = &snapshot.sites else {
        return (0, 0);
    };
    let rows = site_rows(&changes.site_delta)
        .enumerate()
        .filter(|&(_, id)| tables.sites[id].pool == pool);
    rows.fold((0, 0), |(count, bytes), (row, _)| {
        (
            count.saturating_add(cell(&changes.allocations, row)),
            bytes.saturating_add(cell(&changes.allocated_bytes, row)),
        )
    })
}
