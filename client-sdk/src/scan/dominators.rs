//! Finds each block's holder: the last node through which every path to it passes.
//!
//! This is the semi-NCA algorithm, on nodes that are numbered depth first from an imagined node 0. That points to all
//! the roots, and to one block of each part of the lost ones that nothing else points to. Nothing recurses, since a
//! list may be millions of blocks deep.

use super::graph::Graph;
use crate::platform::prefetch;

/// In place of a holder: the node is the first of its tree.
pub(super) const HEAD: u32 = u32::MAX;

/// In a target: it is its node's last, so the search need not look that up when it comes back.
const LAST: u32 = 1 << 31;
/// In place of a cursor.
const DONE: u32 = u32::MAX;
/// In a tangled heap nearly all the time goes to cache misses, so memory is asked for this many steps early.
pub(super) const AHEAD: usize = 8;

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub(super) enum Origin {
    /// With its index among the roots.
    Root(u32),
    Lost,
    Cycle,
}

/// Both lists are by number. A holder's number is below those of all that it holds.
pub(super) struct Tree {
    pub nodes: Vec<u32>,
    /// 0 for a block that is reached from several heads.
    pub holders: Vec<u32>,
    /// From which number on the nodes were first reached from where.
    pub origins: Vec<(u32, Origin)>,
}

/// Lost blocks of site 0, which the run does not know, are left out unless a known one leads to them.
pub(super) fn of(mut graph: Graph, site_of: impl Fn(u32) -> u32) -> Tree {
    for &[start, end] in graph.offsets.array_windows() {
        if start < end {
            graph.targets[end as usize - 1] |= LAST;
        }
    }
    let mut search = Search::new(&graph);
    for root in graph.blocks..graph.nodes() {
        search.add_tree(root, Origin::Root(root - graph.blocks), 0);
    }
    let first_lost = search.nodes.len() as u32;
    let (starts, is_pointed_to) = search.lost_starts(site_of);
    for &start in starts.iter().rev() {
        if search.numbers[start as usize] == 0 {
            let origin = if is_pointed_to[start as usize] {
                Origin::Cycle
            } else {
                Origin::Lost
            };
            search.add_tree(start, origin, first_lost);
        }
    }
    let Search {
        nodes,
        parents,
        other_edges,
        origins,
        numbers,
        cursors,
        ..
    } = search;
    drop((starts, is_pointed_to, numbers, cursors, graph));
    Tree {
        nodes,
        holders: holders(parents, other_edges),
        origins,
    }
}

struct Search<'a> {
    graph: &'a Graph,
    /// By node; 0 until it is reached.
    numbers: Vec<u32>,
    /// These three are by number. A cursor is the index of the node's next target.
    nodes: Vec<u32>,
    parents: Vec<u32>,
    cursors: Vec<u32>,
    /// Those that the search did not follow: the target's number, and below it the source's.
    other_edges: Vec<u64>,
    origins: Vec<(u32, Origin)>,
}

impl<'a> Search<'a> {
    fn new(graph: &'a Graph) -> Self {
        let by_number = || {
            let mut list = Vec::with_capacity(graph.nodes() as usize + 1);
            list.push(0);
            list
        };
        Self {
            graph,
            numbers: vec![0; graph.nodes() as usize],
            nodes: by_number(),
            parents: by_number(),
            cursors: by_number(),
            other_edges: Vec::with_capacity(graph.targets.len()),
            origins: Vec::new(),
        }
    }

    fn enter(&mut self, node: u32, parent: u32) -> u32 {
        self.numbers[node as usize] = self.nodes.len() as u32;
        self.nodes.push(node);
        self.parents.push(parent);
        let [start, end] = [0, 1].map(|at| self.graph.offsets[node as usize + at]);
        self.cursors.push(if start < end { start } else { DONE });
        self.nodes.len() as u32 - 1
    }

    /// Edges to numbers below `first` do not count: a lost block holds nothing that is reachable.
    fn add_tree(&mut self, head: u32, origin: Origin, first: u32) {
        let (graph, mut number) = (self.graph, self.enter(head, 0));
        if self.origins.last().is_none_or(|&(_, last)| last != origin) {
            self.origins.push((number, origin));
        }
        while number != 0 {
            let cursor = self.cursors[number as usize];
            if cursor == DONE {
                self.prefetch_above(number as usize);
                number = self.parents[number as usize];
                continue;
            }
            let word = graph.targets[cursor as usize];
            let target = word & !LAST;
            self.cursors[number as usize] = if word & LAST == 0 { cursor + 1 } else { DONE };
            prefetch(&raw const graph.offsets[target as usize]);
            if word & LAST == 0 {
                let next = (graph.targets[cursor as usize + 1] & !LAST) as usize;
                prefetch(&raw const self.numbers[next]);
                prefetch(&raw const graph.offsets[next]);
            }
            // This is read before it is known to be needed, so that the misses overlap.
            prefetch(
                graph
                    .targets
                    .as_ptr()
                    .wrapping_add(graph.offsets[target as usize] as usize),
            );
            match self.numbers[target as usize] {
                0 => number = self.enter(target, number),
                known if known < first || known == number => {}
                known => self
                    .other_edges
                    .push(u64::from(known) << 32 | u64::from(number)),
            }
        }
    }

    /// A deep search comes back through the numbers in turn.
    fn prefetch_above(&self, number: usize) {
        let edge = |back: usize| {
            self.graph
                .targets
                .get(self.cursors[number.saturating_sub(back)] as usize)
        };
        if let Some(far) = edge(2 * AHEAD) {
            prefetch(far);
        }
        if let Some(near) = edge(AHEAD) {
            prefetch(&raw const self.numbers[(near & !LAST) as usize]);
            prefetch(&raw const self.graph.offsets[(near & !LAST) as usize]);
        }
    }

    /// Lost blocks from which all the others can be reached, and none from an earlier one. Taken from the last, each
    /// that is still unreached is thus pointed to by nothing but its own cycle. Also tells which are pointed to at all.
    fn lost_starts(&self, site_of: impl Fn(u32) -> u32) -> (Vec<u32>, Vec<bool>) {
        let count = self.graph.blocks as usize;
        let (mut is_seen, mut is_pointed_to) = (vec![false; count], vec![false; count]);
        let (mut starts, mut pending) = (Vec::new(), Vec::new());
        let lost = (0..self.graph.blocks).filter(|&block| self.numbers[block as usize] == 0);
        // So cycles of one kind are all entered at the same site.
        let mut lost = Vec::from_iter(
            lost.map(|block| (site_of(block), block))
                .filter(|&(site, _)| site != 0),
        );
        lost.sort_unstable();
        for (_, start) in lost {
            if !std::mem::replace(&mut is_seen[start as usize], true) {
                starts.push(start);
                pending.push(start);
            }
            while let Some(block) = pending.pop() {
                for target in self.graph.targets_of(block).iter().map(|word| word & !LAST) {
                    is_pointed_to[target as usize] = true;
                    if self.numbers[target as usize] == 0
                        && !std::mem::replace(&mut is_seen[target as usize], true)
                    {
                        pending.push(target);
                    }
                }
            }
        }
        (starts, is_pointed_to)
    }
}

/// Turns each node's parent in the search into its holder.
fn holders(parents: Vec<u32>, other_edges: Vec<u64>) -> Vec<u32> {
    let (semidominators, mut jumps) = semidominators(&parents, other_edges);
    let mut holders = parents;
    // Each node's depth, and an ancestor so chosen that any other is a logarithmic number of steps away. Without that,
    // a list whose items are also in a table would take quadratic time.
    jumps[0] = [0, 0];
    for number in 1..holders.len() {
        let (parent, semi) = (holders[number], semidominators[number]);
        let mut holder = parent;
        while holder > semi {
            let [jump, _] = jumps[holder as usize];
            holder = if jump > semi {
                jump
            } else {
                holders[holder as usize]
            };
        }
        let [near, depth] = jumps[holder as usize];
        let [far, near_depth] = jumps[near as usize];
        let is_even = depth - near_depth == near_depth - jumps[far as usize][1];
        jumps[number] = [if is_even { far } else { holder }, depth + 1];
        holders[number] = holder;
    }
    // Only a head has node 0 for its parent, and no other edge can lower that.
    for (holder, semi) in holders.iter_mut().zip(semidominators) {
        if semi == HEAD {
            *holder = HEAD;
        }
    }
    holders
}

/// A head's is [`HEAD`]. Also returns a list of pairs, to be used again.
fn semidominators(parents: &[u32], mut other_edges: Vec<u64>) -> (Vec<u32>, Vec<[u32; 2]>) {
    other_edges.sort_unstable();
    // For the nodes that are done: an ancestor, and the lowest semidominator on the way up to it.
    let mut links = Vec::from_iter(parents.iter().map(|&parent| [parent, 0]));
    let (mut semidominators, mut path) = (vec![0; parents.len()], Vec::new());
    for number in (1..parents.len() as u32).rev() {
        let mut semi = parents[number as usize];
        while let Some(edge) = other_edges.pop_if(|edge| (*edge >> 32) as u32 == number) {
            for steps in 0..4 {
                // Each step up the links was asked for a little earlier, and the next one is now.
                let coming = other_edges
                    .len()
                    .checked_sub((4 - steps) * AHEAD)
                    .map_or(0, |at| other_edges[at] as u32);
                prefetch(
                    &raw const links
                        [(0..steps).fold(coming, |node, _| links[node as usize][0]) as usize],
                );
            }
            let mut source = edge as u32;
            if source <= number {
                semi = semi.min(source);
                continue;
            }
            while links[source as usize][0] > number {
                path.push(source);
                source = links[source as usize][0];
            }
            let [ancestor, mut lowest] = links[source as usize];
            for below in path.drain(..).rev() {
                lowest = lowest.min(links[below as usize][1]);
                links[below as usize] = [ancestor, lowest];
            }
            semi = semi.min(lowest);
        }
        links[number as usize][1] = semi;
        semidominators[number as usize] = if parents[number as usize] == 0 {
            HEAD
        } else {
            semi
        };
    }
    (semidominators, links)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
    use std::collections::BTreeSet;

    fn graph(blocks: usize, edges: &[Vec<u32>]) -> Graph {
        let ends = edges.iter().scan(0, |end, targets| {
            Some(*end + targets.len() as u32).inspect(|it| *end = *it)
        });
        Graph {
            blocks: blocks as u32,
            offsets: [0].into_iter().chain(ends).collect(),
            targets: edges.concat(),
        }
    }

    fn reached(
        edges: &[Vec<u32>],
        starts: impl IntoIterator<Item = u32>,
        without: Option<u32>,
    ) -> BTreeSet<u32> {
        let (mut seen, mut pending) = (BTreeSet::new(), Vec::from_iter(starts));
        while let Some(node) = pending.pop() {
            if Some(node) != without && seen.insert(node) {
                pending.extend(&edges[node as usize]);
            }
        }
        seen
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_node_holds_what_would_be_lost_without_it(edges in vec(vec(0..24u32, 0..3), 24..28)) {
            let tree = of(graph(24, &edges), |block| 1 + block % 3);
            let roots = 24..edges.len() as u32;
            let alive = reached(&edges, roots.clone(), None);
            let origin = |number: usize| tree.origins.iter().rfind(|it| it.0 as usize <= number).unwrap().1;
            let numbers = 1..tree.nodes.len();
            prop_assert_eq!(numbers.len(), edges.len());
            let heads = Vec::from_iter(numbers.clone().filter(|&it| tree.holders[it] == HEAD).map(|it| tree.nodes[it]));
            for number in numbers {
                let node = tree.nodes[number];
                prop_assert_eq!(matches!(origin(number), Origin::Root(_)), alive.contains(&node));
                let starts = heads.iter().copied().filter(|head| alive.contains(head) == alive.contains(&node));
                let is_needed = |other: &u32| !reached(&edges, starts.clone(), Some(*other)).contains(&node);
                let expected = BTreeSet::from_iter((0..edges.len() as u32).filter(is_needed));
                let up = |&number: &usize| Some(tree.holders[number]).filter(|&it| it != 0 && it != HEAD).map(|it| it as usize);
                prop_assert_eq!(BTreeSet::from_iter(std::iter::successors(Some(number), up).map(|it| tree.nodes[it])), expected);
                if tree.holders[number] == HEAD && !alive.contains(&node) {
                    let onward = reached(&edges, edges[node as usize].clone(), None);
                    prop_assert_eq!(origin(number) == Origin::Cycle, onward.contains(&node));
                    prop_assert!((0..24).all(|other| !edges[other as usize].contains(&node) || onward.contains(&other)));
                }
            }
        }
    }
}
