//! The allocation workloads. Each prints the seconds that it took, or that each of its turns did.

use crate::turns::repeat;
use fastrand::Rng;
use serde_json::{Value, json};
use std::{env, fs, hint::black_box, mem::MaybeUninit, thread, time::Instant};

const CHURN_BLOCKS: usize = 5_000_000;
const CHURN_TURNS: usize = 100;
const CHURN_LIVE: usize = 10_000;
const PATH_DEPTH: usize = 17;

/// Runs the workload that the arguments name. `other` takes those that print a figure of their own.
pub fn run_named(other: impl FnOnce(&str) -> f64) {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let number = || arguments[1].parse::<usize>().unwrap();
    let began = Instant::now();
    match arguments[0].as_str() {
        "churn" => churn_on(1, 64),
        "churn2" => churn_on(2, 64),
        "churn8" => churn_on(8, 64),
        "stacks" => churn_on(1, number()),
        "json" => parse_json(),
        "syn" => parse_rust(&fs::read_to_string(&arguments[1]).unwrap()),
        "pairs" => repeat(1, || {
            (0..1_000_000).for_each(|_| drop(black_box(Box::new(0u64))))
        }),
        "hold" => hold(number()),
        name => return println!("{}", other(name)),
    }
    println!("{}", began.elapsed().as_secs_f64());
}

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

fn churn_on(threads: usize, paths: usize) {
    let mut dice = Rng::with_seed(1);
    let paths: Vec<[u8; PATH_DEPTH]> = (0..paths)
        .map(|_| std::array::from_fn(|_| dice.usize(..STEPS.len()) as u8))
        .collect();
    let churn = |seed: usize| {
        let mut dice = Rng::with_seed(seed as u64);
        let mut live: Vec<Block> = (0..CHURN_LIVE / threads)
            .map(|_| Block::default())
            .collect();
        repeat(CHURN_TURNS, || {
            for _ in 0..CHURN_BLOCKS / CHURN_TURNS / threads {
                let slot = dice.usize(..live.len());
                live[slot] = step::<1>(&paths[dice.usize(..paths.len())], 16 + dice.usize(..497));
            }
        });
    };
    if threads == 1 {
        return churn(1);
    }
    // The threads share their stacks: with twice as many, heaptrack 1.4's helper runs out of memory.
    thread::scope(|scope| {
        for seed in 1..=threads {
            scope.spawn(move || churn(seed));
        }
    });
}

fn parse_json() {
    let mut dice = Rng::with_seed(2);
    let mut document = String::from("[");
    while document.len() < 2_000_000 {
        let id = dice.usize(..1_000_000);
        let scores: Vec<usize> = (0..dice.usize(..12)).map(|_| dice.usize(..1000)).collect();
        let tags: Vec<String> = (0..dice.usize(..6))
            .map(|_| format!("tag-{}", dice.usize(..100)))
            .collect();
        let address = json!({"street": format!("{id} Long Road"), "city": "Springfield", "position": [1.5, 2.5]});
        document += &json!({"id": id, "name": format!("user {id}"), "scores": scores, "tags": tags, "address": address}).to_string();
        document.push(',');
    }
    document += "null]";
    repeat(25, || {
        drop(black_box(serde_json::from_str::<Value>(&document).unwrap()))
    });
}

fn parse_rust(source: &str) {
    repeat(40, || drop(black_box(syn::parse_file(source).unwrap())));
}

fn hold(blocks: usize) {
    black_box((0..blocks).map(Box::new).collect::<Vec<_>>());
}
