//! Keeps our work clear of the program's signal handlers, and off its stacks, which may be nearly full.
#![allow(unsafe_code)]

use super::cpu;
use crate::own_code;
use std::{
    cell::UnsafeCell,
    ffi::c_int,
    io,
    marker::PhantomData,
    mem::MaybeUninit,
    ops::Range,
    sync::atomic::{
        AtomicBool,
        Ordering::{Acquire, Release},
    },
};

const STACK_BYTES: usize = 128 << 10;

/// The first free stack gets used, so the others stay untouched and cost no memory.
static STACKS: [SpareStack; 8] = [const {
    SpareStack {
        bytes: UnsafeCell::new(MaybeUninit::uninit()),
        taken: AtomicBool::new(false),
    }
}; 8];

#[repr(C, align(64))]
struct SpareStack {
    bytes: UnsafeCell<MaybeUninit<[u8; STACK_BYTES]>>,
    taken: AtomicBool,
}

// SAFETY: only the thread that has set `taken` touches `bytes`.
unsafe impl Sync for SpareStack {}

/// Holds back the thread's signals until it is dropped. Those that the thread raises by a fault or a filtered
/// system call stay open, since the kernel answers a blocked one by killing.
///
/// Cancellation is held back too, or a sleep or a file of ours would end the thread inside `malloc`, with our locks.
pub(crate) struct HeldSignals {
    before: u64,
    cancel_state: CancelState,
    _this_thread: PhantomData<*const ()>,
}

/// All the values that a C library has.
#[derive(Clone, Copy)]
#[repr(C)]
enum CancelState {
    Enabled,
    Disabled,
    #[allow(dead_code, reason = "only musl gives it")]
    Masked,
}

impl HeldSignals {
    pub fn new() -> Self {
        const FAULTS: u64 = bit(libc::SIGSEGV)
            | bit(libc::SIGBUS)
            | bit(libc::SIGILL)
            | bit(libc::SIGFPE)
            | bit(libc::SIGTRAP)
            | bit(libc::SIGSYS);
        Self {
            before: change_mask(libc::SIG_BLOCK, !FAULTS),
            cancel_state: change_cancel_state(CancelState::Disabled),
            _this_thread: PhantomData,
        }
    }
}

impl Drop for HeldSignals {
    fn drop(&mut self) {
        change_cancel_state(self.cancel_state);
        change_mask(libc::SIG_SETMASK, self.before);
    }
}

const fn bit(signal: c_int) -> u64 {
    1 << (signal - 1)
}

/// A write to a pipe that nobody reads, or past the limit on a file's size, then only fails. Its signal would kill.
pub(crate) fn without_write_signals(write: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    let before = change_mask(libc::SIG_BLOCK, bit(libc::SIGPIPE) | bit(libc::SIGXFSZ));
    let written = write();
    match written.as_ref().map_err(io::Error::raw_os_error) {
        Err(Some(libc::EPIPE)) => discard_pending(libc::SIGPIPE),
        Err(Some(libc::EFBIG)) => discard_pending(libc::SIGXFSZ),
        _ => {}
    }
    change_mask(libc::SIG_SETMASK, before);
    written
}

fn discard_pending(signal: c_int) {
    let (mask, no_time) = (bit(signal), [0i64; 2]);
    // SAFETY: the mask is as long as the call is told, two words are a `timespec`, and nothing is written.
    unsafe {
        libc::syscall(
            libc::SYS_rt_sigtimedwait,
            &raw const mask,
            0usize,
            &raw const no_time,
            size_of::<u64>(),
        )
    };
}

/// Returns the state as it was. It is a word of the thread's own, so this takes no lock and makes no system call.
fn change_cancel_state(state: CancelState) -> CancelState {
    unsafe extern "C" {
        safe fn pthread_setcancelstate(state: CancelState, before: &mut CancelState) -> c_int;
    }
    let mut before = CancelState::Enabled;
    pthread_setcancelstate(state, &mut before);
    before
}

/// Returns the mask as it was. The kernel's mask is one word, where the C library's takes 128 bytes of stack.
pub(super) fn change_mask(how: i32, mask: u64) -> u64 {
    let mut before = 0u64;
    // SAFETY: both masks are as long as the call is told. It cannot fail, so `errno` stays.
    unsafe {
        libc::syscall(
            libc::SYS_rt_sigprocmask,
            how,
            &raw const mask,
            &raw mut before,
            size_of::<u64>(),
        )
    };
    before
}

pub(crate) fn spare_stacks() -> Range<usize> {
    STACKS.as_ptr().addr()..STACKS.as_ptr().addr() + size_of_val(&STACKS)
}

/// Runs rare work that needs kilobytes of stack on a stack of ours. No handler runs meanwhile, since a garbage
/// collector's would take that stack for the thread's. `work` must not unwind, nor wait for a thread
/// that may want such a stack.
#[inline(never)]
pub(crate) fn on_spare_stack<T>(work: impl FnOnce() -> T) -> T {
    let local = 0u8;
    let here = std::ptr::from_ref(std::hint::black_box(&local)).addr();
    if spare_stacks().contains(&here) {
        return work();
    }
    let _held = (!own_code::is_running()).then(HeldSignals::new);
    let stack = loop {
        match STACKS.iter().find(|stack| !stack.taken.swap(true, Acquire)) {
            Some(stack) => break stack,
            // Sleeping, unlike yielding, lets a holder of lower priority finish.
            None => std::thread::sleep(std::time::Duration::from_micros(50)),
        }
    };
    let (mut work, mut result) = (Some(work), None);
    // SAFETY: the stack is ours until `taken` is cleared, its end is aligned, and it is many times what any
    // caller needs.
    unsafe {
        cpu::on_stack(stack.bytes.get().add(1).cast(), &mut || {
            result = work.take().map(|work| work())
        })
    };
    stack.taken.store(false, Release);
    result.expect("the work has run")
}
