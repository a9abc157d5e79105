//! All stacks as one tree, in which each shares its callers with the others.

use crate::stack::Code;
use heapline_proto::{FIRST_STACK, v1::StackRoot};
use rustc_hash::FxHashMap;

const MAX_STACKS: usize = 15_000_000;

#[derive(Clone, Copy, Eq, Hash, PartialEq)]
pub(super) struct Node {
    pub parent: u32,
    pub location: u32,
}

#[derive(Default)]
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
    /// The stack that has `code` on top of `parent`.
    pub fn child(&mut self, parent: u32, code: Code) -> u32 {
        let behind = (parent + 1)
            .checked_sub(FIRST_STACK)
            .and_then(|index| self.nodes.get(index as usize));
        match behind {
            Some(node)
                if node.parent == parent && self.locations[node.location as usize - 1] == code =>
            {
                parent + 1
            }
            _ => self
                .branch(parent, code)
                .unwrap_or(StackRoot::TableFull as u32),
        }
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
