//! A launched program can overwrite anything in its ledger.

mod damage;

use damage::{EDIT_BYTES, FRAMES, Offer};
use rustix::process::{Signal, getpid, kill_process};
use std::{env, process::Command};

/// It records nothing but in the child below.
#[global_allocator]
static ALLOC: heapline::Allocator = heapline::Allocator::system();

#[test]
fn a_damaged_ledger_gives_a_clear_error_or_a_run() {
    const IS_PROGRAM: &str = "PLAY_AND_DIE";
    if env::var_os(IS_PROGRAM).is_some() {
        let _run = damage::play();
        kill_process(getpid(), Signal::KILL).unwrap();
    }
    let (offer, mut program) = (Offer::new(), Command::new(env::current_exe().unwrap()));
    program.args(["--exact", std::thread::current().name().unwrap()]);
    program
        .envs(offer.variables.clone())
        .env(IS_PROGRAM, "")
        .output()
        .unwrap();
    let valid = offer.take_ledger();
    assert_eq!(valid.read_with(&[]), Ok(FRAMES));

    let cases = env::var("DAMAGED_LEDGERS").map_or(300, |count| count.parse().unwrap());
    let is_refused = |&seed: &u64| {
        let mut dice = fastrand::Rng::with_seed(seed);
        let mut edits = vec![0; EDIT_BYTES << dice.usize(..7)];
        dice.fill(&mut edits);
        valid.read_with(&edits).is_err()
    };
    let refused = (0..cases).filter(is_refused).count() as u64;
    assert!((cases / 10..cases * 9 / 10).contains(&refused), "{refused}");
}
