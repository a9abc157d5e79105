//! A heap with nothing in it that the platform's runtime has allocated: the threads outlast the run.

use std::{
    alloc::{self, Layout},
    hint::black_box,
    sync::{
        Barrier,
        atomic::{AtomicPtr, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

const WORKERS: usize = 3;
const JOBS: usize = 2000;
const JOB_BYTES: usize = 256;

static RESULTS: [[AtomicPtr<u8>; JOBS]; WORKERS] =
    [const { [const { AtomicPtr::new(std::ptr::null_mut()) }; _] }; _];

fn layout(size: usize) -> Layout {
    Layout::from_size_align(size, 8).unwrap()
}

#[inline(never)]
fn obtain(size: usize) -> *mut u8 {
    // SAFETY: no size here is 0.
    black_box(unsafe { alloc::alloc(layout(size)) })
}

fn release(block: *mut u8, size: usize) {
    // SAFETY: each block is released once, with its size.
    unsafe { alloc::dealloc(block, layout(size)) };
}

#[inline(never)]
fn load_level() {
    (0..100).for_each(|_| _ = obtain(1000));
    black_box(());
}

#[inline(never)]
fn churn() {
    (0..500).for_each(|_| release(obtain(48), 48));
    black_box(());
}

#[inline(never)]
fn grow() {
    let double = |block, power: u32| {
        // SAFETY: the block has the size that the round before gave it.
        black_box(unsafe { alloc::realloc(block, layout(1 << power), 2 << power) })
    };
    release((4..16).fold(obtain(16), double), 1 << 16);
}

#[inline(never)]
fn burst() {
    release(obtain(4 << 20), 4 << 20);
}

#[inline(never)]
fn work(results: &[AtomicPtr<u8>]) {
    for result in results {
        result.store(obtain(JOB_BYTES), Relaxed);
    }
}

#[inline(never)]
fn play() {
    load_level();
    for _ in 0..10 {
        {
            heapline::zone!("update");
            churn();
            thread::sleep(Duration::from_millis(2));
        }
        heapline::frame();
    }
    grow();
    black_box(());
}

pub fn run() {
    let step = Barrier::new(WORKERS + 1);
    let pass = |times| (0..times).for_each(|_| _ = step.wait());
    thread::scope(|scope| {
        for results in &RESULTS {
            scope.spawn(|| {
                pass(2);
                work(results);
                pass(2);
            });
        }
        pass(1);
        let profiler = heapline::start();
        pass(1);
        play();
        pass(1);
        burst();
        for result in RESULTS[1..].as_flattened() {
            release(result.load(Relaxed), JOB_BYTES);
        }
        drop(profiler);
        pass(1);
    });
}
