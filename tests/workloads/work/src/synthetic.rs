//! Made-up loads, each of which varies one thing: threads, stacks or live blocks.

use crate::turns::repeat;
use fastrand::Rng;
use std::{fs, hint::black_box, mem::MaybeUninit, sync::mpsc, thread, time::Duration};

const FEW_STACKS: usize = 64;
/// Up to 64 threads share these evenly, in whole batches.
const PAIRS: usize = 4_096_000;
const BATCH: usize = 1000;
const TURNS: usize = 64;
const LIVE: usize = 10_000;
const PATH_DEPTH: usize = 17;

type Block = Box<[MaybeUninit<u8>]>;
type Step = fn(&[u8], usize) -> Block;

const STEPS: [Step; 16] = [
    step::<1>, step::<2>, step::<3>, step::<4>, step::<5>, step::<6>, step::<7>, step::<8>,
    step::<9>, step::<10>, step::<11>, step::<12>, step::<13>, step::<14>, step::<15>, step::<16>,
];

/// One function of a call path, with a frame of its own size.
#[inline(never)]
fn step<const WORDS: usize>(path: &[u8], size: usize) -> Block {
    let frame = MaybeUninit::<[u64; WORDS]>::uninit();
    let block = match path.split_first() {
        Some((&next, rest)) => STEPS[usize::from(next) % STEPS.len()](rest, size),
        None => Box::new_uninit_slice(size),
    };
    black_box(&frame);
    block
}

/// Random call paths, which all threads share.
struct Paths(Vec<[u8; PATH_DEPTH]>);

impl Paths {
    fn new(count: usize) -> Self {
        let mut dice = Rng::with_seed(0);
        let path = |_| std::array::from_fn(|_| dice.usize(..STEPS.len()) as u8);
        Self((0..count).map(path).collect())
    }

    fn allocate(&self, dice: &mut Rng) -> Block {
        step::<1>(&self.0[dice.usize(..self.0.len())], dice.usize(16..=512))
    }
}

/// Runs each job on a thread of its own. Even a single job gets one, since glibc locks only once there are two.
fn on_threads(jobs: impl Iterator<Item = impl FnOnce(Rng) + Send>) {
    thread::scope(|scope| {
        for (seed, job) in (1..).zip(jobs) {
            scope.spawn(move || job(Rng::with_seed(seed)));
        }
    });
}

/// Replaces random blocks of its own, as one of so many `threads`.
fn churn(paths: &Paths, threads: usize, mut dice: Rng) {
    let mut live: Vec<Block> = (0..LIVE / threads).map(|_| Block::default()).collect();
    repeat(TURNS, || {
        for _ in 0..PAIRS / TURNS / threads {
            let slot = dice.usize(..live.len());
            live[slot] = paths.allocate(&mut dice);
        }
    });
}

pub fn churn_alone(stacks: usize) {
    churn(&Paths::new(stacks), 1, Rng::with_seed(1));
}

pub fn churn_on(threads: usize) {
    let paths = &Paths::new(FEW_STACKS);
    on_threads((0..threads).map(|_| move |dice| churn(paths, threads, dice)));
}

/// The threads form a ring, in which each frees what the one before it allocated.
pub fn hand_over(threads: usize) {
    let paths = &Paths::new(FEW_STACKS);
    let (senders, mut receivers): (Vec<_>, Vec<_>) = (0..threads)
        .map(|_| mpsc::sync_channel::<Vec<Block>>(1))
        .unzip();
    receivers.rotate_right(1);
    on_threads(senders.into_iter().zip(receivers).map(|(next, previous)| {
        move |mut dice: Rng| {
            for _ in 0..PAIRS / BATCH / threads {
                let batch = (0..BATCH).map(|_| paths.allocate(&mut dice)).collect();
                next.send(batch).unwrap();
                drop(previous.recv().unwrap());
            }
        }
    }));
}

pub fn pairs(count: usize) {
    repeat(1, || {
        (0..count).for_each(|_| drop(black_box(Box::new(0u64))))
    });
}

pub fn grow(blocks: usize) -> impl Sized {
    black_box((0..blocks).map(Box::new).collect::<Vec<_>>())
}

/// The kernel's figure for this process alone, which includes the shared memory that it has touched.
pub fn peak_resident_bytes_holding(blocks: usize) -> u64 {
    let held = grow(blocks);
    // A profiler's own thread gets time to catch up with the blocks, and then with their frees.
    let pause = || thread::sleep(Duration::from_millis(200));
    pause();
    drop(held);
    pause();
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let kibibytes: u64 = peak.unwrap().trim_end_matches("kB").trim().parse().unwrap();
    kibibytes * 1024
}
