//! The leak detector against seeded histories, through the real model and query.

mod histories;

use super::Examination;
use crate::query::range::Range;
use crate::run::RunState;
use heapline_proto::FIRST_STACK;
use heapline_proto::columns::to_deltas;
use heapline_proto::v1::record::Kind;
use heapline_proto::v1::{
    Finding, FindingKind, Locations, PoolChange, PoolTotals, Scope, SiteChanges, Sites, Snapshot,
    Stacks, Tables,
};
use histories::{
    CUTS_PER_SECOND, DOUBTFUL_INNOCENTS, DOUBTFUL_LEAKS, History, INNOCENTS, LEAKS, Maker,
};

const HISTORIES: u64 = 100;

/// Runs with one site each, so that no limit on the list of findings can hide an accusation.
struct Trial {
    run: RunState,
    history: History,
    live_bytes: u64,
    load: Load,
    /// How far the history has got, in seconds at the full pace.
    progress: f64,
    /// All that the site has gained, whatever it lost between.
    gained: u64,
    /// The load has stopped, and the site stays as it is.
    is_idle: bool,
    /// The blocks that timers free at each cut meanwhile, and how many they have.
    chores: (u64, u64),
}

/// What else the program does.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Load {
    Nothing,
    /// It serves requests, and frees what each allocated. They and the history fall to this share of their pace,
    /// between 8 and 14 s after the history's onset.
    Requests(f64),
    /// Likewise for frames.
    Frames(f64),
    /// Likewise for work that leaves no trace, so that only the clock can judge.
    Unseen(f64),
    /// It frees blocks only in proportion to what the site gains.
    Loading {
        with_frames: bool,
    },
}

impl Trial {
    fn new(history: History, load: Load) -> Self {
        let tables = Tables {
            first_location: 1,
            locations: Some(Locations {
                module: vec![0],
                address: vec![0x1000],
            }),
            first_stack: FIRST_STACK,
            stacks: Some(Stacks {
                location: vec![1],
                parent_distance: vec![FIRST_STACK],
            }),
            first_site: 1,
            sites: Some(Sites {
                stack: vec![FIRST_STACK],
                ..Sites::default()
            }),
            ..Tables::default()
        };
        let mut run = RunState::default();
        run.model.accept(&mut Kind::Tables(tables).into()).unwrap();
        Self {
            run,
            history,
            live_bytes: 0,
            load,
            progress: 0.0,
            gained: 0,
            is_idle: false,
            chores: (0, 0),
        }
    }

    fn growth(&self) -> Vec<Finding> {
        let range = Range::new(&self.run, &Scope::default()).unwrap();
        let (mut examination, window) = Examination::begin(&self.run, &range).unwrap();
        examination.growth(&window).unwrap()
    }

    /// Plays a second, and says whether the site is then called a leak.
    fn play(&mut self) -> bool {
        self.advance();
        self.growth()
            .iter()
            .any(|finding| finding.kind() == FindingKind::Leak)
    }

    fn advance(&mut self) {
        for _ in 0..CUTS_PER_SECOND {
            let (number, start_ns) = (
                self.run.model.position.next_snapshot,
                self.run.model.position.time_ns,
            );
            let end_ns = start_ns + 1_000_000_000 / CUTS_PER_SECOND as u64;
            let seconds = end_ns as f64 / 1e9;
            self.progress = match self.load {
                _ if self.is_idle => self.progress,
                Load::Requests(share) | Load::Frames(share) | Load::Unseen(share) => {
                    let sag = ((seconds - self.history.onset - 8.0) / 6.0).clamp(0.0, 1.0);
                    self.progress + (1.0 - sag * (1.0 - share)) / CUTS_PER_SECOND as f64
                }
                Load::Nothing | Load::Loading { .. } => seconds,
            };
            let before = self.live_bytes;
            if !self.is_idle {
                self.live_bytes = self.history.live_bytes(self.progress);
            }
            self.gained += if number == 0 {
                0
            } else {
                self.live_bytes.saturating_sub(before)
            };
            let (frees, frame) = match self.load {
                Load::Nothing | Load::Unseen(_) => (0, 0),
                Load::Requests(_) => ((self.progress * 5000.0) as u64, 0),
                Load::Frames(_) => (0, (self.progress * 60.0) as u64),
                Load::Loading { with_frames } => {
                    (self.gained / 16, if with_frames { 6 * number } else { 0 })
                }
            };
            self.chores.1 += self.chores.0;
            let (frees, live_blocks) = (frees + self.chores.1, self.gained / 4096);
            let totals = Some(PoolTotals {
                allocations: live_blocks + frees,
                live_blocks,
                ..PoolTotals::default()
            });
            let pools = vec![PoolChange {
                totals,
                ..PoolChange::default()
            }];
            let live_bytes_change = vec![self.live_bytes as i64 - before as i64];
            let sites = Some(SiteChanges {
                site_delta: to_deltas([1]),
                live_bytes_change,
                ..SiteChanges::default()
            });
            let snapshot = Snapshot {
                number,
                start_ns,
                end_ns,
                frame,
                pools,
                sites,
                ..Snapshot::default()
            };
            self.run
                .model
                .accept(&mut Kind::Snapshot(snapshot).into())
                .unwrap();
        }
    }
}

fn trials((name, make): (&str, Maker), load: Load) -> impl Iterator<Item = Trial> {
    // Other seeds give a fresh trial: HEAPLINE_SEED=5 cargo test -p heapline-server --lib findings
    let round: u64 = std::env::var("HEAPLINE_SEED").map_or(0, |seed| seed.parse().unwrap());
    let first_seed = name.bytes().fold(round, |seed, byte| {
        seed.wrapping_mul(257).wrapping_add(byte.into())
    });
    (0..HISTORIES).map(move |seed| {
        Trial::new(
            History::new(make, first_seed.wrapping_add(seed << 40)),
            load,
        )
    })
}

/// How many of a kind's histories are ever called a leak within so many seconds of their onset, and how
/// many still are at the end.
fn accused(kind: (&str, Maker), seconds: f64) -> (usize, usize) {
    accused_under(Load::Nothing, kind, seconds)
}

fn accused_under(load: Load, kind @ (name, _): (&str, Maker), seconds: f64) -> (usize, usize) {
    let (mut ever, mut still) = (0, 0);
    for mut trial in trials(kind, load) {
        let verdicts: Vec<bool> = (0..(trial.history.onset + seconds) as usize)
            .map(|_| trial.play())
            .collect();
        ever += usize::from(verdicts.contains(&true));
        still += usize::from(verdicts.ends_with(&[true]));
    }
    println!("{ever:3} called a leak within {seconds} s, {still:3} at the end: {name}, {load:?}");
    (ever, still)
}

#[test]
fn finds_at_least_95_of_100_leaks_of_each_kind_within_30_seconds() {
    let found = LEAKS.map(|kind| (kind.0, accused(kind, 30.0).0));
    assert!(found.iter().all(|&(_, count)| count >= 95), "{found:#?}");
}

#[test]
fn accuses_at_most_2_of_100_innocents_of_each_kind_at_any_moment() {
    let wronged = INNOCENTS.map(|kind| (kind.0, accused(kind, 60.0).0));
    assert!(wronged.iter().all(|&(_, count)| count <= 2), "{wronged:#?}");
}

#[test]
fn a_leak_that_slows_down_with_the_program_is_still_a_leak() {
    for load in [Load::Requests(0.5), Load::Frames(0.5)] {
        let (ever, still) = accused_under(load, LEAKS[0], 30.0);
        assert!(ever >= 95 && still >= 95, "{load:?}");
    }
    assert!(accused_under(Load::Unseen(0.5), LEAKS[0], 30.0).1 <= 5);
}

#[test]
fn a_leak_stays_one_long_after_the_load_has_stopped() {
    // Under load, 500 blocks are freed at each cut.
    for (kind, chores) in [(LEAKS[0], 0), (LEAKS[0], 80), (LEAKS[1], 0), (LEAKS[6], 80)] {
        let stays = |mut trial: Trial| {
            (0..(trial.history.onset + 40.0) as usize).for_each(|_| _ = trial.play());
            (trial.is_idle, trial.chores.0) = (true, chores);
            (0..900).for_each(|_| trial.advance());
            trial.play()
        };
        let stayed = trials(kind, Load::Requests(1.0)).take(10).map(stays);
        assert!(stayed.filter(|&stayed| stayed).count() >= 9, "{}", kind.0);
    }
}

#[test]
fn measuring_against_work_accuses_no_more_innocents() {
    // Those that slow down by themselves. The others only do the same for longer.
    for kind in [INNOCENTS[2], INNOCENTS[4], INNOCENTS[5]] {
        let wronged = accused_under(Load::Requests(0.5), kind, 60.0).0;
        assert!(
            wronged <= 2 || wronged <= accused_under(Load::Unseen(0.5), kind, 60.0).0,
            "{}",
            kind.0
        );
    }
}

/// Such a cache gains the same for the same work, just as a leak does.
#[test]
fn filling_that_is_all_a_program_does_is_accused_only_if_it_is_uneven_and_has_no_frames() {
    assert_eq!(
        accused_under(Load::Loading { with_frames: false }, INNOCENTS[2], 45.0).0,
        0
    );
    assert_eq!(
        accused_under(Load::Loading { with_frames: true }, INNOCENTS[5], 45.0).0,
        0
    );
    assert!(accused_under(Load::Loading { with_frames: false }, INNOCENTS[5], 45.0).0 <= 50);
}

#[test]
fn what_cannot_be_told_apart_at_first_is_told_apart_later() {
    for kind in DOUBTFUL_LEAKS {
        accused(kind, 30.0);
        assert!(accused(kind, 90.0).1 >= 95, "{}", kind.0);
    }
    for kind in DOUBTFUL_INNOCENTS {
        assert!(accused(kind, 120.0).1 <= 5, "{}", kind.0);
    }
}

#[test]
fn a_doubtful_leak_is_often_listed_as_growth_before_it_can_be_proved() {
    for (kind, least) in DOUBTFUL_LEAKS.into_iter().zip([90, 30]) {
        let is_listed = |mut trial: Trial| {
            (0..(trial.history.onset + 30.0) as usize).any(|second| {
                trial.play();
                second as f64 > trial.history.onset + 20.0 && !trial.growth().is_empty()
            })
        };
        let listed = trials(kind, Load::Nothing)
            .map(is_listed)
            .filter(|&is_listed| is_listed)
            .count();
        println!("{listed:3} listed between 20 and 30 s: {}", kind.0);
        assert!(listed >= least, "{}: {listed}", kind.0);
    }
}

#[test]
fn a_slow_sawtooth_is_never_accused_after_its_first_fall() {
    for mut trial in trials(DOUBTFUL_INNOCENTS[1], Load::Nothing) {
        let (mut before, mut has_fallen) = (0, false);
        for second in 0..120 {
            let is_accused = trial.play();
            assert!(!(has_fallen && is_accused), "at {second} s");
            has_fallen |= trial.live_bytes < std::mem::replace(&mut before, trial.live_bytes);
        }
        assert!(has_fallen);
    }
}
