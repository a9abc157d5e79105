//! `heapline::measure` as its users have it: in parallel tests, with Heapline's as the global allocator.

mod oracle;

use heapline::{HeapMode, Measurement, Profiler, carry, carry_async, carry_each, measure};
use std::{
    hint::black_box,
    panic::{AssertUnwindSafe, catch_unwind},
    pin::{Pin, pin},
    sync::{Barrier, Mutex},
    task::{Context, Poll, Waker},
    thread,
};

#[global_allocator]
static ALLOC: heapline::Allocator<oracle::Counting> = heapline::Allocator::new(oracle::Counting);

fn figures<T>(measured: &Measurement<T>) -> [u64; 5] {
    [
        measured.allocations,
        measured.allocated_bytes,
        measured.peak_bytes,
        measured.kept_bytes,
        measured.kept_blocks,
    ]
}

#[inline(never)]
fn block(size: usize) -> Vec<u8> {
    black_box(Vec::with_capacity(size))
}

/// Allocates, grows, shrinks, fails and frees at random.
fn churn(seed: u64) -> Vec<Vec<u8>> {
    let (mut random, mut held) = (fastrand::Rng::with_seed(seed), Vec::<Vec<u8>>::new());
    for _ in 0..random.usize(..400) {
        let (size, at) = (random.usize(1..5000), random.usize(..held.len().max(1)));
        match (random.u8(..7), held.get_mut(at)) {
            (0, Some(old)) => old.reserve_exact(size),
            (1, Some(old)) => old.shrink_to(size),
            (2, Some(old)) => assert!(old.try_reserve(2 * oracle::LARGEST).is_err()),
            (3 | 4, Some(_)) => drop(held.swap_remove(at)),
            (5, _) => held.push(vec![0; size]),
            _ => held.push(block(size)),
        }
    }
    held
}

#[track_caller]
fn agrees_with_the_oracle<T>(work: impl FnOnce() -> T) {
    let measured = measure(|| oracle::counted(work));
    assert_eq!(figures(&measured), measured.value.1);
}

fn many_threads_agree_with_the_oracle() {
    thread::scope(|scope| {
        for first in [0, 100, 200, 300] {
            scope.spawn(move || {
                (first..first + 10).for_each(|seed| agrees_with_the_oracle(|| churn(seed)));
                let json = r#"{"name": "Ada", "tags": ["a", "b", {"deep": [1, 2.5, null]}]}"#;
                agrees_with_the_oracle(|| serde_json::from_str::<serde_json::Value>(json).unwrap());
            });
        }
        scope.spawn(|| (0..50).for_each(|seed| drop(churn(seed))));
    });
}

#[test]
fn figures_are_exact_while_other_threads_allocate_and_measure() {
    many_threads_agree_with_the_oracle();
    agrees_with_the_oracle(|| syn::parse_file(include_str!("oracle.rs")).unwrap());
}

#[test]
fn figures_are_exact_while_the_profiler_runs() {
    let folder = tempfile::tempdir().unwrap();
    for mode in [HeapMode::Exact, HeapMode::SampledEvery(4096), HeapMode::Off] {
        let builder = Profiler::builder().file(folder.path().join("run"));
        let _profiler = builder.heap(mode).start();
        many_threads_agree_with_the_oracle();
        let labelled = measure(|| {
            heapline::zone!("measured");
            heapline::tag!("measured");
            heapline::frame();
            block(10)
        });
        assert_eq!(figures(&labelled), [1, 10, 10, 10, 1]);
    }
}

#[test]
fn a_nested_measurement_counts_in_both_and_older_blocks_in_neither() {
    let older = block(9000);
    let outer = measure(|| {
        let first = block(100);
        let inner = measure(|| {
            drop((older, first, block(30)));
            block(7)
        });
        assert_eq!(figures(&inner), [2, 37, 30, 7, 1]);
    });
    assert_eq!(figures(&outer), [3, 137, 130, 0, 0]);
}

/// Runs `work` on a thread that was there before it, and so allocates nothing itself.
fn with_helper<T>(work: impl FnOnce(&dyn Fn(Job)) -> T) -> T {
    let (job, turn) = (Mutex::new(None::<Job>), Barrier::new(2));
    thread::scope(|scope| {
        scope.spawn(|| {
            while let (_, Some(job)) = (turn.wait(), job.lock().unwrap().take()) {
                job();
                turn.wait();
            }
        });
        let result = work(&|next| {
            *job.lock().unwrap() = Some(next);
            turn.wait();
            turn.wait();
        });
        turn.wait();
        result
    })
}

type Job = Box<dyn FnOnce() + Send>;

fn job(work: impl FnOnce() + Send + 'static) -> Job {
    let _ignore = heapline::ignore();
    Box::new(work)
}

#[test]
fn another_threads_allocations_count_if_carried_and_its_frees_always() {
    let (measured, late) = with_helper(|run| {
        let measured = measure(|| {
            let sent = block(1000);
            run(job(|| drop((sent, block(50_000)))));
            run(job(carry(|| block(20).leak().fill(0))));
            let each = carry_each(|size| drop(block(size)));
            each(300);
            run(job(move || each(4)));
            // The inner measurement is over before this runs.
            run(measure(|| job(carry(|| drop(block(5))))).value);
            job(carry(|| drop(block(6))))
        });
        (figures(&measured), measure(|| run(measured.value)))
    });
    assert_eq!(measured, [5, 1329, 1000, 20, 1]);
    assert_eq!(figures(&late), [0; 5]);
}

#[test]
fn work_from_elsewhere_counts_on_the_measured_thread() {
    let from_outside = carry(|| block(11));
    let outer = measure(|| {
        let from_outer = carry(|| block(200));
        figures(&measure(|| (from_outside(), from_outer())))
    });
    assert_eq!([outer.value, figures(&outer)].map(|it| it[1]), [211, 211]);
}

#[test]
fn a_future_counts_in_each_poll_on_any_thread_and_not_between() {
    fn poll<F: Future>(future: Pin<&mut F>) -> Poll<F::Output> {
        future.poll(&mut Context::from_waker(Waker::noop()))
    }
    let mut future = pin!(heapline::measure_async(async {
        let (_first, mut has_waited) = (block(100), false);
        std::future::poll_fn(|_| match std::mem::replace(&mut has_waited, true) {
            true => Poll::Ready(()),
            false => Poll::Pending,
        })
        .await;
        carry_async(async { block(20) }).await
    }));
    assert!(poll(future.as_mut()).is_pending());
    let _between = block(7000);
    let polled = thread::scope(|scope| scope.spawn(|| poll(future)).join().unwrap());
    let polled = polled.map(|measured| figures(&measured));
    assert_eq!(polled, Poll::Ready([2, 120, 120, 20, 1]));
}

#[test]
fn only_an_ignore_inside_leaves_allocations_out() {
    let _outside = heapline::ignore();
    let measured = measure(|| (block(1), (heapline::ignore(), block(20)).1));
    assert_eq!(measured.allocated_bytes, 1);
}

fn failure(assertion: impl FnOnce()) -> String {
    let panic = catch_unwind(AssertUnwindSafe(assertion)).unwrap_err();
    *panic.downcast().unwrap()
}

#[test]
fn a_panic_ends_the_measurement() {
    let outer = measure(|| {
        let panics = || measure(|| std::panic::resume_unwind(Box::new(())));
        assert!(catch_unwind(panics).is_err());
        block(123_456)
    });
    assert_eq!(outer.kept_bytes, 123_456);
}

const FIRST_LINE: u32 = line!();
fn many_small() {
    (0..1000).for_each(|_| drop(black_box(Box::new(0u64))));
}
fn one_large() {
    drop(black_box(vec![0u8; 5000]));
}
fn one_kept() -> String {
    serde_json::from_str(r#""kept""#).unwrap()
}

#[test]
fn a_failure_begins_with_the_guiltiest_line_of_the_users_code() {
    let measured = measure(|| (many_small(), one_large(), one_kept()));
    measured
        .assert_max_allocations(1002)
        .assert_max_allocated_bytes(13_004)
        .assert_max_peak_bytes(5000)
        .assert_max_kept_bytes(4);
    let check = |text: String, first: &str, heading: &str, (function, line): (&str, u32)| {
        let lines = Vec::from_iter(text.lines());
        let place = format!("measured/main.rs:{}", FIRST_LINE + line);
        assert!(
            lines[0].ends_with(first)
                && lines[2].starts_with(heading)
                && lines[3].starts_with(&format!("    measured::{function}"))
                && lines[3].ends_with(&place),
            "{text}"
        );
        let mut frames = lines.iter().filter(|line| line.starts_with(' '));
        assert!(frames.all(|it| it.contains("measured/main.rs:")), "{text}");
        text
    };
    check(
        failure(|| _ = measured.assert_max_allocations(1001)),
        "made 1,002 allocations, and the limit is 1,001",
        "1,000 allocations of 8,000 bytes in all",
        ("many_small", 2),
    );
    check(
        failure(|| _ = measured.assert_max_allocated_bytes(13_003)),
        "allocated 13,004 bytes, and the limit is 13,003",
        "8,000 bytes in 1,000 blocks",
        ("many_small", 2),
    );
    let peak = check(
        failure(|| _ = measured.assert_max_peak_bytes(4999)),
        "held 5,000 bytes at its peak, and the limit is 4,999",
        "5,000 bytes in 1 block, through alloc::vec::from_elem",
        ("one_large", 5),
    );
    assert!(!peak.contains("many_small") && !peak.contains("one_kept"));
    check(
        failure(|| _ = measured.assert_max_kept_bytes(3)),
        "kept 4 bytes, and the limit is 3",
        "4 bytes in 1 block, through serde_json::de::from_str",
        ("one_kept", 8),
    );
    check(
        measured.to_string(),
        "13,004 bytes in all, 5,000 at the peak, 4 kept",
        "1,000 allocations",
        ("many_small", 2),
    );
}
