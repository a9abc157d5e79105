//! Times programs that cannot be told to take turns, by stopping all but one of them.

use crate::measure::Run;
use heapline_tests::process::Running;
use std::{
    os::unix::process::CommandExt,
    process::Command,
    time::{Duration, Instant},
};

/// Far shorter than the machine's moods.
const SLICE: Duration = Duration::from_millis(25);

/// Runs each command, with its helpers, from launch to exit. Slices are in proportion to the `expected` times, so that
/// all end together.
pub fn in_slices<const N: usize>(mut commands: [Command; N], expected: [f64; N]) -> [Run; N] {
    let mut programs: [Option<Running>; N] = [const { None }; N];
    let (mut runs, mut has_ended) = ([Run::default(); N], [false; N]);
    while has_ended.contains(&false) {
        for at in 0..N {
            if has_ended[at] {
                continue;
            }
            let began = Instant::now();
            let program =
                programs[at].get_or_insert_with(|| Running::spawn(commands[at].process_group(0)));
            program.signal_group(libc::SIGCONT);
            has_ended[at] = program.ends_within(SLICE.mul_f64(expected[at] / expected[0]));
            if !has_ended[at] {
                program.signal_group(libc::SIGSTOP);
            }
            runs[at].wall += began.elapsed().as_secs_f64();
        }
    }
    for (run, program) in runs.iter_mut().zip(programs.into_iter().flatten()) {
        let (status, usage) = program.finish();
        assert!(status.success(), "{status}");
        run.cpu = usage.cpu.as_secs_f64();
    }
    runs
}
