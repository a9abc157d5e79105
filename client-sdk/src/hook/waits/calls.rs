//! The functions that stand in for the C library's.
//!
//! Each of those takes only integers and pointers, in registers, and gives at most one, so one type does for them all.
//! The hooks lie in a section of their own. By that the reader leaves their frames out of every stack, and the command
//! knows that a thread which is blocked in one holds nothing of ours.
#![allow(unsafe_code)]

use super::{
    begin, end,
    records::{TO_READ, TO_WRITE, asked_ns, buffered, is_exhausted, is_locked, is_recursive},
    release, restraint, sockets,
};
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
type Taker = unsafe extern "C-unwind" fn(usize) -> usize;
type SystemCall =
    unsafe extern "C-unwind" fn(usize, usize, usize, usize, usize, usize, usize) -> usize;

/// What a hook does with a call.
enum Plan {
    Pass,
    Time(Call, Awaited, usize),
}
use Plan::{Pass, Time};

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
        written_out $($special:ident)*;
        $(fn $($name:ident)|+: $arguments:tt $plan:block)*
    ) => {
        #[allow(non_upper_case_globals)]
        mod originals {
            use super::AtomicUsize;

            $(pub static $special: AtomicUsize = AtomicUsize::new(0);)*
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
                $(hook(stringify!($special), &originals::$special, $special as *const ()),)*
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
    written_out syscall clone sigaltstack pthread_mutex_lock pthread_rwlock_rdlock pthread_rwlock_wrlock;

    fn pthread_mutex_timedlock | pthread_mutex_clocklock: [mutex, ..] {
        time_if(is_locked(mutex), Call::pthread_mutex_timedlock, Lock, mutex)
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

    fn pthread_setcanceltype: [kind, ..] {
        restraint::before_cancel_type(kind as c_int);
        Pass
    }
    fn prctl: [option, mode, filter, ..] {
        restraint::before_system_call(libc::SYS_prctl, [option, mode, filter]);
        Pass
    }
}

/// Looking, unlike trying, changes nothing about a robust mutex, and keeps the shortcut of a program with one thread.
#[unsafe(link_section = "heapline_waits")]
unsafe extern "C-unwind" fn pthread_mutex_lock(mutex: usize) -> usize {
    // SAFETY: the caller's mutex passes through, and the hook is not bound before its original is known.
    unsafe {
        match is_locked(mutex) {
            true => contend(mutex),
            false => taker(&originals::pthread_mutex_lock)(mutex),
        }
    }
}

/// # Safety
/// It is a mutex that the caller is about to lock.
#[cold]
#[inline(never)]
#[unsafe(link_section = "heapline_waits")]
unsafe extern "C-unwind" fn contend(mutex: usize) -> usize {
    // SAFETY: the caller vouches for the mutex, which a failed try leaves as it is.
    unsafe {
        match is_recursive(mutex) && taker(&originals::pthread_mutex_trylock)(mutex) as c_int == 0 {
            true => 0,
            false => wait_for(
                &originals::pthread_mutex_lock,
                Call::pthread_mutex_lock,
                mutex,
            ),
        }
    }
}

macro_rules! trying_hooks {
    ($($name:ident tries $attempt:ident),*) => {$(
        #[unsafe(link_section = "heapline_waits")]
        unsafe extern "C-unwind" fn $name(lock: usize) -> usize {
            // SAFETY: the caller's lock passes through, which a failed try leaves as it is.
            unsafe {
                match taker(&originals::$attempt)(lock) as c_int {
                    0 => 0,
                    _ => wait_for(&originals::$name, Call::$name, lock),
                }
            }
        }
    )*};
}

trying_hooks!(
    pthread_rwlock_rdlock tries pthread_rwlock_tryrdlock,
    pthread_rwlock_wrlock tries pthread_rwlock_trywrlock
);

/// # Safety
/// The function has been found, and takes a lock.
#[inline(always)]
unsafe fn taker(function: &AtomicUsize) -> Taker {
    // SAFETY: the caller vouches for it.
    unsafe { transmute::<usize, Taker>(function.load(Relaxed)) }
}

/// # Safety
/// That of the call.
#[cold]
#[inline(never)]
#[unsafe(link_section = "heapline_waits")]
unsafe fn wait_for(original: &AtomicUsize, call: Call, lock: usize) -> usize {
    // SAFETY: the caller vouches for the call.
    unsafe {
        let original = transmute::<usize, Function>(original.load(Relaxed));
        timed(original, [lock, 0, 0, 0, 0, 0], call, Lock, lock)
    }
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
        } else if matches!(number as c_long, libc::SYS_prctl | libc::SYS_seccomp) {
            restraint::before_system_call(number as c_long, [word, operation, value]);
        }
        original(number, word, operation, value, limit, other_word, mask)
    }
}

#[unsafe(link_section = "heapline_waits")]
unsafe extern "C-unwind" fn clone(
    work: usize,
    stack: usize,
    flags: usize,
    argument: usize,
    parents_word: usize,
    thread_locals: usize,
    childs_word: usize,
) -> usize {
    restraint::before_clone(flags as c_int);
    // SAFETY: as in `syscall`. The child starts on its own stack, and never comes back here.
    unsafe {
        let original = transmute::<usize, SystemCall>(originals::clone.load(Relaxed));
        original(
            work,
            stack,
            flags,
            argument,
            parents_word,
            thread_locals,
            childs_word,
        )
    }
}

#[unsafe(link_section = "heapline_waits")]
unsafe extern "C-unwind" fn sigaltstack(new: usize, old: usize) -> usize {
    // SAFETY: as in `syscall`. A call that succeeds has read the new stack's description.
    unsafe {
        let original = transmute::<usize, Function>(originals::sigaltstack.load(Relaxed));
        let result = original(new, old, 0, 0, 0, 0);
        if result as c_int == 0 && new != 0 {
            let stack = ptr::with_exposed_provenance::<libc::stack_t>(new);
            restraint::note_signal_stack(stack.read_unaligned());
        }
        result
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
    // Unlike `begin` and `end`, which have destructors, this function can be unwound from any instruction.
    let cancel_type = defer_cancellation();
    let begun = begin(&origin, call, awaited, object);
    restore_cancellation(cancel_type);
    // SAFETY: the caller vouches for the call.
    let result = unsafe { original(a, b, c, d, e, f) };
    if matches!(call, Call::accept | Call::open) {
        sockets::mark(result, call == Call::accept);
    }
    if let Some(mut begun) = begun {
        let cancel_type = defer_cancellation();
        if awaited == Sleep && result as c_int == 0 {
            // SAFETY: the call has succeeded.
            begun.errand.object = unsafe { asked_ns(call, [a, b, c], begun.start_ns) };
        }
        end(&origin, &begun, result);
        restore_cancellation(cancel_type);
    }
    result
}

const DEFERRED: c_int = 0;

/// Returns the thread's type of cancellation, for [`restore_cancellation`].
#[inline(always)]
fn defer_cancellation() -> c_int {
    match restraint::cancels_anywhere() {
        true => change_cancel_type(DEFERRED),
        false => DEFERRED,
    }
}

#[inline(always)]
fn restore_cancellation(kind: c_int) {
    if kind != DEFERRED {
        change_cancel_type(kind);
    }
}

#[inline(always)]
fn change_cancel_type(kind: c_int) -> c_int {
    type Change = unsafe extern "C-unwind" fn(c_int, *mut c_int) -> c_int;
    let (original, mut before) = (originals::pthread_setcanceltype.load(Relaxed), DEFERRED);
    // SAFETY: the function's hook has been called, so it is known. `before` is a valid place for the answer.
    unsafe { transmute::<usize, Change>(original)(kind, &raw mut before) };
    before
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
