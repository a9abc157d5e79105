//! Opens a run's ledger and closes it, wherever its reader is.

use super::settings::{Choices, Heap, Settings};
use crate::{
    clock,
    engine::{Engine, Spacing},
    hook::c_heap,
    ledger::{Entry, HeapMode, Ledger, Source, WaitMode},
    monotonic, own_code, own_heap,
    platform::{self, Process, children, resident},
    tables,
};
use heapline_proto::v1::{BlindSpotKind, RunInfo};
use std::sync::atomic::Ordering::Relaxed;

#[derive(Clone, Copy)]
pub(super) struct Books {
    pub engine: &'static Engine,
    pub has_heap: bool,
    #[cfg_attr(not(traces), allow(dead_code))]
    pub scans_at_exit: bool,
    /// The peak of the largest child that had ended before the run, and is none of its business.
    earlier_child_bytes: u64,
}

#[cfg(tuned)]
fn watch_waits(ledger: &Ledger) -> WaitMode {
    let (code, places) = (
        crate::hook::waits::code_of_hooks(),
        &ledger.header.facts.wait_hooks,
    );
    places[0].store(code.start as u64, Relaxed);
    places[1].store(code.end as u64, Relaxed);
    match crate::hook::waits::watch() {
        true => WaitMode::On,
        false => WaitMode::Untimed,
    }
}

#[cfg(not(tuned))]
fn watch_waits(_: &Ledger) -> WaitMode {
    WaitMode::Off
}

impl Books {
    /// All is ready for the engine to be turned on. `None` for want of memory.
    pub fn open(
        source: Source,
        choices: &Choices,
        settings: &Settings,
        info: &RunInfo,
    ) -> Option<Self> {
        // `sh -c './game && cp a b'` becomes its last command, and must not pass for the game. Cargo's children only
        // built the program.
        let answers_for_launcher = matches!(source, Source::Shared(_))
            && choices.preloaded
            && choices.is_from_birth
            && std::env::var_os("CARGO").is_none();
        let ledger = Ledger::create(source)?;
        let (controls, facts) = (&ledger.header.controls, &ledger.header.facts);
        let sees_heap = !choices.blind_to_heap && own_heap::is_reached();
        controls.sees_heap.store(sees_heap.into(), Relaxed);
        controls
            .sample_bytes
            .store(settings.sample_bytes(), Relaxed);
        controls.set_heap(match settings.heap {
            Heap::Off => HeapMode::Off,
            Heap::Exact => HeapMode::Exact,
            Heap::Sampled(_) => HeapMode::Sampled,
        });
        controls.set_zones(settings.zones);
        controls.set_waits(if settings.waits {
            watch_waits(&ledger)
        } else {
            WaitMode::Off
        });
        controls.sampler_hz.store(settings.cpu_hz, Relaxed);
        controls.sampler_stride.store(settings.cpu_stride, Relaxed);
        if settings.sampler_on {
            controls.start_sampler(false, None);
        }
        let anonymous_bytes = resident::anonymous_bytes(Process::This).unwrap_or(0);
        facts.anonymous_bytes_at_start.store(
            anonymous_bytes.saturating_sub(own_heap::footprint()),
            Relaxed,
        );
        facts
            .has_python_arenas
            .store(choices.has_python_arenas.into(), Relaxed);
        facts
            .uses_cycles
            .store(clock::init(settings.portable).into(), Relaxed);
        facts.start_ns.store(monotonic::now_ns(), Relaxed);
        facts.start_stamp.store(clock::stamp(), Relaxed);
        ledger.header.pace.beat();
        ledger
            .write_journal(&Entry::Run(Box::new(info.clone())))
            .then_some(())?;

        let is_glibc = platform::malloc_is_glibcs(choices.malloc.or(c_heap::hidden_malloc()));
        #[cfg(traces)]
        {
            let (scanning, spare) = (&ledger.header.scanning, platform::shelter::spare_stacks());
            scanning
                .detour
                .store(platform::freeze::detour_address(), Relaxed);
            scanning.malloc_is_glibcs.store(is_glibc.into(), Relaxed);
            scanning
                .is_from_birth
                .store(choices.is_from_birth.into(), Relaxed);
            // The command has yet to open the ledger.
            scanning.show_presence();
            scanning.spare_stacks[0].store(spare.start as u64, Relaxed);
            scanning.spare_stacks[1].store(spare.end as u64, Relaxed);
        }
        let engine = own_code::aside(|| {
            Engine::new(
                ledger,
                if is_glibc {
                    Spacing::GLIBC
                } else {
                    Spacing::UNKNOWN
                },
            )
        })?;
        tables::journal_to(Some(&engine.ledger));
        for (kind, reason) in &choices.blind_spots {
            engine.note_blind_spot(*kind, reason);
        }
        let has_heap = settings.heap != Heap::Off;
        if has_heap && !sees_heap {
            engine.note_blind_spot(
                BlindSpotKind::NoGlobalAllocator,
                "No allocation is recorded, because the program's global allocator is not Heapline's. Add \
                 `#[global_allocator] static ALLOC: heapline::Allocator = heapline::Allocator::system();`.",
            );
        }
        Some(Self {
            engine,
            has_heap,
            scans_at_exit: settings.scans_at_exit,
            earlier_child_bytes: match answers_for_launcher {
                true => 0,
                false => children::largest_peak_bytes(),
            },
        })
    }

    pub fn turn_on(self, settings: &Settings) {
        let sees_heap = self.engine.controls.sees_heap.load(Relaxed) != 0;
        if settings.c_heap && sees_heap && !c_heap::watch() {
            self.engine.note_blind_spot(
                BlindSpotKind::OtherAllocator,
                "The system did not let the profiler redirect all calls of malloc and free, so C libraries' blocks \
                 may be missing, or seem to leak. To leave them out, set HEAPLINE_C_HEAP=off.",
            );
        }
        self.engine.turn_on();
    }

    /// Stops all recording, and tells the reader.
    pub fn close(self) {
        Engine::turn_off();
        tables::journal_to(None);
        self.engine.give_up_deferred();
        self.engine.publish_footprint();
        let (header, child_bytes) = (self.engine.ledger.header, children::largest_peak_bytes());
        header.facts.largest_child_bytes.store(
            if child_bytes > self.earlier_child_bytes {
                child_bytes
            } else {
                0
            },
            Relaxed,
        );
        header
            .facts
            .may_have_running_fork
            .store(children::may_have_running_fork().into(), Relaxed);
        header.cuts.end(clock::stamp());
        header.pace.wake_reader();
    }
}
