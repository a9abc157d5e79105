//! Sums of zones, CPU samples and frames, from detail and from summaries alike.

use super::durations::Distribution;
use super::rows::Zone;
use super::samples::SampleSums;
use super::spans::{FIRST_ZONE_ROW, SAMPLES_ROW};
use super::waits::WaitSums;
use crate::model::program::LaneId;
use heapline_proto::v1::{FrameCost, FrameTotals, RowTotal, SpanRow, TimeTotals, ZoneTotals};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

/// How many of its slowest frames a summary keeps.
pub(crate) const MAX_SLOWEST: usize = 100;

#[derive(Default)]
pub(crate) struct ZoneSum {
    pub durations: Distribution,
    pub self_ns: u64,
    pub allocations: u64,
    pub allocated_bytes: u64,
    /// The lane and start of the longest instance.
    pub longest: (LaneId, u64),
}

impl ZoneSum {
    pub fn absorb(&mut self, other: &Self) {
        self.offer_longest(other.durations.max_ns, other.longest);
        self.add_figures(other.self_ns, other.allocations, other.allocated_bytes);
        self.durations.absorb(&other.durations);
    }

    /// To be called before the duration is added.
    fn offer_longest(&mut self, duration_ns: u64, place: (LaneId, u64)) {
        if self.durations.count == 0 || duration_ns > self.durations.max_ns {
            self.longest = place;
        }
    }

    fn add_figures(&mut self, self_ns: u64, allocations: u64, allocated_bytes: u64) {
        self.self_ns = self.self_ns.saturating_add(self_ns);
        self.allocations = self.allocations.saturating_add(allocations);
        self.allocated_bytes = self.allocated_bytes.saturating_add(allocated_bytes);
    }
}

/// By descriptor id.
#[derive(Default)]
pub(crate) struct ZoneSums(pub FxHashMap<u32, ZoneSum>);

impl ZoneSums {
    pub fn add(&mut self, lane: LaneId, zone: Zone) {
        let sum = self.0.entry(zone.descriptor).or_default();
        sum.offer_longest(zone.duration_ns, (lane, zone.start_ns));
        sum.durations.add(zone.duration_ns);
        sum.add_figures(
            zone.duration_ns - zone.children_ns,
            zone.allocations,
            zone.allocated_bytes,
        );
    }

    pub fn add_stored(&mut self, totals: &TimeTotals) {
        for stored in &totals.zones {
            let sum = self.0.entry(stored.zone).or_default();
            if let Some(durations) = &stored.durations {
                sum.offer_longest(
                    durations.max_ns,
                    (LaneId(stored.longest_lane), stored.longest_start_ns),
                );
                sum.durations.add_stored(durations);
            }
            sum.add_figures(stored.self_ns, stored.allocations, stored.allocated_bytes);
        }
    }

    fn into_stored(self) -> Vec<ZoneTotals> {
        let stored = self.0.into_iter().map(|(zone, sum)| ZoneTotals {
            zone,
            durations: Some(sum.durations.into_stored()),
            self_ns: sum.self_ns,
            allocations: sum.allocations,
            allocated_bytes: sum.allocated_bytes,
            longest_lane: sum.longest.0.0,
            longest_start_ns: sum.longest.1,
        });
        let mut stored: Vec<_> = stored.collect();
        stored.sort_unstable_by_key(|totals| totals.zone);
        stored
    }
}

#[derive(Default)]
pub(crate) struct FrameSums {
    pub durations: Distribution,
    pub gc_ns: u64,
    pub overhead_ns: u64,
    pub collector_ns: u64,
    candidates: Vec<FrameCost>,
}

impl FrameSums {
    pub fn add(&mut self, frame: &FrameCost) {
        self.durations.add(frame.duration_ns);
        self.add_costs(frame.gc_ns, frame.overhead_ns, frame.collector_ns);
        self.candidates.push(*frame);
    }

    pub fn add_stored(&mut self, totals: &TimeTotals) {
        if let Some(stored) = &totals.frames {
            stored
                .durations
                .iter()
                .for_each(|durations| self.durations.add_stored(durations));
            self.add_costs(stored.gc_ns, stored.overhead_ns, stored.collector_ns);
            self.candidates.extend(&stored.slowest);
        }
    }

    /// Slowest first; of equals, the earliest.
    pub fn take_slowest(&mut self, limit: usize) -> Vec<FrameCost> {
        let mut slowest = std::mem::take(&mut self.candidates);
        slowest.sort_unstable_by_key(|frame| (Reverse(frame.duration_ns), frame.index));
        slowest.truncate(limit.min(MAX_SLOWEST));
        slowest
    }

    fn add_costs(&mut self, gc_ns: u64, overhead_ns: u64, collector_ns: u64) {
        self.gc_ns = self.gc_ns.saturating_add(gc_ns);
        self.overhead_ns = self.overhead_ns.saturating_add(overhead_ns);
        self.collector_ns = self.collector_ns.saturating_add(collector_ns);
    }
}

/// All the sums of a summary.
#[derive(Default)]
pub(crate) struct Sums {
    pub zones: ZoneSums,
    pub samples: SampleSums,
    pub waits: WaitSums,
    pub frames: FrameSums,
}

impl Sums {
    pub fn add_stored(&mut self, totals: &TimeTotals) {
        self.zones.add_stored(totals);
        self.samples.add_stored(totals);
        self.waits.add_stored(totals);
        self.frames.add_stored(totals);
    }

    pub fn into_stored(mut self, rows: &[SpanRow]) -> TimeTotals {
        let frames = FrameTotals {
            slowest: self.frames.take_slowest(MAX_SLOWEST),
            gc_ns: self.frames.gc_ns,
            overhead_ns: self.frames.overhead_ns,
            collector_ns: self.frames.collector_ns,
            durations: Some(self.frames.durations.into_stored()),
        };
        TimeTotals {
            zones: self.zones.into_stored(),
            samples_dropped: self.samples.dropped,
            samples: self.samples.into_stored(),
            waits_dropped: self.waits.dropped,
            waits: self.waits.into_stored(),
            frames: Some(frames),
            rows: rows
                .iter()
                .filter(|row| row.row <= FIRST_ZONE_ROW)
                .map(row_total)
                .collect(),
        }
    }
}

fn row_total(SpanRow { lane, row, spans }: &SpanRow) -> RowTotal {
    let amounts = spans.iter().map(|span| {
        if *row == SAMPLES_ROW {
            span.count
        } else {
            span.busy_ns
        }
    });
    RowTotal {
        lane: *lane,
        row: *row,
        amount: amounts.fold(0, u64::saturating_add),
    }
}
