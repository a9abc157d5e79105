//! The signal handler that takes a sample.
//!
//! It can interrupt anything, the allocator hook included, so it shares nothing with the thread: it borrows
//! a station, which has a stack and a ring. It never waits; what does not fit is dropped and counted.
#![allow(unsafe_code)]

use super::SIGNAL;
use crate::{
    platform::linux::{
        cpu::{self, Registers},
        modules::{self, Identifier},
        perf, threads,
        unwind::{StackMemory, walk::walk},
    },
    stack::{Code, MAX_DEPTH},
};
use heapline_proto::v1::StackRoot;
use std::{
    cell::UnsafeCell,
    ffi::{c_int, c_void},
    mem::MaybeUninit,
    ptr,
    sync::atomic::{
        AtomicBool, AtomicU64, AtomicUsize,
        Ordering::{Acquire, Relaxed, Release},
    },
};

const RING_WORDS: usize = 1 << 14;
const HEADER_WORDS: usize = 3;
const STACK_BYTES: usize = 128 << 10;

/// The first station that is free and has room gets used, so the others stay untouched and cost no memory.
static STATIONS: [Station; 32] = [const { Station::new() }; 32];
static DROPPED: AtomicU64 = AtomicU64::new(0);

/// A sample that the handler took.
pub(crate) struct Taken<'a> {
    pub thread: u32,
    pub time_ns: u64,
    pub processor: Option<u32>,
    pub periods: u32,
    pub root: StackRoot,
    /// Innermost first.
    pub codes: &'a [Code],
}

#[repr(align(64))]
struct Station {
    stack: UnsafeCell<[MaybeUninit<u128>; STACK_BYTES / 16]>,
    taken: AtomicBool,
    written: AtomicUsize,
    read: AtomicUsize,
    ring: [AtomicU64; RING_WORDS],
}

// SAFETY: only the handler that has set `taken` touches `stack`.
unsafe impl Sync for Station {}

impl Station {
    const fn new() -> Self {
        Self {
            stack: UnsafeCell::new([MaybeUninit::uninit(); STACK_BYTES / 16]),
            taken: AtomicBool::new(false),
            written: AtomicUsize::new(0),
            read: AtomicUsize::new(0),
            ring: [const { AtomicU64::new(0) }; RING_WORDS],
        }
    }

    fn word(&self, position: usize) -> &AtomicU64 {
        &self.ring[position % RING_WORDS]
    }

    fn try_take(&self) -> bool {
        if self.taken.swap(true, Acquire) {
            return false;
        }
        let has_room =
            self.written.load(Relaxed) - self.read.load(Acquire) + HEADER_WORDS + MAX_DEPTH
                <= RING_WORDS;
        self.taken.store(has_room, Release);
        has_room
    }

    fn record(&self, interrupted: Registers, periods: u32) {
        let start = self.written.load(Relaxed);
        let mut end = start + HEADER_WORDS;
        let mut libraries = Identifier::default();
        libraries.impatient = true;
        let root = walk(
            interrupted,
            &mut StackMemory::default(),
            libraries,
            |code| {
                self.word(end).store(code.0, Relaxed);
                end += 1;
            },
        );
        // SAFETY: the call has no preconditions.
        let processor = unsafe { libc::sched_getcpu() } as u32;
        let depth = (end - start - HEADER_WORDS) as u64;
        self.word(start).store(perf::now_ns(), Relaxed);
        self.word(start + 1).store(
            u64::from(threads::id()) << 32 | u64::from(processor),
            Relaxed,
        );
        self.word(start + 2).store(
            u64::from(periods) << 32 | (root as u64) << 16 | depth,
            Relaxed,
        );
        self.written.store(end, Release);
    }

    fn harvest(&self, frames: &mut Vec<Code>, visit: &mut dyn FnMut(Taken<'_>)) {
        let (mut position, end) = (self.read.load(Relaxed), self.written.load(Acquire));
        while position < end {
            let [time_ns, who, shape] =
                [0, 1, 2].map(|offset| self.word(position + offset).load(Relaxed));
            let codes =
                position + HEADER_WORDS..position + HEADER_WORDS + usize::from(shape as u16);
            position = codes.end;
            frames.clear();
            frames.extend(codes.map(|at| Code(self.word(at).load(Relaxed))));
            let root = StackRoot::try_from(i32::from((shape >> 16) as u16)).unwrap_or_default();
            visit(Taken {
                thread: (who >> 32) as u32,
                time_ns,
                processor: Some(who as u32).filter(|&processor| processor != u32::MAX),
                periods: (shape >> 32) as u32,
                root,
                codes: frames,
            });
            self.read.store(position, Release);
        }
    }
}

/// Returns how many samples were dropped since the last call.
pub(crate) fn harvest(visit: &mut dyn FnMut(Taken<'_>)) -> u64 {
    let mut frames = Vec::new();
    for station in &STATIONS {
        station.harvest(&mut frames, visit);
    }
    DROPPED.swap(0, Relaxed)
}

extern "C" fn on_signal(_: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    /// Where the kernel puts a timer's overrun count, in `int`s.
    const OVERRUN: usize = 5;

    // SAFETY: the kernel passes a whole `siginfo_t` and the interrupted context.
    let (code, overrun, registers) = unsafe {
        let registers = Registers::in_context(context.addr() as u64, &mut |at| Some(cpu::load(at)));
        ((*info).si_code, *info.cast::<u32>().add(OVERRUN), registers)
    };
    let (libc::SI_TIMER, Some(interrupted)) = (code, registers) else {
        return;
    };
    let periods = overrun.saturating_add(1);
    let Some(station) = STATIONS.iter().find(|station| station.try_take()) else {
        DROPPED.fetch_add(periods.into(), Relaxed);
        return;
    };
    // SAFETY: the station is ours until `taken` is cleared, and its stack is aligned and many times what a
    // walk needs. No other handler can land on it, since all signals are blocked. `errno` is this thread's.
    unsafe {
        let errno = *libc::__errno_location();
        cpu::on_stack(station.stack.get().add(1).cast(), &mut || {
            station.record(interrupted, periods)
        });
        *libc::__errno_location() = errno;
    }
    station.taken.store(false, Release);
}

/// Makes the signal reach our handler, unless the program has a use for it.
///
/// The handler is never removed, since a signal may still be on its way.
pub(crate) fn install() -> Result<(), &'static str> {
    modules::init();
    let ours = on_signal as *const () as usize;
    // SAFETY: zeros are a valid `sigaction`, and the handler has the type that `SA_SIGINFO` calls for.
    let is_ours = unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(SIGNAL, ptr::null(), &raw mut action);
        let before = std::mem::replace(&mut action.sa_sigaction, ours);
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_ONSTACK;
        libc::sigfillset(&raw mut action.sa_mask);
        before == ours
            || before == libc::SIG_DFL
                && libc::sigaction(SIGNAL, &raw const action, ptr::null_mut()) == 0
    };
    is_ours
        .then_some(())
        .ok_or("no timer can take samples while the program handles or ignores SIGURG")
}
