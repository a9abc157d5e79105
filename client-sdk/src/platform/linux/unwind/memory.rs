//! Reading a stack without ever faulting, whatever an unwind table claims.
//!
//! `pthread_getattr_np` would give a thread's bounds, but it allocates under a lock. So pages are proven
//! readable by asking the kernel: once for the thread's own stack, each time for any other.
#![allow(unsafe_code)]

use crate::platform::linux::{
    control_block::{LEAST_CONTROL_BLOCK_BYTES, stack_start},
    cpu, threads,
};
use std::cell::Cell;

/// The smallest there is.
const PAGE: u64 = 4096;
/// A stack pointer further than this below the top is on another stack.
const MAX_STACK_BYTES: u64 = 1 << 30;

crate::platform::lasting_thread_local! {
    /// What [`find_bounds`] has said; zeros until it is asked.
    static BOUNDS: Cell<[u64; 2]> = const { Cell::new([0; 2]) };
}

/// Part of the calling thread's stack, which stays mapped for as long as the thread lives.
#[derive(Clone, Copy, Default)]
pub(super) struct OwnStack {
    low: u64,
    /// The bytes from `low` at which a word can start.
    span: u64,
}

/// A word of the calling thread's stack. It must not be read on another thread.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Word(u64);

/// A word, and the value that it had. The default always has it.
#[derive(Clone, Copy, Default)]
pub(super) struct Reading {
    pub word: Word,
    pub value: u64,
}

/// The address from which [`ShortReading`]s count, half a MiB below the top of the calling thread's stack.
#[derive(Clone, Copy, Default)]
pub(super) struct Anchor(u64);

/// A [`Reading`] in one word: how many words it lies above the anchor, and the low 48 bits of its value. The default
/// only fills room, and must not be read.
#[derive(Clone, Copy, Default, PartialEq)]
#[repr(transparent)]
pub(super) struct ShortReading(u64);

impl ShortReading {
    const VALUE_BITS: u32 = 48;

    pub fn bits(self) -> u64 {
        self.0
    }

    /// Whether a [difference](Anchor::difference), or the union of several, is none.
    #[inline(always)]
    pub fn is_no_difference(difference: u64) -> bool {
        difference << (u64::BITS - Self::VALUE_BITS) == 0
    }
}

impl Anchor {
    /// `None` for a word that is too far down, or a value that is no address.
    #[inline]
    pub fn shorten(self, reading: Reading) -> Option<ShortReading> {
        let above = reading.word.address().wrapping_sub(self.0);
        // What is left of a signature is compared too.
        let value = match cpu::without_signature(reading.value) >> ShortReading::VALUE_BITS {
            0 => reading.value % (1 << ShortReading::VALUE_BITS),
            _ => reading.value,
        };
        let fits = above.is_multiple_of(8)
            && (above / 8) >> (u64::BITS - ShortReading::VALUE_BITS) == 0
            && value >> ShortReading::VALUE_BITS == 0;
        fits.then_some(ShortReading(
            (above / 8) << ShortReading::VALUE_BITS | value,
        ))
    }

    /// How the word differs from what it was. The reading must be one that this anchor has shortened.
    #[inline(always)]
    pub fn difference(self, reading: ShortReading) -> u64 {
        Word(
            self.0
                .wrapping_add(8 * (reading.0 >> ShortReading::VALUE_BITS)),
        )
        .read()
            ^ reading.0
    }

    /// Adds the differences of these readings to a union.
    #[inline(always)]
    pub fn differences(self, fours: &[[ShortReading; 4]], union: u64) -> u64 {
        fours.iter().fold(union, |union, four| {
            // SAFETY: a reading is laid out as its word, and stands for one that `Word::read` may read.
            unsafe { cpu::differences(self.0, &*std::ptr::from_ref(four).cast(), union) }
        })
    }
}

impl OwnStack {
    #[inline(always)]
    pub fn word(&self, address: u64) -> Option<Word> {
        (address.wrapping_sub(self.low) < self.span).then_some(Word(address))
    }

    #[inline(always)]
    pub fn read(&self, address: u64) -> Option<u64> {
        self.word(address).map(Word::read)
    }
}

impl Word {
    #[inline(always)]
    pub fn address(self) -> u64 {
        self.0
    }

    #[inline(always)]
    pub fn read(self) -> u64 {
        // SAFETY: this is the static below, or its page was found readable and joins the top of this thread's
        // stack. The unwinder forgets its words when it moves to another thread.
        unsafe { cpu::load(self.0) }
    }
}

impl Default for Word {
    fn default() -> Self {
        static NOTHING: u64 = 0;
        Self(std::ptr::from_ref(&NOTHING).expose_provenance() as u64)
    }
}

/// The default knows of no stack and asks about every page, so it suits one walk on any thread.
#[derive(Default)]
pub(crate) struct StackMemory {
    own: OwnStack,
    /// Nothing below this is the thread's own stack.
    floor: u64,
    /// A page found readable during this walk.
    probed: Option<u64>,
}

impl StackMemory {
    pub(super) fn of_this_thread() -> Self {
        if BOUNDS.get() == [0; 2] {
            BOUNDS.set(find_bounds());
        }
        let [floor, inside_top] = BOUNDS.get();
        Self {
            own: OwnStack {
                low: inside_top,
                span: 0,
            },
            floor,
            probed: None,
        }
    }

    pub(super) fn anchor(&self) -> Anchor {
        let top = self.own.low + self.own.span;
        Anchor((top - top % 8).wrapping_sub(8 << (u64::BITS - ShortReading::VALUE_BITS)))
    }

    /// `None` if `sp` is on a stack of the program's making, such as a coroutine's.
    #[inline(always)]
    pub(super) fn own_stack(&mut self, sp: u64) -> Option<&OwnStack> {
        (self.own.word(sp).is_some() || self.grow_to(sp)).then_some(&self.own)
    }

    #[cold]
    fn grow_to(&mut self, sp: u64) -> bool {
        if !(self.floor..self.own.low).contains(&sp) {
            return false;
        }
        let low = sp - sp % PAGE;
        // Where the floor is only a guess, a guard page or a hole separates any other stack from ours.
        if let Some(gap) = (low..self.own.low)
            .step_by(PAGE as usize)
            .find(|&page| !is_readable(page))
        {
            self.floor = gap + PAGE;
            return false;
        }
        let end = if self.own.span == 0 {
            self.own.low - 7
        } else {
            self.own.low + self.own.span
        };
        self.own = OwnStack {
            low,
            span: end.saturating_sub(low),
        };
        true
    }

    /// Other stacks come and go between walks.
    pub(super) fn begin_walk(&mut self) {
        self.probed = None;
    }

    pub(super) fn read(&mut self, address: u64) -> Option<u64> {
        if let Some(word) = self.own.read(address) {
            return Some(word);
        }
        let page = address - address % PAGE;
        if !address.is_multiple_of(8) || self.probed != Some(page) && !is_readable(page) {
            return None;
        }
        self.probed = Some(page);
        // SAFETY: an aligned word lies within one page, which the kernel has just read.
        Some(unsafe { cpu::load(address) })
    }
}

/// An address that the calling thread's stack is not below, and one just above its first frame.
///
/// A stack without a guard may have a coroutine's right below it, which can be unmapped while the thread lives.
fn find_bounds() -> [u64; 2] {
    // SAFETY: the call has no preconditions.
    let control_block = unsafe { libc::pthread_self() } as u64;
    let field = |at: u64| match at - control_block < LEAST_CONTROL_BLOCK_BYTES {
        // SAFETY: the word is in glibc's record of this thread.
        true if cfg!(target_env = "gnu") => unsafe { cpu::load(at) },
        _ => 0,
    };
    // The kernel puts the auxiliary bytes above the first frame, as the C library does a thread's record.
    let (start, inside_top) = match stack_start(control_block, field) {
        // Whichever thread forks is the child's main one, and keeps its stack.
        Some((start, _)) => (start, control_block),
        // SAFETY: the call has no preconditions.
        None if threads::is_main() => (0, unsafe { libc::getauxval(libc::AT_RANDOM) }),
        None => (0, control_block),
    };
    [
        inside_top.saturating_sub(MAX_STACK_BYTES).max(start),
        inside_top,
    ]
}

/// The kernel reads a new signal mask before it finds that the request is invalid, so the error tells
/// whether it could.
pub(in crate::platform::linux) fn is_readable(page: u64) -> bool {
    const INVALID_REQUEST: libc::c_long = -1;
    // SAFETY: the call changes nothing but `errno`, which is restored.
    unsafe {
        let errno = libc::__errno_location();
        let before = *errno;
        libc::syscall(
            libc::SYS_rt_sigprocmask,
            INVALID_REQUEST,
            page,
            0usize,
            8usize,
        );
        errno.replace(before) == libc::EINVAL && page != 0
    }
}
