//! Finds a thread that can load a library where it stands: one that holds no lock of an allocator's or the loader's.

use super::program::{LIBRARY_NAME, Loaded, Program};
use super::status::{self, Status};
use crate::model::program::file_name;
use anyhow::{Result, bail};
use heapline::__launcher::LoadedCode;
use heapline::__launcher::allocators::{FAMILIES, REPLACEABLE};
use heapline::__launcher::tracee::{Registers, Stop, Tracee};
use std::ops::Range;
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(10);
/// `mov rax, 15; syscall`, which every signal handler returns to.
const SIGNAL_RETURN: [u8; 9] = *b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05";
/// Beside its allocator, these functions of glibc hold such a lock, wait for one, or end the process.
const LOCKING: &str = "dl_iterate_phdr dlopen dlmopen dlclose dlsym dlvsym dladdr dladdr1 dlerror fork vfork _Fork exit \
    pthread_create pthread_mutex_lock __lll_lock_wait_private malloc_trim malloc_stats malloc_info mallinfo mallinfo2 \
    mallopt posix_spawn posix_spawnp __cxa_thread_atexit_impl __cxa_finalize";
const ALLOCATORS_OWN: [&str; 6] = ["je_", "_rjem_", "mi_", "_mi_", "tc_", "_ZN8tcmalloc"];
/// An allocator makes these calls with its lock held, perhaps from a function that has no name.
const ALLOCATORS_CALLS: [i64; 11] = [
    libc::SYS_mmap,
    libc::SYS_munmap,
    libc::SYS_mremap,
    libc::SYS_mprotect,
    libc::SYS_madvise,
    libc::SYS_brk,
    libc::SYS_futex,
    libc::SYS_getrandom,
    libc::SYS_sched_getaffinity,
    libc::SYS_clone,
    libc::SYS_clone3,
];

/// The code that a thread must be clear of.
#[derive(Default)]
pub(super) struct Hazards {
    /// Anywhere on its stack.
    locking: Vec<Range<u64>>,
    /// As its innermost frame, unless it is in a system call. An allocator's entries may have jumped here.
    nameless: Vec<Range<u64>>,
    /// These are ours, but hold nothing while the call that they have passed on is blocked.
    wait_hooks: Vec<Range<u64>>,
}

impl Hazards {
    pub fn of(code: &[LoadedCode], files: &[Loaded]) -> Self {
        let mut hazards = Self::default();
        for code in code {
            let name = file_name(&code.module().path);
            if name.starts_with(LIBRARY_NAME) {
                hazards
                    .wait_hooks
                    .extend(super::library::wait_hooks(code.module()));
            }
            let is_allocator = name.starts_with("lib") && name.contains("alloc");
            if is_allocator
                || ["ld-", LIBRARY_NAME, "linux-vdso"]
                    .iter()
                    .any(|start| name.starts_with(start))
            {
                hazards.locking.push(code.range.clone());
            }
        }
        for loaded in files
            .iter()
            .filter(|loaded| loaded.functions.get("malloc").is_some())
        {
            let functions = &loaded.functions;
            let own = (functions.names())
                .filter(|name| ALLOCATORS_OWN.iter().any(|start| name.starts_with(start)));
            let own: Vec<&str> = own.collect();
            if !functions.has_local_names || own.is_empty() {
                hazards.nameless.extend(loaded.code());
            }
            let entries = [&REPLACEABLE]
                .into_iter()
                .chain(&FAMILIES)
                .flat_map(|it| it.entries());
            let names = entries
                .map(|(name, _)| name)
                .chain(LOCKING.split_whitespace())
                .chain(own);
            hazards.locking.extend(names.filter_map(|name| {
                let start = loaded.address_of(name)?;
                Some(start..start.saturating_add(functions.get(name)?.size))
            }));
        }
        hazards
    }
}

/// Returns the thread stopped.
pub(super) fn find(program: &mut Program) -> Result<(Tracee, Registers)> {
    let since = Instant::now();
    while since.elapsed() < PATIENCE {
        let threads = status::threads(program.process).into_iter();
        let mut threads: Vec<_> = (threads
            .filter_map(|thread| Some((thread, Status::of(thread)?))))
        .filter(|(_, status)| !status.has_ended())
        .collect();
        if threads.is_empty() || !program.memory.is_there() {
            bail!("it has ended");
        }
        // A thread that sleeps is likelier to be clear, and is not missed. One that waits for a disk cannot be stopped.
        threads.sort_by_key(|(_, status)| !status.is_in(&['S']));
        for (thread, _) in threads
            .into_iter()
            .filter(|(_, status)| !status.is_in(&['D']))
        {
            let Some(thread) = super::denial::seize(thread)? else {
                continue;
            };
            if thread.wait_for_halt(None) == Some(Stop::Suspended) {
                bail!(
                    "it is stopped. Let it go on with kill -CONT {}",
                    program.process
                );
            }
            if let Some(registers) = thread.registers().ok().filter(|it| is_clear(program, it)) {
                return Ok((thread, registers));
            }
        }
        std::thread::sleep(Duration::from_micros(200).max(since.elapsed() / 500));
    }
    bail!(
        "for {PATIENCE:?}, all its threads were inside an allocator, the loader or a signal handler, or waiting for a lock"
    )
}

fn is_clear(program: &mut Program, registers: &Registers) -> bool {
    let Program {
        memory,
        code,
        hazards,
        ..
    } = program;
    let (leaf, stack) = (
        registers.0.rip,
        [registers.0.rip, registers.0.rsp, registers.0.rbp],
    );
    let is_in =
        |ranges: &[Range<u64>], address| ranges.iter().any(|range| range.contains(&address));
    let is_plain_call = registers.system_call().is_some_and(|call| {
        !ALLOCATORS_CALLS.contains(&call) || call == libc::SYS_futex && registers.is_waiting()
    });
    // Code that is in no file may be one of our own stubs.
    let is_known = code.iter().any(|code| code.range.contains(&leaf));
    if is_in(&hazards.locking, leaf)
        || !is_plain_call && (is_in(&hazards.nameless, leaf) || !is_known)
    {
        return false;
    }
    let (frames, _) =
        LoadedCode::frames(code, stack, |at| memory.array(at).map(u64::from_le_bytes));
    let callers = &frames[1..];
    // A thread that is running may have been in anything, as far as its stack cannot be followed.
    (is_plain_call || !callers.is_empty())
        && callers.iter().all(|&(caller, _)| {
            let call = caller.wrapping_sub(1);
            (!is_in(&hazards.locking, call) || is_in(&hazards.wait_hooks, call))
                && memory.array(caller) != Some(SIGNAL_RETURN)
        })
}
