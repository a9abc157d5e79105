//! The reader's side of a scan.

use super::{job::Job, words};
use crate::{
    guest::lock,
    ledger::{HeapMode, Ledger, Seat},
    platform::{Process, resident},
    reader::{Story, resident::Books},
    scan::{Blocks, Inventory, MAX_BLOCKS, MadeMapping, Refusal, is_allocator},
};
use heapline_proto::{HEAP_POOL, v1::Scan};
use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

/// What a scan takes for each block, with a few pointers.
const BYTES_A_BLOCK: u64 = 48;
/// A scan is refused unless one page in so many could be copied when the program writes to it.
const COPIED_PART: u64 = 8;

pub(in crate::reader) struct Scanner {
    process: Process,
    story: Arc<Story>,
    is_wanted: bool,
    told: u32,
    under_way: Option<UnderWay>,
}

struct UnderWay {
    job: Job,
    began: Instant,
    at_exit: bool,
    /// The end of the frozen epoch, once it has been read.
    time_ns: Option<u64>,
    knows_all_blocks: bool,
}

impl Scanner {
    pub const IS_POSSIBLE: bool = true;

    pub fn new(process: Process, story: Arc<Story>) -> Self {
        Self {
            process,
            story,
            is_wanted: false,
            told: 0,
            under_way: None,
        }
    }

    pub fn ask(&mut self) {
        self.is_wanted = true;
    }

    pub fn is_busy(&self) -> bool {
        self.is_wanted || self.under_way.is_some()
    }

    /// How long the reader may sleep.
    pub fn patience(&self) -> Duration {
        match &self.under_way {
            Some(scan) if scan.at_exit || scan.time_ns.is_none() => {
                (scan.began.elapsed() / 16).max(Seat::GRACE / 2)
            }
            _ => Duration::MAX,
        }
    }

    /// Tells of a scan that is done, or else begins one that is wanted. The last snapshot has ended at `time_ns`.
    pub fn advance(&mut self, ledger: &Ledger, books: &Books, time_ns: u64) {
        let scanning = &ledger.header.scanning;
        if let Some(scan) = &self.under_way {
            let Some(outcome) = scan.job.outcome() else {
                return;
            };
            let UnderWay {
                began,
                at_exit,
                knows_all_blocks,
                ..
            } = *scan;
            // A program that has stopped waiting has also gone on changing its memory.
            let outcome = if !at_exit || scanning.end_wait() {
                outcome
            } else {
                Err(words::ENDED.into())
            };
            let outcome = outcome.map(|outcome| Scan {
                caveat: words::caveat(knows_all_blocks, outcome.has_read_gaps),
                duration_ns: began.elapsed().as_nanos() as u64,
                ..outcome.scan
            });
            let time_ns = self
                .under_way
                .take()
                .and_then(|scan| scan.time_ns)
                .unwrap_or(time_ns);
            // Each reading tells only the latest scan.
            return self.tell(outcome, at_exit, time_ns);
        }
        let exiting = scanning
            .waiting_thread()
            .filter(|_| matches!(self.process, Process::Other(_)));
        if !std::mem::take(&mut self.is_wanted) && exiting.is_none() {
            return;
        }
        let (began, at_exit) = (Instant::now(), exiting.is_some());
        let job = self.obstacle(ledger, books, at_exit).map_or_else(
            || Job::start(self.process, ledger, exiting, self.story.clone()),
            Err,
        );
        match job {
            Ok(job) => {
                self.under_way = Some(UnderWay {
                    job,
                    began,
                    at_exit,
                    time_ns: None,
                    knows_all_blocks: false,
                });
            }
            Err(reason) => {
                self.tell(Err(reason), at_exit, time_ns);
                if at_exit {
                    scanning.end_wait();
                }
            }
        }
    }

    fn obstacle(&self, ledger: &Ledger, books: &Books, at_exit: bool) -> Option<String> {
        let blocks = books.heap.live_blocks();
        let copied_bytes = resident::anonymous_bytes(self.process)
            .filter(|_| !at_exit)
            .unwrap_or(0)
            / COPIED_PART;
        let needed = blocks
            .saturating_mul(BYTES_A_BLOCK)
            .saturating_add(copied_bytes);
        let room = || {
            resident::group_limit(self.process)
                .map_or(u64::MAX, |(limit, used)| limit.saturating_sub(used))
        };
        match ledger.header.controls.heap().mode() {
            HeapMode::Off => Some(words::HEAP_OFF.into()),
            HeapMode::Sampled => Some(words::SAMPLED.into()),
            HeapMode::Exact if blocks > MAX_BLOCKS as u64 => {
                Some(Refusal::TooManyBlocks.to_string())
            }
            HeapMode::Exact => {
                (needed > 1 << 20 && needed > room()).then(|| words::no_room(needed))
            }
        }
    }

    /// An epoch has been read, which has ended at this time.
    pub fn pass(&mut self, ledger: &Ledger, books: &Books, epoch: u64, time_ns: u64) {
        let Some(scan) = self
            .under_way
            .as_mut()
            .filter(|scan| scan.job.epoch == epoch)
        else {
            return;
        };
        let (pace, scanning) = (&ledger.header.pace, &ledger.header.scanning);
        let mut blocks = Blocks::with_capacity((books.heap.live_blocks() as usize).min(MAX_BLOCKS));
        for (index, (address, block)) in books.heap.blocks(HEAP_POOL).enumerate() {
            blocks.push(address, block);
            if index % (1 << 20) == 0 {
                pace.beat();
            }
        }
        let run = self.story.run().unwrap_or_default();
        // Blocks may be older than a run that the program has started itself, and Python has some before we wrap it.
        let is_whole = books.has_every_block()
            && run.preloaded
            && !books.has_python
            && !books.has_begun_late();
        let mappings = Vec::from_iter(books.mappings().into_iter().map(|mapped| {
            let catalog = lock(&self.story.catalog);
            MadeMapping {
                addresses: mapped.addresses,
                site: mapped.site,
                is_allocators: catalog
                    .locate(mapped.maker)
                    .and_then(|(_, file)| file)
                    .is_some_and(is_allocator),
            }
        }));
        let range = |ends: &[AtomicU64; 2]| ends[0].load(Relaxed)..ends[1].load(Relaxed);
        (scan.time_ns, scan.knows_all_blocks) = (
            Some(time_ns),
            books.has_every_block() && !books.has_begun_late(),
        );
        scan.job.hand_over(Inventory {
            blocks,
            mappings,
            is_whole,
            malloc_is_glibcs: scanning.malloc_is_glibcs.load(Relaxed) != 0,
            own_heap: range(&books.facts.own_heap),
            spare_stacks: range(&scanning.spare_stacks),
        });
    }

    /// The run is over.
    pub fn finish(&mut self, time_ns: u64) {
        let at_exit = self.under_way.as_ref().is_some_and(|scan| scan.at_exit);
        if self.is_busy() {
            (self.is_wanted, self.under_way) = (false, None);
            self.tell(Err(words::ENDED.into()), at_exit, time_ns);
        }
    }

    fn tell(&mut self, outcome: Result<Scan, String>, at_exit: bool, time_ns: u64) {
        self.told += 1;
        self.story.set_scan(Scan {
            number: self.told,
            time_ns,
            at_exit,
            ..outcome.unwrap_or_else(|reason| Scan {
                refusal: format!("The heap was not scanned, because {reason}."),
                ..Scan::default()
            })
        });
    }
}
