//! The functions that stand in for the C library's.
//!
//! Each of those takes only integers and pointers, in registers, and gives at most one, so one type does for them all.
//! The hooks lie in a section of their own. By that the reader leaves their frames out of every stack, and the command
//! knows that a thread which is blocked in one holds nothing of ours.
#![allow(unsafe_code)]

use super::{begin, end, release, sockets};
use crate::{
    ledger::{
        Awaited::{self, Condition, File, Lock, Sleep, Socket},
        Call,
    },
    platform::Origin,
};
use std::{
    ffi::{c_int, c_long},
    mem::transmute,
    ptr,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

/// Cancelling a thread unwinds through these.
type Function = unsafe extern "C-unwind" fn(usize, usize, usize, usize, usize, usize) -> usize;
type SystemCall =
    unsafe extern "C-unwind" fn(usize, usize, usize, usize, usize, usize, usize) -> usize;

/// What a hook does with a call.
enum Plan {
    Pass,
    /// The lock has been taken already.
    Succeed,
    Time(Call, Awaited, usize),
}
use Plan::{Pass, Succeed, Time};

/// A function of the C library, and what stands in for it.
pub(super) struct Hook {
    pub name: &'static str,
    pub original: &'static AtomicUsize,
    /// `None` for one that is only called.
    pub address: Option<usize>,
}

macro_rules! hooks {
    (
        $(called $helper:ident;)*
        $(fn $($name:ident)|+: $arguments:tt $plan:block)*
    ) => {
        #[allow(non_upper_case_globals)]
        mod originals {
            use super::AtomicUsize;

            pub static syscall: AtomicUsize = AtomicUsize::new(0);
            $(pub static $helper: AtomicUsize = AtomicUsize::new(0);)*
            $($(pub static $name: AtomicUsize = AtomicUsize::new(0);)+)*
        }

        $($(
            #[unsafe(link_section = "heapline_waits")]
            unsafe extern "C-unwind" fn $name(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> usize {
                let $arguments = [a, b, c, d, e, f];
                // SAFETY: a plan reads only what the function itself is about to. The caller's arguments pass through,
                // and no hook is bound before its original is known.
                unsafe {
                    let plan = $plan;
                    let original = transmute::<usize, Function>(originals::$name.load(Relaxed));
                    match plan {
                        Pass => original(a, b, c, d, e, f),
                        Succeed => 0,
                        Time(call, awaited, object) => timed(original, [a, b, c, d, e, f], call, awaited, object),
                    }
                }
            }
        )+)*

        pub(super) fn all() -> Vec<Hook> {
            let hook = |name, original, function: *const ()| Hook {
                name,
                original,
                address: Some(function.expose_provenance()).filter(|&address| address != 0),
            };
            vec![
                hook("syscall", &originals::syscall, syscall as *const ()),
                $(hook(stringify!($helper), &originals::$helper, ptr::null()),)*
                $($(hook(stringify!($name), &originals::$name, $name as *const ()),)+)*
            ]
        }
    };
}

hooks! {
    called pthread_mutex_trylock;
    called pthread_rwlock_tryrdlock;
    called pthread_rwlock_trywrlock;

    fn pthread_mutex_lock: [mutex, ..] { for_mutex(Call::pthread_mutex_lock, mutex) }
    fn pthread_mutex_timedlock | pthread_mutex_clocklock: [mutex, ..] {
        time_if(is_locked(mutex), Call::pthread_mutex_timedlock, Lock, mutex)
    }
    fn pthread_rwlock_rdlock: [lock, ..] {
        try_first(&originals::pthread_rwlock_tryrdlock, Call::pthread_rwlock_rdlock, lock)
    }
    fn pthread_rwlock_wrlock: [lock, ..] {
        try_first(&originals::pthread_rwlock_trywrlock, Call::pthread_rwlock_wrlock, lock)
    }
    // A try would spare a bad time limit its error.
    fn pthread_rwlock_timedrdlock | pthread_rwlock_clockrdlock: [lock, ..] {
        Time(Call::pthread_rwlock_rdlock, Lock, lock)
    }
    fn pthread_rwlock_timedwrlock | pthread_rwlock_clockwrlock: [lock, ..] {
        Time(Call::pthread_rwlock_wrlock, Lock, lock)
    }
    fn pthread_mutex_unlock | pthread_rwlock_unlock | pthread_cond_signal | pthread_cond_broadcast | sem_post: [object, ..] {
        release(object);
        Pass
    }
    fn pthread_cond_wait: [condition, mutex, ..] {
        release(mutex);
        Time(Call::pthread_cond_wait, Condition, condition)
    }
    fn pthread_cond_timedwait | pthread_cond_clockwait: [condition, mutex, ..] {
        release(mutex);
        Time(Call::pthread_cond_timedwait, Condition, condition)
    }
    fn pthread_barrier_wait: [barrier, ..] {
        release(barrier);
        Time(Call::pthread_barrier_wait, Condition, barrier)
    }
    fn sem_wait: [semaphore, ..] { time_if(is_exhausted(semaphore), Call::sem_wait, Condition, semaphore) }
    fn sem_timedwait | sem_clockwait: [semaphore, ..] {
        time_if(is_exhausted(semaphore), Call::sem_timedwait, Condition, semaphore)
    }
    fn pthread_join | pthread_timedjoin_np: [..] { Time(Call::pthread_join, Condition, 0) }
    fn waitpid | wait4 | waitid | wait: [..] { Time(Call::waitpid, Condition, 0) }
    fn sigwait | sigwaitinfo | sigtimedwait: [..] { Time(Call::sigwait, Condition, 0) }

    fn nanosleep: [..] { Time(Call::nanosleep, Sleep, 0) }
    fn clock_nanosleep: [..] { Time(Call::clock_nanosleep, Sleep, 0) }
    fn usleep: [..] { Time(Call::usleep, Sleep, 0) }
    fn sleep: [..] { Time(Call::sleep, Sleep, 0) }
    fn poll | __poll_chk: [_, count, limit_ms, ..] { time_if(limit_ms as c_int != 0, Call::poll, any_of(count), 0) }
    fn ppoll: [_, count, ..] { Time(Call::poll, any_of(count), 0) }
    fn select | pselect: [count, ..] { Time(Call::select, any_of(count), 0) }
    fn epoll_wait | epoll_pwait: [_, _, _, limit_ms, ..] { time_if(limit_ms as c_int != 0, Call::epoll_wait, Socket, 0) }
    fn epoll_pwait2: [..] { Time(Call::epoll_wait, Socket, 0) }

    fn read | readv | __read_chk: [descriptor, ..] { on_descriptor(Call::read, descriptor) }
    fn write | writev: [descriptor, ..] { on_descriptor(Call::write, descriptor) }
    fn sendfile | sendfile64: [descriptor, ..] { on_descriptor(Call::sendfile, descriptor) }
    fn pread | pread64 | preadv | preadv64: [..] { Time(Call::pread, File, 0) }
    fn pwrite | pwrite64 | pwritev | pwritev64: [..] { Time(Call::pwrite, File, 0) }
    fn open | open64 | openat | openat64: [..] { Time(Call::open, File, 0) }
    fn close: [descriptor, ..] {
        sockets::mark(descriptor, false);
        Time(Call::close, File, 0)
    }
    fn fsync: [..] { Time(Call::fsync, File, 0) }
    fn fdatasync: [..] { Time(Call::fdatasync, File, 0) }
    fn msync: [..] { Time(Call::msync, File, 0) }
    fn flock | lockf | lockf64: [..] { Time(Call::flock, File, 0) }
    fn fcntl | fcntl64: [_, command, ..] {
        time_if([libc::F_SETLKW, libc::F_OFD_SETLKW].contains(&(command as c_int)), Call::fcntl, File, 0)
    }
    fn rename: [..] { Time(Call::rename, File, 0) }
    fn unlink: [..] { Time(Call::unlink, File, 0) }
    fn ftruncate | ftruncate64: [..] { Time(Call::ftruncate, File, 0) }

    fn fopen | fopen64: [..] { Time(Call::fopen, File, 0) }
    fn fclose: [..] { Time(Call::fclose, File, 0) }
    fn fflush: [..] { Time(Call::fflush, File, 0) }
    fn fread: [_, size, count, stream, ..] {
        time_if(size.wrapping_mul(count) > buffered(stream, TO_READ), Call::fread, File, 0)
    }
    fn fwrite: [_, size, count, stream, ..] {
        time_if(size.wrapping_mul(count) > buffered(stream, TO_WRITE), Call::fwrite, File, 0)
    }
    fn fgets: [_, _, stream, ..] { time_if(buffered(stream, TO_READ) == 0, Call::fgets, File, 0) }
    fn getline: [_, _, stream, ..] { time_if(buffered(stream, TO_READ) == 0, Call::getline, File, 0) }
    fn getdelim | __getdelim: [_, _, _, stream, ..] { time_if(buffered(stream, TO_READ) == 0, Call::getline, File, 0) }

    fn accept | accept4: [..] { Time(Call::accept, Socket, 0) }
    fn connect: [descriptor, ..] {
        sockets::mark(descriptor, true);
        Time(Call::connect, Socket, 0)
    }
    fn recv | recvfrom | recvmsg | recvmmsg | __recv_chk: [..] { Time(Call::recv, Socket, 0) }
    fn send | sendto | sendmsg | sendmmsg: [..] { Time(Call::send, Socket, 0) }
    fn getaddrinfo: [..] { Time(Call::getaddrinfo, Socket, 0) }
}

/// Rust's locks come this way. Nothing else may touch a thread-local, which the caller may not have.
#[unsafe(link_section = "heapline_waits")]
unsafe extern "C-unwind" fn syscall(
    number: usize,
    word: usize,
    operation: usize,
    value: usize,
    limit: usize,
    other_word: usize,
    mask: usize,
) -> usize {
    /// What the standard library's mutex, like most, holds while threads wait for it.
    const CONTENDED: u32 = 2;
    // SAFETY: the hook is not bound before its original is known, and the caller's arguments pass through.
    unsafe {
        let original = transmute::<usize, SystemCall>(originals::syscall.load(Relaxed));
        if number as c_long == libc::SYS_futex {
            match operation as c_int & libc::FUTEX_CMD_MASK {
                libc::FUTEX_WAKE | libc::FUTEX_WAKE_BITSET => release(word),
                libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET => {
                    let awaited = match (value as u32, limit) {
                        (CONTENDED, 0) => Lock,
                        _ => Condition,
                    };
                    let arguments = [word, operation, value, limit, other_word, mask];
                    return timed(futex, arguments, Call::futex, awaited, word);
                }
                _ => {}
            }
        }
        original(number, word, operation, value, limit, other_word, mask)
    }
}

#[unsafe(link_section = "heapline_waits")]
unsafe extern "C-unwind" fn futex(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
) -> usize {
    // SAFETY: as in `syscall`, whose arguments these are.
    unsafe {
        let original = transmute::<usize, SystemCall>(originals::syscall.load(Relaxed));
        original(libc::SYS_futex as usize, a, b, c, d, e, f)
    }
}

/// # Safety
/// That of the call.
#[inline(never)]
#[unsafe(link_section = "heapline_waits")]
unsafe fn timed(
    original: Function,
    [a, b, c, d, e, f]: [usize; 6],
    call: Call,
    awaited: Awaited,
    object: usize,
) -> usize {
    let origin = Origin::here();
    let begun = begin(&origin, call, awaited, object);
    // SAFETY: the caller vouches for the call.
    let result = unsafe { original(a, b, c, d, e, f) };
    if matches!(call, Call::accept | Call::open) {
        sockets::mark(result, call == Call::accept);
    }
    if let Some(mut begun) = begun {
        if awaited == Sleep && result as c_int == 0 {
            // SAFETY: the call has succeeded.
            begun.errand.object = unsafe { asked_ns(call, [a, b, c], begun.start_ns) };
        }
        end(&origin, &begun, result);
    }
    result
}

/// How long a sleep was to last; 0 if that is unknown.
///
/// # Safety
/// The call has succeeded with these arguments, and so has read its time and left it alone.
unsafe fn asked_ns(call: Call, [a, b, c]: [usize; 3], start_ns: u64) -> u64 {
    const SECOND_NS: u64 = 1_000_000_000;
    // SAFETY: the caller vouches for the time.
    let read = |time: usize| unsafe {
        peek::<u64>(time, 0)
            .saturating_mul(SECOND_NS)
            .saturating_add(peek(time, 1))
    };
    match (call, a as c_int, b as c_int) {
        (Call::sleep, ..) => u64::from(a as u32) * SECOND_NS,
        (Call::usleep, ..) => u64::from(a as u32) * 1000,
        (Call::nanosleep, ..) => read(a),
        (Call::clock_nanosleep, libc::CLOCK_MONOTONIC | libc::CLOCK_REALTIME, 0) => read(c),
        (Call::clock_nanosleep, libc::CLOCK_MONOTONIC, _) => read(c).saturating_sub(start_ns),
        _ => 0,
    }
}

/// Whether a call that another thread can end has come back for another reason, such as its time limit.
pub(super) fn is_fruitless(call: Call, result: usize) -> bool {
    match call {
        // The word had changed already, which a release may well have done.
        Call::futex if result as c_int != 0 => {
            std::io::Error::last_os_error().raw_os_error() != Some(libc::EAGAIN)
        }
        Call::pthread_barrier_wait => false,
        _ => result as c_int != 0,
    }
}

#[inline(always)]
fn time_if(may_wait: bool, call: Call, awaited: Awaited, object: usize) -> Plan {
    match may_wait {
        true => Time(call, awaited, object),
        false => Pass,
    }
}

#[inline(always)]
fn any_of(descriptors: usize) -> Awaited {
    if descriptors as u32 == 0 {
        Sleep
    } else {
        Socket
    }
}

#[inline(always)]
fn on_descriptor(call: Call, descriptor: usize) -> Plan {
    Time(
        call,
        sockets::awaited(descriptor),
        descriptor as u32 as usize,
    )
}

/// Reads a field of the C library's, which other threads may be changing.
///
/// # Safety
/// The field is readable.
#[inline(always)]
unsafe fn peek<T: Copy>(object: usize, index: usize) -> T {
    #[repr(C, packed)]
    #[derive(Clone, Copy)]
    struct Unaligned<T>(T);
    // SAFETY: the caller vouches for the field, and the value is only a hint.
    unsafe {
        let fields = ptr::with_exposed_provenance::<Unaligned<T>>(object);
        fields.wrapping_add(index).read_volatile().0
    }
}

/// Where a mutex has its lock and its kind, in words of 32 bits. Static initialisers have fixed these for good.
const MUTEX_LOCK: usize = if cfg!(target_env = "musl") { 1 } else { 0 };
const MUTEX_KIND: usize = if cfg!(target_env = "musl") { 0 } else { 4 };

/// # Safety
/// It is a mutex.
#[inline(always)]
unsafe fn is_locked(mutex: usize) -> bool {
    // SAFETY: the caller vouches for the mutex.
    unsafe { peek::<u32>(mutex, MUTEX_LOCK) != 0 }
}

/// Looking, unlike trying, changes nothing about a robust mutex, and keeps the shortcut of a program with one thread.
///
/// # Safety
/// It is a mutex that the caller is about to lock.
#[inline(always)]
unsafe fn for_mutex(call: Call, mutex: usize) -> Plan {
    /// The type, and the flags for being robust and for priorities.
    const BEHAVIOUR: c_int = 0x7f;
    // SAFETY: the caller vouches for the mutex.
    unsafe {
        if !is_locked(mutex) {
            Pass
        } else if peek::<c_int>(mutex, MUTEX_KIND) & BEHAVIOUR == libc::PTHREAD_MUTEX_RECURSIVE {
            try_first(&originals::pthread_mutex_trylock, call, mutex)
        } else {
            Time(call, Lock, mutex)
        }
    }
}

/// # Safety
/// `attempt` takes such a lock if that needs no waiting, and otherwise changes nothing.
#[inline(always)]
unsafe fn try_first(attempt: &AtomicUsize, call: Call, lock: usize) -> Plan {
    type Attempt = unsafe extern "C" fn(usize) -> c_int;
    // SAFETY: the caller vouches for the function, and nothing is redirected unless it was found.
    match unsafe { transmute::<usize, Attempt>(attempt.load(Relaxed))(lock) } {
        0 => Succeed,
        _ => Time(call, Lock, lock),
    }
}

/// # Safety
/// It is a semaphore.
#[inline(always)]
unsafe fn is_exhausted(semaphore: usize) -> bool {
    // SAFETY: the caller vouches for the semaphore, which begins with its value.
    unsafe { peek::<c_int>(semaphore, 0) & c_int::MAX == 0 }
}

/// Where a `FILE` has its positions, each followed by its limit. Programs that use `getc_unlocked` have these compiled in.
const TO_READ: usize = 1;
const TO_WRITE: usize = 5;

/// How much a stream can read or write without a system call.
///
/// # Safety
/// It is a stream.
#[inline(always)]
unsafe fn buffered(stream: usize, position: usize) -> usize {
    // A call for no bytes need not look at its stream.
    if stream == 0 || !cfg!(target_env = "gnu") {
        return usize::MAX;
    }
    // SAFETY: the caller vouches for the stream.
    unsafe { peek::<usize>(stream, position + 1).saturating_sub(peek(stream, position)) }
}
