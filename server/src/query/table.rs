//! The steps of every table: members are grouped into rows, and the rows that are wanted are sorted and paged.

use std::cmp::Ordering;

const DEFAULT_LIMIT: usize = 100;

/// The members that have one key.
pub struct Row<'a, M> {
    /// Never empty, and in the order that they were given.
    pub members: &'a [M],
    /// The sum of theirs.
    pub value: i64,
}

/// By ascending key. Members that are nearly in that order already cost little.
pub fn rows<'a, M, K: Ord + ?Sized>(
    members: &'a mut [M],
    key: impl Fn(&M) -> &K,
    value: impl Fn(&M) -> i64,
) -> Vec<Row<'a, M>> {
    members.sort_by(|a, b| key(a).cmp(key(b)));
    let row = |members: &'a [M]| Row {
        members,
        value: members.iter().map(&value).fold(0, i64::wrapping_add),
    };
    members.chunk_by(|a, b| key(a) == key(b)).map(row).collect()
}

#[derive(Clone, Copy)]
pub struct Page {
    pub offset: u32,
    /// 0 for the default.
    pub limit: u32,
}

impl Page {
    /// How many rows come before the next page.
    pub fn end(self) -> usize {
        self.offset as usize
            + if self.limit == 0 {
                DEFAULT_LIMIT
            } else {
                self.limit as usize
            }
    }

    /// Keeps and sorts this page of the rows, in time linear in the rest.
    pub fn keep<T>(self, rows: &mut Vec<T>, order: impl Fn(&T, &T) -> Ordering) {
        if self.end() < rows.len() {
            rows.select_nth_unstable_by(self.end(), &order);
            rows.truncate(self.end());
        }
        let offset = rows.len().min(self.offset as usize);
        if 0 < offset && offset < rows.len() {
            rows.select_nth_unstable_by(offset, &order);
        }
        rows.drain(..offset);
        rows.sort_unstable_by(order);
    }
}
