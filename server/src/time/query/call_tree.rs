//! Call trees of CPU samples.

use super::TimeData;
use super::wildcard::Wildcard;
use crate::time::Interval;
use crate::time::totals::{SampleCount, SampleGrouping};
use heapline_proto::v1::{CallNode, CallNodeKind as Kind, CallTree, CallTreeQuery, StackRoot};
use heapline_proto::v1::{TreeShape as Shape, TreeSplit as Split};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::io;
use std::ops::Range;

const ROOT: u32 = 0;

/// What a node stands for. Nodes with the same name merge, so a thread is named with its id.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Subject {
    Function(u32),
    /// The `StackRoot` of a stack whose callers are missing.
    Cut(u32),
    Thread(u32),
    Processor(u32),
}

struct Label {
    kind: Kind,
    name: String,
    hash: u32,
    flatten: bool,
}

struct Node {
    parent: u32,
    label: u32,
    key: u32,
    samples: u64,
    self_samples: u64,
    /// The functions below appear once each.
    flat: bool,
    /// The last stack that counted here, so that recursion counts once in a flat list.
    last_stack: usize,
}

/// Samples on their way down the tree.
struct Descent {
    at: u32,
    /// What is left of their stack, as places in `Builder::paths`.
    rest: Range<u32>,
    /// The place of the function that was running.
    running: u32,
    periods: u64,
}

/// Parents come before their children.
struct Builder<'a> {
    data: &'a TimeData<'a>,
    query: &'a CallTreeQuery,
    flatten: Option<Wildcard>,
    labels: Vec<Label>,
    label_ids: FxHashMap<Subject, u32>,
    nodes: Vec<Node>,
    children: FxHashMap<(u32, u32), u32>,
    paths: Vec<u32>,
    descents: Vec<Descent>,
    stacks_added: usize,
}

impl TimeData<'_> {
    pub fn call_tree(&self, range: Interval, query: &CallTreeQuery) -> io::Result<CallTree> {
        let grouping = SampleGrouping {
            only_lane: query.lane,
            join_lanes: matches!(query.split(), Split::None | Split::Processor),
            join_processors: matches!(query.split(), Split::None | Split::Thread),
        };
        let samples = self.grouped_samples(range, grouping)?;
        let mut tree = CallTree {
            not_stored: samples.dropped,
            restarted_ns: samples.restarted_ns,
            thinned: samples.thinned,
            ..Default::default()
        };
        let mut builder = Builder::new(self, query);
        let (mut functions, mut path) = (Vec::new(), Vec::new());
        for of_stack in samples.counts.chunk_by(|a, b| a.stack == b.stack) {
            functions.clear();
            let root = self.names.stack_functions(of_stack[0].stack, &mut functions);
            if !query.runtime {
                self.fold_runtime(&mut functions);
            }
            let cut = (root != StackRoot::Whole as u32 || functions.is_empty()).then_some(Subject::Cut(root));
            path.clear();
            path.extend(
                functions
                    .iter()
                    .map(|&id| Subject::Function(id))
                    .chain(cut)
                    .map(|subject| builder.label(subject)),
            );
            let periods = builder.add_stack(of_stack, &mut path);
            let cause = match StackRoot::try_from(root as i32) {
                Ok(StackRoot::TooDeep) => &mut tree.too_deep,
                Ok(StackRoot::UnwindFailed) => &mut tree.unwind_failed,
                Ok(StackRoot::TableFull) => &mut tree.not_stored,
                _ => continue,
            };
            *cause = cause.saturating_add(periods);
        }
        builder.grow();
        tree.samples = builder.nodes[ROOT as usize].samples;
        let kept = builder.filtered();
        let (kept, omitted) = builder.heaviest(kept);
        Ok(CallTree { nodes: builder.depth_first(kept), omitted, ..tree })
    }

    /// Leaves the application's functions. Of what the innermost of them called, it leaves the first function, and
    /// the one through which the profiler was entered.
    fn fold_runtime(&self, functions: &mut Vec<u32>) {
        if let Some(innermost) = functions.iter().position(|&id| !self.names.is_runtime(id)) {
            let called = functions[..innermost].last().copied();
            let profiler = functions[..innermost].iter().copied().rfind(|&id| self.names.is_profiler(id));
            functions.retain(|&id| !self.names.is_runtime(id));
            functions.splice(..0, profiler.filter(|_| profiler != called).into_iter().chain(called));
        }
    }
}

impl<'a> Builder<'a> {
    fn new(data: &'a TimeData<'a>, query: &'a CallTreeQuery) -> Self {
        let flat = query.shape() == Shape::Flat;
        let root = Node { parent: ROOT, label: 0, key: 0, samples: 0, self_samples: 0, flat, last_stack: 0 };
        Self {
            data,
            query,
            flatten: (!query.flatten.trim().is_empty()).then(|| Wildcard::new(&query.flatten)),
            labels: Vec::new(),
            label_ids: FxHashMap::default(),
            nodes: vec![root],
            children: FxHashMap::default(),
            paths: Vec::new(),
            descents: Vec::new(),
            stacks_added: 0,
        }
    }

    fn label(&mut self, subject: Subject) -> u32 {
        *self.label_ids.entry(subject).or_insert_with(|| {
            let (kind, name) = describe(self.data, subject);
            // FNV-1a, which keeps the keys in links the same from one version to the next.
            let hash = name
                .bytes()
                .fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
            let flatten = self.flatten.as_ref().is_some_and(|pattern| pattern.matches(&name));
            self.labels.push(Label { kind, name, hash, flatten });
            self.labels.len() as u32 - 1
        })
    }

    /// Readies all samples of one stack, whose labels are innermost first, and returns their number.
    fn add_stack(&mut self, counts: &[SampleCount], path: &mut [u32]) -> u64 {
        let running = if self.query.shape() == Shape::BottomUp {
            0
        } else {
            path.reverse();
            path.len() - 1
        };
        let start = self.paths.len() as u32;
        self.paths.extend_from_slice(path);
        let (rest, running) = (start..self.paths.len() as u32, start + running as u32);
        counts.iter().fold(0, |total: u64, count| {
            let at = self.add_split(count);
            self.descents.push(Descent { at, rest: rest.clone(), running, periods: count.periods });
            total.saturating_add(count.periods)
        })
    }

    /// Counts the samples in the root and the thread and processor levels, and returns the lowest of those nodes.
    fn add_split(&mut self, count: &SampleCount) -> u32 {
        let (thread, processor) = (Subject::Thread(count.lane), Subject::Processor(count.processor));
        let levels: &[Subject] = match self.query.split() {
            Split::None => &[],
            Split::Thread => &[thread],
            Split::Processor => &[processor],
            Split::ThreadProcessor => &[thread, processor],
            Split::ProcessorThread => &[processor, thread],
        };
        let mut at = ROOT;
        self.count(at, count.periods);
        for &level in levels {
            let (label, flat_above) = (self.label(level), self.nodes[at as usize].flat);
            at = self.child(at, label);
            self.nodes[at as usize].flat |= flat_above;
            self.count(at, count.periods);
        }
        at
    }

    /// Adds the stacks a level at a time.
    fn grow(&mut self) {
        let mut descents = std::mem::take(&mut self.descents);
        let limit = self.query.limit as usize;
        let may_prune = limit > 0 && self.query.filter.trim().is_empty();
        while !descents.is_empty() {
            descents.retain_mut(|descent| self.descend(descent));
            if may_prune && self.nodes.len() > self.data.model.sizes.whole_tree_nodes.max(limit + 1) {
                let mut weights: Vec<u64> = self.nodes[1..].iter().map(|node| node.samples).collect();
                let least = *weights.select_nth_unstable_by_key(limit - 1, |&weight| Reverse(weight)).1;
                descents.retain(|descent| self.nodes[descent.at as usize].samples > least);
            }
        }
    }

    /// Goes down one level, or all that are left under a flat node. Returns whether any are left then.
    fn descend(&mut self, Descent { at: parent, rest, running, periods }: &mut Descent) -> bool {
        self.stacks_added += 1;
        for place in rest.by_ref() {
            let at = self.child(*parent, self.paths[place as usize]);
            let node = &mut self.nodes[at as usize];
            if place == *running {
                node.self_samples = node.self_samples.saturating_add(*periods);
            }
            if std::mem::replace(&mut node.last_stack, self.stacks_added) != self.stacks_added {
                self.count(at, *periods);
            }
            if !self.nodes[*parent as usize].flat {
                *parent = at;
                break;
            }
        }
        rest.start < rest.end
    }

    fn count(&mut self, node: u32, periods: u64) {
        let samples = &mut self.nodes[node as usize].samples;
        *samples = samples.saturating_add(periods);
    }

    fn child(&mut self, parent: u32, label: u32) -> u32 {
        *self.children.entry((parent, label)).or_insert_with(|| {
            let Label { hash, flatten, .. } = self.labels[label as usize];
            let above = &self.nodes[parent as usize];
            let key = (above.key.rotate_left(5) ^ hash).wrapping_mul(0x9e37_79b1);
            let flat = !above.flat && (flatten || self.query.flatten_keys.contains(&key));
            self.nodes.push(Node { parent, label, key, samples: 0, self_samples: 0, flat, last_stack: 0 });
            self.nodes.len() as u32 - 1
        })
    }

    /// The nodes that pass both filters, and their ancestors.
    fn filtered(&self) -> Vec<u32> {
        let filter = Wildcard::new(&self.query.filter);
        let matches: Vec<bool> = self.labels.iter().map(|label| filter.matches(&label.name)).collect();
        let mut keep = vec![false; self.nodes.len()];
        for (index, node) in self.nodes.iter().enumerate().skip(1).rev() {
            keep[index] |= matches[node.label as usize] && self.percent(node) >= self.query.min_percent;
            keep[node.parent as usize] |= keep[index];
        }
        (1..self.nodes.len() as u32).filter(|&index| keep[index as usize]).collect()
    }

    /// Applies the limit, and says how many nodes that dropped. No node is lighter than its children.
    fn heaviest(&self, mut nodes: Vec<u32>) -> (Vec<u32>, u32) {
        let limit = self.query.limit as usize;
        if limit == 0 || nodes.len() <= limit {
            return (nodes, 0);
        }
        let omitted = nodes.len() - limit;
        nodes
            .select_nth_unstable_by_key(limit, |&index| (Reverse(self.nodes[index as usize].samples), index));
        nodes.truncate(limit);
        (nodes, omitted as u32)
    }

    fn depth_first(&self, mut kept: Vec<u32>) -> Vec<CallNode> {
        let node = |index: u32| &self.nodes[index as usize];
        let label = |index: u32| &self.labels[node(index).label as usize];
        kept.sort_unstable_by_key(|&index| {
            let Node { parent, samples, self_samples, .. } = *node(index);
            (parent, Reverse(samples), Reverse(self_samples), &label(index).name)
        });
        let children = |parent: u32| {
            let first = kept.partition_point(|&index| node(index).parent < parent);
            kept[first..].iter().copied().take_while(move |&index| node(index).parent == parent)
        };
        let mut rows = Vec::with_capacity(kept.len());
        let mut levels = vec![children(ROOT)];
        while let Some(level) = levels.last_mut() {
            let Some(index) = level.next() else {
                levels.pop();
                continue;
            };
            rows.push(CallNode {
                depth: levels.len() as u32 - 1,
                kind: label(index).kind.into(),
                name: label(index).name.clone(),
                key: node(index).key,
                samples: node(index).samples,
                self_samples: node(index).self_samples,
                percent: self.percent(node(index)),
                flattened: node(index).flat && !node(node(index).parent).flat,
            });
            levels.push(children(index));
        }
        rows
    }

    fn percent(&self, node: &Node) -> f64 {
        100.0 * node.samples as f64 / self.nodes[ROOT as usize].samples as f64
    }
}

fn describe(data: &TimeData, subject: Subject) -> (Kind, String) {
    match subject {
        Subject::Function(id) => (Kind::Function, data.names.function_name(id).to_owned()),
        Subject::Cut(root) => (Kind::Function, data.names.root_name(root).to_owned()),
        Subject::Thread(lane) => {
            let name = data.lane_name(lane);
            match data.thread_id(lane) {
                Some(id) if name != format!("thread {id}") => (Kind::Thread, format!("{name} ({id})")),
                _ => (Kind::Thread, name),
            }
        }
        Subject::Processor(0) => (Kind::Processor, "unknown processor".to_owned()),
        Subject::Processor(number) => (Kind::Processor, format!("processor {}", number - 1)),
    }
}
