//! What recording waits costs: each of its hooks, and real programs with it on beside the same with it off.

use crate::{
    measure::{Run, by_turns, median, recorded, with},
    programs::{PROGRAMS, arguments_of, profiled},
};
use std::process::Command;

/// Each with the calls that make a turn of about 10 ms.
const CALLS: [(&str, u32); 5] = [
    ("pthread_mutex", 1_000_000),
    ("pthread_rwlock", 500_000),
    ("std-mutex", 1_000_000),
    ("read", 50_000),
    ("round-trip", 1_000),
];

/// The seconds that a turn takes without waits, and what they add.
fn in_turns(rounds: usize, command: impl Fn() -> Command) -> [f64; 2] {
    by_turns(rounds, 20, || {
        ["off", "on"].map(|mode| with(command(), &[("HEAPLINE_WAITS", mode)]))
    })
}

pub fn run(rounds: usize) {
    println!(
        "\n| a lock and its unlock, or a call | ns with waits off | added ns |\n|---|--:|--:|"
    );
    for (kind, calls) in CALLS {
        let seconds = in_turns(rounds, || profiled(&["calls", kind, &calls.to_string()]));
        let [base, added] = seconds.map(|seconds| seconds * 1e9 / f64::from(calls));
        println!("| {kind} | {base:.1} | {added:.2} |");
    }
    println!("\n| waits add to | wall % | CPU % |\n|---|--:|--:|");
    for program in &PROGRAMS {
        if program.is_linked() {
            let [base, added] = in_turns(rounds, || profiled(&arguments_of(program.name)));
            println!(
                "| {}, in turns | {:.2} | |",
                program.name,
                100.0 * added / base
            );
            continue;
        }
        let run = |mode| {
            let mut job = program.profiled();
            job.command.env("HEAPLINE_WAITS", mode);
            recorded(job)
        };
        // Whichever goes second finds the caches warm.
        let pair = |round: usize| match round % 2 {
            0 => [run("off"), run("on")],
            _ => {
                let on = run("on");
                [run("off"), on]
            }
        };
        let pairs = Vec::from_iter((0..2 * rounds).map(pair));
        let share = |time: fn(&Run) -> f64| {
            100.0 * median(pairs.iter().map(|[off, on]| time(on) / time(off) - 1.0))
        };
        println!(
            "| {} | {:.2} | {:.2} |",
            program.name,
            share(|run| run.wall),
            share(|run| run.cpu)
        );
    }
}
