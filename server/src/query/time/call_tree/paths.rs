//! Turns sampled stacks into paths of labels, in an order that puts all those below a node side by side.

use super::clocks;
use crate::model::program::{LaneId, StackId};
use crate::query::search::Search;
use crate::query::time::{TimeData, kind_name};
use heapline_proto::v1::{
    CallNodeKind as Kind, CallTreeQuery, FlameFunction, TreeShape as Shape, WaitKind,
};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// What a node stands for. Nodes with the same name merge, so a thread is named with its id.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Subject {
    Function(u32),
    /// The `StackRoot` of a stack whose callers are missing.
    Cut(StackId),
    Thread(LaneId),
    Processor(u32),
    Wait(WaitKind),
}

pub(super) struct Label {
    pub kind: Kind,
    /// A thread or processor is described as a function of that name.
    pub shown: FlameFunction,
    pub hash: u32,
    pub flatten: bool,
}

pub(super) struct Labels<'a> {
    data: &'a TimeData<'a>,
    filter: Search,
    flatten: Search,
    pub by_id: Vec<Label>,
    ids: FxHashMap<Subject, u32>,
}

impl<'a> Labels<'a> {
    pub fn new(data: &'a TimeData<'a>, query: &CallTreeQuery) -> Self {
        Self {
            data,
            filter: Search::new(&query.filter),
            flatten: Search::new(&query.flatten),
            by_id: Vec::new(),
            ids: FxHashMap::default(),
        }
    }

    pub fn id(&mut self, subject: Subject) -> u32 {
        *self.ids.entry(subject).or_insert_with(|| {
            let (kind, shown) = describe(self.data, subject, &self.filter);
            let name = if shown.key.is_empty() {
                &shown.function
            } else {
                &shown.key
            };
            // FNV-1a, which keeps the keys in links the same from one version to the next.
            let hash = name.bytes().fold(0x811c_9dc5, |hash, byte| {
                (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)
            });
            let flatten =
                !self.flatten.is_empty() && describe(self.data, subject, &self.flatten).1.matches;
            self.by_id.push(Label {
                kind,
                shown,
                hash,
                flatten,
            });
            self.by_id.len() as u32 - 1
        })
    }
}

/// One for each stack, from the top of the tree down, and numbered in the order of their labels.
pub(super) struct Paths {
    labels: Vec<u32>,
    paths: Vec<Path>,
    numbers: FxHashMap<StackId, u32>,
}

struct Path {
    stack: StackId,
    root: StackId,
    labels: Range<usize>,
}

impl Paths {
    pub fn new(
        stacks: impl Iterator<Item = StackId>,
        query: &CallTreeQuery,
        known: &mut Labels,
    ) -> Self {
        let mut numbers = FxHashMap::default();
        let (mut labels, mut paths, mut functions) = (Vec::new(), Vec::new(), Vec::new());
        // A label's id plus one, by function.
        let mut of_function = Vec::new();
        for stack in stacks.filter(|&stack| numbers.insert(stack, 0).is_none()) {
            functions.clear();
            let (code, wait) = clocks::split(stack, query.clock());
            let (root, start) = (
                known.data.names.stack_functions(code, &mut functions),
                labels.len(),
            );
            labels.extend(wait.map(|kind| known.id(Subject::Wait(kind))));
            if !query.runtime {
                fold_runtime(known.data, &mut functions);
                known.data.names.fold_libraries(&mut functions);
            }
            for &function in &functions {
                if of_function.len() <= function as usize {
                    of_function.resize(function as usize + 1, 0);
                }
                let id = &mut of_function[function as usize];
                if *id == 0 {
                    *id = known.id(Subject::Function(function)) + 1;
                }
                labels.push(*id - 1);
            }
            if root != StackId::WHOLE || functions.is_empty() {
                labels.push(known.id(Subject::Cut(root)));
            }
            if query.shape() != Shape::BottomUp {
                labels[start..].reverse();
            }
            paths.push(Path {
                stack,
                root,
                labels: start..labels.len(),
            });
        }
        paths.sort_unstable_by_key(|path| &labels[path.labels.clone()]);
        numbers.extend(paths.iter().map(|path| path.stack).zip(0..));
        Self {
            labels,
            paths,
            numbers,
        }
    }

    pub fn number(&self, stack: StackId) -> u32 {
        self.numbers[&stack]
    }

    /// Never empty.
    pub fn labels(&self, number: u32) -> &[u32] {
        &self.labels[self.paths[number as usize].labels.clone()]
    }

    /// The `StackRoot` that its stack ends in.
    pub fn root(&self, number: u32) -> StackId {
        self.paths[number as usize].root
    }
}

/// Leaves the application's functions, and the one that the innermost of them called. Where it has none, the profiler's
/// hooks go with what they called.
fn fold_runtime(TimeData { names, .. }: &TimeData, functions: &mut Vec<u32>) {
    if let Some(innermost) = functions.iter().position(|&id| !names.is_runtime(id)) {
        let called = functions[..innermost].last().copied();
        functions.retain(|&id| !names.is_runtime(id));
        functions.splice(..0, called);
    } else if let Some(entry) = functions.iter().rposition(|&id| names.is_profiler(id)) {
        functions.drain(..(entry + 1).min(functions.len() - 1));
    }
}

fn describe(data: &TimeData, subject: Subject, search: &Search) -> (Kind, FlameFunction) {
    let (kind, name) = match subject {
        Subject::Function(id) => return (Kind::Function, data.names.function(id, search)),
        Subject::Cut(root) => return (Kind::Function, data.names.root_function(root, search)),
        Subject::Thread(lane) => {
            let name = data.lane_name(lane);
            match data.thread_id(lane) {
                Some(id) if name != format!("thread {id}") => {
                    (Kind::Thread, format!("{name} ({id})"))
                }
                _ => (Kind::Thread, name),
            }
        }
        Subject::Wait(kind) => (Kind::Wait, format!("[{}]", kind_name(kind))),
        Subject::Processor(0) => (Kind::Processor, "unknown processor".to_owned()),
        Subject::Processor(number) => (Kind::Processor, format!("processor {}", number - 1)),
    };
    let matches = !search.is_empty() && search.matches(&name);
    (
        kind,
        FlameFunction {
            short_name: name.clone(),
            function: name,
            matches,
            ..FlameFunction::default()
        },
    )
}
