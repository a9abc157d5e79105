//! What a scan knows of glibc's own structures: its heaps, the chunks in them, and threads' control blocks.

use super::PAGE;
use super::pages::Pages;
use crate::platform::control_block::CONTROL_BLOCK_BYTES;
use rustc_hash::FxHashMap;
use std::ops::Range;

/// A chunk's header has the size of the one before, if that is free, and then its own size and flags.
pub(super) const HEADER: u64 = 16;
const MIN_CHUNK: u64 = 32;
const PREVIOUS_IN_USE: u64 = 1;
const MAPPED: u64 = 2;
/// Each heap but the first lies at a multiple of this.
const HEAP_BYTES: u64 = 64 << 20;
/// A heap begins with at most this much of its own and its arena's fields.
const MAX_PREAMBLE: u64 = PAGE;
/// Larger chunks never lie on a list that leaves them marked as in use.
const MAX_LISTED_CHUNK: u64 = 1040;
/// Nor on a fast bin, whatever `mallopt` says.
const MAX_FAST_CHUNK: u64 = 160;
/// The chunk that is a thread's cache, before glibc 2.30 and since. It ends with the first link of each list.
const CACHE_CHUNKS: [u64; 2] = [0x250, 0x290];
const CACHE_LISTS: u64 = 64;
const MAX_LIST_STEPS: usize = 16;

/// The heaps among these addresses: all that each has mapped, and where its chunks end.
pub(super) fn heaps(addresses: &Range<u64>, pages: &mut Pages) -> Vec<(Range<u64>, u64)> {
    let starts =
        (addresses.start.next_multiple_of(HEAP_BYTES)..addresses.end).step_by(HEAP_BYTES as usize);
    let heap = |start: u64| {
        let [arena, previous, size, mapped] = pages.distant_words(start);
        let is_heap = (1..=64).contains(&(arena % HEAP_BYTES))
            && previous.is_multiple_of(HEAP_BYTES)
            && (size | mapped).is_multiple_of(PAGE)
            && (1..=mapped).contains(&size)
            && mapped <= HEAP_BYTES;
        is_heap.then(|| (start..start + mapped, start + size))
    };
    starts.filter_map(heap).collect()
}

/// The smallest chunk for a block of this size.
pub(super) fn chunk_for(size: u64) -> u64 {
    (size + 8).next_multiple_of(16).max(MIN_CHUNK)
}

/// The size of a block's chunk; `None` if it has no header that fits it.
pub(super) fn chunk_of(block: &Range<u64>, pages: &mut Pages) -> Option<u64> {
    let (header, least) = (
        pages.word(block.start.checked_sub(8)?),
        chunk_for(block.end - block.start),
    );
    let spare = if header & MAPPED == 0 {
        2 * MIN_CHUNK
    } else {
        2 * PAGE
    };
    Some(header & !7).filter(|size| (least..least + spare).contains(size))
}

/// Tells the chunks that are in use from those that are free.
pub(super) struct Chunks {
    /// glibc scrambles links since 2.32, and some builds did so earlier.
    may_have_plain_links: bool,
    /// Otherwise blocks from before the run are among the chunks, and one may still have the link that it once had.
    knows_all_blocks: bool,
    /// By page, a bit for each block that has been found on a free list. Following a list mostly takes a system call
    /// for each step, and a program that frees all at its end leaves millions. This takes about 1/64 of the pages' size.
    listed: FxHashMap<u64, [u64; (PAGE / HEADER / 64) as usize]>,
}

/// A block's page, its word in [`Chunks::listed`] and its bit.
fn bit_of(block: u64) -> (u64, usize, u64) {
    let index = block % PAGE / HEADER;
    (block / PAGE, index as usize / 64, 1 << (index % 64))
}

impl Chunks {
    /// Up to 2.33, the library's file has the version in its name.
    pub fn new<'a>(
        mut mapped_files: impl Iterator<Item = &'a str>,
        knows_all_blocks: bool,
    ) -> Self {
        Self {
            may_have_plain_links: mapped_files.any(|path| path.contains("/libc-2.")),
            knows_all_blocks,
            listed: FxHashMap::default(),
        }
    }

    /// The last chunk of a fast bin with plain links shows as free only by the one before it, which may lie anywhere.
    pub fn has_proved_free(&self, block: u64) -> bool {
        self.may_have_plain_links && self.is_listed(block)
    }

    /// Adds the blocks that are in use among the chunks from `first` to `end`, where a chunk in use begins or the heap
    /// ends. False, with nothing added, if the chunks do not fit there.
    pub fn add_used(
        &mut self,
        first: u64,
        end: u64,
        pages: &mut Pages,
        used: &mut Vec<Range<u64>>,
    ) -> bool {
        let (before, mut chunk) = (used.len(), first);
        let mut header = pages.word(chunk + 8);
        while chunk < end {
            let size = header & !7;
            // A heap that has been left for another ends with a header of no size.
            if size == 0 && chunk > first && chunk + HEADER == end {
                return true;
            } else if size < HEADER || !size.is_multiple_of(16) || size > end - chunk {
                used.truncate(before);
                return false;
            }
            let is_listed = size <= MAX_LISTED_CHUNK
                && (self.is_on_a_free_list(chunk + HEADER, size, pages)
                    || self.may_have_plain_links
                        && self.is_on_a_plain_list(chunk + HEADER, size, pages));
            let block = chunk + HEADER..chunk + size + 8;
            chunk += size;
            // Past the heap's last chunk, which is free, this reads as zero or is not the header of anything.
            header = pages.word(chunk + 8);
            if header & PREVIOUS_IN_USE != 0 && size >= MIN_CHUNK && !is_listed {
                used.push(block);
            }
        }
        true
    }

    /// Likewise for the first chunks of a heap, which come after its own fields.
    pub fn add_first_used(
        &mut self,
        start: u64,
        end: u64,
        pages: &mut Pages,
        used: &mut Vec<Range<u64>>,
    ) -> bool {
        let firsts = (start.next_multiple_of(16)..=end.min(start + MAX_PREAMBLE)).step_by(16);
        firsts.into_iter().any(|first| {
            (first == end || pages.word(first + 8) & PREVIOUS_IN_USE != 0)
                && self.add_used(first, end, pages, used)
        })
    }

    /// The links of such a list are scrambled with their own addresses, so its end is unmistakable.
    fn is_on_a_free_list(&mut self, mut block: u64, size: u64, pages: &mut Pages) -> bool {
        let (mut link, mut path, mut steps) = (pages.word(block), [0; MAX_LIST_STEPS], 0);
        while steps < MAX_LIST_STEPS && !self.is_listed(block) {
            (path[steps], steps) = (block, steps + 1);
            let next = link ^ block >> 12;
            if next == 0 {
                break;
            } else if link == 0 || !next.is_multiple_of(16) || next >> 47 != 0 {
                return false;
            }
            // A thread's cache links blocks, and a fast bin their headers.
            (block, link) = match pages.distant_words(next - 8) {
                [header, link, _, _] if header & !7 == size => (next, link),
                [_, _, header, link] if header & !7 == size => (next + HEADER, link),
                _ => return false,
            };
        }
        path[..steps].iter().for_each(|&block| self.list(block));
        true
    }

    /// Such links look like a program's own, but for two things: a thread's cache signs its chunks with its address,
    /// and a fast bin links headers. A bin's only chunk passes for one in use, which at worst hides a loss.
    fn is_on_a_plain_list(&mut self, block: u64, size: u64, pages: &mut Pages) -> bool {
        let [link, key] = [block, block + 8].map(|at| pages.word(at));
        let size_at = |chunk: u64| {
            let is_chunk = chunk > 0 && chunk.is_multiple_of(16) && chunk >> 47 == 0;
            is_chunk.then(|| pages.distant_words::<2>(chunk)[1] & !7)
        };
        if self.knows_all_blocks && size <= MAX_FAST_CHUNK && size_at(link) == Some(size) {
            self.list(link + HEADER);
            return true;
        }
        let cache = size_at(key.wrapping_sub(HEADER)).filter(|it| CACHE_CHUNKS.contains(it));
        cache.is_some_and(|cache_size| {
            let lists = key - HEADER + cache_size - 8 * CACHE_LISTS;
            let [first] = pages.distant_words(lists + size.saturating_sub(MIN_CHUNK) / 2);
            let next = |&block: &u64| Some(pages.distant_words::<1>(block)[0]);
            let list = std::iter::successors(Some(first), next).take(MAX_LIST_STEPS);
            list.take_while(|&it| it != 0).any(|it| it == block)
        })
    }

    fn list(&mut self, block: u64) {
        let (page, word, bit) = bit_of(block);
        self.listed.entry(page).or_default()[word] |= bit;
    }

    fn is_listed(&self, block: u64) -> bool {
        let (page, word, bit) = bit_of(block);
        (self.listed.get(&page)).is_some_and(|words| words[word] & bit != 0)
    }
}

/// Whether a pointer from the C library's own variables is to the header of the chunk behind a block, which overlaps
/// the block's last word.
pub(super) fn is_to_next_chunk(offset: u64, size: u64) -> bool {
    offset > 0 && offset.is_multiple_of(16) && offset + 8 >= size
}

/// Whether a block has a mapping to itself.
pub(super) fn is_mapped(block: u64, pages: &mut Pages) -> bool {
    let [before, header] = [HEADER, 8].map(|back| pages.word(block.wrapping_sub(back)));
    header & 7 == MAPPED
        && (block.wrapping_sub(HEADER).wrapping_sub(before) | before.wrapping_add(header & !7))
            .is_multiple_of(PAGE)
}

/// The control block at the top of a thread's stack, which begins with its own address, twice.
pub(super) fn control_block(stack: &Range<u64>, pages: &mut Pages) -> Option<u64> {
    let top = stack
        .end
        .saturating_sub(2 * CONTROL_BLOCK_BYTES)
        .max(stack.start)..stack.end;
    top.step_by(64)
        .find(|&at| pages.word(at) == at && pages.word(at + 16) == at)
}
