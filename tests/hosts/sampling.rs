//! Programs for the CPU sampler to disturb.

use crate::{Scenario, stacks::Library};
use std::{
    backtrace::Backtrace,
    hint::black_box,
    io::{Read, Write},
    os::fd::AsRawFd,
    sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    thread,
    time::Duration,
};

pub const SCENARIOS: &[Scenario] = &[
    ("three-to-one", three_to_one),
    ("sampler-controls", controls),
    ("sampled-chaos", chaos),
    ("sampled-calls", system_calls),
    ("sampler-toggles", toggles),
];
pub const UNSTARTED: &[Scenario] = &[
    ("own-handlers", own_handlers),
    ("perf-refused", perf_refused),
];

fn cpu_time() -> Duration {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `time` is a valid place for the answer.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &raw mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Uses this much of the thread's CPU time, however busy the machine is.
#[inline(always)]
fn burn(milliseconds: u64) {
    let until = cpu_time() + Duration::from_millis(milliseconds);
    while cpu_time() < until {
        for step in 0..50_000 {
            black_box(step);
        }
    }
}

#[inline(never)]
fn heavy_part() {
    burn(900);
}

#[inline(never)]
fn light_part() {
    burn(300);
}

/// The threads never call the SDK, so it has to find them.
fn three_to_one() {
    let work = || {
        thread::sleep(Duration::from_millis(300));
        heavy_part();
        light_part();
    };
    thread::scope(|scope| {
        scope.spawn(work);
        work();
    });
}

fn controls() {
    #[inline(never)]
    fn discarded() {
        burn(40);
    }
    #[inline(never)]
    fn while_stopped() {
        burn(41);
    }
    #[inline(never)]
    fn after_time_is_up() {
        burn(42);
    }
    heapline::sampler::resume();
    discarded();
    heapline::sampler::start_for(Duration::from_millis(10));
    thread::sleep(Duration::from_millis(500));
    after_time_is_up();
    heapline::sampler::resume();
    light_part();
    heapline::sampler::stop();
    while_stopped();
    heapline::sampler::resume();
    heavy_part();
}

fn chaos() {
    extern "C" fn in_plugin() {
        black_box(vec![0u8; 100]);
        (0..2000).for_each(|step| _ = black_box(step));
    }
    std::panic::set_hook(Box::new(|_| {}));
    heapline::sampler::resume();
    let repeat = |work: &dyn Fn()| {
        let until = cpu_time() + Duration::from_millis(250);
        while cpu_time() < until {
            work();
        }
    };
    thread::scope(|scope| {
        scope.spawn(|| {
            repeat(&|| assert!(std::panic::catch_unwind(|| panic!("on purpose")).is_err()))
        });
        scope.spawn(|| repeat(&|| drop(black_box(Backtrace::force_capture()))));
        scope.spawn(|| repeat(&|| _ = Library::load("first").call(c"run_plugin", in_plugin)));
        scope.spawn(|| repeat(&|| _ = Library::load("second").call(c"run_plugin", in_plugin)));
    });
}

fn system_calls() {
    const SENTINEL: i32 = 4242;
    heapline::sampler::resume();
    let (mut reader, mut writer) = std::io::pipe().unwrap();
    thread::spawn(move || {
        for round in 0..300u32 {
            thread::sleep(Duration::from_millis(1));
            writer.write_all(&[round as u8]).unwrap();
        }
    });
    for round in 0..300u32 {
        let mut wanted = libc::pollfd {
            fd: reader.as_raw_fd(),
            events: libc::POLLIN,
            revents: 0,
        };
        // SAFETY: `errno` is this thread's, and `wanted` is one valid entry.
        unsafe {
            libc::__errno_location().write_volatile(SENTINEL);
            burn(1);
            assert_eq!(libc::__errno_location().read_volatile(), SENTINEL);
            assert_eq!(
                libc::poll(&raw mut wanted, 1, -1),
                1,
                "poll was interrupted"
            );
        }
        let mut byte = [0];
        assert_eq!((reader.read(&mut byte).unwrap(), byte), (1, [round as u8]));
    }
}

fn toggles() {
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                black_box(vec![1u8; 64]);
            }
        });
        for _ in 0..1000 {
            heapline::sampler::resume();
            (0..20_000).for_each(|step| _ = black_box(step));
            heapline::sampler::stop();
        }
        is_done.store(true, Relaxed);
    });
}

/// Handles the signals that the argument lists, and checks that only its own raises reach them.
fn own_handlers() {
    static CALLS: AtomicU32 = AtomicU32::new(0);
    extern "C" fn handler(_: i32) {
        CALLS.fetch_add(1, Relaxed);
    }
    let signals: Vec<i32> = crate::argument()
        .split(',')
        .map(|signal| signal.parse().unwrap())
        .collect();
    for &signal in &signals {
        // SAFETY: the handler only counts.
        unsafe { libc::signal(signal, handler as *const () as usize) };
    }
    let _profiler = heapline::start();
    heapline::sampler::resume();
    light_part();
    for &signal in &signals {
        // SAFETY: as above.
        unsafe { libc::raise(signal) };
    }
    assert_eq!(CALLS.load(Relaxed) as usize, signals.len());
}

/// Denies itself perf events, as a container's seccomp profile does.
fn perf_refused() {
    let instruction = |code: u32, jf: u8, k: u32| libc::sock_filter {
        code: code as u16,
        jt: 0,
        jf,
        k,
    };
    let mut filter = [
        instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        instruction(
            libc::BPF_JMP | libc::BPF_JEQ,
            1,
            libc::SYS_perf_event_open as u32,
        ),
        instruction(
            libc::BPF_RET,
            0,
            libc::SECCOMP_RET_ERRNO | libc::EPERM as u32,
        ),
        instruction(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog {
        len: filter.len() as u16,
        filter: filter.as_mut_ptr(),
    };
    // SAFETY: the filter is valid, and only makes one call fail.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        assert_eq!(
            libc::prctl(
                libc::PR_SET_SECCOMP,
                libc::SECCOMP_MODE_FILTER,
                &raw const program
            ),
            0
        );
    }
    let _profiler = heapline::start();
    heapline::sampler::resume();
    heavy_part();
    light_part();
}
