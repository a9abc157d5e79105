//! Pairs each thread's zone events, and stacks the spans of tracks.

use heapline_proto::{
    columns::{sparse, to_deltas},
    v1,
};
use std::cmp::Reverse;

/// Spans that overlap more than this are cut short.
const MAX_TRACK_DEPTH: usize = 64;

/// While a zone is open, `end_ns` means nothing and the allocation figures are the thread's at its entry.
#[derive(Clone, Copy, Default)]
pub(super) struct Zone {
    descriptor: u32,
    depth: u32,
    start_ns: u64,
    end_ns: u64,
    children_ns: u64,
    allocations: u64,
    allocated_bytes: u64,
}

impl Zone {
    pub fn span(descriptor: u32, start_ns: u64, end_ns: u64) -> Self {
        Self {
            descriptor,
            start_ns: start_ns.min(end_ns),
            end_ns,
            ..Self::default()
        }
    }

    /// The order of a lane, in which children come first.
    pub fn sort_by_end(zones: &mut [Self]) {
        zones.sort_by_key(|zone| (zone.end_ns, Reverse(zone.depth)));
    }

    #[inline(always)]
    fn closed(self, end_ns: u64, allocated: [u64; 2]) -> Self {
        let allocated_bytes = allocated[1].wrapping_sub(self.allocated_bytes);
        Self {
            end_ns,
            allocations: allocated[0].wrapping_sub(self.allocations),
            allocated_bytes,
            ..self
        }
    }
}

#[derive(Default)]
pub(super) struct ThreadZones {
    /// Each with its depth as the thread counts, which is greater if some have gone unseen.
    open: Vec<(u16, Zone)>,
    pub ended: Vec<Zone>,
    /// Times only move on, whatever the clock does, so that zones nest and have sane lengths.
    latest_ns: u64,
}

impl ThreadZones {
    #[inline(always)]
    pub fn begin(&mut self, descriptor: u32, depth: u16, time_ns: u64, allocated: [u64; 2]) {
        self.end(depth, time_ns, allocated);
        let zone = Zone {
            descriptor,
            depth: self.open.len() as u32,
            start_ns: self.latest_ns,
            allocations: allocated[0],
            allocated_bytes: allocated[1],
            ..Zone::default()
        };
        self.open.push((depth, zone));
    }

    /// Ends the zones at `depth` and deeper.
    #[inline(always)]
    pub fn end(&mut self, depth: u16, time_ns: u64, allocated: [u64; 2]) {
        self.latest_ns = self.latest_ns.max(time_ns);
        while let Some((_, zone)) = self.open.pop_if(|(at, _)| *at >= depth) {
            if let Some((_, parent)) = self.open.last_mut() {
                parent.children_ns += self.latest_ns - zone.start_ns;
            }
            self.ended.push(zone.closed(self.latest_ns, allocated));
        }
    }

    pub fn forget_open(&mut self) {
        self.open.clear();
    }

    pub fn is_idle(&self) -> bool {
        self.open.is_empty() && self.ended.is_empty()
    }

    /// The open zones, as if they ended at `time_ns`.
    pub fn open_at(&self, time_ns: u64, allocated: [u64; 2]) -> Vec<Zone> {
        let end_ns = time_ns.max(self.latest_ns);
        let so_far = |(depth, (_, zone)): (usize, &(u16, Zone))| {
            let child_ns = self
                .open
                .get(depth + 1)
                .map_or(0, |(_, child)| end_ns - child.start_ns);
            Zone {
                children_ns: zone.children_ns + child_ns,
                ..zone.closed(end_ns, allocated)
            }
        };
        self.open.iter().enumerate().map(so_far).collect()
    }
}

/// Where each depth of a track is taken up to.
#[derive(Default)]
pub(super) struct TrackRows(Vec<u64>);

impl TrackRows {
    /// Puts each span at the first depth where it overlaps no other, and orders them by their ends.
    pub fn arrange(&mut self, spans: &mut [Zone]) {
        spans.sort_by_key(|span| (span.start_ns, Reverse(span.end_ns)));
        let mut latest_at_depth = [None::<usize>; MAX_TRACK_DEPTH];
        for index in 0..spans.len() {
            let span = &mut spans[index];
            let depth = self
                .0
                .iter()
                .position(|&taken| taken <= span.start_ns)
                .unwrap_or(self.0.len())
                .min(MAX_TRACK_DEPTH - 1);
            self.0.resize(self.0.len().max(depth + 1), 0);
            span.start_ns = span.start_ns.max(self.0[depth]);
            span.end_ns = span.end_ns.max(span.start_ns);
            (span.depth, self.0[depth]) = (depth as u32, span.end_ns);
            latest_at_depth[depth] = Some(index);
            let Zone {
                start_ns, end_ns, ..
            } = *span;
            if let Some(above) = depth
                .checked_sub(1)
                .and_then(|above| latest_at_depth[above])
                && spans[above].end_ns >= end_ns
            {
                spans[above].children_ns += end_ns - start_ns;
            }
        }
        Zone::sort_by_end(spans);
    }
}

pub(super) fn columns(zones: &[Zone]) -> Option<v1::Zones> {
    (!zones.is_empty()).then(|| v1::Zones {
        zone: zones.iter().map(|zone| zone.descriptor).collect(),
        start_ns_delta: to_deltas(zones.iter().map(|zone| zone.start_ns as i64)),
        duration_ns: zones
            .iter()
            .map(|zone| zone.end_ns - zone.start_ns)
            .collect(),
        depth: sparse(zones.iter().map(|zone| zone.depth)),
        children_ns: sparse(zones.iter().map(|zone| zone.children_ns)),
        allocations: sparse(zones.iter().map(|zone| zone.allocations)),
        allocated_bytes: sparse(zones.iter().map(|zone| zone.allocated_bytes)),
    })
}
