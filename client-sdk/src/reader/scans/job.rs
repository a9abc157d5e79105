//! The thread that freezes the program and scans it. Being its tracer, it lets go of everything when it ends.

use super::words;
use crate::{
    clock,
    guest::lock,
    ledger::{Exiting, Header, Ledger, Seat},
    platform::{
        Process,
        freeze::{self, Frozen, Manner, Thread, Trouble, Witness},
        threads,
    },
    reader::Story,
    scan::{self, Inventory, Outcome},
};
use heapline_proto::v1::{Module, StackRoot};
use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc,
        atomic::Ordering::Relaxed,
        mpsc::{self, Receiver, RecvTimeoutError, Sender},
    },
    time::Duration,
};

/// How often the program hears from the reader while that waits for the freeze.
const BEAT: Duration = Duration::from_millis(50);
/// How long the frozen program waits for a reader that has fallen behind.
const CATCHING_UP: Duration = Duration::from_secs(30);

pub(super) struct Job {
    /// The last one before the program was frozen.
    pub epoch: u64,
    inventory: Sender<Inventory>,
    outcome: Receiver<Result<Outcome, String>>,
}

impl Job {
    /// Returns once the program is frozen. From then on the thread leaves the ledger alone.
    pub fn start(
        process: Process,
        ledger: &Ledger,
        exiting: Option<Exiting>,
        story: Arc<Story>,
    ) -> Result<Self, String> {
        ledger
            .follow_growth()
            .map_err(|damage| damage.to_string())?;
        let (header, waiting) = (ledger.header, exiting.map(thread_of));
        let books = Books {
            header,
            seats: ledger.seats().collect(),
        };
        let manner = match &waiting {
            Some(thread) => Manner::Hold { waiting: thread.id },
            None => Manner::Copy {
                detour: header.scanning.detour.load(Relaxed),
            },
        };
        let ((tell_epoch, epoch), (tell_outcome, outcome)) = (mpsc::channel(), mpsc::channel());
        let (inventory, inventories) = mpsc::channel();
        let work = move || {
            let frozen = Frozen::new(process, manner, &books).map_err(words::of_trouble);
            drop(
                tell_epoch.send(
                    frozen
                        .as_ref()
                        .map(|frozen| frozen.epoch)
                        .map_err(String::clone),
                ),
            );
            let frozen = frozen?;
            let inventory = inventories
                .recv_timeout(CATCHING_UP)
                .map_err(|_| words::BEHIND)?;
            let mut name_stack =
                |frames: &[(Option<&Module>, u64)], is_whole| stack_id(&story, frames, is_whole);
            scan::scan(process, frozen, waiting, inventory, &mut name_stack)
                .map_err(|refusal| refusal.to_string())
        };
        threads::spawn("heapline-scan", move || {
            drop(
                tell_outcome.send(
                    catch_unwind(AssertUnwindSafe(work)).unwrap_or(Err(words::FAILED.into())),
                ),
            );
        })
        .map_err(|error| format!("no thread could be started for it ({error})"))?;
        loop {
            header.pace.beat();
            match epoch.recv_timeout(BEAT) {
                Ok(epoch) => {
                    return epoch.map(|epoch| Self {
                        epoch,
                        inventory,
                        outcome,
                    });
                }
                Err(RecvTimeoutError::Timeout) => freeze::reap_ended_threads(process),
                Err(RecvTimeoutError::Disconnected) => return Err(words::FAILED.into()),
            }
        }
    }

    pub fn hand_over(&self, inventory: Inventory) {
        drop(self.inventory.send(inventory));
    }

    /// `None` while it is at work.
    pub fn outcome(&self, patience: Duration) -> Option<Result<Outcome, String>> {
        match self.outcome.recv_timeout(patience) {
            Ok(outcome) => Some(outcome),
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => Some(Err(words::FAILED.into())),
        }
    }
}

fn thread_of(Exiting([id, pointer, preserved @ ..]): Exiting) -> Thread {
    let mut registers = [0; _];
    registers[..preserved.len()].copy_from_slice(&preserved);
    Thread {
        id: id as u32,
        pointer,
        frame: [preserved[0], preserved[1], preserved[2]],
        registers,
    }
}

fn stack_id(story: &Story, frames: &[(Option<&Module>, u64)], is_whole: bool) -> u32 {
    let root = if is_whole {
        StackRoot::Whole
    } else {
        StackRoot::UnwindFailed
    };
    let mut catalog = lock(&story.catalog);
    frames
        .iter()
        .rev()
        .fold(root as u32, |caller, &(module, address)| {
            let module = module.map_or(0, |module| catalog.module(module.clone()));
            catalog.stack(caller, module, address)
        })
}

/// A thread keeps its seat all through a realloc, during which the block's contents are in neither of its places.
struct Books {
    header: &'static Header,
    seats: Vec<&'static Seat>,
}

impl Witness for Books {
    fn is_recording(&self, thread_pointer: u64) -> bool {
        self.seats
            .iter()
            .any(|seat| seat.is_taken() && seat.1.load(Relaxed) == thread_pointer)
    }

    fn hold_reallocs(&self) {
        self.header.scanning.hold_reallocs(true);
    }

    fn cut(&self) -> Result<u64, Trouble> {
        let Header {
            cuts, facts, pace, ..
        } = self.header;
        let knows_all_seats = pace.seats.load(Relaxed) <= self.seats.len() as u64;
        let (epoch, false) = cuts.open_epoch() else {
            return Err(Trouble::Gone);
        };
        let stamp = || clock::ordered_stamp(facts.uses_cycles.load(Relaxed) != 0);
        (knows_all_seats
            && !self.seats.iter().any(|seat| seat.is_taken())
            && cuts.cut(false, stamp))
        .then_some(epoch)
        .ok_or(Trouble::Busy)
    }

    fn going_on(&self) {
        self.header.pace.beat();
        self.header.scanning.hold_reallocs(false);
    }
}
