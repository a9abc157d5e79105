//! Each pool over the whole run, in a bounded number of points.

use crate::model::program::PoolId;
use heapline_proto::v1::{Point, PoolPoints};
use std::collections::BTreeMap;

#[derive(Clone, Default)]
pub struct History {
    pools: BTreeMap<PoolId, PointSeries>,
    unsaved_count: usize,
}

#[derive(Clone, Default)]
struct PointSeries {
    /// Pairs are merged whenever this fills.
    coarse: Vec<Point>,
    /// Log2 of how many snapshots go into a coarse point.
    scale: u32,
    /// One point for each snapshot since they were last saved.
    unsaved: Vec<Point>,
}

impl History {
    pub fn coarse(&self, pool: PoolId) -> &[Point] {
        self.pools.get(&pool).map_or(&[], |series| &series.coarse)
    }

    pub(crate) fn unsaved(&self, pool: PoolId) -> &[Point] {
        self.pools.get(&pool).map_or(&[], |series| &series.unsaved)
    }

    pub(crate) fn unsaved_count(&self) -> usize {
        self.unsaved_count
    }

    pub(crate) fn to_save(&self) -> Vec<PoolPoints> {
        let pools = self
            .pools
            .iter()
            .filter(|(_, series)| !series.unsaved.is_empty());
        pools
            .map(|(&pool, series)| PoolPoints {
                pool: pool.0,
                points: series.unsaved.clone(),
            })
            .collect()
    }

    pub(crate) fn mark_saved(&mut self) {
        self.pools
            .values_mut()
            .for_each(|series| series.unsaved = Vec::new());
        self.unsaved_count = 0;
    }

    pub(crate) fn add(&mut self, pool: PoolId, point: Point) {
        self.add_saved(pool, point);
        self.pools.entry(pool).or_default().unsaved.push(point);
        self.unsaved_count += 1;
    }

    pub(crate) fn add_saved(&mut self, pool: PoolId, point: Point) {
        let capacity = if pool == PoolId::HEAP { 8192 } else { 1024 };
        let series = self.pools.entry(pool).or_default();
        while series.coarse.len() >= capacity {
            series.scale += 1;
            let finer = std::mem::take(&mut series.coarse);
            finer.into_iter().for_each(|point| series.push(point));
        }
        series.push(point);
    }
}

impl PointSeries {
    fn push(&mut self, point: Point) {
        match self.coarse.last_mut() {
            Some(last) if last.snapshots.checked_shr(self.scale).unwrap_or(0) == 0 => {
                merge_points(last, &point)
            }
            _ => self.coarse.push(point),
        }
    }
}

/// Adds a point to a list in which those that end in the same span of `width_ns` are merged.
pub fn bucket_points(points: &mut Vec<Point>, width_ns: u64, next: &Point) {
    match points.last_mut() {
        Some(last) if last.end_ns / width_ns == next.end_ns / width_ns => merge_points(last, next),
        _ => points.push(*next),
    }
}

/// Extends `point` by the one that follows it.
fn merge_points(point: &mut Point, next: &Point) {
    point.end_ns = next.end_ns;
    point.snapshots = point.snapshots.saturating_add(next.snapshots);
    point.live_bytes = next.live_bytes;
    point.live_blocks = next.live_blocks;
    point.high_bytes = point.high_bytes.max(next.high_bytes);
    point.low_bytes = point.low_bytes.min(next.low_bytes);
    point.allocations = point.allocations.saturating_add(next.allocations);
    point.allocated_bytes = point.allocated_bytes.saturating_add(next.allocated_bytes);
    point.rss_bytes = point.rss_bytes.max(next.rss_bytes);
    if point.frames == 0 || next.frame_ns > point.frame_ns {
        (point.frame, point.frame_start_ns, point.frame_ns) =
            (next.frame, next.frame_start_ns, next.frame_ns);
    }
    point.frames = point.frames.saturating_add(next.frames);
    point.frame_allocations = point.frame_allocations.max(next.frame_allocations);
    point.frame_allocated_bytes = point.frame_allocated_bytes.max(next.frame_allocated_bytes);
}
