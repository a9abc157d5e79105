//! Explains the resident set now and then, from the kernel's pages and the live blocks.

mod census;
mod coverage;
mod division;
mod pace;
mod rows;
#[cfg(test)]
mod tests;

use super::{Story, catalog::Catalog, heap::Heap};
use crate::{
    guest::lock,
    ledger::Facts,
    platform::{Process, residence::Residence, resident},
};
use coverage::Block;
use division::{Divider, Mapped};
use heapline_proto::{
    HEAP_POOL, secrets,
    v1::{BlindSpotKind, HeapMode, HeapPeriod, ResidentReading, RunInfo, Snapshot},
};
use pace::{REST_FACTOR, Stopwatch};
use std::{
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant},
};

/// Readings come at most this many times in a run's age, but within these bounds.
const READINGS_AN_AGE: u32 = 16;
const INTERVALS: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(1));
/// A process that seems to stand still waits this many times as long.
const IDLE_FACTOR: u32 = 10;
/// A resident set that has outgrown every reading by half, and by this much, is read at once. The cost of all such
/// readings is a small multiple of that of the last.
const SURGE_BYTES: u64 = 16 << 20;
/// The run's end gets a reading out of turn if that takes no longer, or if the process has changed at all: a reading
/// of a busy one has its blocks as of the cut, and its pages as of a moment later.
const BRIEF: Duration = Duration::from_millis(2);
/// A program may map any number of files, and the run keeps every name.
const MAX_PATHS: usize = 4096;
const MAX_TITLE_BYTES: usize = 256;

/// These mean that the allocator has blocks that we do not know.
const HIDING_BLOCKS: [BlindSpotKind; 4] = [
    BlindSpotKind::OtherAllocator,
    BlindSpotKind::NoGlobalAllocator,
    BlindSpotKind::IsolatedLibrary,
    BlindSpotKind::LostEvents,
];

pub(super) struct Surveyor {
    process: Process,
    finder: resident::PageFinder,
    divider: Divider,
    began: Instant,
    last: Option<Taken>,
    highest_bytes: u64,
    named_paths: usize,
    /// `None` until the run has been described.
    run: Option<RunInfo>,
    member: Option<census::Member>,
    pub latest: Option<ResidentReading>,
}

/// The last attempt at a reading.
struct Taken {
    at: Instant,
    cost: Duration,
    /// The resident set and the live heap.
    levels: [u64; 2],
}

/// What the reader knows as of a snapshot.
pub(super) struct Books<'a> {
    pub heap: &'a Heap,
    pub mappings_pool: Option<u32>,
    pub periods: &'a [HeapPeriod],
    pub facts: &'a Facts,
    pub story: &'a Story,
    #[cfg_attr(not(traces), allow(dead_code))]
    pub has_python: bool,
}

impl Books<'_> {
    pub fn mappings(&self) -> Vec<Mapped> {
        (self.mappings_pool).map_or(Vec::new(), |pool| {
            mappings(self.heap, pool, &lock(&self.story.catalog))
        })
    }

    /// Whether the heap has all the blocks that were allocated during the run.
    pub fn has_every_block(&self) -> bool {
        self.periods
            .iter()
            .all(|period| period.mode() == HeapMode::Exact)
            && !self.heap.has_ignored_blocks()
            && !self.story.has_any(&HIDING_BLOCKS)
    }

    /// Whether the program was at work before the run, as it was if we have attached to it.
    #[cfg(traces)]
    pub fn has_begun_late(&self) -> bool {
        self.story.has_any(&[BlindSpotKind::LateStart])
    }
}

impl Surveyor {
    pub fn new(process: Process, facts: &Facts) -> Self {
        Self {
            process,
            finder: resident::PageFinder::default(),
            divider: Divider::new(facts.anonymous_bytes_at_start.load(Relaxed)),
            began: Instant::now(),
            last: None,
            highest_bytes: 0,
            named_paths: 0,
            run: None,
            member: None,
            latest: None,
        }
    }

    /// Adds what is due to a snapshot that has only just ended.
    pub fn add_to(&mut self, snapshot: &mut Snapshot, books: &Books, is_last: bool) {
        if self.run.is_none() {
            self.run = books.story.run();
            if let (Process::Other(id), Some(run)) = (self.process, &self.run) {
                self.member =
                    (!run.tree_id.is_empty()).then(|| census::Member::new(id, run.process_id));
            }
        }
        snapshot.census = self.member.as_ref().and_then(census::Member::take_census);
        if let Some(census) = &mut snapshot.census {
            census.time_ns = snapshot.end_ns;
        }
        let levels = [snapshot.rss_bytes, books.heap.live_bytes()];
        if !self.is_due(levels, is_last) {
            return;
        }
        let stopwatch = Stopwatch::start();
        let [start, end] = books
            .facts
            .own_heap
            .each_ref()
            .map(|address| address.load(Relaxed));
        if let Some(residence) = self.finder.find(self.process, start..end) {
            snapshot.resident = Some(self.explain(&residence, books, snapshot.end_ns));
            self.latest.clone_from(&snapshot.resident);
        }
        self.highest_bytes = self.highest_bytes.max(snapshot.rss_bytes);
        self.last = Some(Taken {
            at: Instant::now(),
            cost: stopwatch.worked(),
            levels,
        });
    }

    fn is_due(&self, levels: [u64; 2], is_last: bool) -> bool {
        let Some(last) = &self.last else { return true };
        let change = levels[0]
            .abs_diff(last.levels[0])
            .max(levels[1].abs_diff(last.levels[1]));
        let interval = (self.began.elapsed() / READINGS_AN_AGE).clamp(INTERVALS.0, INTERVALS.1);
        let rest =
            interval.max(last.cost * REST_FACTOR) * if change == 0 { IDLE_FACTOR } else { 1 };
        last.at.elapsed() >= rest
            || levels[0] > self.highest_bytes + SURGE_BYTES.max(self.highest_bytes / 2)
            || is_last && (last.cost <= BRIEF || change > 0)
    }

    fn explain(&mut self, residence: &Residence, books: &Books, time_ns: u64) -> ResidentReading {
        let Books {
            heap,
            periods,
            story,
            ..
        } = books;
        let sample_bytes = periods
            .iter()
            .map(|period| period.sample_bytes)
            .max()
            .unwrap_or(0);
        let blocks = heap.blocks(HEAP_POOL).map(|(address, block)| Block {
            address,
            size: block.size(),
            site: block.site(),
            count: block.count(sample_bytes),
        });
        let rows = self.divider.divide(
            residence,
            &books.mappings(),
            blocks,
            books.has_every_block(),
        );
        let (limit_bytes, group_bytes) = resident::group_limit(self.process).unwrap_or_default();
        let title = resident::title(self.process).zip(self.run.as_ref());
        let mut catalog = lock(&story.catalog);
        ResidentReading {
            time_ns,
            limit_bytes,
            group_bytes,
            title: title
                .and_then(|(title, run)| presentable(&title, &run.command))
                .or_else(|| Some(self.latest.as_ref()?.title.clone()))
                .unwrap_or_default(),
            ..rows.into_reading(|path| {
                let is_new = !catalog.has_name(path);
                (!is_new || self.named_paths < MAX_PATHS).then(|| {
                    self.named_paths += usize::from(is_new);
                    catalog.name(path)
                })
            })
        }
    }
}

fn mappings(heap: &Heap, pool: u32, catalog: &Catalog) -> Vec<Mapped> {
    let whole_pages = heap.blocks(pool).filter(|(address, block)| {
        (address | block.size()) % crate::platform::residence::page() == 0
    });
    let mapped = whole_pages.filter_map(|(address, block)| {
        Some(Mapped {
            addresses: address..address.checked_add(block.size())?,
            site: block.site(),
            maker: catalog.innermost_location(block.site()),
        })
    });
    mapped.collect()
}

/// A title without secrets. `None` if it is only the program's name, or may repeat what the `command` has had blanked.
fn presentable(title: &str, command: &[String]) -> Option<String> {
    let before_secrets = command
        .iter()
        .filter_map(|argument| Some(argument.split_once(secrets::BLANK)?.0));
    if command == [title] || before_secrets.into_iter().any(|text| title.contains(text)) {
        return None;
    }
    let mut words = Vec::from_iter(title.split(' ').map(str::to_owned));
    secrets::blank(&mut words);
    let mut title = words.join(" ");
    title.truncate(title.floor_char_boundary(MAX_TITLE_BYTES));
    Some(title)
}
