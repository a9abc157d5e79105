//! The rows that a timeline draws for each lane, merged down to a resolution.
//!
//! Things shorter than the resolution merge when they begin in the same multiple of it. Resolutions are powers
//! of two, so merging a summary again gives what merging the detail would have, and panning changes nothing.

use super::Interval;
use super::lanes::OTHER_LANES;
use super::rows::{self, LATEST_NS, Wait, Zone};
use crate::model::program::LaneId;
use heapline_proto::v1::{Lane, MergedSpan, SpanRow};
use std::collections::BTreeMap;

pub(crate) const WAITING_ROW: u32 = 0;
pub(crate) const PREEMPTED_ROW: u32 = 1;
pub(crate) const SAMPLES_ROW: u32 = 2;
pub(crate) const MARKS_ROW: u32 = 3;
pub(crate) const FIRST_ZONE_ROW: u32 = 4;

/// Deeper zones count in statistics but are not drawn.
pub(crate) const MAX_DEPTH: u32 = 128;
pub(crate) const WAITS_ROW: u32 = FIRST_ZONE_ROW + MAX_DEPTH;
const MAX_TEXT_BYTES: usize = 256;

/// Collects what overlaps a range.
pub(crate) struct SpanRows {
    range: Interval,
    resolution_ns: u64,
    /// By lane, then by row.
    lanes: BTreeMap<LaneId, Vec<Vec<MergedSpan>>>,
}

impl SpanRows {
    pub fn new(range: Interval, resolution_ns: u64) -> Self {
        Self {
            range,
            resolution_ns,
            lanes: BTreeMap::new(),
        }
    }

    pub fn add_lane(&mut self, number: LaneId, lane: &Lane) {
        self.extend(number, lane_spans(lane));
    }

    pub fn add_row(&mut self, row: &SpanRow, keep: impl Fn(&MergedSpan) -> bool) {
        let range = self.range;
        let spans = row
            .spans
            .iter()
            .filter(|span| range.touches(span.start_ns, end_of(span)) && keep(span));
        self.extend(LaneId(row.lane), spans.map(|span| (row.row, span.clone())));
    }

    fn extend(&mut self, lane: LaneId, spans: impl Iterator<Item = (u32, MergedSpan)>) {
        if lane == OTHER_LANES {
            return;
        }
        let rows = self.lanes.entry(lane).or_default();
        spans.for_each(|(row, span)| {
            if row <= WAITS_ROW && self.range.touches(span.start_ns, end_of(&span)) {
                if rows.len() <= row as usize {
                    rows.resize_with(row as usize + 1, Vec::new);
                }
                push(&mut rows[row as usize], span, self.resolution_ns);
            }
        });
    }

    /// The rows that have spans, by lane and row.
    pub fn finish(self) -> Vec<SpanRow> {
        let mut finished = Vec::new();
        for (lane, rows) in self.lanes {
            for (mut spans, row) in rows
                .into_iter()
                .zip(0..)
                .filter(|(spans, _)| !spans.is_empty())
            {
                // A track's spans arrive in any order.
                if !spans.is_sorted_by_key(|span| span.start_ns) {
                    spans.sort_by_key(|span| span.start_ns);
                    std::mem::take(&mut spans)
                        .into_iter()
                        .for_each(|span| push(&mut spans, span, self.resolution_ns));
                }
                finished.push(SpanRow {
                    lane: lane.0,
                    row,
                    spans,
                });
            }
        }
        finished
    }
}

/// Everything that ended in a lane, each with its row.
pub(crate) fn lane_spans(lane: &Lane) -> impl Iterator<Item = (u32, MergedSpan)> {
    let zones = rows::zones(&lane.zones).map(|zone| match zone.depth {
        depth @ ..MAX_DEPTH => (FIRST_ZONE_ROW + depth, zone_span(zone)),
        _ => (u32::MAX, zone_span(zone)),
    });
    let waits = rows::waits(&lane.waits).filter(|wait| wait.summed == 0);
    let waits = waits.map(
        |Wait {
             cause,
             start_ns,
             duration_ns,
             ..
         }| {
            let span = MergedSpan {
                zone: cause.stack.0,
                wait_kind: cause.kind.into(),
                call: cause.call.0,
                ender_thread: cause.ender_thread,
                ender_stack: cause.ender_stack.0,
                ..single(start_ns, duration_ns)
            };
            (WAITS_ROW, span)
        },
    );
    let stretches = rows::off_cpu(&lane.off_cpu).map(|stretch| {
        let row = if stretch.preempted {
            PREEMPTED_ROW
        } else {
            WAITING_ROW
        };
        (row, single(stretch.start_ns, stretch.duration_ns))
    });
    let samples = rows::samples(&lane.samples).map(|sample| {
        (
            SAMPLES_ROW,
            MergedSpan {
                count: sample.periods,
                ..single(sample.time_ns, 0)
            },
        )
    });
    let marks = lane.marks.iter().map(|mark| {
        let text = mark.text[..mark.text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned();
        (
            MARKS_ROW,
            MergedSpan {
                text,
                ..single(mark.time_ns.min(LATEST_NS), 0)
            },
        )
    });
    zones
        .chain(stretches)
        .chain(samples)
        .chain(marks)
        .chain(waits)
}

pub(crate) fn zone_span(zone: Zone) -> MergedSpan {
    MergedSpan {
        zone: zone.descriptor,
        children_ns: zone.children_ns,
        allocations: zone.allocations,
        allocated_bytes: zone.allocated_bytes,
        ..single(zone.start_ns, zone.duration_ns)
    }
}

pub(crate) fn end_of(span: &MergedSpan) -> u64 {
    span.start_ns.saturating_add(span.duration_ns)
}

fn single(start_ns: u64, duration_ns: u64) -> MergedSpan {
    MergedSpan {
        start_ns,
        duration_ns,
        count: 1,
        longest_ns: duration_ns,
        busy_ns: duration_ns,
        ..Default::default()
    }
}

fn push(spans: &mut Vec<MergedSpan>, span: MergedSpan, resolution_ns: u64) {
    match spans.last_mut() {
        // Two times lie in the same multiple of a power of two when they differ only in the bits below it.
        Some(last)
            if (last.start_ns ^ span.start_ns)
                .max(last.longest_ns)
                .max(span.longest_ns)
                < resolution_ns =>
        {
            let end_ns = end_of(last).max(end_of(&span));
            last.start_ns = last.start_ns.min(span.start_ns);
            last.duration_ns = end_ns - last.start_ns;
            if span.longest_ns > last.longest_ns {
                (last.longest_ns, last.zone) = (span.longest_ns, span.zone);
                (last.wait_kind, last.call) = (span.wait_kind, span.call);
                (last.ender_thread, last.ender_stack) = (span.ender_thread, span.ender_stack);
            }
            last.count = last.count.saturating_add(span.count);
            last.busy_ns = last.busy_ns.saturating_add(span.busy_ns);
            last.children_ns = last.children_ns.saturating_add(span.children_ns);
            last.allocations = last.allocations.saturating_add(span.allocations);
            last.allocated_bytes = last.allocated_bytes.saturating_add(span.allocated_bytes);
        }
        _ => spans.push(span),
    }
}
