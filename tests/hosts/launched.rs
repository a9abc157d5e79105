//! A game that runs for as long as its standard input says, whatever becomes of the command that started it.

use crate::{Scenario, block};
use std::io::stdin;

pub const SCENARIOS: &[Scenario] = &[("tidy", tidy), ("ticking", ticking)];

/// Each line is a number of frames to run, and is answered with the process's id. A frame has ten zones, counts 3
/// ticks, and replaces one of a hundred blocks of 64 bytes.
fn ticking() {
    let mut ignoring = Some(heapline::ignore());
    let (mut slots, mut frame) = (vec![Vec::new(); 100], 0);
    for line in stdin().lines() {
        let frames: usize = line.unwrap().parse().unwrap();
        ignoring.take();
        for _ in 0..frames {
            for _ in 0..10 {
                heapline::zone!("step");
            }
            heapline::counter!("ticks", 3);
            slots[frame % 100] = block(64);
            frame += 1;
            heapline::frame();
        }
        ignoring = Some(heapline::ignore());
        println!("{}", std::process::id());
    }
    std::mem::forget(slots);
}

/// Leaks 77 bytes, and leaves the standard library with all that it keeps.
fn tidy() {
    println!("{}", std::io::stdin().lines().count());
    let (sender, receiver) = std::sync::mpsc::channel::<()>();
    let _ = receiver.recv_timeout(std::time::Duration::from_millis(1));
    std::thread::scope(|scope| drop(scope.spawn(move || drop(sender)).join()));
    crate::leak(77);
}
