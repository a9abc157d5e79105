//! Call trees of CPU samples and of waits.

mod clocks;
mod nodes;
mod paths;

use super::TimeData;
use crate::model::program::{Id, LaneId};
use crate::model::time::Interval;
use crate::model::time::samples::SampleGrouping;
use crate::query::search::Search;
use heapline_proto::v1::{CallNode, CallTree, CallTreeQuery, StackRoot, TreeSplit as Split};
use nodes::{Node, ROOT, Rows, Tree};
use paths::{Labels, Paths};
use std::cmp::Reverse;
use std::io;

impl TimeData<'_> {
    pub fn call_tree(&self, range: Interval, query: &CallTreeQuery) -> io::Result<CallTree> {
        let grouping = SampleGrouping {
            only_lane: query.lane.map(LaneId),
            by_lane: !matches!(query.split(), Split::None | Split::Processor),
            by_processor: !matches!(query.split(), Split::None | Split::Thread),
        };
        let (samples, idle_ns) = self.weights(range, grouping, query)?;
        let mut labels = Labels::new(self, query);
        let paths = Paths::new(samples.stacks().map(|(stack, _)| stack), query, &mut labels);
        let groups = Rows::of_groups(&samples.groups, &paths);
        let mut tree = Tree::new(query, &paths, labels);
        tree.grow(&groups, self.model.sizes.whole_tree_nodes);

        let mut by_root = [0u64; heapline_proto::FIRST_STACK as usize];
        for group in &groups {
            for (row, &path) in group.paths.iter().enumerate() {
                let sum = &mut by_root[paths.root(path).row()];
                *sum = sum.saturating_add(group.periods(row..row + 1));
            }
        }
        let (kept, omitted) = tree.heaviest(tree.filtered(query), query.limit as usize);
        Ok(CallTree {
            samples: tree.nodes[ROOT as usize].samples,
            too_deep: by_root[StackRoot::TooDeep as usize],
            unwind_failed: by_root[StackRoot::UnwindFailed as usize],
            not_stored: by_root[StackRoot::TableFull as usize].saturating_add(samples.dropped),
            nodes: tree.depth_first(kept),
            omitted,
            restarted_ns: samples.restarted_ns,
            thinned: samples.thinned,
            coverage: None,
            clock: query.clock,
            idle_ns,
        })
    }
}

impl Tree<'_> {
    /// The nodes that pass both filters, and their ancestors.
    fn filtered(&self, query: &CallTreeQuery) -> Vec<u32> {
        let is_filtered = !Search::new(&query.filter).is_empty();
        let passes =
            |node: &Node| !is_filtered || self.labels.by_id[node.label as usize].shown.matches;
        let mut keep = vec![false; self.nodes.len()];
        for (index, node) in self.nodes.iter().enumerate().skip(1).rev() {
            keep[index] |= passes(node) && self.percent(node) >= query.min_percent;
            keep[node.parent as usize] |= keep[index];
        }
        (1..self.nodes.len() as u32)
            .filter(|&index| keep[index as usize])
            .collect()
    }

    /// Applies the limit, and says how many nodes that dropped. No node is lighter than its children.
    fn heaviest(&self, mut nodes: Vec<u32>, limit: usize) -> (Vec<u32>, u32) {
        if limit == 0 || nodes.len() <= limit {
            return (nodes, 0);
        }
        let omitted = nodes.len() - limit;
        nodes.select_nth_unstable_by_key(limit, |&index| {
            (Reverse(self.nodes[index as usize].samples), index)
        });
        nodes.truncate(limit);
        (nodes, omitted as u32)
    }

    fn depth_first(&self, mut kept: Vec<u32>) -> Vec<CallNode> {
        let node = |index: u32| &self.nodes[index as usize];
        let label = |index: u32| &self.labels.by_id[node(index).label as usize];
        kept.sort_unstable_by_key(|&index| {
            let Node {
                parent,
                samples,
                self_samples,
                ..
            } = *node(index);
            (
                parent,
                Reverse(samples),
                Reverse(self_samples),
                &label(index).shown.function,
            )
        });
        let children = |parent: u32| {
            let first = kept.partition_point(|&index| node(index).parent < parent);
            kept[first..]
                .iter()
                .copied()
                .take_while(move |&index| node(index).parent == parent)
        };
        let mut rows = Vec::with_capacity(kept.len());
        let mut levels = vec![children(ROOT)];
        while let Some(level) = levels.last_mut() {
            let Some(index) = level.next() else {
                levels.pop();
                continue;
            };
            let shown = label(index).shown.clone();
            rows.push(CallNode {
                depth: levels.len() as u32 - 1,
                kind: label(index).kind.into(),
                name: shown.function,
                short_name: shown.short_name,
                crate_name: shown.crate_name,
                runtime: shown.runtime,
                matches: shown.matches,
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
