//! Lays the live blocks over the resident pages, in one pass over both.

use crate::platform::residence::page;
use rustc_hash::FxHashMap;
use std::ops::Range;

/// From this size on, glibc may give a block a mapping of its own.
const LARGE_BLOCK_BYTES: u64 = 128 << 10;
/// A page with no more than this live on it is pinned by its blocks.
const SPARSE_PART: u64 = 4;

#[derive(Clone, Copy, Debug)]
pub(super) struct Block {
    pub address: u64,
    pub size: u64,
    pub site: u32,
    /// How many blocks it stands for.
    pub count: u64,
}

/// Resident pages in a row.
pub(super) struct Span {
    pub addresses: Range<u64>,
    /// They were resident when the run began, so they may hold blocks that we do not know.
    pub is_older: bool,
    pub live_bytes: u64,
    /// Of the pages that have any block on them.
    pub covered_bytes: u64,
    pub has_small_block: bool,
}

impl Span {
    pub fn new(addresses: Range<u64>, is_older: bool) -> Self {
        Self {
            addresses,
            is_older,
            live_bytes: 0,
            covered_bytes: 0,
            has_small_block: false,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Pin {
    pub page_bytes: u64,
    pub blocks: u64,
    pub live_bytes: u64,
}

#[derive(Default)]
pub(super) struct Coverage {
    /// By site.
    pub pins: FxHashMap<u32, Pin>,
    /// What the samples stand for beyond themselves.
    pub unsampled_bytes: u64,
    /// Where the last page ends that has a block on it, and how much lies on that page.
    page_end: u64,
    page_bytes: u64,
    /// While that is little: each block's site, its bytes there, and its address.
    tenants: Vec<(u32, u64, u64)>,
    /// A block may lie on two such pages.
    last_counted: Option<u64>,
}

impl Coverage {
    /// Both ascend. Where blocks overlap, as only those of a damaged ledger do, the first has the bytes.
    pub fn of(blocks: impl Iterator<Item = Block>, mut spans: &mut [Span]) -> Self {
        let (mut coverage, mut taken_until) = (Self::default(), 0);
        blocks.for_each(|block| {
            let (start, end) = (
                block.address.max(taken_until),
                block.address.saturating_add(block.size.max(1)),
            );
            while spans
                .first()
                .is_some_and(|span| span.addresses.end <= start)
            {
                spans.split_off_first_mut();
            }
            for span in spans
                .iter_mut()
                .take_while(|span| span.addresses.start < end && start < end)
            {
                coverage.add(
                    block,
                    start.max(span.addresses.start)..end.min(span.addresses.end),
                    span,
                );
            }
            taken_until = taken_until.max(end);
        });
        coverage.leave_page();
        coverage
    }

    #[inline(always)]
    fn add(&mut self, block: Block, Range { mut start, end }: Range<u64>, span: &mut Span) {
        let live_bytes = (end - start).min(block.size);
        span.live_bytes += live_bytes;
        span.has_small_block |= block.size < LARGE_BLOCK_BYTES;
        if block.count > 1 {
            self.unsampled_bytes = self
                .unsampled_bytes
                .saturating_add(live_bytes.saturating_mul(block.count - 1));
        }
        // The last page of a large block is rounding, and no sign of fragmentation.
        let may_pin = block.size < page() && !span.is_older;
        while start < end {
            if start >= self.page_end {
                self.leave_page();
                let first = start / page() * page();
                self.page_end = if may_pin {
                    first + page()
                } else {
                    end.next_multiple_of(page())
                };
                span.covered_bytes += self.page_end - first;
            }
            let bytes = end.min(self.page_end) - start;
            self.page_bytes += if may_pin { bytes } else { page() };
            if self.page_bytes <= page() / SPARSE_PART {
                self.tenants
                    .push((block.site, bytes.min(block.size), block.address));
            }
            start += bytes;
        }
    }

    fn leave_page(&mut self) {
        if std::mem::take(&mut self.page_bytes) <= page() / SPARSE_PART {
            let count = self.tenants.len() as u64;
            for (index, &(site, bytes, address)) in (0..).zip(&self.tenants) {
                let pin = self.pins.entry(site).or_default();
                pin.page_bytes += page() * (index + 1) / count - page() * index / count;
                pin.blocks += u64::from(self.last_counted.replace(address) != Some(address));
                pin.live_bytes += bytes;
            }
        }
        self.tenants.clear();
    }
}
