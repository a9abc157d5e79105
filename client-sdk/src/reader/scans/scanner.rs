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
/// How long the end of a run waits for a scan that is under way.
const LAST_PATIENCE: Duration = Duration::from_secs(10);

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
                (scan.began.elapsed() / 32).max(Seat::GRACE / 2)
            }
            _ => Duration::MAX,
        }
    }

    /// Tells of a scan that is done, or else begins one that is wanted. The last snapshot has ended at `time_ns`.
    pub fn advance(&mut self, ledger: &Ledger, books: &Books, time_ns: u64) {
        let scanning = &ledger.header.scanning;
        if self.under_way.is_some() {
            // Each reading tells only the latest scan, so the next one waits.
            return self.conclude(ledger, Duration::ZERO, time_ns);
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

        // Python has a few objects before we wrap its allocator.
        let is_whole = books.has_every_block()
            && scanning.is_from_birth.load(Relaxed) != 0
            && !books.has_python;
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

    fn conclude(&mut self, ledger: &Ledger, patience: Duration, time_ns: u64) {
        let outcome = self
            .under_way
            .as_ref()
            .and_then(|scan| scan.job.outcome(patience));
        let Some((outcome, scan)) =
            outcome.and_then(|outcome| Some((outcome, self.under_way.take()?)))
        else {
            return;
        };
        // A program that has stopped waiting has also gone on changing its memory.
        let is_sound = !scan.at_exit || ledger.header.scanning.end_wait();
        let outcome = if is_sound {
            outcome
        } else {
            Err(words::ENDED.into())
        };
        let outcome = outcome.map(|outcome| Scan {
            caveat: words::caveat(scan.knows_all_blocks, outcome.has_read_gaps),
            duration_ns: scan.began.elapsed().as_nanos() as u64,
            ..outcome.scan
        });
        self.tell(outcome, scan.at_exit, scan.time_ns.unwrap_or(time_ns));
    }

    /// The run is over.
    pub fn finish(&mut self, ledger: &Ledger, time_ns: u64) {
        // A copy outlives its program, and one whose program we have only left must still be reaped.
        if matches!(self.process, Process::Other(_))
            && self
                .under_way
                .as_ref()
                .is_some_and(|scan| scan.time_ns.is_some())
        {
            self.conclude(ledger, LAST_PATIENCE, time_ns);
            self.is_wanted = false;
        }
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
