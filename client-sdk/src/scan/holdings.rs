//! Sums the tree of holders by site.

use super::dominators::{AHEAD, HEAD, Origin, Tree};
use crate::ledger::Recorded;
use heapline_proto::v1::Holdings;
use rustc_hash::FxHashMap;

/// A block further from its root is put beside its holder.
const MAX_DEPTH: u8 = 32;
/// So many rows are told apart while summing, and so many of them are sent. The rest are summed by site alone.
const MAX_ROWS: usize = 500_000;
const SENT_ROWS: usize = 20_000;

/// A root, whether other roots reach the blocks too, and `None` for the roots that are not told apart.
type Top = (Option<Origin>, bool);

#[derive(Clone, Copy)]
struct Row {
    top: Top,
    /// A row at depth 0 stands for its top, and has neither a parent nor blocks.
    depth: u8,
    parent: u32,
    site: u32,
    blocks: u64,
    bytes: u64,
}

#[derive(Default)]
struct Rows {
    rows: Vec<Row>,
    tops: FxHashMap<Top, u32>,
    /// By the holder's row and the site.
    children: FxHashMap<(u32, u32), u32>,
}

/// Also returns the roots that the holdings refer to. A block that several reach goes under the `nearest`,
/// if that is known. Roots with the same `twin` are summed.
pub(super) fn sum(
    tree: &Tree,
    blocks: &[Recorded],
    nearest: &FxHashMap<u32, u32>,
    twin: impl Fn(u32) -> u32,
) -> (Holdings, Vec<Option<Origin>>) {
    let (mut rows, mut row_of) = (Rows::default(), vec![0; tree.nodes.len()]);
    for (index, &(first, origin)) in tree.origins.iter().enumerate() {
        let end = tree
            .origins
            .get(index + 1)
            .map_or(tree.nodes.len(), |&(next, _)| next as usize);
        let origin = Some(match origin {
            Origin::Root(root) => Origin::Root(twin(root)),
            lost => lost,
        });
        // Whichever lost blocks lead to one, it is just as lost.
        let is_root = matches!(origin, Some(Origin::Root(_)));
        let (alone, shared) = (rows.top((origin, false)), rows.top((origin, is_root)));
        for number in first as usize..end {
            let coming = tree
                .nodes
                .get(number + AHEAD)
                .map_or(0, |&node| node as usize);
            crate::platform::prefetch(blocks.as_ptr().wrapping_add(coming));
            let holder = match tree.holders[number] {
                HEAD => alone,
                0 => nearest.get(&tree.nodes[number]).map_or(shared, |&root| {
                    rows.top((Some(Origin::Root(twin(root))), true))
                }),
                holder => row_of[holder as usize],
            };
            // A block that the run does not know has no row, and passes on what it holds.
            let block = blocks
                .get(tree.nodes[number] as usize)
                .filter(|block| block.site() != 0);
            row_of[number] = block.map_or(holder, |block| {
                rows.add(holder, block.site(), 1, block.size())
            });
        }
    }
    rows.largest().into_holdings()
}

impl Rows {
    fn top(&mut self, top: Top) -> u32 {
        *self.tops.entry(top).or_insert_with(|| {
            self.rows.push(Row {
                top,
                depth: 0,
                parent: 0,
                site: 0,
                blocks: 0,
                bytes: 0,
            });
            self.rows.len() as u32 - 1
        })
    }

    /// Where blocks go that get no row under their holders. Those that are lost must stay so.
    fn rest_of(&mut self, row: u32) -> u32 {
        let origin = self.rows[row as usize].top.0;
        self.top((
            origin.filter(|origin| !matches!(origin, Origin::Root(_))),
            false,
        ))
    }

    fn add(&mut self, holder: u32, site: u32, blocks: u64, bytes: u64) -> u32 {
        let index = match self.rows[holder as usize].site == site {
            true => holder,
            false => self
                .children
                .get(&(holder, site))
                .copied()
                .unwrap_or_else(|| self.place(holder, site)),
        };
        let row = &mut self.rows[index as usize];
        (row.blocks, row.bytes) = (row.blocks + blocks, row.bytes.saturating_add(bytes));
        index
    }

    #[cold]
    fn place(&mut self, holder: u32, site: u32) -> u32 {
        let (above, is_full) = (self.rows[holder as usize], self.children.len() >= MAX_ROWS);
        let up = |&index: &u32| {
            Some(self.rows[index as usize])
                .filter(|row| row.depth > 0)
                .map(|row| row.parent)
        };
        let same = std::iter::successors(Some(holder), up)
            .find(|&index| self.rows[index as usize].site == site);
        let rest = self.rest_of(holder);
        let index = match same {
            Some(same) => same,
            None if is_full && holder != rest => return self.add(rest, site, 0, 0),
            None if above.depth == MAX_DEPTH => self.add(above.parent, site, 0, 0),
            None => {
                self.rows.push(Row {
                    depth: above.depth + 1,
                    parent: holder,
                    site,
                    blocks: 0,
                    bytes: 0,
                    ..above
                });
                self.rows.len() as u32 - 1
            }
        };
        if !is_full || holder == rest {
            self.children.insert((holder, site), index);
        }
        index
    }

    /// Keeps the rows that retain most, and with them their holders.
    fn largest(self) -> Self {
        if self.rows.len() <= SENT_ROWS {
            return self;
        }
        let mut retained = Vec::from_iter(self.rows.iter().map(|row| row.bytes));
        for (index, row) in self
            .rows
            .iter()
            .enumerate()
            .rev()
            .filter(|(_, row)| row.depth > 0)
        {
            retained[row.parent as usize] =
                retained[row.parent as usize].saturating_add(retained[index]);
        }
        let too_little = *retained
            .clone()
            .select_nth_unstable_by(SENT_ROWS, |a, b| b.cmp(a))
            .1;
        let (mut kept, mut moved_to) = (Self::default(), Vec::with_capacity(self.rows.len()));
        for (row, retained) in self.rows.iter().zip(retained) {
            let top = kept.top(row.top);
            let holder = match row.depth {
                0 => top,
                _ if retained > too_little => moved_to[row.parent as usize],
                _ => kept.rest_of(top),
            };
            moved_to.push(if row.depth == 0 {
                top
            } else {
                kept.add(holder, row.site, row.blocks, row.bytes)
            });
        }
        kept
    }

    fn into_holdings(self) -> (Holdings, Vec<Option<Origin>>) {
        let (mut holdings, mut origins, mut indexes) =
            (Holdings::default(), Vec::new(), FxHashMap::default());
        let mut sent_as = vec![0; self.rows.len()];
        for (index, row) in self
            .rows
            .iter()
            .enumerate()
            .filter(|(_, row)| row.depth > 0)
        {
            sent_as[index] = holdings.site.len() as u32;
            let distance = sent_as[index] - sent_as[row.parent as usize];
            holdings
                .parent_distance
                .push(if row.depth == 1 { 0 } else { distance });
            holdings
                .root
                .push(*indexes.entry(row.top.0).or_insert_with(|| {
                    origins.push(row.top.0);
                    origins.len() as u32 - 1
                }));
            holdings.site.push(row.site);
            holdings.blocks.push(row.blocks);
            holdings.bytes.push(row.bytes);
            holdings.shared.push(row.depth == 1 && row.top.1);
        }
        (holdings, origins)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn too_many_rows_lose_their_holders_but_no_byte_and_no_large_holder() {
        // Each of many roots holds one small block. The last root holds a list, and one block is lost.
        let count = 2 * SENT_ROWS as u32;
        let mut blocks =
            Vec::from_iter((0..count).map(|index| Recorded::new(1 + index % 7, 8, false)));
        blocks.extend([
            Recorded::new(8, 100, false),
            Recorded::new(8, 100, false),
            Recorded::new(1, 1, false),
        ]);
        let mut tree = Tree {
            nodes: vec![0],
            holders: vec![0],
            origins: Vec::new(),
        };
        for root in 0..=count {
            let number = tree.nodes.len() as u32;
            tree.origins.push((number, Origin::Root(root)));
            tree.nodes.extend([count + 3 + root, root]);
            tree.holders.extend([HEAD, number]);
        }
        tree.holders.extend([tree.nodes.len() as u32 - 1, HEAD]);
        tree.nodes.extend([count + 1, count + 2]);
        tree.origins
            .push((tree.nodes.len() as u32 - 1, Origin::Lost));

        let (holdings, origins) = sum(&tree, &blocks, &FxHashMap::default(), |root| root);
        let bytes_under = |origin| {
            let rows = holdings.root.iter().zip(&holdings.bytes);
            rows.filter(|(root, _)| origins[**root as usize] == origin)
                .map(|(_, bytes)| bytes)
                .sum::<u64>()
        };
        assert_eq!(holdings.site.len(), 7 + 1 + 1);
        assert_eq!(
            [None, Some(Origin::Root(count)), Some(Origin::Lost)].map(bytes_under),
            [8 * u64::from(count), 200, 1]
        );
    }
}
