//! Ids that cannot be taken for one another, and the tables that they index.
//!
//! The schema has plain numbers. They get their type where a checked record is read.

use heapline_proto::{FIRST_STACK, HEAP_POOL};
use std::marker::PhantomData;
use std::ops::{Index, IndexMut};

pub trait Id: Copy {
    fn of_row(row: usize) -> Self;
    fn row(self) -> usize;
}

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u32);

        impl Id for $name {
            #[inline]
            fn of_row(row: usize) -> Self {
                Self(row as u32)
            }

            #[inline]
            fn row(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}

ids! {
    /// A stack with its pool, type, tag, zone and thread name.
    SiteId,
    /// A location on top of its caller's stack, or one of the `StackRoot` values.
    StackId,
    /// A text that the program gave: 0 is the empty one.
    NameId,
    /// A thread or a track, numbered by first appearance.
    LaneId,
    /// The heap, or another pool by the number of its name.
    PoolId,
}

impl SiteId {
    pub const NONE: Self = Self(0);
}

impl StackId {
    /// What a stack ends in unless its callers are missing.
    pub const WHOLE: Self = Self(0);

    /// Whether this stands for the end of a stack, and has no location.
    #[inline]
    pub fn is_root(self) -> bool {
        self.0 < FIRST_STACK
    }
}

impl PoolId {
    pub const HEAP: Self = Self(HEAP_POOL);

    pub fn name(self) -> NameId {
        NameId(self.0)
    }
}

/// A row for each id from 0 on.
#[derive(Clone)]
pub struct Table<I, T> {
    rows: Vec<T>,
    id: PhantomData<I>,
}

impl<I: Id, T> Table<I, T> {
    #[inline]
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    #[inline]
    pub fn get(&self, id: I) -> Option<&T> {
        self.rows.get(id.row())
    }

    pub fn ids(&self) -> impl Iterator<Item = I> + Clone + use<I, T> {
        (0..self.len()).map(I::of_row)
    }

    pub fn iter(&self) -> impl Iterator<Item = (I, &T)> {
        self.ids().zip(&self.rows)
    }

    pub fn rows(&self) -> &[T] {
        &self.rows
    }

    /// A table of the same length.
    pub fn map<U>(&self, mut row: impl FnMut(I, &T) -> U) -> Table<I, U> {
        Vec::from_iter(self.iter().map(|(id, own)| row(id, own))).into()
    }

    pub fn push(&mut self, row: T) -> I {
        self.rows.push(row);
        I::of_row(self.len() - 1)
    }

    /// The id's row. If the table is too short for it, `blank` fills the rows that are missing.
    #[inline]
    pub fn reach(&mut self, id: I, blank: T) -> &mut T
    where
        T: Clone,
    {
        if id.row() >= self.len() {
            self.rows.resize(id.row() + 1, blank);
        }
        &mut self[id]
    }

    pub fn truncate(&mut self, length: usize) {
        self.rows.truncate(length);
    }
}

impl<I, T> Default for Table<I, T> {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl<I, T> From<Vec<T>> for Table<I, T> {
    fn from(rows: Vec<T>) -> Self {
        Self {
            rows,
            id: PhantomData,
        }
    }
}

impl<I: Id, T> Index<I> for Table<I, T> {
    type Output = T;

    #[inline]
    fn index(&self, id: I) -> &T {
        &self.rows[id.row()]
    }
}

impl<I: Id, T> IndexMut<I> for Table<I, T> {
    #[inline]
    fn index_mut(&mut self, id: I) -> &mut T {
        &mut self.rows[id.row()]
    }
}
