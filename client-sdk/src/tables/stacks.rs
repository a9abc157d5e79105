//! All stacks as one tree, in which each shares its callers with the others.

use crate::stack::{Code, Stack};
use heapline_proto::{FIRST_STACK, v1::StackRoot};
use rustc_hash::{FxBuildHasher, FxHashMap};

const MAX_STACKS: usize = 15_000_000;

#[derive(Clone, Copy)]
pub(super) struct Node {
    pub parent: u32,
    pub location: u32,
}

pub(super) struct StackTree {
    /// From id [`FIRST_STACK`].
    pub nodes: Vec<Node>,
    /// From id 1.
    pub locations: Vec<Code>,
    /// The hash is in halves, so that an entry takes 12 bytes rather than 16.
    by_hash: FxHashMap<[u32; 2], u32>,
    by_code: FxHashMap<Code, u32>,
}

impl StackTree {
    pub const fn new() -> Self {
        Self {
            nodes: Vec::new(),
            locations: Vec::new(),
            by_hash: FxHashMap::with_hasher(FxBuildHasher),
            by_code: FxHashMap::with_hasher(FxBuildHasher),
        }
    }

    /// Costs as much as the stack has frames that are new.
    pub fn intern(&mut self, stack: Stack<'_>) -> u32 {
        let halves = |hash: u64| [hash as u32, (hash >> 32) as u32];
        let mut frames = stack.frames.iter().enumerate().rev();
        let deepest =
            frames.find_map(|(depth, frame)| Some((depth + 1, *self.by_hash.get(&halves(frame.hash))?)));
        let (known, mut id) = deepest.unwrap_or((0, stack.root as u32));
        for frame in &stack.frames[known..] {
            if self.nodes.len() == MAX_STACKS {
                return StackRoot::TableFull as u32;
            }
            let location = *self.by_code.entry(frame.code).or_insert_with(|| {
                self.locations.push(frame.code);
                self.locations.len() as u32
            });
            let parent = std::mem::replace(&mut id, FIRST_STACK + self.nodes.len() as u32);
            self.nodes.push(Node { parent, location });
            self.by_hash.insert(halves(frame.hash), id);
        }
        id
    }
}
