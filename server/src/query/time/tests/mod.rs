//! A run held in memory, with nodes so small that a short history fills a deep tree.

mod cases;
mod history;
mod replay;

use super::{Archive, Names, TimeData};
use crate::model::program::{NameId, StackId};
use crate::model::time::tree::NodeSizes;
use crate::model::time::{TableSizes, TimeModel, validate};
use crate::query::search::Search;
use heapline_proto::FIRST_STACK;
use heapline_proto::v1::{FlameFunction, Snapshot, ZoneDescriptor};
use prost::bytes::Bytes;
use std::collections::BTreeMap;
use std::io;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const TINY: NodeSizes = NodeSizes {
    block_snapshots: 4,
    block_events: 150,
    children: 3,
    small_run_snapshots: 0,
    small_run_zones: 0,
    whole_tree_nodes: 6,
};

struct Run {
    model: TimeModel,
    /// Each with its level.
    pages: BTreeMap<u64, (u32, Vec<u8>)>,
    snapshots: BTreeMap<u64, Snapshot>,
    names: Vec<String>,
    descriptors: Vec<ZoneDescriptor>,
    /// Pages and snapshots read so far.
    reads: AtomicUsize,
}

impl Run {
    /// Descriptors 1 and 6 share a name, and 5 is a collector pause.
    fn new() -> Self {
        let descriptor = |id: u32| ZoneDescriptor {
            name: 1 + id % 5,
            gc_pause: id == 5,
            ..Default::default()
        };
        let mut model = TimeModel::default();
        model.sizes = TINY;
        Self {
            model,
            pages: BTreeMap::new(),
            snapshots: BTreeMap::new(),
            names: (0..30).map(|id| format!("n{id}")).collect(),
            descriptors: (0..=history::DESCRIPTORS).map(descriptor).collect(),
            reads: AtomicUsize::new(0),
        }
    }

    fn apply(&mut self, snapshot: &Snapshot) {
        let sizes = TableSizes {
            names: self.names.len(),
            stacks: history::STACKS as usize,
            zones: self.descriptors.len(),
        };
        validate(snapshot, sizes).unwrap();
        self.model.apply(snapshot.clone(), &self.descriptors);
        self.snapshots.insert(snapshot.number, snapshot.clone());
        self.store_pages();
    }

    fn reopen(&mut self) {
        let checkpoint = self.model.checkpoint();
        self.store_pages();
        self.model = TimeModel::restore(&checkpoint).unwrap();
        self.model.sizes = TINY;
    }

    fn store_pages(&mut self) {
        self.pages.extend(
            self.model
                .take_pages()
                .into_iter()
                .map(|page| (page.key, (page.level, page.bytes))),
        );
    }

    fn data(&self) -> TimeData<'_> {
        TimeData {
            model: &self.model,
            archive: self,
            names: self,
            zone_allocations: true,
            estimated: false,
        }
    }
}

impl Archive for Run {
    fn page(&self, key: u64) -> io::Result<Option<Bytes>> {
        self.reads.fetch_add(1, Relaxed);
        Ok(self.pages.get(&key).map(|(_, bytes)| bytes.clone().into()))
    }

    fn snapshots(
        &self,
        numbers: RangeInclusive<u64>,
        visit: &mut dyn FnMut(&Snapshot),
    ) -> io::Result<bool> {
        if !self.snapshots.contains_key(numbers.start()) {
            return Ok(false);
        }
        for (_, snapshot) in self.snapshots.range(numbers) {
            self.reads.fetch_add(1, Relaxed);
            visit(snapshot);
        }
        Ok(true)
    }
}

fn function_named(name: &str, search: &Search) -> FlameFunction {
    FlameFunction {
        function: name.into(),
        matches: !search.is_empty() && search.matches(name),
        ..FlameFunction::default()
    }
}

impl Names for Run {
    fn name(&self, NameId(id): NameId) -> &str {
        &self.names[id as usize]
    }

    fn zone_descriptors(&self) -> &[ZoneDescriptor] {
        &self.descriptors
    }

    fn stack_count(&self) -> usize {
        100
    }

    /// Stacks form a binary tree over five functions, so some of them recurse.
    fn stack_functions(&self, StackId(mut stack): StackId, functions: &mut Vec<u32>) -> StackId {
        while stack >= FIRST_STACK {
            functions.push(stack % 5);
            stack = stack / 2 - 2;
        }
        StackId(stack)
    }

    fn root_function(&self, StackId(root): StackId, search: &Search) -> FlameFunction {
        let name = [
            "[no stack]",
            "[too deep]",
            "[unwind failed]",
            "[not stored]",
        ][root as usize];
        function_named(name, search)
    }

    fn function(&self, function: u32, search: &Search) -> FlameFunction {
        function_named(self.name(NameId(function)), search)
    }

    fn zone_label(&self, name: NameId) -> String {
        self.name(name).to_owned()
    }

    fn is_runtime(&self, function: u32) -> bool {
        function == 0 || function == 3
    }

    fn is_profiler(&self, function: u32) -> bool {
        function == 0
    }
}
