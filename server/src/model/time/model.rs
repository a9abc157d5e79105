//! What the server remembers of a run's time data.

use super::lanes::LaneTable;
use super::pages::{self, SummaryPage};
use super::pending::{Allocated, PendingFrames};
use super::series::{PlotKey, Series, held_point, point};
use super::tree::{self, NodeSizes, Tree};
use super::{Interval, rows};
use crate::model::program::{NameId, PoolId};
use heapline_proto::v1::{
    Baseline, GaugeValues, Lane, PlotKind, PlotPoint, PlotPoints, PoolChange, PoolTotals, Snapshot,
    Status, TimeCheckpoint, TimeRange, ZoneDescriptor,
};
use prost::Message;
use std::collections::BTreeMap;
use std::sync::Arc;

/// Its size follows the number of lanes, zone descriptors and sampled stacks, and the logarithm of the run's length.
#[derive(Clone, Default)]
pub struct TimeModel {
    pub(crate) sizes: NodeSizes,
    pub(crate) tree: Tree,
    pub(crate) block: OpenBlock,
    pub(crate) lanes: LaneTable,
    /// The lanes that had open zones at the last cut.
    pub(crate) open_lanes: Vec<Lane>,
    pub(crate) frames: PendingFrames,
    /// The last value of each gauge and of the heap.
    held: BTreeMap<PlotKey, f64>,
    /// `None` before the first snapshot and after a gap.
    heap: Option<PoolTotals>,
    next_snapshot: u64,
    /// When the last gap ended.
    unbroken_since_ns: u64,
    pub(crate) end_ns: u64,
    pub(crate) restart: Restart,
    status: Option<Status>,
    pub(crate) counts: Counts,
}

/// The newest snapshots, which have no summary yet, with their time data alone.
#[derive(Clone, Default)]
pub(crate) struct OpenBlock {
    pub snapshots: Vec<Arc<Snapshot>>,
    pub series: Series,
    events: usize,
}

/// Where the sampler was last started afresh.
#[derive(Clone, Copy, Default)]
pub(crate) struct Restart {
    pub snapshot: u64,
    pub time_ns: u64,
}

/// How much a run holds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub snapshots: u64,
    pub frames: u64,
    /// How many zones have ended.
    pub zones: u64,
    pub samples: u64,
    pub off_cpu_stretches: u64,
    pub waits: u64,
    pub counter_values: u64,
}

impl TimeModel {
    /// Takes in a snapshot that [`validate`](super::validate) has accepted. `descriptors` is indexed by id.
    pub fn apply(&mut self, snapshot: Snapshot, descriptors: &[ZoneDescriptor]) {
        if snapshot.samples_restarted {
            // No block holds samples from both sides of a restart.
            self.close_block();
            self.restart = Restart {
                snapshot: snapshot.number,
                time_ns: snapshot.start_ns,
            };
        }
        self.skip_to(snapshot.number, snapshot.start_ns);
        if snapshot.number == 0 {
            self.heap = Some(PoolTotals::default());
        }
        if self.block.snapshots.is_empty() {
            self.repeat_held_values(snapshot.start_ns);
        }
        let allocated = self.apply_heap(&snapshot);
        self.apply_gauges(&snapshot);
        self.frames
            .apply(&snapshot, allocated, descriptors, &mut self.block.series);

        self.next_snapshot = snapshot.number.wrapping_add(1);
        self.end_ns = self.end_ns.max(snapshot.end_ns);
        self.counts.snapshots += 1;
        self.counts.frames += u64::from(snapshot.ends_frame);
        self.apply_lanes(snapshot);
        if self.block.snapshots.len() >= self.sizes.block_snapshots
            || self.block.events >= self.sizes.block_events
        {
            self.close_block();
        }
    }

    /// Readies the model for a snapshot after a gap, when there are no earlier totals to tell what it `allocated`.
    pub fn resume_heap(&mut self, snapshot: &Snapshot, allocated: impl FnOnce() -> (u64, u64)) {
        self.skip_to(snapshot.number, snapshot.start_ns);
        if self.heap.is_none()
            && let Some((_, totals)) = heap_change(snapshot)
        {
            let (blocks, bytes) = allocated();
            self.heap = Some(PoolTotals {
                allocations: totals.allocations.saturating_sub(blocks),
                allocated_bytes: totals.allocated_bytes.saturating_sub(bytes),
                ..totals
            });
        }
    }

    /// Takes in what lasts. A value that no snapshot has set since the last gap has held all that time.
    pub fn apply_baseline(&mut self, baseline: &Baseline) {
        self.skip_to(baseline.snapshot + 1, baseline.time_ns);
        let mut pools = baseline.pools.iter().filter_map(|pool| pool.totals);
        self.heap = pools.find(|totals| PoolId(totals.pool) == PoolId::HEAP);
        let heap = self.heap.filter(|heap| heap.allocations > 0);
        let heap = heap.map(|heap| ((PlotKind::Heap, NameId::default()), heap.live_bytes as f64));
        let gauges = baseline
            .gauges
            .iter()
            .map(|(&name, &value)| ((PlotKind::Gauge, NameId(name)), value));
        for (key, value) in gauges.chain(heap) {
            if value.is_finite() && !self.held.contains_key(&key) {
                self.counts.counter_values += u64::from(key.0 == PlotKind::Gauge);
                self.hold(key, held_point(self.unbroken_since_ns, value));
            }
        }
    }

    /// Makes a gap, unless the snapshot with this number and start is the next one.
    fn skip_to(&mut self, number: u64, start_ns: u64) {
        if number == self.next_snapshot {
            return;
        }
        self.block.series.gaps.push(TimeRange {
            from_ns: self.end_ns.min(start_ns),
            to_ns: start_ns,
        });
        self.heap = None;
        self.held.clear();
        (self.next_snapshot, self.unbroken_since_ns) = (number, start_ns);
        self.end_ns = self.end_ns.max(start_ns);
    }

    pub fn set_status(&mut self, status: Status) {
        self.status = Some(status);
    }

    /// What the program last said that it records; `None` if it never did.
    pub fn status(&self) -> Option<&Status> {
        self.status.as_ref()
    }

    pub fn counts(&self) -> Counts {
        self.counts
    }

    /// Whether any thread or track has sent time data, or any counter a value.
    pub(crate) fn has_lanes(&self) -> bool {
        !self.lanes.identities().is_empty() || self.counts.counter_values > 0
    }

    /// The summaries finished since the last call. Queries expect to find them in the run's archive.
    pub fn take_pages(&mut self) -> Vec<SummaryPage> {
        std::mem::take(&mut self.tree.pages)
    }

    /// Encodes the model for [`restore`](Self::restore). This finishes pages.
    pub fn checkpoint(&mut self) -> Vec<u8> {
        self.close_block();
        let mut spine = self.tree.spine.to_vec();
        spine.iter_mut().for_each(pages::starts_to_deltas);
        let held = self.held.iter().map(|(&(kind, name), &last)| PlotPoints {
            kind: kind.into(),
            name: name.0,
            points: vec![PlotPoint {
                last,
                ..Default::default()
            }],
        });
        let checkpoint = TimeCheckpoint {
            spine,
            next_key: self.tree.next_key,
            lanes: self.lanes.identities().rows().to_vec(),
            open_lanes: self.open_lanes.clone(),
            pending_frames: self.frames.pending.clone(),
            held: held.collect(),
            heap: self.heap,
            next_snapshot: self.next_snapshot,
            end_ns: self.end_ns,
            restart_snapshot: self.restart.snapshot,
            restart_ns: self.restart.time_ns,
            status: self.status.clone(),
            frames: self.counts.frames,
            zones: self.counts.zones,
            samples: self.counts.samples,
            snapshots: self.counts.snapshots,
            off_cpu_stretches: self.counts.off_cpu_stretches,
            waits: self.counts.waits,
            counter_values: self.counts.counter_values,
            unbroken_since_ns: self.unbroken_since_ns,
            unsummarised: Some(self.block.series.clone().finish(0)),
        };
        checkpoint.encode_to_vec()
    }

    pub fn restore(checkpoint: &[u8]) -> Result<Self, prost::DecodeError> {
        let mut saved = TimeCheckpoint::decode(checkpoint)?;
        saved.spine.iter_mut().for_each(pages::starts_from_deltas);
        let held = saved
            .held
            .iter()
            .filter_map(|plot| Some(((plot.kind(), NameId(plot.name)), plot.points.first()?.last)));
        let mut block = OpenBlock::default();
        block
            .series
            .add_stored(&saved.unsummarised.unwrap_or_default(), |_, _| true);
        Ok(Self {
            unbroken_since_ns: saved.unbroken_since_ns,
            sizes: NodeSizes::default(),
            held: held.collect(),
            tree: Tree {
                spine: saved.spine.into(),
                next_key: saved.next_key,
                pages: Vec::new(),
            },
            block,
            lanes: LaneTable::new(saved.lanes),
            open_lanes: saved.open_lanes,
            frames: PendingFrames {
                pending: saved.pending_frames,
            },
            heap: saved.heap,
            next_snapshot: saved.next_snapshot,
            end_ns: saved.end_ns,
            restart: Restart {
                snapshot: saved.restart_snapshot,
                time_ns: saved.restart_ns,
            },
            status: saved.status,
            counts: Counts {
                snapshots: saved.snapshots,
                frames: saved.frames,
                zones: saved.zones,
                samples: saved.samples,
                off_cpu_stretches: saved.off_cpu_stretches,
                waits: saved.waits,
                counter_values: saved.counter_values,
            },
        })
    }

    /// With these at its start, a block shows a gauge that was set long before it.
    fn repeat_held_values(&mut self, time_ns: u64) {
        for (&key, &value) in &self.held {
            self.block.series.add_point(key, held_point(time_ns, value));
        }
    }

    fn apply_heap(&mut self, snapshot: &Snapshot) -> Allocated {
        let Some((change, totals)) = heap_change(snapshot) else {
            return Allocated::default();
        };
        let live = totals.live_bytes as f64;
        let (min, max) = (
            live.min(change.low_bytes as f64),
            live.max(change.high_bytes as f64),
        );
        let during = Interval::new(snapshot.start_ns, snapshot.end_ns);
        self.hold(
            (PlotKind::Heap, NameId::default()),
            PlotPoint {
                min,
                max,
                ..point(during, live)
            },
        );
        self.heap
            .replace(totals)
            .map_or_else(Allocated::default, |before| Allocated {
                blocks: totals.allocations.saturating_sub(before.allocations),
                bytes: totals
                    .allocated_bytes
                    .saturating_sub(before.allocated_bytes),
            })
    }

    fn apply_gauges(&mut self, snapshot: &Snapshot) {
        let during = Interval::new(snapshot.start_ns, snapshot.end_ns);
        for gauge in snapshot
            .counters
            .iter()
            .filter(|counter| counter.gauge && counter.value.is_finite())
        {
            let last = point(during, gauge.value);
            let given = gauge.given.filter(|given| {
                [given.sum, given.min, given.max]
                    .iter()
                    .all(|figure| figure.is_finite())
            });
            let point = match given {
                None => last,
                Some(GaugeValues { count: 0, .. }) => held_point(during.start_ns, gauge.value),
                Some(GaugeValues {
                    count,
                    sum,
                    min,
                    max,
                }) => PlotPoint {
                    count,
                    sum,
                    min,
                    max,
                    ..last
                },
            };
            self.hold((PlotKind::Gauge, NameId(gauge.name)), point);
        }
    }

    fn hold(&mut self, key: PlotKey, point: PlotPoint) {
        self.held.insert(key, point.last);
        self.block.series.add_point(key, point);
    }

    fn apply_lanes(&mut self, snapshot: Snapshot) {
        self.open_lanes.clear();
        self.block.events += snapshot.counters.len();
        self.counts.counter_values += snapshot.counters.len() as u64;
        let mut lanes = snapshot.lanes;
        for lane in &mut lanes {
            self.lanes.register(lane);
            if let Some(open) = lane.open_zones.take().filter(|open| !open.zone.is_empty()) {
                let (id, name, track) = (lane.id, lane.name, lane.track);
                self.open_lanes.push(Lane {
                    id,
                    name,
                    track,
                    open_zones: Some(open),
                    ..Default::default()
                });
            }
            let zones = lane.zones.as_ref().map_or(0, |zones| zones.zone.len());
            let samples = rows::samples(&lane.samples).count();
            let stretches = rows::off_cpu(&lane.off_cpu).count();
            let marks: usize = lane.marks.iter().map(|mark| 1 + mark.text.len() / 64).sum();
            let waits = rows::waits(&lane.waits).count();
            self.block.events += 1 + zones + samples + stretches + marks + waits;
            self.counts.waits += waits as u64;
            self.counts.zones += zones as u64;
            self.counts.samples += samples as u64;
            self.counts.off_cpu_stretches += stretches as u64;
        }
        self.block.snapshots.push(Arc::new(Snapshot {
            number: snapshot.number,
            start_ns: snapshot.start_ns,
            end_ns: snapshot.end_ns,
            frame: snapshot.frame,
            frame_start_ns: snapshot.frame_start_ns,
            ends_frame: snapshot.ends_frame,
            lanes,
            counters: snapshot.counters,
            samples_dropped: snapshot.samples_dropped,
            waits_dropped: snapshot.waits_dropped,
            ..Default::default()
        }));
    }

    fn close_block(&mut self) {
        if self.block.snapshots.is_empty() {
            return;
        }
        let block = std::mem::take(&mut self.block);
        if let Some(summary) = tree::summarise(&block.snapshots, block.series, &self.lanes) {
            self.tree.add(summary, self.sizes.children);
        }
    }
}

fn heap_change(snapshot: &Snapshot) -> Option<(&PoolChange, PoolTotals)> {
    let mut pools = snapshot
        .pools
        .iter()
        .filter_map(|change| Some((change, change.totals?)));
    pools.find(|(_, totals)| PoolId(totals.pool) == PoolId::HEAP)
}
