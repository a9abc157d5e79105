//! A run that the `heapline` command begins and ends in a program that was started without it.
//!
//! All of this runs on a thread that was interrupted, and never sleeps, which would make the kernel forget how long
//! that thread itself had left to sleep.

use super::settings::{Choices, Settings};
use crate::{
    allocators::messages::{Order, Start},
    ledger::LAYOUT,
};
use heapline_proto::v1::RunInfo;

#[cfg(feature = "__c-library")]
pub use in_program::{begin, end, note_blind_spot};

/// The order to begin a run, as the caller's own `HEAPLINE_*` variables say.
#[cfg(feature = "__launcher")]
pub fn order_to_begin(process_id: u32, name: String, command: Vec<String>, start: Start) -> Order {
    let settings = Settings::resolve(&Choices {
        app: Some(name),
        preloaded: true,
        ..Choices::default()
    });
    Order {
        layout: LAYOUT.into(),
        run: RunInfo {
            process_id,
            command: super::settings::without_secrets(command, &settings.tokens),
            ..super::identity::describe(&settings)
        },
        start: Some(Start {
            cpu_hz: settings.cpu_hz,
            cpu_stride: settings.cpu_stride,
            sampler_on: settings.sampler_on,
            waits: settings.waits,
            ..start
        }),
    }
}

#[cfg(feature = "__c-library")]
mod in_program {
    use super::*;
    use crate::{
        allocators::messages::Answer,
        guest::lock,
        ledger::Source,
        platform::{Unwinder, handover::OwnedFd, shared::SharedMemory},
        session::{CURRENT, Home, OWNER, Run, books::Books, settings::Heap},
    };
    use heapline_proto::v1::{BlindSpotKind, Figure};
    use std::sync::atomic::Ordering::Relaxed;

    const OLDER_BLOCKS: &str = "Heapline attached to the process while it was running, so blocks from before then \
        are unknown. To record them too, start it with heapline run or record.";

    fn refusal(reason: impl ToString) -> Answer {
        Answer {
            refusal: Some(reason.to_string()),
            ..Answer::default()
        }
    }

    fn taken() -> Answer {
        Answer {
            is_taken: true,
            ..Answer::default()
        }
    }

    /// Returns the ledger's descriptor. A run whose command has gone silent is ended first. The caller must be running
    /// our code.
    pub fn begin(order: &Order, start: &Start) -> Result<OwnedFd, Answer> {
        if order.layout != LAYOUT {
            return Err(refusal(format_args!(
                "Heapline {} was attached to it before, and only that version can be again",
                env!("CARGO_PKG_VERSION")
            )));
        }
        let mut current = lock(&CURRENT);
        if let Some(Run { books, home }) = &*current {
            if !matches!(home, Home::Attached(_)) {
                return Err(refusal(
                    "it is being profiled already, or was forked from a process that is",
                ));
            } else if books.engine.ledger.header.pace.reader_is_working() {
                return Err(taken());
            }
            books.close();
            books.engine.release();
            *current = None;
        }
        let unseen = start.unseen_allocators.iter();
        let choices = Choices {
            blind_spots: [(BlindSpotKind::LateStart, OLDER_BLOCKS.into())]
                .into_iter()
                .chain(unseen.map(|reason| (BlindSpotKind::OtherAllocator, reason.clone())))
                .collect(),
            malloc: Some(start.malloc as usize),
            ..Choices::default()
        };
        let settings = settings_of(&order.run, start);
        Unwinder::init(false);
        let (memory, file) = SharedMemory::create()
            .map_err(|error| refusal(format_args!("it cannot share memory: {error}")))?;
        let books = Books::open(Source::Shared(memory), &choices, &settings, &order.run)
            .ok_or_else(|| refusal("it can get no more memory"))?;
        OWNER.store(std::process::id(), Relaxed);
        books.engine.turn_on();
        *current = Some(Run {
            books,
            home: Home::Attached(order.run.id.clone()),
        });
        Ok(file)
    }

    /// For the run that has just begun. The caller must be running our code.
    pub fn note_blind_spot(kind: BlindSpotKind, reason: &str) {
        if let Some(Run { books, .. }) = &*lock(&CURRENT) {
            books.engine.note_blind_spot(kind, reason);
        }
    }

    /// Ends the order's run, and gives its memory back once `tell` returns. The caller must be running our code.
    pub fn end(order: &Order, tell: impl FnOnce(Answer)) {
        let is_ours =
            |run: &mut Run| matches!(&run.home, Home::Attached(id) if *id == order.run.id);
        let Some(Run { books, .. }) = lock(&CURRENT).take_if(is_ours) else {
            return tell(taken());
        };
        books.close();
        tell(Answer::default());
        books.engine.release();
    }

    /// The program's own variables have no say.
    fn settings_of(run: &RunInfo, start: &Start) -> Settings {
        Settings {
            app: None,
            app_version: None,
            labels: Default::default(),
            endpoint: None,
            tokens: Vec::new(),
            file: None,
            heap: match run.heap_sample_bytes {
                _ if run.missing.contains(&(Figure::Heap as i32)) => Heap::Off,
                0 => Heap::Exact,
                bytes => Heap::Sampled(bytes),
            },
            zones: true,
            waits: start.waits,
            cpu_hz: start.cpu_hz,
            cpu_stride: start.cpu_stride,
            sampler_on: start.sampler_on,
            may_signal: false,
            stash_bytes: 0,
            portable: false,
            preloaded: true,
            c_heap: false,
            scans_at_exit: false,
        }
    }
}
