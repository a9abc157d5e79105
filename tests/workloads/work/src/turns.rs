//! Lets the driver time programs in short turns, so that all of them meet the machine in the same mood.

use std::{env, hint::black_box, io, time::Instant};

/// Does `work` so many times, or as many as `TIMES` says. With `TURNS` set, it does so once for each line of input,
/// and prints the seconds.
pub fn repeat<T>(times: usize, mut work: impl FnMut() -> T) {
    let mut work = || drop(black_box(work()));
    if env::var_os("TURNS").is_none() {
        let times = env::var("TIMES").map_or(times, |times| times.parse().unwrap());
        // Unrolled, the loop would give each round stacks of its own.
        return (0..black_box(times)).for_each(|_| work());
    }
    for _ in io::stdin().lines() {
        let began = Instant::now();
        work();
        println!("{}", began.elapsed().as_secs_f64());
    }
}
