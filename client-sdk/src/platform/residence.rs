//! A process's resident pages, as far as the kernel alone can sort them.
#![cfg_attr(not(tuned), allow(dead_code))]

use heapline_proto::v1::ResidentKind;
use std::ops::Range;

/// The size of one.
#[inline]
pub(crate) fn page() -> u64 {
    super::pages::page_bytes() as u64
}

#[derive(Default)]
pub(crate) struct Residence {
    pub known: Vec<Known>,
    /// What of those is anonymous, apart from the SDK's heap.
    pub known_anonymous_bytes: u64,
    /// By address.
    pub areas: Vec<Area>,
}

/// Pages that need no further explanation.
pub(crate) struct Known {
    pub kind: ResidentKind,
    /// Empty if there is none.
    pub path: String,
    /// Where their mapping starts.
    pub address: u64,
    pub bytes: u64,
}

/// A private anonymous mapping. The kernel may have merged it from several.
#[derive(Clone, Debug, Default)]
pub(crate) struct Area {
    pub addresses: Range<u64>,
    pub look: Look,
    /// Ascending.
    pub resident: Vec<Range<u64>>,
    /// What else is resident in it, where the kernel would not say which pages.
    pub unplaced_bytes: u64,
    /// Another process has some of its pages too, as after a fork.
    pub is_inherited: bool,
}

/// What an area is for, going by its name, its rights and its neighbours.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Look {
    #[default]
    Plain,
    /// The program break, or an arena of glibc's.
    Arena,
    Stack,
    Executable,
    /// The program has named it.
    Named(String),
}

impl Area {
    pub fn resident_bytes(&self) -> u64 {
        let runs = self.resident.iter().map(|run| run.end - run.start);
        runs.sum::<u64>() + self.unplaced_bytes
    }
}

impl Residence {
    pub fn total_bytes(&self) -> u64 {
        let known = self.known.iter().map(|known| known.bytes);
        known
            .chain(self.areas.iter().map(Area::resident_bytes))
            .sum()
    }
}

/// Cuts the addresses wherever a member of an ascending list starts or ends.
pub(crate) fn split<T>(
    list: &[T],
    range_of: fn(&T) -> &Range<u64>,
    mut addresses: Range<u64>,
) -> impl Iterator<Item = (Range<u64>, Option<&T>)> {
    let mut rest = &list[list.partition_point(|member| range_of(member).end <= addresses.start)..];
    std::iter::from_fn(move || {
        let start = addresses.start;
        while rest
            .first()
            .is_some_and(|member| range_of(member).end <= start)
        {
            rest = &rest[1..];
        }
        let (end, member) = match rest.first() {
            Some(member) if range_of(member).start <= start => (range_of(member).end, Some(member)),
            Some(member) => (range_of(member).start, None),
            None => (u64::MAX, None),
        };
        addresses.start = end.min(addresses.end);
        (start < addresses.start).then_some((start..addresses.start, member))
    })
}
