//! The parts of a resident set: their order, their words and their rows.

use heapline_proto::columns::cell;
use heapline_proto::v1::ResidentKind::{self, *};
use heapline_proto::v1::ResidentReading;

pub const ORDER: [ResidentKind; 13] = [
    LiveHeap,
    AllocatorOverhead,
    AllocatorFree,
    AllocatorUndivided,
    AnonymousMappings,
    BeforeTheRun,
    ThreadStacks,
    Files,
    SharedMemory,
    Code,
    Globals,
    Heapline,
    Unexplained,
];

fn words(kind: ResidentKind) -> (&'static str, &'static str) {
    match kind {
        LiveHeap => (
            "live heap",
            "Live blocks, as far as their pages have been touched and are in memory.",
        ),
        AllocatorOverhead => (
            "allocator: overhead and holes",
            "The rest of the pages that live blocks lie on: headers, rounding, and free space that cannot go back to the system.",
        ),
        AllocatorFree => (
            "allocator: free pages",
            "Pages with no live block on them, which the allocator keeps for reuse or for its own tables.",
        ),
        AllocatorUndivided => (
            "allocator: undivided",
            "Overhead, free space and unrecorded blocks. Telling them apart takes a heap that is recorded whole and exactly.",
        ),
        AnonymousMappings => (
            "anonymous mappings",
            "Memory that the program has mapped for itself, and touched.",
        ),
        BeforeTheRun => (
            "from before the run",
            "Pages that were in use when the run began, such as a forked child has from its parent.",
        ),
        ThreadStacks => (
            "thread stacks",
            "What the threads have touched of their stacks, with their thread-locals.",
        ),
        Files => (
            "mapped files",
            "Pages of data files. The system can drop those that have not been written.",
        ),
        SharedMemory => ("shared memory", "Memory that other processes can map too."),
        Code => (
            "code",
            "Instructions and constants of the executable and its libraries.",
        ),
        Globals => (
            "globals",
            "The variables of the executable and its libraries, and what the loader has written there.",
        ),
        Heapline => ("Heapline itself", "The profiler's records and its library."),
        Unexplained => (
            "unexplained",
            "Anonymous memory that no recorded call has mapped, and in which no block has been seen.",
        ),
    }
}

pub fn label(kind: ResidentKind) -> &'static str {
    words(kind).0
}

pub fn description(kind: ResidentKind) -> &'static str {
    words(kind).1
}

pub fn rows(reading: &ResidentReading, kind: ResidentKind) -> impl Iterator<Item = usize> {
    let kind_of = |row| ResidentKind::try_from(cell(&reading.kind, row)).unwrap_or(Unexplained);
    (0..reading.bytes.len()).filter(move |&row| kind_of(row) == kind)
}

pub fn part_bytes(reading: &ResidentReading, kind: ResidentKind) -> u64 {
    rows(reading, kind).map(|row| reading.bytes[row]).sum()
}
