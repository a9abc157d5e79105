//! The leak detector against seeded histories, through the real model and query.

mod histories;

use super::growth;
use crate::run::RunState;
use heapline_proto::FIRST_STACK;
use heapline_proto::columns::to_deltas;
use heapline_proto::v1::record::Kind;
use heapline_proto::v1::{FindingKind, Locations, SiteChanges, Sites, Snapshot, Stacks, Tables};
use histories::{CUTS_PER_SECOND, DOUBTFUL_INNOCENTS, DOUBTFUL_LEAKS, History, INNOCENTS, LEAKS, Maker};

const HISTORIES: u64 = 100;

/// Runs with one site each, so that no limit on the list of findings can hide an accusation.
struct Trial {
    run: RunState,
    history: History,
    live_bytes: u64,
}

impl Trial {
    fn new(history: History) -> Self {
        let tables = Tables {
            first_location: 1,
            locations: Some(Locations { module: vec![0], address: vec![0x1000] }),
            first_stack: FIRST_STACK,
            stacks: Some(Stacks { location: vec![1], parent_distance: vec![FIRST_STACK] }),
            first_site: 1,
            sites: Some(Sites { stack: vec![FIRST_STACK], ..Sites::default() }),
            ..Tables::default()
        };
        let mut run = RunState::default();
        run.model.accept(&mut Kind::Tables(tables).into()).unwrap();
        Self { run, history, live_bytes: 0 }
    }

    /// Plays a second, and says whether the site is then called a leak.
    fn play(&mut self) -> bool {
        for _ in 0..CUTS_PER_SECOND {
            let (number, start_ns) = (self.run.model.position.next_snapshot, self.run.model.position.time_ns);
            let end_ns = start_ns + 1_000_000_000 / CUTS_PER_SECOND as u64;
            let before =
                std::mem::replace(&mut self.live_bytes, self.history.live_bytes(end_ns as f64 / 1e9));
            let live_bytes_change = vec![self.live_bytes as i64 - before as i64];
            let sites =
                Some(SiteChanges { site_delta: to_deltas([1]), live_bytes_change, ..SiteChanges::default() });
            let snapshot = Snapshot { number, start_ns, end_ns, sites, ..Snapshot::default() };
            self.run.model.accept(&mut Kind::Snapshot(snapshot).into()).unwrap();
        }
        growth::of_sites(&self.run).iter().any(|finding| finding.kind() == FindingKind::Leak)
    }
}

fn trials((name, make): (&str, Maker)) -> impl Iterator<Item = Trial> {
    // Other seeds give a fresh trial: HEAPLINE_SEED=5 cargo test -p heapline-server --lib findings
    let round: u64 = std::env::var("HEAPLINE_SEED").map_or(0, |seed| seed.parse().unwrap());
    let first_seed = name.bytes().fold(round, |seed, byte| seed.wrapping_mul(257).wrapping_add(byte.into()));
    (0..HISTORIES).map(move |seed| Trial::new(History::new(make, first_seed.wrapping_add(seed << 40))))
}

/// How many of a kind's histories are ever called a leak within so many seconds of their onset, and how
/// many still are at the end.
fn accused(kind @ (name, _): (&str, Maker), seconds: f64) -> (usize, usize) {
    let (mut ever, mut still) = (0, 0);
    for mut trial in trials(kind) {
        let verdicts: Vec<bool> =
            (0..(trial.history.onset + seconds) as usize).map(|_| trial.play()).collect();
        ever += usize::from(verdicts.contains(&true));
        still += usize::from(verdicts.ends_with(&[true]));
    }
    println!("{ever:3} called a leak within {seconds} s, {still:3} at the end: {name}");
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
                second as f64 > trial.history.onset + 20.0 && !growth::of_sites(&trial.run).is_empty()
            })
        };
        let listed = trials(kind).map(is_listed).filter(|&is_listed| is_listed).count();
        println!("{listed:3} listed between 20 and 30 s: {}", kind.0);
        assert!(listed >= least, "{}: {listed}", kind.0);
    }
}

#[test]
fn a_slow_sawtooth_is_never_accused_after_its_first_fall() {
    for mut trial in trials(DOUBTFUL_INNOCENTS[1]) {
        let (mut before, mut has_fallen) = (0, false);
        for second in 0..120 {
            let is_accused = trial.play();
            assert!(!(has_fallen && is_accused), "at {second} s");
            has_fallen |= trial.live_bytes < std::mem::replace(&mut before, trial.live_bytes);
        }
        assert!(has_fallen);
    }
}
