//! What the user is told of a scan's limits. Each reason follows "because".

use crate::platform::freeze::Trouble;

pub(super) const ENDED: &str = "the program ended first";
pub(super) const BEHIND: &str = "the profiler's reader had fallen too far behind";
pub(super) const FAILED: &str = "the scan failed. This is a bug in Heapline";
pub(super) const HEAP_OFF: &str = "it is not being recorded";
pub(super) const SAMPLED: &str = "it is sampled, and a chain of pointers cannot be followed through blocks that are \
    unknown. Record it exactly";

pub(super) fn no_room(bytes: u64) -> String {
    format!(
        "that needs about {} MiB, and the program's control group has less to spare",
        bytes >> 20
    )
}

pub(super) fn of_trouble(trouble: Trouble) -> String {
    match trouble {
        Trouble::Busy => {
            "no moment was found at which all threads could be stopped. Try again".into()
        }
        Trouble::Transferring => {
            "a thread is stuck in a write, which stopping it would cut short. Try again".into()
        }
        Trouble::Gone => ENDED.into(),
        Trouble::Suspended => "the program is suspended".into(),
        Trouble::Confined => {
            "the program has a seccomp filter, which might kill it for being copied".into()
        }
        Trouble::CannotTrace(error) => format!(
            "the program's threads cannot be stopped: {error}. That needs ptrace, which a debugger may be using, or a \
             sandbox may forbid"
        ),
        Trouble::CannotFork(error) => format!("the program cannot be copied for it: {error}"),
    }
}

pub(super) fn caveat(knows_all_blocks: bool, has_read_gaps: bool) -> String {
    let sentences = [
        (
            !knows_all_blocks,
            "Pointers were followed through the blocks that the run has not recorded, but whether those are lost is \
             unknown.",
        ),
        (
            has_read_gaps,
            "The allocator's tables and freed memory could not all be told from the program's, so an old pointer \
             there may make a lost block seem held.",
        ),
    ];
    Vec::from_iter(
        sentences
            .into_iter()
            .filter_map(|(applies, text)| applies.then_some(text)),
    )
    .join(" ")
}
