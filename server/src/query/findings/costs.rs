//! What a slow frame spent, beside the mean of the ordinary ones around it.

use crate::model::heap::site_rows;
use crate::model::program::{Frame, NameId, PoolId, StackId};
use crate::model::time::{Interval, rows};
use crate::run::RunState;
use heapline_proto::columns::cell;
use heapline_proto::v1::Snapshot;
use rustc_hash::FxHashMap;

/// Something that a frame spends. A thread is its id, and any other number is a function.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Cost {
    ZoneTime { name: NameId, thread: u64 },
    OffCpu { preempted: bool, thread: u64 },
    Samples(u32),
    Allocations(u32),
    AllocatedBytes(u32),
    Counter(NameId),
    ProfilerTime,
}

/// A zone's name and thread, with its own time in the slow frame and usually.
pub(super) type RisenZone = ((NameId, u64), f64, f64);

pub(super) struct Costs<'a> {
    pub run: &'a RunState,
    /// The slow frame and its ordinary neighbours, in order, with their indices.
    pub frames: Vec<(u64, Interval)>,
    pub slow: Interval,
    /// Each cost in the slow frame, and its mean in the others.
    pub sums: FxHashMap<Cost, [f64; 2]>,
    /// By function: a place in it that the slow frame was at.
    pub code: FxHashMap<u32, Frame>,
}

impl<'a> Costs<'a> {
    pub fn new(
        run: &'a RunState,
        frames: Vec<(u64, Interval)>,
        slow: Interval,
        snapshots: &[Snapshot],
    ) -> Self {
        let mut costs = Self {
            run,
            frames,
            slow,
            sums: FxHashMap::default(),
            code: FxHashMap::default(),
        };
        snapshots.iter().for_each(|snapshot| costs.add(snapshot));
        costs
    }

    fn frame_at(&self, time_ns: u64) -> Option<Interval> {
        let next = self
            .frames
            .partition_point(|frame| frame.1.end_ns <= time_ns);
        self.frames
            .get(next)
            .map(|frame| frame.1)
            .filter(|frame| frame.contains(time_ns))
    }

    fn spend(&mut self, frame: Interval, cost: Cost, amount: f64) {
        let (is_usual, others) = (frame != self.slow, self.frames.len() - 1);
        self.sums.entry(cost).or_default()[usize::from(is_usual)] += if is_usual {
            amount / others as f64
        } else {
            amount
        };
    }

    fn blame(&mut self, frame: Interval, stack: StackId) -> u32 {
        let blamed = self.run.model.blame().frame(stack);
        if frame == self.slow {
            self.code.insert(blamed.function, blamed);
        }
        blamed.function
    }

    fn add(&mut self, snapshot: &Snapshot) {
        let tables = &self.run.model.tables;
        for lane in snapshot.lanes.iter().filter(|lane| !lane.track) {
            let thread = lane.id;
            for zone in rows::zones(&lane.zones) {
                // One that outlasts its frame is background work, which the frame did not wait for.
                let frame = self
                    .frame_at(zone.start_ns)
                    .filter(|frame| zone.end_ns() <= frame.end_ns);
                if let Some((frame, descriptor)) =
                    frame.zip(tables.zones.get(zone.descriptor as usize))
                {
                    self.spend(
                        frame,
                        Cost::ZoneTime {
                            name: NameId(descriptor.name),
                            thread,
                        },
                        (zone.duration_ns - zone.children_ns) as f64,
                    );
                }
            }
            for rows::Stretch {
                start_ns,
                duration_ns,
                preempted,
            } in rows::off_cpu(&lane.off_cpu)
            {
                if let Some(frame) = self.frame_at(start_ns) {
                    self.spend(
                        frame,
                        Cost::OffCpu { preempted, thread },
                        frame.overlap_ns(start_ns, start_ns + duration_ns) as f64,
                    );
                }
            }
            for sample in rows::samples(&lane.samples) {
                if let Some(frame) = self.frame_at(sample.time_ns) {
                    let function = self.blame(frame, sample.stack);
                    self.spend(frame, Cost::Samples(function), sample.periods as f64);
                }
            }
        }
        for counter in snapshot
            .counters
            .iter()
            .filter(|counter| !counter.gauge && counter.value.is_finite())
        {
            if let Ok(at) = self
                .frames
                .binary_search_by_key(&counter.frame, |frame| frame.0)
            {
                self.spend(
                    self.frames[at].1,
                    Cost::Counter(NameId(counter.name)),
                    counter.value,
                );
            }
        }
        let Some(frame) = self.frame_at(snapshot.start_ns) else {
            return;
        };
        let overhead = snapshot.overhead.unwrap_or_default();
        self.spend(
            frame,
            Cost::ProfilerTime,
            overhead.waited_ns as f64 + overhead.recording_ns as f64,
        );
        let Some(changes) = &snapshot.sites else {
            return;
        };
        for (row, site) in site_rows(&changes.site_delta).enumerate() {
            let (site, allocations) = (tables.sites[site], cell(&changes.allocations, row));
            if site.pool == PoolId::HEAP && allocations > 0 {
                let function = self.blame(frame, site.stack);
                self.spend(frame, Cost::Allocations(function), allocations as f64);
                self.spend(
                    frame,
                    Cost::AllocatedBytes(function),
                    cell(&changes.allocated_bytes, row) as f64,
                );
            }
        }
    }

    /// Of the costs that `pick` takes, the one that rose most, if it rose by `least` and at least doubled.
    pub fn most_risen<T>(
        &self,
        least: f64,
        pick: impl Fn(Cost) -> Option<T>,
    ) -> Option<(T, f64, f64)> {
        let risen = self.sums.iter().filter(|&(&cost, &[slow, usual])| {
            slow - usual >= least && slow >= 2.0 * usual && pick(cost).is_some()
        });
        let (&cost, &[slow, usual]) =
            risen.max_by_key(|&(cost, [slow, usual])| ((slow - usual) as u64, cost))?;
        Some((pick(cost)?, slow, usual))
    }

    /// Of all threads, since the frame's own may have been waiting for them.
    pub fn extra_preemption_ns(&self) -> f64 {
        let preempted = self.sums.iter().filter(|(cost, _)| {
            matches!(
                cost,
                Cost::OffCpu {
                    preempted: true,
                    ..
                }
            )
        });
        preempted.map(|(_, [slow, usual])| slow - usual).sum()
    }

    pub fn risen_zone(&self, least_ns: f64, is_wanted: impl Fn(u64) -> bool) -> Option<RisenZone> {
        self.most_risen(least_ns, |cost| match cost {
            Cost::ZoneTime { name, thread } if is_wanted(thread) => Some((name, thread)),
            _ => None,
        })
    }

    pub fn extra_off_cpu_ns(&self, thread: u64, preempted: bool) -> f64 {
        let sums = self.sums.get(&Cost::OffCpu { preempted, thread });
        sums.map_or(0.0, |[slow, usual]| slow - usual)
    }
}
