//! Grows a call tree a level at a time, at a cost that follows its nodes and not its samples.

use super::paths::{Labels, Paths, Subject};
use crate::model::program::LaneId;
use crate::model::time::samples::SampleGroup;
use crate::parallel;
use heapline_proto::v1::{CallTreeQuery, TreeShape as Shape, TreeSplit as Split};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::ops::Range;

pub(super) const ROOT: u32 = 0;

/// Fewer rows are not worth a thread.
const LEAST_SHARED_ROWS: usize = 20_000;

pub(super) struct Node {
    pub parent: u32,
    pub label: u32,
    pub key: u32,
    pub samples: u64,
    pub self_samples: u64,
    /// The functions below appear once each.
    pub flat: bool,
}

/// One group's samples, by ascending path.
pub(super) struct Rows {
    pub lane: LaneId,
    pub processor: u32,
    pub paths: Vec<u32>,
    /// The periods of all earlier rows, and lastly of all rows.
    before: Vec<u128>,
}

impl Rows {
    pub fn of_groups(groups: &[SampleGroup], paths: &Paths) -> Vec<Self> {
        let sort = |&SampleGroup {
                        lane,
                        processor,
                        ref stacks,
                    }: &SampleGroup| {
            // A path's number above its row, since plain numbers sort fastest.
            let keys = (0..)
                .zip(stacks)
                .map(|(row, &(stack, _))| u64::from(paths.number(stack)) << 32 | row);
            let (mut keys, mut sum) = (keys.collect::<Vec<u64>>(), 0);
            keys.sort_unstable();
            let sums = keys.iter().map(|&key| {
                sum += u128::from(stacks[key as u32 as usize].1);
                sum
            });
            let before = [0].into_iter().chain(sums).collect();
            Self {
                lane,
                processor,
                paths: keys.iter().map(|key| (key >> 32) as u32).collect(),
                before,
            }
        };
        let rows: usize = groups.iter().map(|group| group.stacks.len()).sum();
        if rows < LEAST_SHARED_ROWS {
            groups.iter().map(sort).collect()
        } else {
            parallel::map(groups, sort).collect()
        }
    }

    pub fn periods(&self, rows: Range<usize>) -> u64 {
        (self.before[rows.end] - self.before[rows.start])
            .try_into()
            .unwrap_or(u64::MAX)
    }
}

/// A node whose children are still to be made, and the rows that go on below it.
struct Branch<'a> {
    node: u32,
    group: &'a Rows,
    rows: Range<usize>,
}

/// Parents come before their children.
pub(super) struct Tree<'a> {
    query: &'a CallTreeQuery,
    paths: &'a Paths,
    pub labels: Labels<'a>,
    pub nodes: Vec<Node>,
    /// By label: its latest node under a flat one, and the last row that counted there.
    listed: Vec<(u32, usize)>,
}

impl<'a> Tree<'a> {
    pub fn new(query: &'a CallTreeQuery, paths: &'a Paths, labels: Labels<'a>) -> Self {
        let flat = query.shape() == Shape::Flat;
        let root = Node {
            parent: ROOT,
            label: 0,
            key: 0,
            samples: 0,
            self_samples: 0,
            flat,
        };
        let listed = vec![(ROOT, 0); labels.by_id.len()];
        Self {
            query,
            paths,
            labels,
            nodes: vec![root],
            listed,
        }
    }

    /// Beyond `whole_nodes`, it stops growing where it is too light to be shown.
    pub fn grow(&mut self, groups: &[Rows], whole_nodes: usize) {
        let mut splits = FxHashMap::default();
        let branch = |group| Branch {
            node: self.add_split(group, &mut splits),
            group,
            rows: 0..group.paths.len(),
        };
        let mut branches: Vec<_> = groups.iter().map(branch).collect();
        let limit = self.query.limit as usize;
        let may_prune = limit > 0 && self.query.filter.trim().is_empty();
        for depth in 0.. {
            for branch in std::mem::take(&mut branches) {
                match self.nodes[branch.node as usize].flat {
                    true => self.add_list(branch, depth),
                    false => self.add_children(branch, depth, &mut branches),
                }
            }
            if may_prune && self.nodes.len() > whole_nodes.max(limit + 1) {
                let mut weights: Vec<u64> =
                    self.nodes[1..].iter().map(|node| node.samples).collect();
                let least = *weights
                    .select_nth_unstable_by_key(limit - 1, |&weight| Reverse(weight))
                    .1;
                branches.retain(|branch| self.nodes[branch.node as usize].samples > least);
            }
            if branches.is_empty() {
                return;
            }
        }
    }

    /// Counts a group in the root and the thread and processor levels, and returns the lowest of those nodes.
    fn add_split(&mut self, group: &Rows, known: &mut FxHashMap<(u32, Subject), u32>) -> u32 {
        let (thread, processor) = (
            Subject::Thread(group.lane),
            Subject::Processor(group.processor),
        );
        let levels: &[Subject] = match self.query.split() {
            Split::None => &[],
            Split::Thread => &[thread],
            Split::Processor => &[processor],
            Split::ThreadProcessor => &[thread, processor],
            Split::ProcessorThread => &[processor, thread],
        };
        let (mut at, periods) = (ROOT, group.periods(0..group.paths.len()));
        self.count(at, periods, 0);
        for &level in levels {
            let (label, flat_above) = (self.labels.id(level), self.nodes[at as usize].flat);
            at = *known
                .entry((at, level))
                .or_insert_with(|| self.add_node(at, label));
            self.nodes[at as usize].flat |= flat_above;
            self.count(at, periods, 0);
        }
        at
    }

    fn add_children<'b>(&mut self, branch: Branch<'b>, depth: usize, below: &mut Vec<Branch<'b>>) {
        let (
            Branch {
                node: parent,
                group,
                mut rows,
            },
            paths,
        ) = (branch, self.paths);
        while !rows.is_empty() {
            let left = &group.paths[rows.clone()];
            let label = paths.labels(left[0])[depth];
            let own = &left[..count_while(left, |path| paths.labels(path)[depth] == label)];
            let ending = count_while(own, |path| paths.labels(path).len() == depth + 1);
            let (start, middle, end) = (rows.start, rows.start + ending, rows.start + own.len());
            let running = match self.query.shape() {
                Shape::BottomUp if depth == 0 => start..end,
                Shape::BottomUp => start..start,
                _ => start..middle,
            };
            let node = self.add_node(parent, label);
            self.count(node, group.periods(start..end), group.periods(running));
            below.extend((middle < end).then_some(Branch {
                node,
                group,
                rows: middle..end,
            }));
            rows.start = end;
        }
    }

    /// Gives a flat node every function below it. Recursion counts once.
    fn add_list(
        &mut self,
        Branch {
            node: parent,
            group,
            rows,
        }: Branch,
        depth: usize,
    ) {
        let (first_new, paths) = (self.nodes.len() as u32, self.paths);
        for row in rows {
            let (labels, periods) = (paths.labels(group.paths[row]), group.periods(row..row + 1));
            let running = if self.query.shape() == Shape::BottomUp {
                0
            } else {
                labels.len() - 1
            };
            for (place, &label) in labels.iter().enumerate().skip(depth) {
                let (known, last_row) = self.listed[label as usize];
                let node = if known < first_new {
                    self.add_node(parent, label)
                } else {
                    known
                };
                let is_counted = node == known && last_row == row;
                self.listed[label as usize] = (node, row);
                self.count(
                    node,
                    if is_counted { 0 } else { periods },
                    if place == running { periods } else { 0 },
                );
            }
        }
    }

    fn count(&mut self, node: u32, periods: u64, own_periods: u64) {
        let node = &mut self.nodes[node as usize];
        node.samples = node.samples.saturating_add(periods);
        node.self_samples = node.self_samples.saturating_add(own_periods);
    }

    fn add_node(&mut self, parent: u32, label: u32) -> u32 {
        let (own, above) = (
            &self.labels.by_id[label as usize],
            &self.nodes[parent as usize],
        );
        let key = (above.key.rotate_left(5) ^ own.hash).wrapping_mul(0x9e37_79b1);
        let flat = !above.flat && (own.flatten || self.query.flatten_keys.contains(&key));
        self.nodes.push(Node {
            parent,
            label,
            key,
            samples: 0,
            self_samples: 0,
            flat,
        });
        self.nodes.len() as u32 - 1
    }
}

/// Like `partition_point`, but quicker the nearer that is to the start.
fn count_while(paths: &[u32], holds: impl Fn(u32) -> bool) -> usize {
    let mut end = 1;
    while paths.get(end - 1).is_some_and(|&path| holds(path)) {
        end *= 2;
    }
    end / 2 + paths[end / 2..paths.len().min(end - 1)].partition_point(|&path| holds(path))
}
