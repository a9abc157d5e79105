//! Divides the anonymous pages among the live blocks, the allocator, the recorded mappings and the stacks.
//!
//! A part is named only on evidence. Memory is the allocator's if blocks lie in it or have lain there, if the call that
//! mapped it has mapped such memory too, or if it is laid out as glibc's arenas are. What is left is unexplained.

use super::{
    coverage::{Block, Coverage, Span},
    rows::{Item, Rows},
};
use crate::platform::residence::{Area, Look, Residence, page, split};
use heapline_proto::v1::ResidentKind as Kind;
use rustc_hash::FxHashSet;
use std::ops::Range;

/// What a forked child knows of its memory at the start may be short by this much.
const INHERITED_SLACK: u64 = 512 << 10;
const GENERATED_CODE: &str = "[generated at run time]";

/// A recorded anonymous mapping.
#[derive(Clone, Debug)]
pub(crate) struct Mapped {
    pub addresses: Range<u64>,
    pub site: u32,
    /// The location of the call that made it; 0 if unknown.
    pub maker: u32,
}

/// What earlier readings have found out.
#[derive(Default)]
pub(super) struct Divider {
    /// The anonymous memory at the start of the run, until the first reading has placed it.
    unplaced_older_bytes: Option<u64>,
    /// Those of its pages that have been resident ever since, ascending.
    older: Vec<Range<u64>>,
    /// The calls that map memory for the allocator.
    makers: FxHashSet<u32>,
    /// The allocator's memory outside the recorded mappings, ascending.
    territory: Vec<Range<u64>>,
}

/// What an area has of one recorded mapping, or between two.
struct Piece<'a> {
    addresses: Range<u64>,
    area: &'a Area,
    mapped: Option<Mapped>,
    /// Indexes of its spans.
    spans: Range<usize>,
}

impl Divider {
    pub fn new(anonymous_bytes_at_start: u64) -> Self {
        Self {
            unplaced_older_bytes: Some(anonymous_bytes_at_start),
            ..Self::default()
        }
    }

    /// The mappings and blocks ascend. Unless the heap `is_whole`, the allocator's pages may hold other blocks too.
    pub fn divide<'a>(
        &mut self,
        residence: &'a Residence,
        mappings: &[Mapped],
        blocks: impl Iterator<Item = Block>,
        is_whole: bool,
    ) -> Rows<'a> {
        let mut rows = Rows::default();
        for known in &residence.known {
            let mapped = overlapping(
                mappings,
                |mapped| &mapped.addresses,
                known.address..known.address + 1,
            )
            .next();
            let item = match mapped
                .filter(|_| known.kind == Kind::SharedMemory && known.path.is_empty())
            {
                Some(mapped) => Item::Site(mapped.site),
                None => Item::named(&known.path),
            };
            rows.add(known.kind, item, known.bytes);
        }
        if let Some(bytes) = self.unplaced_older_bytes.take() {
            self.older = older_pages(residence, mappings, bytes);
        }
        let (pieces, mut spans) = self.cut_up(&residence.areas, mappings);
        let coverage = Coverage::of(blocks, &mut spans);
        let own = |piece: &Piece| &spans[piece.spans.clone()];
        let with_blocks = pieces
            .iter()
            .filter(|piece| own(piece).iter().any(|span| span.covered_bytes > 0));
        self.makers.extend(
            with_blocks
                .filter_map(|piece| Some(piece.mapped.as_ref()?.maker))
                .filter(|&maker| maker != 0),
        );

        let mut territory = Vec::new();
        let (mut overhead, mut free, mut undivided) = (0, 0, 0);
        for piece in &pieces {
            let (kind, item) = self.owner(piece, own(piece));
            if kind == Kind::AllocatorFree && piece.mapped.is_none() {
                territory.push(piece.addresses.clone());
            }
            for span in own(piece) {
                let bytes = span.addresses.end - span.addresses.start;
                rows.add(Kind::LiveHeap, Item::Rest, span.live_bytes);
                if span.is_older {
                    rows.add(Kind::BeforeTheRun, Item::Rest, bytes - span.live_bytes);
                    continue;
                }
                overhead += span.covered_bytes - span.live_bytes;
                match kind {
                    Kind::AllocatorFree => free += bytes - span.covered_bytes,
                    _ => rows.add(kind, item, bytes - span.covered_bytes),
                }
            }
            if piece.addresses.start == piece.area.addresses.start {
                let bytes = piece.area.unplaced_bytes;
                match kind {
                    _ if piece.addresses != piece.area.addresses => {
                        rows.add(Kind::Unexplained, Item::Rest, bytes)
                    }
                    Kind::AllocatorFree => undivided += bytes,
                    _ => rows.add(kind, item, bytes),
                }
            }
        }
        self.territory = territory;
        self.older = spans
            .iter()
            .filter(|span| span.is_older)
            .map(|span| span.addresses.clone())
            .collect();

        if is_whole {
            rows.add(Kind::AllocatorOverhead, Item::Rest, overhead);
            rows.add(Kind::AllocatorFree, Item::Rest, free);
            rows.pins = coverage.pins;
        } else {
            undivided += overhead + free;
        }
        let unsampled = coverage.unsampled_bytes.min(undivided);
        rows.add(Kind::LiveHeap, Item::Rest, unsampled);
        rows.add(Kind::AllocatorUndivided, Item::Rest, undivided - unsampled);
        rows
    }

    fn cut_up<'a>(&self, areas: &'a [Area], mappings: &[Mapped]) -> (Vec<Piece<'a>>, Vec<Span>) {
        let (mut pieces, mut spans) = (Vec::new(), Vec::new());
        for area in areas {
            for (addresses, mapped) in
                split(mappings, |mapped| &mapped.addresses, area.addresses.clone())
            {
                let first = spans.len();
                let older = if mapped.is_none() {
                    &self.older[..]
                } else {
                    &[]
                };
                for run in resident_in(area, addresses.clone()) {
                    let parts = split(older, |older| older, run);
                    spans.extend(
                        parts.map(|(addresses, older)| Span::new(addresses, older.is_some())),
                    );
                }
                pieces.push(Piece {
                    addresses,
                    area,
                    mapped: mapped.cloned(),
                    spans: first..spans.len(),
                });
            }
        }
        (pieces, spans)
    }

    /// Whose the pages without blocks are.
    fn owner<'a>(&self, piece: &Piece<'a>, spans: &[Span]) -> (Kind, Item<'a>) {
        let of_allocator = (Kind::AllocatorFree, Item::Rest);
        if let Some(mapped) = &piece.mapped {
            let has_blocks = spans.iter().any(|span| span.covered_bytes > 0);
            return match has_blocks || self.makers.contains(&mapped.maker) {
                true => of_allocator,
                false => (Kind::AnonymousMappings, Item::Site(mapped.site)),
            };
        }
        // A large block may have a mapping to itself, which the kernel has merged with somebody else's.
        let has_blocks = spans.iter().any(|span| span.has_small_block);
        let had_blocks = || {
            overlapping(&self.territory, |range| range, piece.addresses.clone())
                .next()
                .is_some()
        };
        match &piece.area.look {
            _ if has_blocks => of_allocator,
            Look::Arena => of_allocator,
            Look::Stack => (Kind::ThreadStacks, Item::Rest),
            Look::Executable => (Kind::Code, Item::Name(GENERATED_CODE)),
            _ if had_blocks() => of_allocator,
            Look::Named(name) => (Kind::AnonymousMappings, Item::named(name)),
            Look::Plain => (Kind::Unexplained, Item::Rest),
        }
    }
}

/// Guesses which pages made up the anonymous memory that the run began with.
fn older_pages(residence: &Residence, mappings: &[Mapped], bytes_at_start: u64) -> Vec<Range<u64>> {
    let (stacks, mut areas): (Vec<_>, Vec<_>) = residence
        .areas
        .iter()
        .partition(|area| area.look == Look::Stack);
    let placed = stacks
        .into_iter()
        .map(Area::resident_bytes)
        .chain([residence.known_anonymous_bytes]);
    let slack = INHERITED_SLACK * u64::from(areas.iter().any(|area| area.is_inherited));
    let mut left =
        placed.fold(bytes_at_start.saturating_add(slack), u64::saturating_sub) / page() * page();
    let mut older = Vec::new();
    // What has grown since is likely to be large, and to have grown upwards.
    areas.sort_by_cached_key(|area| (!area.is_inherited, area.resident_bytes()));
    for area in areas {
        // Rounding leaves a little over, which must not explain a part of something new.
        if !area.is_inherited && left < area.resident_bytes() / 2 {
            break;
        }
        let runs = area.resident.iter();
        for (pages, mapped) in
            runs.flat_map(|run| split(mappings, |mapped| &mapped.addresses, run.clone()))
        {
            let length = left.min(pages.end - pages.start);
            if mapped.is_none() && length > 0 {
                older.push(pages.start..pages.start + length);
                left -= length;
            }
        }
    }
    older.sort_unstable_by_key(|pages| pages.start);
    older
}

fn resident_in(area: &Area, addresses: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    split(&area.resident, |run| run, addresses).filter_map(|(pages, run)| run.and(Some(pages)))
}

/// The members of an ascending list that have any of these addresses.
fn overlapping<T>(
    list: &[T],
    range_of: fn(&T) -> &Range<u64>,
    addresses: Range<u64>,
) -> impl Iterator<Item = &T> {
    split(list, range_of, addresses).filter_map(|(_, member)| member)
}
