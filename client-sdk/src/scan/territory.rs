//! Decides what each stretch of memory between the blocks is: a root, an allocator's, or of no account.

use super::PAGE;
use super::{
    Blocks, Inventory, MAX_BLOCKS, MadeMapping, Refusal, glibc, pages::Pages, threads::ThreadView,
};
use crate::{
    ledger::Recorded,
    platform::{
        control_block::{CONTROL_BLOCK_BYTES, stack_start},
        inspect::stopped::LoadedCode,
        is_our_library,
        pages::PREFERRED_ROOM,
        residence::split,
        resident::written::{Region, Written},
    },
};
use rustc_hash::FxHashSet;
use std::{collections::BTreeMap, ops::Range};

/// Above this, each new mapping is put below the earlier ones.
const TOP_DOWN: u64 = 0x7000_0000_0000;
/// The loader maps no more than this at once for its records.
const LOADER_BYTES: u64 = 32 << 10;

/// Roots come in the order in which they get the credit for a block that several of them reach.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub(super) enum Use<'a> {
    /// With the index of a file's code.
    Globals(usize),
    /// These two have the index of a thread.
    ThreadLocals(usize),
    Stack(usize),
    Mapping {
        site: u32,
        name: &'a str,
    },
    /// A thread's own, with its argument and its keys' values. An ended thread's may have its result.
    ControlBlock(Option<usize>),
    /// One of glibc's heaps, whose chunks end at this address.
    Chunks(u64),
    /// Another allocator's memory. Unless it `is_certain`, somebody else's may lie in between.
    Allocator {
        is_certain: bool,
    },
    Nothing,
}

/// By their starts, with their ends.
pub(super) struct Territory<'a>(BTreeMap<u64, (u64, Use<'a>)>);

#[derive(Default)]
pub(super) struct Unknown {
    pub blocks: Blocks,
    /// Some of them are stretches that may have been freed.
    pub has_gaps: bool,
}

/// Whether a mapping has the SDK's own tables, or those that a forked child has from its parent.
pub(super) fn is_ours(addresses: &Range<u64>, name: &str, inventory: &Inventory) -> bool {
    let is_inside = |room: &Range<u64>| room.start <= addresses.start && addresses.end <= room.end;
    name.starts_with("/memfd:heapline")
        || is_inside(&inventory.own_heap)
        || PREFERRED_ROOM.contains(&inventory.own_heap.start) && is_inside(&PREFERRED_ROOM)
}

impl<'a> Territory<'a> {
    pub fn survey(
        written: &'a Written,
        code: &[LoadedCode],
        threads: &[ThreadView],
        inventory: &Inventory,
        pages: &mut Pages,
    ) -> Self {
        let mut territory = Self(BTreeMap::new());
        for region in &written.regions {
            territory.add_region(region, inventory, pages);
        }
        for (index, file) in code.iter().enumerate() {
            let kind = if is_our_library(file.module()) {
                Use::Nothing
            } else {
                Use::Globals(index)
            };
            file.variables()
                .for_each(|addresses| territory.paint(addresses, kind));
        }
        territory.add_threads(&written.regions, code, threads, pages);
        territory.paint(inventory.own_heap.clone(), Use::Nothing);
        territory.paint(inventory.spare_stacks.clone(), Use::Nothing);
        territory
    }

    fn add_region(&mut self, region: &'a Region, inventory: &Inventory, pages: &mut Pages) {
        let has_heaps = region.is_private_and_anonymous && region.name != "[heap]";
        let heaps = if has_heaps {
            glibc::heaps(&region.addresses, pages)
        } else {
            Vec::new()
        };
        for (addresses, heap) in split(&heaps, |(addresses, _)| addresses, region.addresses.clone())
        {
            if let Some(&(_, end)) = heap {
                self.paint(addresses, Use::Chunks(end));
                continue;
            }
            for (addresses, mapped) in split(&inventory.mappings, |it| &it.addresses, addresses) {
                self.add_piece(addresses, &region.name, mapped, inventory, pages);
            }
        }
    }

    fn add_piece(
        &mut self,
        addresses: Range<u64>,
        name: &'a str,
        mapped: Option<&MadeMapping>,
        inventory: &Inventory,
        pages: &mut Pages,
    ) {
        let mut inside = inventory.blocks.within(&addresses);
        // glibc gives a large block a mapping to itself, which the kernel may merge with anybody's.
        let is_carved = |index: usize| !glibc::is_mapped(inventory.blocks.starts[index], pages);
        let kind = match mapped {
            Some(mapped) if !inside.is_empty() || mapped.is_allocators => {
                Use::Allocator { is_certain: true }
            }
            Some(mapped) => Use::Mapping {
                site: mapped.site,
                name,
            },
            None if name == "[heap]" && inventory.malloc_is_glibcs => Use::Chunks(addresses.end),
            None if inside.any(is_carved) => Use::Allocator {
                is_certain: name == "[heap]",
            },
            None => Use::Mapping { site: 0, name },
        };
        self.paint(addresses.clone(), kind);
        if kind == (Use::Allocator { is_certain: false })
            && inventory.is_whole
            && !inventory.malloc_is_glibcs
        {
            // It was mapped before the run, when only the loader had mapped anything else.
            let rest = match addresses.start > TOP_DOWN {
                true => addresses.start..addresses.end - LOADER_BYTES,
                false => addresses.start + LOADER_BYTES..addresses.end,
            };
            self.paint(rest, Use::Allocator { is_certain: true });
        }
    }

    fn add_threads(
        &mut self,
        regions: &[Region],
        code: &[LoadedCode],
        threads: &[ThreadView],
        pages: &mut Pages,
    ) {
        let region_at = |address: u64| {
            let index = regions.partition_point(|region| region.addresses.end <= address);
            regions
                .get(index)
                .filter(|region| region.addresses.start <= address)
        };
        let is_living = FxHashSet::from_iter(threads.iter().map(|view| view.thread.pointer));
        for region in regions
            .iter()
            .filter(|region| region.is_guarded && region.is_private_and_anonymous)
        {
            if let Some(block) =
                glibc::control_block(&region.addresses, pages).filter(|it| !is_living.contains(it))
                // A stack that the program has supplied is the program's again.
                && let Some((start, true)) = stack_start(block, |at| pages.word(at))
            {
                self.paint(start.max(region.addresses.start)..block, Use::Nothing);
                self.paint(block..region.addresses.end, Use::ControlBlock(None));
            }
        }
        let thread_local_bytes: u64 = code.iter().map(LoadedCode::thread_local_bytes).sum();
        for (index, view) in threads.iter().enumerate() {
            let (pointer, top) = (
                view.thread.pointer,
                view.frames.last().map_or(0, |&(_, sp)| sp),
            );
            let stack = match stack_start(pointer, |at| pages.word(at)) {
                Some((start, _)) => {
                    region_at(pointer).map(|region| start.max(region.addresses.start)..pointer)
                }
                None => region_at(view.floor)
                    .filter(|it| it.name == "[stack]" && view.is_main)
                    .map(|it| it.addresses.clone()),
            };
            if let Some(stack) = stack {
                self.paint(stack.clone(), Use::Stack(index));
                // A coroutine or a signal handler may run on a part of this very stack, with older frames below it.
                if view.is_whole
                    && view.frames.is_sorted_by_key(|&(_, sp)| sp)
                    && stack.contains(&view.floor)
                    && stack.contains(&top)
                {
                    self.paint(stack.start..view.floor, Use::Nothing);
                }
            }
            if let Some(Region { addresses, .. }) = region_at(pointer) {
                let above_frames = Some(top).filter(|top| (addresses.start..pointer).contains(top));
                let start = pointer
                    .saturating_sub(thread_local_bytes)
                    .max(above_frames.unwrap_or(addresses.start));
                let end = (pointer + CONTROL_BLOCK_BYTES).min(addresses.end);
                self.paint(start..pointer, Use::ThreadLocals(index));
                self.paint(pointer..end, Use::ControlBlock(Some(index)));
            }
        }
    }

    fn paint(&mut self, addresses: Range<u64>, kind: Use<'a>) {
        if addresses.is_empty() {
            return;
        }
        for edge in [addresses.start, addresses.end] {
            if let Some((_, (end, old))) = self
                .0
                .range_mut(..edge)
                .next_back()
                .filter(|(_, (end, _))| *end > edge)
            {
                let rest = (std::mem::replace(end, edge), *old);
                self.0.insert(edge, rest);
            }
        }
        self.0
            .extract_if(addresses.clone(), |_, _| true)
            .for_each(drop);
        self.0.insert(addresses.start, (addresses.end, kind));
    }

    pub fn stretches(&self) -> impl Iterator<Item = (Range<u64>, Use<'a>)> {
        self.0
            .iter()
            .map(|(&start, &(end, kind))| (start..end, kind))
    }

    /// What else than the run's blocks may be in use in the allocators' memory. It counts only if it can be reached.
    pub fn unknown_blocks(
        &self,
        written: &Written,
        inventory: &Inventory,
        pages: &mut Pages,
    ) -> Result<Unknown, Refusal> {
        let (known, mut unknown, mut found) = (&inventory.blocks, Unknown::default(), Vec::new());
        let files = written.regions.iter().map(|it| &*it.name);
        let mut chunks = glibc::Chunks::new(files, inventory.is_whole);
        for (addresses, kind) in self.stretches() {
            let end = match kind {
                Use::Chunks(end) => end.min(addresses.end),
                Use::Allocator { is_certain } if !(is_certain && inventory.is_whole) => {
                    addresses.end
                }
                _ => continue,
            };
            for (gap, before) in known.gaps(addresses.start..end) {
                let before = before.map(|index| known.addresses(index));
                let follows_empty = before.as_ref().is_some_and(Range::is_empty);
                let is_explained = match kind {
                    Use::Chunks(_) => {
                        add_chunks(&gap, before, gap.end == end, &mut chunks, pages, &mut found)
                    }
                    _ => inventory.is_whole && gap.end - gap.start < PAGE,
                };
                // A pointer to an empty block must not be taken for one to what follows.
                let start = (gap.start + u64::from(follows_empty)).next_multiple_of(8);
                if !is_explained && start + 8 <= gap.end {
                    unknown.has_gaps |= !inventory.is_whole;
                    found.push(start..gap.end);
                }
                for block in found.drain(..) {
                    // The last word of a chunk may be the first of a heap that ends there.
                    let size = block.end.min(gap.end).saturating_sub(block.start);
                    unknown
                        .blocks
                        .push(block.start, Recorded::new(0, size, false));
                }
                if known.len() + unknown.blocks.len() > MAX_BLOCKS {
                    return Err(Refusal::TooManyBlocks);
                }
            }
        }
        (unknown.blocks).retain(|block| !chunks.has_proved_free(block));
        Ok(unknown)
    }
}

/// Adds the blocks in use in a gap of one of glibc's heaps. False if it is not made of chunks.
fn add_chunks(
    gap: &Range<u64>,
    before: Option<Range<u64>>,
    is_last: bool,
    chunks: &mut glibc::Chunks,
    pages: &mut Pages,
    found: &mut Vec<Range<u64>>,
) -> bool {
    let end = if is_last {
        gap.end
    } else {
        gap.end - glibc::HEADER
    };
    let Some(block) = before else {
        return chunks.add_first_used(gap.start, end, pages, found);
    };
    let chunk = block.start - glibc::HEADER;
    chunk + glibc::chunk_for(block.end - block.start) == end
        || glibc::chunk_of(&block, pages).is_some_and(|size| {
            chunk + size <= end && chunks.add_used(chunk + size, end, pages, found)
        })
}
