//! Plays a history through the real model, and asks for its findings.

use super::super::Examination;
use super::histories::{CUTS_PER_SECOND, History, Maker};
use crate::query::range::Range;
use crate::run::RunState;
use heapline_proto::FIRST_STACK;
use heapline_proto::columns::to_deltas;
use heapline_proto::v1::record::Kind;
use heapline_proto::v1::{
    FindingKind, Locations, PoolChange, PoolTotals, Scope, Severity, SiteChanges, Sites, Snapshot,
    Stacks, Tables,
};

/// From then on, five cuts make one snapshot, as they do in a busy program. It keeps long trials quick.
const FINE_SECONDS: f64 = 30.0;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Said {
    Nothing,
    Level,
    Growing,
    Steady,
    /// The only accusation.
    Leak,
}

/// Runs with one site each, so that no limit on the list of findings can hide an accusation.
pub struct Trial {
    run: RunState,
    pub history: History,
    cuts: u64,
    pub live_bytes: u64,
    sent_bytes: u64,
    load: Load,
    /// How far the history has got, in seconds at the full pace.
    progress: f64,
    /// All that the site has gained, whatever it lost between.
    gained: u64,
    /// The load has stopped, and the site stays as it is.
    pub is_idle: bool,
    /// The blocks that timers free at each cut meanwhile, and how many they have.
    pub chores: (u64, u64),
}

/// What else the program does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Load {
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
            cuts: 0,
            live_bytes: 0,
            sent_bytes: 0,
            load,
            progress: 0.0,
            gained: 0,
            is_idle: false,
            chores: (0, 0),
        }
    }

    pub fn ask(&self) -> Said {
        let range = Range::new(&self.run, &Scope::default()).unwrap();
        let (mut examination, window) = Examination::begin(&self.run, &range).unwrap();
        let findings = examination.growth(&window).unwrap();
        match findings.first().map(|it| (it.kind(), it.severity())) {
            None => Said::Nothing,
            Some((FindingKind::Level, Severity::Low)) => Said::Level,
            Some((FindingKind::Growth, Severity::Low)) => Said::Growing,
            Some((FindingKind::Growth, Severity::Medium)) => Said::Steady,
            Some(_) => Said::Leak,
        }
    }

    /// The seconds since the history's onset.
    pub fn age(&self) -> f64 {
        self.cuts as f64 / CUTS_PER_SECOND as f64 - self.history.onset
    }

    /// Plays whole seconds, up to this age at most.
    pub fn play_until(&mut self, age: f64) {
        while self.age() + 1.0 <= age {
            self.advance();
        }
    }

    /// Plays a second.
    pub fn advance(&mut self) {
        for _ in 0..CUTS_PER_SECOND {
            let (number, start_ns) = (
                self.run.model.position.next_snapshot,
                self.run.model.position.time_ns,
            );
            self.cuts += 1;
            let end_ns = self.cuts * 1_000_000_000 / CUTS_PER_SECOND as u64;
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
                Load::Loading { with_frames } => (
                    self.gained / 16,
                    if with_frames { 6 * self.cuts } else { 0 },
                ),
            };
            self.chores.1 += self.chores.0;
            if self.age() > FINE_SECONDS && !self.cuts.is_multiple_of(5) {
                continue;
            }
            let sent_bytes = std::mem::replace(&mut self.sent_bytes, self.live_bytes);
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
            let live_bytes_change = vec![self.live_bytes as i64 - sent_bytes as i64];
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

/// A seed asks for a whole trial, and another for a fresh one: HEAPLINE_SEED=0 cargo test -p heapline-server --lib findings
fn round() -> Option<u64> {
    Some(std::env::var("HEAPLINE_SEED").ok()?.parse().unwrap())
}

fn histories() -> usize {
    if round().is_some() { 100 } else { 20 }
}

/// The percentage of leaks that may be missed. Among twenty, chance alone can make it two.
pub fn most_missed() -> usize {
    if round().is_some() { 5 } else { 10 }
}

/// So many of a kind's histories, in percent.
pub fn percent(count: usize) -> usize {
    100 * count / histories()
}

pub fn trials((name, make): (&str, Maker), load: Load) -> impl Iterator<Item = Trial> {
    let round = round().unwrap_or(0);
    let first_seed = name.bytes().fold(round, |seed, byte| {
        seed.wrapping_mul(257).wrapping_add(byte.into())
    });
    (0..histories() as u64).map(move |seed| {
        Trial::new(
            History::new(make, first_seed.wrapping_add(seed << 40)),
            load,
        )
    })
}
