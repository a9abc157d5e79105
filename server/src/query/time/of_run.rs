//! Lends a run's tables and files to the queries about time.

use super::{Archive, Names, TimeData};
use crate::model::Model;
use crate::model::program::{NameId, PoolId, Role, StackId};
use crate::query::search::Search;
use crate::query::stacks::describe_function;
use crate::run::RunState;
use crate::run::stored;
use heapline_proto::parts::Parts;
use heapline_proto::v1::record::Kind;
use heapline_proto::v1::{Content, Figure, FlameFunction, Snapshot, WaitKind, ZoneDescriptor};
use prost::bytes::Bytes;
use std::io;
use std::ops::{ControlFlow, RangeInclusive};

impl RunState {
    pub fn time(&self) -> TimeData<'_> {
        let zone_allocations = self.model.has(Figure::ZoneAllocations, PoolId::HEAP);
        let estimated = self.model.sample_bytes(PoolId::HEAP) != 0;
        TimeData {
            model: &self.time,
            archive: self,
            names: &self.model,
            zone_allocations,
            estimated,
        }
    }
}

impl Archive for RunState {
    fn page(&self, key: u64) -> io::Result<Option<Bytes>> {
        self.interest.check()?;
        match self.unwritten_pages.iter().find(|page| page.key == key) {
            Some(page) => Ok(Some(Bytes::copy_from_slice(&page.bytes))),
            None => self
                .pages
                .get(&key)
                .map(|chunk| Ok(stored::read(chunk)?.time_page))
                .transpose(),
        }
    }

    fn snapshots(
        &self,
        numbers: RangeInclusive<u64>,
        visit: &mut dyn FnMut(&Snapshot),
    ) -> io::Result<bool> {
        let chunks = &self.index.chunks;
        // What is left after thinning begins with a restart point.
        let oldest = || chunks.iter().find(|chunk| chunk.is(Content::Histograms));
        if self.model.thinned_until_ns > 0
            && oldest().is_none_or(|chunk| chunk.label.next_snapshot > *numbers.start())
        {
            return Ok(false);
        }
        let first = chunks.partition_point(|chunk| chunk.label.next_snapshot <= *numbers.start());
        let wanted = |snapshot: &Snapshot| numbers.contains(&snapshot.number);
        self.read_records(
            first,
            Parts {
                time: true,
                ..Parts::NONE
            },
            &wanted,
            |record| {
                let Kind::Snapshot(snapshot) = record else {
                    return ControlFlow::Continue(());
                };
                if wanted(&snapshot) {
                    visit(&snapshot);
                }
                if snapshot.number < *numbers.end() {
                    ControlFlow::Continue(())
                } else {
                    ControlFlow::Break(())
                }
            },
        )?;
        Ok(true)
    }
}

impl Names for Model {
    fn name(&self, id: NameId) -> &str {
        self.tables.name(id)
    }

    fn zone_descriptors(&self) -> &[ZoneDescriptor] {
        &self.tables.zones
    }

    fn stack_count(&self) -> usize {
        self.tables.stacks.len()
    }

    fn stack_functions(&self, stack: StackId, functions: &mut Vec<u32>) -> StackId {
        let frames = self
            .tables
            .locations_of(stack)
            .flat_map(|location| self.code.frames_at(location));
        functions.extend(frames.map(|frame| frame.function));
        self.tables.root_of(stack)
    }

    fn root_function(&self, root: StackId, search: &Search) -> FlameFunction {
        self.function(root.0, search)
    }

    fn is_runtime(&self, function: u32) -> bool {
        self.code.function(function).role != Role::Application
    }

    fn is_profiler(&self, function: u32) -> bool {
        self.code.function(function).role == Role::Profiler
    }

    /// The function that was running stays, and so does the one through which the user's code reached it.
    fn fold_libraries(&self, functions: &mut Vec<u32>) {
        let blame = self.blame();
        let Some(running) = functions.iter().position(|&id| !self.is_runtime(id)) else {
            return;
        };
        let own = functions.iter().position(|&id| blame.is_own(id));
        let entry = own
            .map(|own| own.saturating_sub(1))
            .filter(|&entry| entry > running);
        let mut outer = functions.split_off(entry.map_or(functions.len(), |entry| entry + 1));
        let entry = entry.and_then(|_| functions.pop());
        let mut between = functions.split_off(running + 1);
        blame.fold_libraries(&mut between);
        blame.fold_libraries(&mut outer);
        functions.extend(between.into_iter().chain(entry).chain(outer));
    }

    fn function(&self, function: u32, search: &Search) -> FlameFunction {
        describe_function(self, function, search)
    }

    fn wait_kind(&self, kind: WaitKind, call: NameId, stack: StackId) -> WaitKind {
        self.blame()
            .awaited((kind, 0), self.tables.name(call), stack)
            .0
    }

    fn is_outermost(&self, stack: StackId) -> bool {
        self.blame().is_outermost(stack)
    }

    fn waiter(&self, stack: StackId) -> String {
        let frames = self.blame().waiter(stack);
        (frames.first()).map_or_else(String::new, |frame| self.function_label(frame.function))
    }

    fn zone_label(&self, name: NameId) -> String {
        Model::zone_label(self, name)
    }
}
