//! The rows of one or two scans as one tree, in the names that the user wrote.

use super::roots::{Root, stack_of};
use crate::model::program::{Blame, SiteId, StackId, Table};
use crate::model::{HeapScan, Holding, Model};
use crate::query::heap::{group_key, site_label};
use heapline_proto::v1::Grouping;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::hash::BuildHasher;

/// The scan that is asked about, and the one that it is compared with.
pub(super) const NOW: usize = 0;
pub(super) const BASE: usize = 1;

/// A holder's first children are found by walking its list. A table of them all would miss the cache for each row.
const WALKED_CHILDREN: u32 = 8;
const NO_GROUP: u32 = u32::MAX;

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Amount {
    pub blocks: u64,
    pub bytes: u64,
}

impl std::ops::AddAssign for Amount {
    fn add_assign(&mut self, more: Self) {
        self.blocks += more.blocks;
        self.bytes += more.bytes;
    }
}

/// A root, or the blocks of one group under one holder.
#[derive(Default)]
pub(super) struct Node {
    /// One more than its index. A tree can have a million nodes, whose pages take much of an answer's time.
    parent: u32,
    root: u32,
    /// Its children are a list. The first node is a root, so 0 can end it.
    first_child: u32,
    next_sibling: u32,
    child_count: u32,
    /// With `is_apart`, it tells a holder's children apart.
    group: u32,
    is_apart: bool,
    /// The same for the same root and chain of groups, in any scan of the run.
    pub key: u64,
    /// As the largest of its rows that lie directly under a root.
    pub shared: bool,
    largest_top_bytes: u64,
    /// The wanted blocks, by scan.
    pub own: [Amount; 2],
    /// Blocks that are not wanted, but hold some that are.
    pub passed: Amount,
    /// The site that stands for it, and by what right: being wanted, and then its bytes.
    pub site: SiteId,
    site_is_wanted: bool,
    site_bytes: u64,
}

impl Node {
    /// An earlier node, or `None` for a root.
    pub fn parent(&self) -> Option<usize> {
        (self.parent as usize).checked_sub(1)
    }

    /// An index into the tree's roots.
    pub fn root(&self) -> usize {
        self.root as usize
    }

    /// The blocks by which it is described.
    pub fn shown(&self) -> Amount {
        match self.own[NOW] {
            own if own.blocks > 0 => own,
            _ => self.passed,
        }
    }
}

pub(super) struct Tree<'a> {
    pub model: &'a Model,
    pub grouping: Grouping,
    /// Whether shared blocks get nodes of their own. An old pointer makes a block shared in one scan and not in the
    /// next, which a comparison must not show as a move.
    pub parts_shared: bool,
    pub roots: Vec<Root>,
    /// Of each root, as [`stack_of`] gives it.
    pub stacks: Vec<Option<StackId>>,
    pub nodes: Vec<Node>,
    blame: Blame<'a>,
    root_nodes: FxHashMap<Root, usize>,
    /// Those that are not walked to, by holder, group and whether they are shared.
    later_children: FxHashMap<(u32, u32, bool), u32>,
    groups: Table<SiteId, u32>,
}

impl<'a> Tree<'a> {
    pub fn new(model: &'a Model, grouping: Grouping) -> Self {
        Self {
            model,
            grouping,
            parts_shared: true,
            roots: Vec::new(),
            stacks: Vec::new(),
            nodes: Vec::new(),
            blame: model.blame(),
            root_nodes: FxHashMap::default(),
            later_children: FxHashMap::default(),
            groups: model.tables.sites.map(|_, _| NO_GROUP),
        }
    }

    /// Adds the rows that are wanted, given each one's index, and those that hold them.
    pub fn add(
        &mut self,
        side: usize,
        scan: &HeapScan,
        is_wanted: impl Fn(usize, Holding) -> bool,
    ) {
        let wanted = Vec::from_iter(scan.rows().enumerate().map(|(at, row)| is_wanted(at, row)));
        let mut needed = wanted.clone();
        for (at, row) in scan.rows().enumerate().rev() {
            if let Some(parent) = row.parent {
                needed[parent] |= needed[at];
            }
        }
        self.name_groups(scan, &needed);
        let (mut of_root, mut of_row) = (vec![None; scan.roots.len()], vec![0u32; needed.len()]);
        for (at, row) in scan.rows().enumerate().filter(|&(at, _)| needed[at]) {
            let holder = match row.parent {
                Some(parent) => of_row[parent] as usize,
                None => *of_root[row.root].get_or_insert_with(|| self.root(scan, row.root)),
            };
            let id = self.child(holder, row.site, row.shared && self.parts_shared);
            of_row[at] = id as u32;
            let (node, blocks, bytes) = (&mut self.nodes[id], row.blocks, row.bytes);
            if side == NOW && row.parent.is_none() && bytes >= node.largest_top_bytes {
                (node.shared, node.largest_top_bytes) = (row.shared, bytes);
            }
            if wanted[at] {
                node.own[side] += Amount { blocks, bytes };
            } else if side == NOW {
                node.passed += Amount { blocks, bytes };
            }
            if node.site == SiteId::NONE
                || (wanted[at], bytes) > (node.site_is_wanted, node.site_bytes)
            {
                (node.site, node.site_is_wanted, node.site_bytes) = (row.site, wanted[at], bytes);
            }
        }
    }

    /// In no order.
    pub fn children(&self, id: usize) -> impl Iterator<Item = usize> {
        let link = |id: u32| (id != 0).then_some(id as usize);
        std::iter::successors(link(self.nodes[id].first_child), move |&child| {
            link(self.nodes[child].next_sibling)
        })
    }

    pub fn label(&self, node: &Node) -> String {
        match node.parent() {
            Some(_) => site_label(self.model, self.grouping, node.site),
            None => self.roots[node.root()].label.clone(),
        }
    }

    /// In the order of the sites, which is that of their stacks in memory.
    fn name_groups(&mut self, scan: &HeapScan, needed: &[bool]) {
        let mut is_due = self.groups.map(|_, _| false);
        (scan.rows().zip(needed)).for_each(|(row, &needed)| is_due[row.site] |= needed);
        for (site, _) in is_due.iter().filter(|(_, is_due)| **is_due) {
            if self.groups[site] == NO_GROUP {
                self.groups[site] = group_key(self.model, &self.blame, self.grouping, site);
            }
        }
    }

    fn root(&mut self, scan: &HeapScan, index: usize) -> usize {
        let own = &scan.roots[index];
        let root = Root::of(self.model, &self.blame, own);
        *self.root_nodes.entry(root).or_insert_with_key(|root| {
            self.nodes.push(Node {
                root: self.roots.len() as u32,
                key: FxBuildHasher.hash_one(root),
                ..Node::default()
            });
            self.roots.push(root.clone());
            self.stacks.push(stack_of(self.model, own));
            self.nodes.len() - 1
        })
    }

    /// Blocks of their holder's own group are a part of it.
    fn child(&mut self, holder: usize, site: SiteId, shared: bool) -> usize {
        let (group, above) = (self.groups[site], &self.nodes[holder]);
        if above.parent().is_some() && above.group == group {
            return holder;
        }
        let (root, key, has_more) = (above.root, above.key, above.child_count >= WALKED_CHILDREN);
        let mut last_walked = None;
        for child in self.children(holder).take(WALKED_CHILDREN as usize) {
            if (self.nodes[child].group, self.nodes[child].is_apart) == (group, shared) {
                return child;
            }
            last_walked = Some(child);
        }
        let id = self.nodes.len();
        if has_more {
            let place = self.later_children.entry((holder as u32, group, shared));
            let known = *place.or_insert(id as u32) as usize;
            if known != id {
                return known;
            }
        }
        let link = match last_walked {
            Some(sibling) => &mut self.nodes[sibling].next_sibling,
            None => &mut self.nodes[holder].first_child,
        };
        let next_sibling = std::mem::replace(link, id as u32);
        self.nodes[holder].child_count += 1;
        self.nodes.push(Node {
            parent: holder as u32 + 1,
            root,
            next_sibling,
            group,
            is_apart: shared,
            key: FxBuildHasher.hash_one((key, group, shared)),
            ..Node::default()
        });
        id
    }
}
