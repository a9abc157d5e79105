//! Holds what was recorded against what the kernel knows of the process. That needs no symbols, and no idea of
//! how the program gets its memory.

use super::Story;
use crate::{
    ledger::Facts,
    platform::{Process, resident},
};
use heapline_proto::v1::BlindSpotKind as Kind;
use std::{
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant},
};

const MIB: u64 = 1 << 20;
/// What an allocator's own tables and first arenas may take.
const ALLOWED_BYTES: u64 = 8 * MIB;
/// Rounding, fragments and free pages that are kept for reuse can multiply a heap's size by this much.
const ALLOWED_FACTOR: u64 = 4;
/// The least that an allocator takes for a block, however small.
const ALLOWED_BYTES_A_BLOCK: u64 = 32;
/// An allocator keeps caches for each thread, and touching one byte of them can bring in a huge page.
const ALLOWED_BYTES_A_THREAD: u64 = MIB / 4;
const ALLOWED_HUGE_BYTES_A_THREAD: u64 = 4 * MIB;
/// Python's arenas hold less than this while they have only the interpreter's own objects and its usual modules.
const IDLE_ARENA_BYTES: u64 = 8 * MIB;

/// How often the kernel's total is read, which takes microseconds.
const GLANCE_INTERVAL: Duration = Duration::from_millis(20);
/// A survey walks the page tables, so the next one waits this many times as long as it took.
const REST_FACTOR: u32 = 20;
/// Stacks and globals can shrink, so what a survey has excused is doubted after this many such rests.
const RESTS_UNTIL_DOUBT: u32 = 100;
/// A block is recorded only once the allocator returns it, which may be long after it was filled with zeros.
const GRACE: Duration = Duration::from_secs(1);

/// What the run has seen so far.
#[derive(Clone, Copy, Default)]
pub(super) struct Figures {
    pub heap_peak_bytes: u64,
    pub live_blocks: u64,

    /// Memory that the program has accounted for outside the heap: its pools' peaks, and what it had us ignore.
    pub declared_bytes: u64,
    /// The peak of the anonymous mappings. They excuse nothing, since an unseen allocator's arenas are among them.
    pub mapped_peak_bytes: u64,
}

/// Anonymous memory that is neither stacks, globals nor ours.
#[derive(Clone, Copy)]
struct Suspicion {
    bytes: u64,
    since: Instant,
}

pub(super) struct Watch {
    process: Process,
    /// The distance between the heap's samples, by a few of which its peak may be too low.
    sample_bytes: u64,
    has_python_arenas: bool,
    anonymous_at_start: u64,

    most_blocks: u64,
    /// What of the anonymous memory the last survey found to be innocent.
    excused_bytes: u64,
    next_glance: Instant,
    next_survey: Instant,
    excuse_expires: Instant,
    suspicion: Option<Suspicion>,
}

impl Watch {
    pub fn new(process: Process, sample_bytes: u64, facts: &Facts) -> Self {
        let now = Instant::now();
        Self {
            process,
            sample_bytes,
            has_python_arenas: facts.has_python_arenas.load(Relaxed) != 0,
            anonymous_at_start: facts.anonymous_bytes_at_start.load(Relaxed),
            most_blocks: 0,
            excused_bytes: 0,
            next_glance: now,
            next_survey: now,
            excuse_expires: now,
            suspicion: None,
        }
    }

    /// Looks if it is time to, or if it `is_urgent`. That costs next to nothing unless much memory is unexplained.
    pub fn look(&mut self, recorded: Figures, facts: &Facts, story: &Story, is_urgent: bool) {
        self.most_blocks = self.most_blocks.max(recorded.live_blocks);
        let now = Instant::now();
        if is_urgent || now >= self.next_glance {
            self.next_glance = now + GLANCE_INTERVAL;
            self.examine_memory(recorded, facts, story, now, is_urgent);
        }
    }

    /// The last look, when all that the run will have is recorded.
    pub fn finish(mut self, recorded: Figures, facts: &Facts, story: &Story) {
        self.look(recorded, facts, story, true);
        self.examine_children(recorded, facts, story);
    }

    fn explained_bytes(&self, recorded: Figures) -> u64 {
        let seen = (recorded.heap_peak_bytes)
            .saturating_add(recorded.declared_bytes)
            .saturating_add(self.sample_bytes.saturating_mul(2));
        seen.saturating_mul(ALLOWED_FACTOR)
            .saturating_add(self.most_blocks.saturating_mul(ALLOWED_BYTES_A_BLOCK))
            .saturating_add(ALLOWED_BYTES)
    }

    fn examine_memory(
        &mut self,
        recorded: Figures,
        facts: &Facts,
        story: &Story,
        now: Instant,
        is_urgent: bool,
    ) {
        if self.has_python_arenas && recorded.mapped_peak_bytes > IDLE_ARENA_BYTES {
            self.has_python_arenas = false;
            story.note(
                Kind::InterpreterArenas,
                "Python's small objects are not in the heap, because it serves them from arenas of its own, \
                 which are in the pool mmap. From Python 3.4 on, each object is recorded.".into(),
            );
        }
        // One cause is enough, and each of these is a better one than we could give.
        if story.has_any(&[
            Kind::OtherAllocator,
            Kind::NoGlobalAllocator,
            Kind::InterpreterArenas,
            Kind::UnexplainedMemory,
            Kind::LateStart,
        ]) {
            return;
        }
        let explained = self.explained_bytes(recorded);
        self.suspicion.take_if(|held| held.bytes <= explained);
        if self.suspicion.is_none() && (is_urgent || now >= self.next_survey) {
            let is_excused = !is_urgent && now < self.excuse_expires;
            let excused = if is_excused { self.excused_bytes } else { 0 };
            let ours = facts.own_heap_bytes.load(Relaxed).saturating_add(excused);
            if resident::anonymous_bytes(self.process)
                .unwrap_or(0)
                .saturating_sub(ours)
                > explained
            {
                self.suspicion = self
                    .survey(facts, now)
                    .filter(|found| found.bytes > explained);
            }
        }
        if let Some(suspicion) = self.suspicion
            && (is_urgent || now >= suspicion.since + GRACE)
        {
            // The memory may have grown meanwhile, or be gone.
            let bytes = self.survey(facts, now).map_or(0, |found| found.bytes);
            self.accuse(bytes.max(suspicion.bytes), recorded, story);
        }
    }

    fn survey(&mut self, facts: &Facts, now: Instant) -> Option<Suspicion> {
        let [start, end] = facts
            .own_heap
            .each_ref()
            .map(|address| address.load(Relaxed) as usize);
        let found = resident::survey(self.process, |address| (start..end).contains(&address));
        let rest = now.elapsed() * REST_FACTOR;
        (self.next_survey, self.excuse_expires) = (now + rest, now + rest * RESTS_UNTIL_DOUBT);
        let found = found?;
        let caches = found.threads * ALLOWED_BYTES_A_THREAD
            + (found.huge_bytes).min(found.threads * ALLOWED_HUGE_BYTES_A_THREAD);
        self.excused_bytes = found.stack_and_global_bytes + caches;
        Some(Suspicion {
            bytes: found.other_bytes.saturating_sub(caches),
            since: now,
        })
    }

    fn accuse(&self, bytes: u64, recorded: Figures, story: &Story) {
        let (held, peak) = (size(bytes), size(recorded.heap_peak_bytes));
        if self.anonymous_at_start.saturating_sub(self.excused_bytes) > bytes / 2 {
            let reason = format!(
                "The process already held about {held} when the run began, and blocks from before then are \
                 unknown. Start the profiler earlier; a forked child's older blocks are in its parent's run."
            );
            return story.note(Kind::LateStart, reason);
        }
        let advice = if recorded.mapped_peak_bytes > bytes / 2 {
            "The pool mmap shows who mapped it, most likely an allocator of the program's own."
        } else {
            "It comes from an allocator that the profiler does not see, such as one of the program's own."
        };
        let reason = format!(
            "The process held at least {held} of anonymous memory beside its stacks and globals, when the \
             recorded heap had peaked at only {peak}. {advice}"
        );
        story.note(Kind::UnexplainedMemory, reason);
    }

    fn examine_children(&self, recorded: Figures, facts: &Facts, story: &Story) {
        if story.has_any(&[Kind::OtherProcess]) {
            return;
        }
        if facts.may_have_running_fork.load(Relaxed) != 0 {
            return story.note(
                Kind::OtherProcess,
                "The process forked, and ended while its child ran on, as a daemon does. A child's heap is in a \
                 run of its own, which needs --follow.".into(),
            );
        }
        // A child's peak includes what it had of its parent's memory before an `exec`.
        let largest = facts.largest_child_bytes.load(Relaxed);
        let own = resident::peak_bytes(self.process).unwrap_or(u64::MAX);
        let least = (self.explained_bytes(recorded)).max(own.saturating_add(ALLOWED_BYTES));
        if largest > least {
            let reason = format!(
                "A child of the process took {}, far more than the process itself. A child's heap is in a run \
                 of its own, which needs --follow.",
                size(largest)
            );
            story.note(Kind::OtherProcess, reason);
        }
    }
}

fn size(bytes: u64) -> String {
    match bytes {
        ..1024 => format!("{bytes} B"),
        1024..MIB => format!("{} KiB", bytes >> 10),
        _ => format!("{:.1} MiB", bytes as f64 / MIB as f64),
    }
}
