//! Threads that share blocks, and that come and go.

use crate::{ALLOC, Scenario, argument, block, leak};
use heapline_tests::process::resident_bytes;
use std::{
    alloc::{GlobalAlloc, Layout},
    cell::RefCell,
    ffi::c_void,
    hint::black_box,
    sync::{
        Barrier,
        atomic::{AtomicU32, Ordering::Relaxed},
        mpsc::sync_channel,
    },
    thread,
};

pub const SCENARIOS: &[Scenario] = &[
    ("destructors", destructors),
    ("last-destructor", last_destructor),
    ("foreign-thread", foreign_thread),
    ("barrier", barrier),
    ("handover", handover),
    ("reallocs", reallocs),
    ("many-threads", many_threads),
    ("forks", forks),
];

struct AllocatesWhenDropped(Vec<u8>);

impl Drop for AllocatesWhenDropped {
    #[inline(never)]
    fn drop(&mut self) {
        leak(300);
        block(40);
    }
}

thread_local! {
    static HELD: RefCell<AllocatesWhenDropped> = const { RefCell::new(AllocatesWhenDropped(Vec::new())) };
}

fn destructors() {
    #[inline(never)]
    fn fill_thread_local() {
        HELD.with_borrow_mut(|held| held.0 = block(5000));
    }
    /// Runs after the SDK's own destructor, whose key is older.
    extern "C" fn late_destructor(_: *mut c_void) {
        leak(77);
        block(40);
    }
    fill_thread_local();
    let work = || {
        fill_thread_local();
        let mut key = 0;
        // SAFETY: the key is new, and its destructor ignores the value.
        unsafe {
            libc::pthread_key_create(&raw mut key, Some(late_destructor));
            libc::pthread_setspecific(key, std::ptr::dangling());
        }
    };
    thread::spawn(work).join().unwrap();
}

/// A thread that C has started inherits a long name, and has Rust make its handle before it allocates otherwise.
fn foreign_thread() {
    extern "C" fn callback(_: *mut c_void) -> *mut c_void {
        drop(thread::current());
        leak(66);
        std::ptr::null_mut()
    }
    // SAFETY: the callback ignores its argument, and its thread is joined once.
    let work = || unsafe {
        black_box(libc::malloc(8));
        leak(77);
        let mut id = std::mem::zeroed();
        libc::pthread_create(
            &raw mut id,
            std::ptr::null(),
            callback,
            std::ptr::null_mut(),
        );
        libc::pthread_join(id, std::ptr::null_mut());
    };
    let named = thread::Builder::new().name("a name that the kernel cuts short".into());
    named.spawn(work).unwrap().join().unwrap();
}

/// A thread with a long name first allocates after Rust's runtime has forgotten it.
fn last_destructor() {
    static KEY: AtomicU32 = AtomicU32::new(0);
    extern "C" fn in_third_round(round: *mut c_void) {
        if round.addr() == 3 {
            return leak(55);
        }
        // SAFETY: the key exists, and its value is only a number.
        unsafe { libc::pthread_setspecific(KEY.load(Relaxed), round.wrapping_byte_add(1)) };
    }
    // SAFETY: likewise.
    let work = || unsafe {
        libc::pthread_key_create(KEY.as_ptr(), Some(in_third_round));
        libc::pthread_setspecific(KEY.load(Relaxed), std::ptr::without_provenance(1));
    };
    thread::Builder::new()
        .name("a name that the kernel cuts short".into())
        .spawn(work)
        .unwrap()
        .join()
        .unwrap();
}

fn barrier() {
    #[inline(never)]
    extern "C" fn first_allocation(barrier: *mut c_void) -> *mut c_void {
        // SAFETY: the barrier outlives the threads.
        unsafe { &*barrier.cast::<Barrier>() }.wait();
        leak(1000);
        std::ptr::null_mut()
    }
    let barrier = Barrier::new(16);
    // Rust's own threads would allocate before they reach the barrier.
    // SAFETY: each thread gets the barrier that it expects, and is joined before that goes.
    unsafe {
        let threads = [0; 16].map(|mut thread| {
            assert_eq!(
                libc::pthread_create(
                    &raw mut thread,
                    std::ptr::null(),
                    first_allocation,
                    (&raw const barrier).cast_mut().cast()
                ),
                0
            );
            thread
        });
        threads
            .into_iter()
            .for_each(|thread| assert_eq!(libc::pthread_join(thread, std::ptr::null_mut()), 0));
    }
}

/// With one arena and no thread caches, which the test sets, each address goes straight to the next thread.
fn handover() {
    #[inline(never)]
    fn produce() -> Vec<u8> {
        block(48)
    }
    #[inline(never)]
    fn reuse(round: u32) {
        if round.is_multiple_of(1000) {
            leak(48)
        } else {
            drop(block(48))
        }
    }
    let rounds: u32 = argument().parse().unwrap();
    let (sender, receiver) = sync_channel(256);
    thread::scope(|scope| {
        scope.spawn(move || (0..rounds).for_each(|_| sender.send(produce()).unwrap()));
        scope.spawn(move || receiver.into_iter().for_each(drop));
        scope.spawn(|| (0..rounds).for_each(reuse));
    });
}

fn reallocs() {
    #[inline(never)]
    fn grow_vector() {
        let mut vector = block(32);
        for size in [64, 128, 256, 512] {
            vector.reserve_exact(size);
            black_box(&mut vector);
        }
    }
    #[inline(never)]
    fn take_old_size(round: usize) {
        let taken = block(32 << (round % 4));
        if round.is_multiple_of(1000) {
            std::mem::forget(taken);
        }
    }
    #[inline(never)]
    fn fail_to_grow() {
        let layout = Layout::from_size_align(900, 8).unwrap();
        // SAFETY: the block is ours, and stays valid when the realloc fails.
        unsafe {
            assert!(
                black_box(ALLOC.realloc(black_box(ALLOC.alloc(layout)), layout, 1 << 60)).is_null()
            )
        };
    }
    let rounds = argument().parse::<usize>().unwrap() / 5;
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| (0..rounds / 4).for_each(|_| grow_vector()));
            scope.spawn(|| (0..rounds).for_each(take_old_size));
        }
        fail_to_grow();
    });
}

/// Prints the resident bytes after a fifth of the threads, and after all.
fn many_threads() {
    #[inline(never)]
    fn named_work() {
        leak(1);
    }
    let count: usize = argument().parse().unwrap();
    for number in 1..=count {
        thread::Builder::new()
            .name(format!("a worker with number {number}"))
            .spawn(named_work)
            .unwrap()
            .join()
            .unwrap();
        if number == count / 5 || number == count {
            println!("{}", resident_bytes(std::process::id()));
        }
    }
}

fn forks() {
    #[inline(never)]
    fn busy_parent() {
        (0..100_000).for_each(|_| drop(block(24)));
    }
    #[inline(never)]
    fn in_child(round: u32) -> ! {
        heapline::zone!("child");
        heapline::tag!("never seen before");
        // Enough to span several snapshots.
        (0..200_000).for_each(|_| leak(8));
        if round.is_multiple_of(2) {
            std::process::exit(0);
        }
        // SAFETY: the arguments are C strings and end with a null.
        unsafe {
            libc::execl(
                c"/bin/true".as_ptr(),
                c"true".as_ptr(),
                std::ptr::null::<u8>(),
            )
        };
        std::process::abort()
    }
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(busy_parent);
        }
        for round in 0..8 {
            let mut status = -1;
            // SAFETY: glibc's allocator works in a forked child, and the child uses no other lock.
            unsafe {
                match libc::fork() {
                    0 => in_child(round),
                    child => libc::waitpid(child, &raw mut status, 0),
                }
            };
            assert_eq!(status, 0);
        }
    });
}
