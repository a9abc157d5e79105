//! Programs that start and stop the profiler in awkward ways.

use crate::{Scenario, argument, block, leak};
use std::{sync::mpsc::sync_channel, thread};

pub const SCENARIOS: &[Scenario] = &[
    ("before-main", || leak(1)),
    ("before-start", before_start),
    ("restarts", restarts),
    ("exit", exit),
    ("panic", panic),
    ("dumps", dumps),
    ("builder-url", || {
        drop(heapline::Profiler::builder().url(&argument()).start())
    }),
    ("guard-never-held", guard_never_held),
    ("guard-in-a-helper", guard_in_a_helper),
    ("guard-outlived", guard_outlived),
    ("late-start", late_start),
    ("ignored-bulk", ignored_bulk),
    ("address-limit", address_limit),
    ("early-fork-handler", early_fork_handler),
    ("unprofiled-libraries", crate::heap::libraries),
];

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = before_main;

extern "C" fn before_main() {
    heapline::zone!("before main");
    heapline::counter!("before main", 1);
    heapline::frame();
    block(10);
    if std::env::var_os("START_BEFORE_MAIN").is_some() {
        std::mem::forget(heapline::start());
        leak(4242);
    }
}

fn before_start() {
    let (early, mut resized) = (block(1000), block(50));
    let _profiler = heapline::start();
    drop(early);
    resized.reserve_exact(70);
    std::mem::forget(resized);
}

/// Three runs with one worker, which leaks 100, 200 and 300 bytes in them, and 1 byte after each.
fn restarts() {
    let ((jobs, inbox), (outbox, done)) = (sync_channel(1), sync_channel(1));
    thread::spawn(move || {
        heapline::tag!("worker");
        let mut held = Vec::new();
        for size in inbox {
            heapline::zone!("job");
            restart_job(size, &mut held);
            outbox.send(()).unwrap();
        }
    });
    let work = |size| {
        jobs.send(size).unwrap();
        done.recv().unwrap();
    };
    for run in 1..=3 {
        let profiler = heapline::Profiler::builder()
            .app(&format!("run {run}"))
            .start();
        if run == 2 {
            drop(heapline::start());
        }
        work(100 * run);
        heapline::frame();
        drop(profiler);
        work(1);
    }
}

#[inline(never)]
fn restart_job(size: usize, held: &mut Vec<u8>) {
    *held = block(size);
}

fn exit() {
    let _profiler = heapline::start();
    leak(123);
    std::process::exit(7);
}

fn panic() {
    let _profiler = heapline::start();
    leak(123);
    panic!("on purpose");
}

fn address_limit() {
    let _profiler = heapline::start();
    let limit = libc::rlimit {
        rlim_cur: 2 << 30,
        rlim_max: 2 << 30,
    };
    // SAFETY: the pointer is to a live value.
    let result = unsafe { libc::setrlimit(libc::RLIMIT_AS, &raw const limit) };
    assert_eq!(result, 0);
    leak(1 << 30);
}

/// The child's handler runs before the SDK's, and makes many events.
fn early_fork_handler() {
    extern "C" fn in_child() {
        (0..200_000).for_each(|_| leak(8));
    }
    let mut status = -1;
    // SAFETY: glibc's allocator works in a forked child, which does nothing else.
    unsafe {
        libc::pthread_atfork(None, None, Some(in_child));
        let _profiler = heapline::start();
        match libc::fork() {
            0 => libc::_exit(0),
            child => libc::waitpid(child, &raw mut status, 0),
        };
        leak(123);
    }
    assert_eq!(status, 0);
}

fn dumps() {
    let path = argument();
    assert!(heapline::dump(&path).is_err());
    let _profiler = heapline::start();
    for _ in 0..2000 {
        heapline::zone!("step");
        leak(10);
        heapline::frame();
    }
    heapline::dump(&path).unwrap();
    assert!(heapline::dump(format!("{path}/not a folder")).is_err());
    leak(5);
}

/// It runs until its input is closed.
fn guard_never_held() {
    let _ = heapline::start();
    leak(100);
    std::io::stdin().lines().for_each(drop);
}

fn guard_in_a_helper() {
    let set_up = || {
        let _profiler = heapline::start();
        leak(100);
    };
    set_up();
    leak(1 << 20);
}

/// The guard lasts to the end of the work, though a thread allocates on, and so does a destructor.
fn guard_outlived() {
    struct Farewell;
    impl Drop for Farewell {
        fn drop(&mut self) {
            leak(2000);
        }
    }
    let _farewell = Farewell;
    let _profiler = heapline::start();
    thread::spawn(|| {
        loop {
            block(100_000);
            thread::yield_now();
        }
    });
    leak(100);
}

fn late_start() {
    let _early = std::hint::black_box(vec![1u8; 64 << 20]);
    let _profiler = heapline::start();
    leak(100);
}

fn ignored_bulk() {
    let _profiler = heapline::start();
    let _ignore = heapline::ignore();
    std::mem::forget(std::hint::black_box(vec![1u8; 64 << 20]));
}
