//! The largest holders of a scan, or what they gained since another, as the rows of an answer.

use super::roots::Root;
use super::tree::{Amount, BASE, NOW, Tree};
use super::{range_end, scan_at, scan_notes, sentence, summary, usable};
use crate::model::program::PoolId;
use crate::model::{HeapScan, is_lost};
use crate::query::heap::{Selection, inherited_suppressions, site_row};
use crate::query::search::Search;
use crate::query::stacks::{blamed_frame, stack_frames};
use crate::run::RunState;
use anyhow::{Context, Result};
use heapline_proto::columns::cell;
use heapline_proto::v1::{
    Coverage, Grouping, Holder, Holders, HoldersQuery, RootKind, Scope, SiteRow,
};
use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};

const DEFAULT_LIMIT: usize = 20;
const DEFAULT_MIN_SHARE: f64 = 0.05;
const MAX_ROWS: usize = 2000;
const MAX_SIBLINGS: usize = 500;
/// Deeper rows are opened only by their keys.
const MAX_OPEN_DEPTH: u32 = 8;

pub fn holders(run: &RunState, scope: &Scope, query: &HoldersQuery) -> Result<Holders> {
    let model = &run.model;
    // A scan has its own figures, so no past totals need to be read.
    let timeless = Scope {
        from_ns: None,
        to_ns: None,
        last_ns: None,
        ..scope.clone()
    };
    let selection = Selection::new(run, &timeless)?;
    let scan = match query.scan {
        0 => scan_at(run, selection.pool, range_end(run, scope)?)?,
        number => numbered(run, selection.pool, number)?,
    };
    let base = (query.base != 0)
        .then(|| numbered(run, selection.pool, query.base).context("in the base"))
        .transpose()?;

    // A search also finds roots, with all that they hold and the other filters leave.
    let search = Search::new(&scope.search);
    let unsearched = Scope {
        search: String::new(),
        ..timeless.clone()
    };
    let unsearched = (!search.is_empty())
        .then(|| Selection::new(run, &unsearched))
        .transpose()?;
    let grouping = match query.group() {
        Grouping::Site => Grouping::Function,
        other => other,
    };
    let (mut tree, blame) = (Tree::new(model, grouping), model.blame());
    tree.parts_shared = base.is_none();
    for (side, scan) in [(NOW, scan)]
        .into_iter()
        .chain(base.map(|base| (BASE, base)))
    {
        let found = Vec::from_iter(scan.roots.iter().map(|root| {
            unsearched.as_ref().filter(|_| {
                let name = || Root::of(model, &blame, root).symbol;
                !root.symbol.is_empty() && search.matches(&name())
            })
        }));
        let suppressed = match scope.without_runtime_caches {
            true => inherited_suppressions(model, scan),
            false => Vec::new(),
        };
        tree.add(side, scan, |at, row| {
            cell(&suppressed, at).is_none()
                && found[row.root].unwrap_or(&selection).included[row.site]
        });
    }

    let mut notes = scan_notes(scan, 0);
    // Those are about the run's end.
    notes.extend((selection.coverage.notes.iter().filter(|_| scan.at_exit)).cloned());
    let of_base = base.filter(|base| base.caveat != scan.caveat);
    let of_base = of_base.into_iter().flat_map(|base| scan_notes(base, 0));
    notes.extend(of_base.map(|note| format!("In the base: {note}")));
    let layout = Layout::new(&tree, query, base.is_some());
    let [held, lost] = layout.totals.map(|total| total.retained);
    let gain = |[now, before]: [Amount; 2]| base.map(|_| difference(now.bytes, before.bytes));
    Ok(Holders {
        coverage: Some(Coverage {
            from_ns: base.map_or(0, |base| base.time_ns),
            to_ns: scan.time_ns,
            notes,
            estimated: false,
            partial: selection.coverage.partial,
        }),
        scan: Some(summary(model, scan)),
        base: base.map(|base| summary(model, base)),
        unreachable_blocks: lost[NOW].blocks,
        unreachable_bytes: lost[NOW].bytes,
        held_blocks: held[NOW].blocks,
        held_bytes: held[NOW].bytes,
        unreachable_gained_bytes: gain(lost),
        held_gained_bytes: gain(held),
        rows: layout.rows(),
    })
}

fn numbered(run: &RunState, pool: PoolId, number: u32) -> Result<&HeapScan> {
    let mut scans = run.model.scans.until(run.model.position.time_ns).iter();
    let scan = scans.find(|scan| scan.number == number);
    usable(
        scan.with_context(|| format!("this run has no scan {number}"))?,
        pool,
    )
}

fn difference(now: u64, before: u64) -> i64 {
    now.cast_signed() - before.cast_signed()
}

/// Over a node and all below it.
#[derive(Clone, Copy, Default)]
struct Sums {
    retained: [Amount; 2],
    /// Each node's change since the base, in either direction. Without a base that is its size.
    moved: Amount,
}

impl std::ops::AddAssign for Sums {
    fn add_assign(&mut self, more: Self) {
        self.retained[NOW] += more.retained[NOW];
        self.retained[BASE] += more.retained[BASE];
        self.moved += more.moved;
    }
}

/// Chooses the nodes that become rows.
struct Layout<'a> {
    tree: &'a Tree<'a>,
    query: &'a HoldersQuery,
    /// The keys of `open`.
    asked: HashSet<u64>,
    has_base: bool,
    sums: Vec<Sums>,
    /// The true roots, and then those of what is lost, each as [`Self::ranked`] gives them.
    roots: [Vec<usize>; 2],
    totals: [Sums; 2],
}

impl<'a> Layout<'a> {
    fn new(tree: &'a Tree, query: &'a HoldersQuery, has_base: bool) -> Self {
        let mut sums = Vec::from_iter(tree.nodes.iter().map(|node| Sums {
            retained: node.own,
            moved: Amount {
                blocks: node.own[NOW].blocks.abs_diff(node.own[BASE].blocks),
                bytes: node.own[NOW].bytes.abs_diff(node.own[BASE].bytes),
            },
        }));
        let (mut roots, mut totals) = ([Vec::new(), Vec::new()], [Sums::default(); 2]);
        for (id, node) in tree.nodes.iter().enumerate().rev() {
            let own = sums[id];
            if let Some(parent) = node.parent() {
                sums[parent] += own;
            } else {
                let part = usize::from(is_lost(tree.roots[node.root()].kind));
                totals[part] += own;
                roots[part].push(id);
            }
        }
        let key = |text: &String| u64::from_str_radix(text, 16).ok();
        let mut layout = Self {
            tree,
            query,
            asked: query.open.iter().filter_map(key).collect(),
            has_base,
            sums,
            roots: Default::default(),
            totals,
        };
        layout.roots = roots.map(|roots| layout.ranked(roots.into_iter()));
        layout
    }

    fn has_moved(&self, id: usize) -> bool {
        self.sums[id].moved != Amount::default()
    }

    /// The largest is the least.
    fn rank(&self, id: usize) -> impl Ord + use<> {
        let Sums { retained, moved } = self.sums[id];
        let change = retained[NOW].bytes.abs_diff(retained[BASE].bytes);
        (Reverse((change, moved.bytes, moved.blocks)), id)
    }

    /// The largest first, and none in which nothing has moved.
    fn ranked(&self, ids: impl Iterator<Item = usize>) -> Vec<usize> {
        let mut ids = Vec::from_iter(ids.filter(|&id| self.has_moved(id)));
        ids.sort_by_cached_key(|&id| self.rank(id));
        ids
    }

    /// Those in which something has moved, in no order.
    fn children(&self, id: usize) -> impl Iterator<Item = usize> {
        (self.tree.children(id)).filter(|&child| self.has_moved(child))
    }

    /// Those of a list that get a row each, and the rest.
    fn split<'l>(&self, list: &'l [usize]) -> (&'l [usize], &'l [usize]) {
        let mut count = match self.query.limit as usize {
            0 => DEFAULT_LIMIT,
            limit => limit,
        };
        while count < list.len() && self.asked.contains(&self.rest_key(&list[count..])) {
            count *= 4;
        }
        list.split_at(count.min(list.len()).min(MAX_SIBLINGS))
    }

    fn rest_key(&self, rest: &[usize]) -> u64 {
        !self.tree.nodes[rest[0]].key
    }

    /// The nodes whose children are given, with those: the ones that were asked for, then what is lost, then the largest.
    fn open_nodes(&self) -> HashMap<usize, Vec<usize>> {
        let min_share = match self.query.min_share {
            share if share > 0.0 => share,
            _ => DEFAULT_MIN_SHARE,
        };
        let candidate = |id: usize, depth: u32| {
            let (node, bytes) = (&self.tree.nodes[id], self.sums[id].moved.bytes);
            let is_lost = is_lost(self.tree.roots[node.root()].kind);
            let total = self.totals[usize::from(is_lost)].moved.bytes;
            let is_large = depth < MAX_OPEN_DEPTH && bytes as f64 >= min_share * total as f64;
            let (is_asked, is_first) = (self.asked.contains(&node.key), is_lost && depth == 0);
            (is_asked || is_first || is_large).then_some((is_first, is_asked, bytes, id, depth))
        };
        let roots = Vec::from_iter(self.roots.iter().flat_map(|roots| self.split(roots).0));
        let mut waiting = BinaryHeap::from_iter(roots.iter().filter_map(|&&id| candidate(id, 0)));
        let (mut open, mut rows) = (HashMap::new(), roots.len() + 1);
        while let Some((.., id, depth)) = waiting.pop() {
            let children = self.ranked(self.tree.children(id));
            let (listed, rest) = self.split(&children);
            let more = listed.len() + usize::from(!rest.is_empty());
            if more > 0 && rows + more <= MAX_ROWS {
                rows += more;
                waiting.extend(listed.iter().filter_map(|&id| candidate(id, depth + 1)));
                open.insert(id, children);
            }
        }
        open
    }

    fn rows(&self) -> Vec<Holder> {
        enum Step<'l> {
            Node(usize),
            Rest(&'l [usize]),
        }
        let steps = |list, depth: u32| {
            let (listed, rest) = self.split(list);
            let rest = (!rest.is_empty()).then_some(Step::Rest(rest));
            let steps = listed.iter().map(|&id| Step::Node(id)).chain(rest);
            steps.map(move |step| (step, depth)).rev()
        };
        let (open, mut rows) = (self.open_nodes(), Vec::new());
        let mut due = Vec::from_iter(self.roots.iter().flat_map(|roots| steps(roots, 0)));
        while let Some((step, depth)) = due.pop() {
            let row = match step {
                Step::Rest(rest) => self.rest(rest),
                Step::Node(id) => {
                    if let Some(children) = open.get(&id) {
                        due.extend(steps(children, depth + 1));
                    }
                    self.row(id)
                }
            };
            rows.push(Holder { depth, ..row });
        }
        rows
    }

    fn figures(&self, Sums { retained, .. }: Sums) -> Holder {
        let [now, before] = retained;
        let gain = |now, before| self.has_base.then(|| difference(now, before));
        Holder {
            retained_blocks: now.blocks,
            retained_bytes: now.bytes,
            gained_blocks: gain(now.blocks, before.blocks),
            gained_bytes: gain(now.bytes, before.bytes),
            ..Holder::default()
        }
    }

    fn rest(&self, ids: &[usize]) -> Holder {
        let mut sums = Sums::default();
        ids.iter().for_each(|&id| sums += self.sums[id]);
        let first = &self.tree.nodes[ids[0]];
        let label = format!("{} more", crate::words::count(ids.len() as u64));
        Holder {
            key: format!("{:x}", self.rest_key(ids)),
            root: self.tree.roots[first.root()].kind.into(),
            phrase: label.clone(),
            label,
            rest: ids.len() as u32,
            ..self.figures(sums)
        }
    }

    fn row(&self, id: usize) -> Holder {
        let (tree @ Tree { model, .. }, stacks) = (self.tree, self.query.stacks);
        let (node, is_root) = (&tree.nodes[id], tree.nodes[id].parent().is_none());
        let root = &tree.roots[node.root()];
        let of_root = |text: &String| if is_root { text.clone() } else { String::new() };
        let is_all_shared = || self.children(id).all(|child| tree.nodes[child].shared);
        let site = match tree.stacks[node.root()].filter(|_| is_root) {
            Some(stack) => Some(SiteRow {
                blamed: Some(blamed_frame(model, stack)),
                stack: Vec::from_iter(stacks.then(|| stack_frames(model, stack))).concat(),
                ..SiteRow::default()
            }),
            None => (!is_root).then(|| site_row(model, node.site, stacks)),
        };
        Holder {
            key: format!("{:x}", node.key),
            root: root.kind.into(),
            label: tree.label(node),
            phrase: sentence::phrase(tree, node),
            sentence: sentence::to(tree, self.heaviest_under(id)),
            symbol: of_root(&root.symbol),
            file: of_root(&root.file),
            site,
            blocks: node.shown().blocks,
            bytes: node.shown().bytes,
            shared: node.shared || is_root && is_all_shared(),
            children: self.children(id).count() as u32,
            ..self.figures(self.sums[id])
        }
    }

    /// Follows the largest child for as long as it outweighs its holder's own blocks, or may be the rest of a cycle.
    fn heaviest_under(&self, mut id: usize) -> usize {
        for _ in 0..MAX_OPEN_DEPTH {
            let node = &self.tree.nodes[id];
            let own = node.own[NOW].bytes.abs_diff(node.own[BASE].bytes);
            let starts_cycle = self.tree.roots[node.root()].kind == RootKind::LostCycle
                && (node.parent()).is_some_and(|parent| self.tree.nodes[parent].parent().is_none());
            match self.children(id).min_by_key(|&child| self.rank(child)) {
                Some(child) if starts_cycle || self.sums[child].moved.bytes >= own => id = child,
                _ => break,
            }
        }
        id
    }
}
