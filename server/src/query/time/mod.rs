//! The questions of `time_view.proto`, and the detail that exporters read.

mod call_tree;
mod chart;
mod counters;
mod frames;
mod of_run;
mod questions;
mod samples;
#[cfg(test)]
mod tests;
mod threads;
mod waits;
mod walk;
mod zones;

use crate::model::program::{LaneId, NameId, StackId};
use crate::model::time::pages::Piece;
use crate::model::time::{Interval, TimeModel};
use crate::query::search::Search;
use heapline_proto::v1::{
    Capture, FlameFunction, FrameSeries, Lane, Snapshot, TimeRange, WaitKind, ZoneDescriptor,
    ZoneLabel,
};
pub use questions::{call_tree, counters, frames, lanes, threads, zones};
pub use samples::Samples;
use std::io;
pub use waits::{kind_name, waits};
pub use walk::Archive;
use walk::{Part, Step, Steps, Walk, summary_if_inside};

/// The run's tables. An unknown name id gives an empty name.
pub trait Names {
    fn name(&self, id: NameId) -> &str;

    /// By id.
    fn zone_descriptors(&self) -> &[ZoneDescriptor];

    fn stack_count(&self) -> usize;

    /// Appends the ids of a stack's functions, innermost first and inlined ones included, and returns the
    /// [`StackRoot`](heapline_proto::v1::StackRoot) that it ends in.
    fn stack_functions(&self, stack: StackId, functions: &mut Vec<u32>) -> StackId;

    /// The function that stands in for the callers of a stack that ends in this `StackRoot`.
    fn root_function(&self, root: StackId, search: &Search) -> FlameFunction;

    /// How the function is shown, and whether the search finds it.
    fn function(&self, function: u32, search: &Search) -> FlameFunction;

    /// How the zones of this name are shown.
    fn zone_label(&self, name: NameId) -> String;

    /// Whether a function belongs to the standard library, the allocator or the profiler.
    fn is_runtime(&self, function: u32) -> bool;

    fn is_profiler(&self, function: u32) -> bool;

    /// Folds dependencies' functions, which are given innermost first, into their libraries.
    fn fold_libraries(&self, _functions: &mut Vec<u32>) {}

    /// The kind of a wait, where the names on its stack say more than its producer knew.
    fn wait_kind(&self, kind: WaitKind, _call: NameId, _stack: StackId) -> WaitKind {
        kind
    }

    /// Whether the stack is where a thread would wait for work.
    fn is_outermost(&self, _stack: StackId) -> bool {
        false
    }

    /// The short name of the function that a wait or a release is blamed on; empty if there is none.
    fn waiter(&self, _stack: StackId) -> String {
        String::new()
    }
}

/// One run's time data, ready for questions.
#[derive(Clone, Copy)]
pub struct TimeData<'a> {
    pub model: &'a TimeModel,
    pub archive: &'a dyn Archive,
    pub names: &'a dyn Names,
    /// Whether the run's producer knows what was allocated inside zones.
    pub zone_allocations: bool,
    /// Whether the heap was sampled.
    pub estimated: bool,
}

impl TimeData<'_> {
    pub fn capture(&self) -> Capture {
        let counts = self.model.counts;
        let open = self
            .model
            .open_lanes
            .iter()
            .flat_map(|lane| &lane.open_zones)
            .map(|zones| zones.zone.len() as u64);
        let status = self.model.status();
        Capture {
            has_lanes: self.model.has_lanes(),
            zones_on: status.map(|status| status.zones_on),
            sampler_on: status.map(|status| status.sampler_on),
            sampler_hz: status.map_or(0, |status| status.sampler_hz),
            sampler_stride: status.map_or(0, |status| status.sampler_stride),
            heap_periods: status.map_or_else(Vec::new, |status| status.heap_periods.clone()),
            can_switch_heap: status.is_some_and(|status| status.can_switch_heap),
            can_scan: status.is_some_and(|status| status.can_scan),
            scanning: status.is_some_and(|status| status.scanning),
            sampler_note: status
                .map(|status| status.sampler_note.clone())
                .unwrap_or_default(),
            context_switch_note: status
                .map(|status| status.context_switch_note.clone())
                .unwrap_or_default(),
            frames: counts.frames,
            zones: counts.zones + open.sum::<u64>(),
            samples: counts.samples,
            off_cpu_stretches: counts.off_cpu_stretches,
            waits: counts.waits,
            wait_note: status.map_or_else(String::new, |status| status.wait_note.clone()),
            lanes_capped: self.model.lanes.is_full(),
        }
    }

    /// Visits, in order, every snapshot that may tell of the range, and returns what has been thinned.
    /// Rely on no more than their times, frames, counters and lanes; for open zones see [`Self::open_lanes`].
    pub fn for_each_snapshot(
        &self,
        range: Interval,
        mut visit: impl FnMut(&Snapshot) -> io::Result<()>,
    ) -> io::Result<Vec<TimeRange>> {
        let walk = self.walk(range, &|_| Step::Descend, &[]);
        walk.try_run(|part| {
            if let Part::Snapshot(snapshot) = part {
                visit(snapshot)
            } else {
                Ok(())
            }
        })
    }

    /// Visits every frame and plot point that may lie in the range, unmerged and oldest first.
    pub fn for_each_series(
        &self,
        range: Interval,
        mut visit: impl FnMut(&FrameSeries) -> io::Result<()>,
    ) -> io::Result<Vec<TimeRange>> {
        let walk = self.walk(range, &|_| Step::Descend, &[]).of_series();
        walk.try_run(|part| {
            if let Part::Series(series) = part {
                visit(series)
            } else {
                Ok(())
            }
        })
    }

    /// The lanes whose zones were open at the last cut.
    pub fn open_lanes(&self) -> &[Lane] {
        &self.model.open_lanes
    }

    /// The latest name of a snapshot's lane.
    pub fn name_of(&self, lane: &Lane) -> String {
        let known = self
            .model
            .lanes
            .identities()
            .get(self.model.lanes.number(lane));
        self.display_name(
            known.map_or(lane.name, |known| known.name),
            lane.id,
            lane.track,
        )
    }

    /// The name of a lane by the number that answers give it.
    pub fn lane_name(&self, number: LaneId) -> String {
        let lane = self.model.lanes.identities().get(number);
        lane.map_or_else(
            || "[other threads]".to_owned(),
            |lane| self.display_name(lane.name, lane.id, lane.track),
        )
    }

    /// By the name that its sites have, which may be empty, or by the one that is shown.
    pub fn is_thread_named(&self, number: LaneId, name: &str) -> bool {
        let lane = self.model.lanes.identities().get(number);
        lane.is_some_and(|lane| self.names.name(NameId(lane.name)) == name)
            || self.lane_name(number) == name
    }

    pub fn zone_label(&self, zone: u32) -> ZoneLabel {
        let descriptor = self
            .names
            .zone_descriptors()
            .get(zone as usize)
            .copied()
            .unwrap_or_default();
        ZoneLabel {
            zone,
            name: self.names.name(NameId(descriptor.name)).to_owned(),
            file: self.names.name(NameId(descriptor.file)).to_owned(),
            line: descriptor.line,
            colour: descriptor.colour,
            gc_pause: descriptor.gc_pause,
            short_name: self.names.zone_label(NameId(descriptor.name)),
            matches: false,
        }
    }

    fn display_name(&self, name: u32, id: u64, track: bool) -> String {
        match self.names.name(NameId(name)) {
            "" if track => format!("track {id}"),
            "" => format!("thread {id}"),
            name => name.to_owned(),
        }
    }

    /// `None` for a track.
    fn thread_id(&self, number: LaneId) -> Option<u64> {
        self.model
            .lanes
            .identities()
            .get(number)
            .filter(|lane| !lane.track)
            .map(|lane| lane.id)
    }

    fn walk<'a>(&'a self, range: Interval, step: Steps<'a>, pieces: &'a [Piece]) -> Walk<'a> {
        let (model, archive) = (self.model, self.archive);
        Walk {
            model,
            archive,
            range,
            step,
            pieces,
            read_snapshots: true,
            read_series: false,
        }
    }

    /// Collects figures with quantiles: from the detail if the run is small and has it all, else from summaries.
    fn collect<T: Default>(
        &self,
        range: Interval,
        of_series: bool,
        add: impl Fn(&mut T, Part),
    ) -> io::Result<(T, Vec<TimeRange>)> {
        let pass = |step: Steps| {
            let mut figures = T::default();
            let walk = self.walk(range, step, &[Piece::Totals]);
            let thinned = if of_series { walk.of_series() } else { walk }
                .run(|part| add(&mut figures, part))?;
            Ok((figures, thinned))
        };
        let (counts, sizes) = (self.model.counts, self.model.sizes);
        if counts.snapshots <= sizes.small_run_snapshots && counts.zones <= sizes.small_run_zones {
            let exact = pass(&|_| Step::Descend);
            if !matches!(&exact, Ok((_, thinned)) if !thinned.is_empty()) {
                return exact;
            }
        }
        pass(&|node| summary_if_inside(range, node))
    }
}
