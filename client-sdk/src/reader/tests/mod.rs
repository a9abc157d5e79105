//! Seeded histories go through real desks, the reader and the stash, and what a listener makes of the stream is held
//! against a naive model.

mod addresses;
mod history;
mod listener;
mod model;
mod reallocs;
mod rebirths;
mod rig;
mod threads;

use history::History;

#[test]
fn played_one_step_at_a_time_every_figure_is_exact() {
    let count = std::env::var("HISTORIES").map_or(100, |count| count.parse().unwrap());
    for seed in 0..count {
        let mut history = History::new(seed);
        (0..700).for_each(|_| history.step());
        history.check();
    }
}

#[test]
fn a_reader_that_stands_still_for_more_frames_than_can_wait_loses_nothing_of_the_heap() {
    let mut history = History::new(1);
    for _ in 0..700 {
        history.program_step();
        history.end_frame(0);
    }
    (0..200).for_each(|_| history.step());
    history.check();
}
