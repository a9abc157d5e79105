//! Keeps us from making a system call in a thread whose seccomp filter would kill the program for it.

use super::status::Status;
use anyhow::{Result, bail, ensure};
use heapline::__launcher::tracee::Tracee;
use libc::sock_filter;
use std::collections::HashSet;

/// What loading the library and recording need.
const CALLS: [(&str, i64); 25] = [
    ("mmap", libc::SYS_mmap),
    ("munmap", libc::SYS_munmap),
    ("mremap", libc::SYS_mremap),
    ("mprotect", libc::SYS_mprotect),
    ("madvise", libc::SYS_madvise),
    ("openat", libc::SYS_openat),
    ("read", libc::SYS_read),
    ("pread64", libc::SYS_pread64),
    ("lseek", libc::SYS_lseek),
    ("close", libc::SYS_close),
    ("fstat", libc::SYS_fstat),
    ("newfstatat", libc::SYS_newfstatat),
    ("statx", libc::SYS_statx),
    ("readlink", libc::SYS_readlink),
    ("memfd_create", libc::SYS_memfd_create),
    ("ftruncate", libc::SYS_ftruncate),
    ("fcntl", libc::SYS_fcntl),
    ("prlimit64", libc::SYS_prlimit64),
    ("getrusage", libc::SYS_getrusage),
    ("getpid", libc::SYS_getpid),
    ("gettid", libc::SYS_gettid),
    ("getrandom", libc::SYS_getrandom),
    ("prctl", libc::SYS_prctl),
    ("futex", libc::SYS_futex),
    ("rt_sigprocmask", libc::SYS_rt_sigprocmask),
];
const X86_64: u32 = 0xc000_003e;

pub(super) fn check(thread: &Tracee) -> Result<()> {
    let Some(status) = Status::of(thread.id()) else {
        return Ok(());
    };
    let count =
        |status: &Status| (status.number("Seccomp_filters")).max(status.number("Seccomp") / 2);
    ensure!(
        status.number("Seccomp") != 1,
        "it is in seccomp's strict mode, in which it cannot load a library"
    );
    // As many as we have are those of the container that we share, and we make the same calls.
    if count(&status) <= count(&Status::ours()) {
        return Ok(());
    }
    for index in 0..count(&status) as usize {
        let Ok(filter) = thread.filter(index) else {
            bail!(
                "it has a seccomp filter, which might kill it for our system calls. Run heapline with sudo, outside \
                 any container, so that it can read the filter"
            );
        };
        if let Some((name, _)) = CALLS
            .iter()
            .find(|&&(_, number)| may_kill(&filter, number as u32))
        {
            bail!(
                "its seccomp filter may kill it for calling {name}, which the profiler needs. Allow that call"
            );
        }
    }
    Ok(())
}

/// Follows each way through the filter that the call could take, whatever its arguments.
fn may_kill(filter: &[sock_filter], call: u32) -> bool {
    const LOAD: u16 = 0x20;
    const AND: u16 = 0x54;
    const JUMP: u16 = 0x05;
    const RETURN: u16 = 0x06;
    const CLASS: u16 = 0x07;
    // Each way is the next instruction, and the accumulator if that is known.
    let (mut ways, mut seen) = (vec![(0, None)], HashSet::new());
    while let Some((at, value)) = ways.pop() {
        let Some(&sock_filter { code, jt, jf, k }) = filter.get(at) else {
            return true;
        };
        let mut go = |skip: usize, value: Option<u32>| {
            ways.extend(Some((at + 1 + skip, value)).filter(|&way| seen.insert(way)));
        };
        match code {
            LOAD => go(
                0,
                [(0, call), (4, X86_64)]
                    .iter()
                    .find(|field| field.0 == k)
                    .map(|field| field.1),
            ),
            AND => go(0, value.map(|value| value & k)),
            JUMP => go(k as usize, value),
            // The actions below this one kill, or send a signal that does.
            RETURN if (k.cast_signed()) >= libc::SECCOMP_RET_ERRNO.cast_signed() => {}
            _ if code & CLASS == RETURN => return true,
            _ if code & CLASS == JUMP => {
                let holds = value.and_then(|value| match code {
                    0x15 => Some(value == k),
                    0x25 => Some(value > k),
                    0x35 => Some(value >= k),
                    0x45 => Some(value & k != 0),
                    _ => None,
                });
                for (outcome, skip) in [(true, jt), (false, jf)] {
                    if holds != Some(!outcome) {
                        go(skip.into(), value);
                    }
                }
            }
            _ => go(0, None),
        }
    }
    false
}
