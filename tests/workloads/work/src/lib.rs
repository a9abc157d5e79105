//! The work that the benchmarks time. The programs beside this package give it an allocator and a profiler.

mod libraries;
mod locks;
mod synthetic;
pub mod timing;
mod turns;

use std::{env, fs};

/// Runs the workload that the arguments name. `zones` times the caller's own kind of zone.
pub fn run_named(zones: impl FnOnce() -> f64) {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let argument = || arguments.get(1).expect("the workload needs an argument");
    let number = || argument().parse::<usize>().unwrap();
    match arguments.first().expect("which workload?").as_str() {
        "regex" => libraries::text::regex(),
        "toml" => libraries::formats::toml(),
        "syn" => libraries::text::syn(&fs::read_to_string(argument()).unwrap()),
        "json" => libraries::formats::json(),
        "btree" => libraries::maps::btree(),
        "hyper" => libraries::web::hyper(),
        "markdown" => libraries::text::markdown(),
        "minijinja" => libraries::web::minijinja(),
        "yaml" => libraries::formats::yaml(),
        "rationals" => libraries::numbers::rationals(),
        "stacks" => synthetic::churn_alone(number()),
        "threads" => synthetic::churn_on(number()),
        "handover" => synthetic::hand_over(number()),
        "pairs" => synthetic::pairs(number()),
        "grow" => drop(synthetic::grow(number())),
        "hold" => println!("{}", synthetic::peak_resident_bytes_holding(number())),
        "calls" => locks::run(argument(), arguments[2].parse().unwrap()),
        "zones" => println!("{}", zones()),
        "spin" => timing::spin(),
        "spin-empty-handler" => timing::spin_with_empty_handler(),
        name => panic!("no workload is called {name}"),
    }
}
