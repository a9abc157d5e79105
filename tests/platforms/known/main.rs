//! Does the same on every platform. `tests/e2e/platforms.rs` has the figures that it must give.
#![allow(unsafe_code)]

mod heap;
mod paths;

use std::{env, time::Instant};

#[global_allocator]
static ALLOC: heapline::Allocator = heapline::Allocator::system();

fn main() {
    let arguments = Vec::from_iter(env::args().skip(1));
    let number = |index: usize| arguments[index].parse().unwrap();
    match &*arguments[0] {
        "heap" => heap::run(),
        // How many, and perhaps the build of `plugin.c` to pass through.
        "stacks" => {
            let shapes = paths::Shapes::new(arguments.get(2));
            let _profiler = heapline::start();
            (0..number(1)).for_each(|seed| shapes.allocate(seed));
        }
        // Prints the nanoseconds that an allocation and its free take, given how many and at how many stacks.
        "time" => {
            let (shapes, count, stacks) = (paths::Shapes::new(None), number(1), number(2));
            let _profiler = arguments.get(3).is_none().then(heapline::start);
            (0..stacks).for_each(|seed| shapes.allocate(seed));
            let began = Instant::now();
            (0..count).for_each(|index| shapes.allocate(index % stacks));
            println!("{}", began.elapsed().as_nanos() / u128::from(count));
        }
        other => panic!("no scenario {other}"),
    }
}
