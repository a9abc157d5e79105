//! Tells stacks and globals from the other anonymous memory, with the benefit of any doubt.

use super::{globals::Globals, mappings};
use crate::platform::{AnonymousMemory, Process, threads};
use std::fs;

/// A file that has been deleted may have asked for any amount.
const UNKNOWN_GLOBALS: Globals = Globals {
    zeroed_bytes: u64::MAX,
    thread_local_bytes: 0,
};

/// Sorts the memory by its mappings, leaving out those that start at an address that `is_ours`. The kernel walks
/// the page tables for it, which takes milliseconds a GiB.
pub(crate) fn survey(process: Process, is_ours: impl Fn(usize) -> bool) -> Option<AnonymousMemory> {
    let (mut stack_pointers, mut found) = (Vec::new(), AnonymousMemory::default());
    threads::for_each(process, |thread| {
        found.threads += 1;
        stack_pointers.extend(stack_pointer_of(process, thread));
    })
    .ok()?;
    let (first, mut thread_local_bytes) = (mappings::Mapping::default(), 0);
    let all = mappings::with_sizes(&process.living_folder()?.0)?;
    for (index, (before, current)) in [&first].into_iter().chain(&all).zip(&all).enumerate() {
        let sizes = current.sizes.unwrap_or_default();
        let is_adjacent = before.addresses.end == current.addresses.start;
        let is_stack = sizes.is_marked_as_stack
            || is_adjacent && before.is_guard()
            || stack_pointers
                .iter()
                .any(|at| current.addresses.contains(at));
        // A program's zeroed globals follow its file's last pages. The kernel may have merged them with a neighbour.
        let zeroed = (before.may_hold_globals() && before.name != current.name)
            .then(|| Globals::of(&before.name).unwrap_or(UNKNOWN_GLOBALS));
        thread_local_bytes += zeroed.map_or(0, |globals| globals.thread_local_bytes);
        let innocent = match zeroed {
            _ if is_stack || current.is_of_a_file() => sizes.anonymous_bytes,
            Some(globals) if is_adjacent => sizes.anonymous_bytes.min(globals.zeroed_bytes),
            _ => mappings::owner_of_globals(&all[..=index]).map_or(0, |(file, offset)| {
                let zeroed = Globals::of(&file.name).map_or(0, |globals| globals.zeroed_bytes);
                sizes.anonymous_bytes.min(zeroed.saturating_sub(offset))
            }),
        };
        if !is_ours(current.addresses.start as usize) {
            let other = sizes.anonymous_bytes - innocent;
            found.stack_and_global_bytes += innocent;
            found.other_bytes += other;
            found.huge_bytes += sizes.huge_bytes.min(other);
        }
    }
    // The main thread's thread-locals lie in a mapping like any other.
    let thread_locals = thread_local_bytes.min(found.other_bytes);
    found.other_bytes -= thread_locals;
    found.stack_and_global_bytes += thread_locals;
    Some(found)
}

/// The thread's stack pointer; `None` while the thread is running.
fn stack_pointer_of(process: Process, thread: u32) -> Option<u64> {
    let call = fs::read_to_string(format!("{}/task/{thread}/syscall", process.folder())).ok()?;
    u64::from_str_radix(call.rsplit(' ').nth(1)?.strip_prefix("0x")?, 16).ok()
}
