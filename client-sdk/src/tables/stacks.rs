//! All stacks as one tree, in which each shares its callers with the others.

use crate::stack::{Code, Stack};
use heapline_proto::{FIRST_STACK, v1::StackRoot};
use rustc_hash::{FxBuildHasher, FxHashMap};

const MAX_STACKS: usize = 15_000_000;

#[derive(Clone, Copy, Eq, Hash, PartialEq)]
pub(super) struct Node {
    pub parent: u32,
    pub location: u32,
}

pub(super) struct StackTree {
    /// The stacks, from id [`FIRST_STACK`].
    pub nodes: Vec<Node>,
    /// The locations, from id 1.
    pub locations: Vec<Code>,
    /// The nodes that do not lie right behind their parents, of which a new stack adds at most one.
    branches: FxHashMap<Node, u32>,
    by_code: FxHashMap<Code, u32>,
}

impl StackTree {
    pub const fn new() -> Self {
        Self {
            nodes: Vec::new(),
            locations: Vec::new(),
            branches: FxHashMap::with_hasher(FxBuildHasher),
            by_code: FxHashMap::with_hasher(FxBuildHasher),
        }
    }

    pub fn intern(&mut self, stack: Stack<'_>) -> u32 {
        let mut id = stack.root as u32;
        for frame in stack.frames {
            let behind = (id + 1)
                .checked_sub(FIRST_STACK)
                .and_then(|index| self.nodes.get(index as usize));
            id = match behind {
                Some(node)
                    if node.parent == id
                        && self.locations[node.location as usize - 1] == frame.code =>
                {
                    id + 1
                }
                _ => match self.branch(id, frame.code) {
                    Some(child) => child,
                    None => return StackRoot::TableFull as u32,
                },
            };
        }
        id
    }

    fn branch(&mut self, parent: u32, code: Code) -> Option<u32> {
        let location = *self.by_code.entry(code).or_insert_with(|| {
            self.locations.push(code);
            self.locations.len() as u32
        });
        let (node, id) = (
            Node { parent, location },
            FIRST_STACK + self.nodes.len() as u32,
        );
        let is_branch = parent + 1 != id;
        if is_branch && let Some(&known) = self.branches.get(&node) {
            return Some(known);
        }
        (self.nodes.len() < MAX_STACKS).then(|| {
            self.nodes.push(node);
            if is_branch {
                self.branches.insert(node, id);
            }
            id
        })
    }
}
