//! The pages that a process may have written to, in memory or swapped out. Only those can hold pointers to its heap.

use super::{
    contents::Contents,
    mappings::{self, Mapping},
    page_map::{GUARD, OF_A_FILE, PRESENT, PageMap, SWAPPED},
};
use crate::platform::Process;
use std::ops::Range;

/// The page map of a longer mapping is read only where the kernel says that it has pages.
const VAST_BYTES: u64 = 1 << 30;
/// Where the kernel cannot say, the page map of this much takes some seconds to read.
pub(crate) const MAX_MAPPED_BYTES: u64 = 2 << 40;

pub(crate) struct Region {
    pub addresses: Range<u64>,
    /// A file's path, a name in brackets, or nothing.
    pub name: String,
    pub is_private_and_anonymous: bool,
    /// It lies right above a guard, as a thread's stack does.
    pub is_guarded: bool,
    /// Ascending.
    pub pages: Vec<Range<u64>>,
    /// An index into [`Written::memories`].
    pub memory: usize,
}

pub(crate) struct Written {
    /// By address.
    pub regions: Vec<Region>,
    /// Those of the process that stands still, and of the one that it is a copy of.
    pub memories: Vec<Contents>,
}

#[derive(Debug)]
pub(crate) enum Unreadable {
    Denied,
    TooVast,
}

impl Written {
    /// A copy lacks the pages of shared memory and of mappings that are kept from forks, so those are the `original`'s.
    pub fn of(
        still: Process,
        original: Process,
        is_ours: impl Fn(&Range<u64>, &str) -> bool,
    ) -> Result<Self, Unreadable> {
        let mut written = Self {
            regions: Vec::new(),
            memories: Vec::new(),
        };
        let is_wanted = |mapping: &Mapping| {
            let is_device = mapping.name.starts_with("/dev/")
                && !mapping.name.starts_with("/dev/zero")
                && !mapping.name.starts_with("/dev/shm/");
            let is_kernels =
                mapping.name.starts_with("anon_inode:") || mapping.name.starts_with("[v");
            let is_fixed = !mapping.is_writable
                && (mapping.is_shared || mapping.is_executable && mapping.is_of_a_file());
            !(is_device || is_kernels || is_fixed || is_ours(&mapping.addresses, &mapping.name))
        };
        if still.id() == original.id() {
            written.add(still, is_wanted)?;
            return Ok(written);
        }
        written.add(still, |mapping| is_wanted(mapping) && !mapping.is_shared)?;
        let copied = Vec::from_iter(
            written
                .regions
                .iter()
                .map(|region| region.addresses.clone()),
        );
        let is_missing = |Mapping { addresses, .. }: &Mapping| {
            let next = copied.partition_point(|other| other.end <= addresses.start);
            copied
                .get(next)
                .is_none_or(|other| addresses.end <= other.start)
        };
        written.add(original, |mapping| {
            is_wanted(mapping) && is_missing(mapping)
        })?;
        written
            .regions
            .sort_unstable_by_key(|region| region.addresses.start);
        Ok(written)
    }

    fn add(
        &mut self,
        process: Process,
        is_wanted: impl Fn(&Mapping) -> bool,
    ) -> Result<(), Unreadable> {
        let (folder, _) = process.living_folder().ok_or(Unreadable::Denied)?;
        let all = mappings::without_sizes(&folder).ok_or(Unreadable::Denied)?;
        let mut map = PageMap::open(&folder).ok_or(Unreadable::Denied)?;
        let (mut sized, mut reach) = (None, MAX_MAPPED_BYTES);
        for (index, mapping) in all
            .iter()
            .enumerate()
            .filter(|(_, mapping)| is_wanted(mapping))
        {
            let is_vast = mapping.length() > VAST_BYTES;
            let stretches = is_vast
                .then(|| map.used_stretches(mapping.addresses.clone()))
                .flatten();
            if is_vast && stretches.is_none() {
                let sized =
                    sized.get_or_insert_with(|| mappings::with_sizes(&folder).unwrap_or_default());
                let sizes = sized
                    .iter()
                    .find(|it| it.addresses == mapping.addresses)
                    .and_then(|it| it.sizes);
                if sizes.is_some_and(|it| it.resident_bytes + it.swapped_bytes == 0) {
                    continue;
                }
                reach = reach
                    .checked_sub(mapping.length())
                    .ok_or(Unreadable::TooVast)?;
            }
            let (addresses, mut pages) = (mapping.addresses.clone(), Vec::<Range<u64>>::new());
            let before = all[..index]
                .last()
                .filter(|before| before.addresses.end == addresses.start);
            let mut is_guarded = before.is_some_and(Mapping::is_guard);
            let mut note = |run: Range<u64>, flags: u64| {
                is_guarded |= flags & GUARD != 0 && run.start == addresses.start;
                let is_written = flags & OF_A_FILE == 0 || mapping.is_shared;
                match pages.last_mut() {
                    _ if flags & (PRESENT | SWAPPED) == 0 || flags & GUARD != 0 || !is_written => {}
                    Some(last) if last.end == run.start => last.end = run.end,
                    _ => pages.push(run),
                }
            };
            for stretch in stretches.unwrap_or_else(|| vec![addresses.clone()]) {
                map.visit(stretch, 0, &mut note).ok_or(Unreadable::Denied)?;
            }
            self.regions.extend((!pages.is_empty()).then(|| Region {
                addresses,
                name: mapping.name.clone(),
                is_private_and_anonymous: !mapping.is_shared && !mapping.is_of_a_file(),
                is_guarded,
                pages,
                memory: self.memories.len(),
            }));
        }
        self.memories
            .push(Contents::open(process.id(), &folder).map_err(|_| Unreadable::Denied)?);
        Ok(())
    }
}
