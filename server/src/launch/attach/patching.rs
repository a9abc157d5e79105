//! Changes the first bytes of functions while all of a process's threads stand still.

use super::program::Memory;
use super::status;
use anyhow::{Context, Result, bail, ensure};
use heapline::__launcher::allocators::messages::JUMP_BYTES;
use heapline::__launcher::tracee::{Stop, Tracee};
use rustc_hash::FxHashSet;
use std::time::{Duration, Instant};

/// How long threads are held for one that does not stop, as in `vfork` or behind a slow disk.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const ATTEMPTS: u32 = 200;
/// A signal handler may return into a function's first bytes, and this much of a stack is searched for its frame.
const SEARCHED_BYTES: usize = 32 << 10;
/// A word that is still there after this many attempts is a leftover.
const SEARCHES: u32 = 20;

#[derive(Clone)]
pub(super) struct Change {
    pub address: u64,
    pub original: [u8; JUMP_BYTES],
    pub jump: [u8; JUMP_BYTES],
}

pub(super) fn apply(process: u32, memory: &Memory, changes: &[Change]) -> Result<()> {
    let inside = changes
        .iter()
        .flat_map(|it| it.address + 1..it.address + JUMP_BYTES as u64);
    let inside: FxHashSet<u64> = inside.collect();
    for attempt in 0..ATTEMPTS {
        let threads = stop_all(process)?;
        let is_in_the_way = |thread: &Tracee| {
            thread.registers().is_ok_and(|registers| {
                let stack =
                    (attempt < SEARCHES).then(|| memory.read(registers.0.rsp & !7, SEARCHED_BYTES));
                let stack = stack.flatten().unwrap_or_default();
                let words = stack
                    .as_chunks()
                    .0
                    .iter()
                    .map(|&word| u64::from_le_bytes(word));
                words
                    .chain([registers.0.rip])
                    .any(|word| inside.contains(&word))
            })
        };
        if threads.iter().any(is_in_the_way) {
            drop(threads);
            std::thread::sleep(Duration::from_millis(1));
            continue;
        }
        for change in changes {
            let found = memory.array(change.address);
            // A command that was killed, or one that was attached to the parent, may have left a jump of ours.
            ensure!(
                found.is_some_and(
                    |found| found == change.original || leads_to_stub(memory, change, found)
                ),
                "another tool has changed the code of its allocator, as a breakpoint or a probe does"
            );
        }
        let mut writes = changes
            .iter()
            .map(|change| memory.write(change.address, &change.jump));
        return writes.try_for_each(|written| written.context("cannot write to its code"));
    }
    bail!("one of its threads stays at the start of an allocator's function")
}

/// No thread can be inside a jump, so none is in the way.
pub(super) fn undo(process: u32, memory: &Memory, changes: &[Change]) -> Result<()> {
    let _threads = stop_all(process)?;
    // A library may have been unloaded.
    let mut patched = changes
        .iter()
        .filter(|it| memory.array(it.address) == Some(it.jump));
    Ok(patched.try_for_each(|change| memory.write(change.address, &change.original))?)
}

fn leads_to_stub(
    memory: &Memory,
    change: &Change,
    [opcode, distance @ ..]: [u8; JUMP_BYTES],
) -> bool {
    const LOAD_ENTRY: &[u8] = b"\x4c\x8d\x0d";
    let target = (change.address + JUMP_BYTES as u64)
        .wrapping_add_signed(i32::from_le_bytes(distance).into());
    let code = memory
        .array::<5>(target)
        .filter(|_| opcode == change.jump[0]);
    code.is_some_and(|code| code.starts_with(LOAD_ENTRY) || code.ends_with(LOAD_ENTRY))
}

/// The threads go on when the result is dropped.
fn stop_all(process: u32) -> Result<Vec<Tracee>> {
    let (mut stopped, mut seen) = (Vec::new(), FxHashSet::default());
    // A thread may start another until it has stopped.
    loop {
        let new = status::threads(process)
            .into_iter()
            .filter(|&thread| seen.insert(thread));
        let seized: Vec<_> = new.map(super::denial::seize).collect();
        if seized.is_empty() {
            return Ok(stopped);
        }
        let (deadline, mut late, mut denial) = (Instant::now() + LONGEST_PAUSE, Vec::new(), None);
        for thread in seized {
            match thread.map(|thread| thread.map(|it| (it.wait_for_halt(Some(deadline)), it))) {
                Ok(None | Some((Some(Stop::Ended), _))) => {}
                Ok(Some((Some(_), thread))) => stopped.push(thread),
                Ok(Some((None, thread))) => late.push(thread),
                Err(error) => denial = Some(error),
            }
        }
        denial.map_or(Ok(()), Err)?;
        if !late.is_empty() {
            (stopped, seen) = Default::default();
            late.into_iter()
                .for_each(|thread| _ = thread.wait_for_halt(None));
        }
    }
}
