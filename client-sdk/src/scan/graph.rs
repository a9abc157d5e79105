//! Which block points to which.

use super::{Blocks, MAX_POINTERS, Refusal, blocks::Directory, pages::Pages, slack::Slack};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// So many words are looked up together, so that their cache misses overlap.
const BATCH: usize = 256;
const NEAR_BLOCKS: usize = 100_000;

/// The blocks are its first nodes, and the roots follow. Only blocks are pointed to.
pub(super) struct Graph {
    pub blocks: u32,
    /// Where each node's targets begin, and where the last one's end.
    pub offsets: Vec<u32>,
    pub targets: Vec<u32>,
}

impl Graph {
    pub fn of_blocks(
        blocks: &Blocks,
        directory: &Directory,
        slack: Slack,
        pages: &mut Pages,
    ) -> Result<Self, Refusal> {
        let mut graph = Self {
            blocks: blocks.len() as u32,
            offsets: Vec::with_capacity(blocks.len() + 1024),
            targets: Vec::with_capacity(2 * blocks.len()),
        };
        let mut batch = Vec::with_capacity(BATCH);
        for source in 0..blocks.len() {
            let extent = slack.extent(blocks, source, pages);
            pages.visit(extent, |_, words| {
                for address in words
                    .iter()
                    .filter_map(|word| directory.candidate(u64::from_le_bytes(*word)))
                {
                    batch.push((source as u32, address, [0; 2]));
                    if batch.len() == BATCH {
                        graph.add_batch(&mut batch, directory);
                    }
                }
            });
            graph.check_size()?;
        }
        graph.add_batch(&mut batch, directory);
        graph
            .offsets
            .resize(blocks.len() + 1, graph.targets.len() as u32);
        Ok(graph)
    }

    /// Empties a batch of sources and addresses.
    fn add_batch(&mut self, batch: &mut Vec<(u32, u64, [u32; 2])>, directory: &Directory) {
        for (_, address, nearby) in batch.iter_mut() {
            *nearby = directory.narrow(*address);
        }
        batch
            .iter()
            .for_each(|&(_, _, nearby)| directory.prefetch(nearby));
        for (source, address, nearby) in batch.drain(..) {
            // A string points to its own small buffer, which makes no cycle.
            let Some(target) = directory
                .settle(address, nearby)
                .filter(|it| it.block != source || it.offset == 0)
            else {
                continue;
            };
            let is_first = self.offsets.len() <= source as usize;
            if is_first {
                self.offsets
                    .resize(source as usize + 1, self.targets.len() as u32);
            }
            if (is_first || self.targets.last() != Some(&target.block))
                && self.targets.len() <= MAX_POINTERS
            {
                self.targets.push(target.block);
            }
        }
    }

    pub fn check_size(&self) -> Result<(), Refusal> {
        (self.targets.len() <= MAX_POINTERS)
            .then_some(())
            .ok_or(Refusal::TooManyPointers)
    }

    /// Adds a pointer from the last root, or from a new one.
    pub fn add_from_root(&mut self, is_new: bool, target: u32) {
        if is_new {
            self.offsets.push(0);
        }
        if (is_new || self.targets.last() != Some(&target)) && self.targets.len() <= MAX_POINTERS {
            self.targets.push(target);
        }
        let last = self.offsets.len() - 1;
        self.offsets[last] = self.targets.len() as u32;
    }

    /// The nearest of these roots for the blocks that are nearest to them. In a tangled heap, the root from which a
    /// search first comes upon a block may have next to nothing to do with it.
    pub fn nearest_roots(&self, roots: impl Iterator<Item = u32>) -> FxHashMap<u32, u32> {
        let mut pending = VecDeque::from_iter(roots.map(|root| (self.blocks + root, root)));
        let mut nearest = FxHashMap::default();
        while let Some((node, root)) = pending.pop_front() {
            for &target in self
                .targets_of(node)
                .iter()
                .take(NEAR_BLOCKS - nearest.len())
            {
                nearest.entry(target).or_insert_with(|| {
                    pending.push_back((target, root));
                    root
                });
            }
        }
        nearest
    }

    pub fn nodes(&self) -> u32 {
        self.offsets.len() as u32 - 1
    }

    pub fn targets_of(&self, node: u32) -> &[u32] {
        &self.targets
            [self.offsets[node as usize] as usize..self.offsets[node as usize + 1] as usize]
    }
}
