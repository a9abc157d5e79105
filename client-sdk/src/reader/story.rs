//! What holds for the whole run, beside its snapshots: the tables, the status, the latest scan, the blind spots and the
//! warnings. The reader writes it, and each connection or file is told all of it from the start.

use super::catalog::{Catalog, Unsent};
use crate::guest::lock;
use heapline_proto::v1::{BlindSpot, BlindSpotKind, RunInfo, Scan, Status, command, record::Kind};
use std::sync::Mutex;

/// More would say nothing new.
const MAX_NOTICES: usize = 64;

#[derive(Default)]
pub(crate) struct Story {
    pub catalog: Mutex<Catalog>,
    rest: Mutex<Rest>,
}

#[derive(Default)]
struct Rest {
    run: Option<RunInfo>,
    status: Option<Status>,
    scan: Option<Scan>,
    blind_spots: Vec<BlindSpot>,
    warnings: Vec<String>,
    /// For the reader, from the server.
    commands: Vec<command::Kind>,
}

impl Story {
    /// The run as the program has described it.
    pub fn run(&self) -> Option<RunInfo> {
        lock(&self.rest).run.clone()
    }

    pub(super) fn set_run(&self, run: RunInfo) {
        lock(&self.rest).run.get_or_insert(run);
    }

    pub(super) fn set_status(&self, status: Status) {
        lock(&self.rest).status = Some(status);
    }

    #[cfg(traces)]
    pub(super) fn set_scan(&self, scan: Scan) {
        lock(&self.rest).scan = Some(scan);
    }

    /// Stores a reason why the heap is partial: what was missed and how to see it, in whole sentences.
    pub fn note(&self, kind: BlindSpotKind, reason: String) {
        let (spot, spots) = (
            BlindSpot {
                kind: kind.into(),
                reason,
            },
            &mut lock(&self.rest).blind_spots,
        );
        if spots.len() < MAX_NOTICES && !spots.contains(&spot) {
            spots.push(spot);
        }
    }

    pub fn has_any(&self, kinds: &[BlindSpotKind]) -> bool {
        lock(&self.rest)
            .blind_spots
            .iter()
            .any(|spot| kinds.contains(&spot.kind()))
    }

    pub(super) fn warn(&self, warning: String) {
        let warnings = &mut lock(&self.rest).warnings;
        if warnings.len() < MAX_NOTICES && !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    /// Leaves a command for the reader, which must then be woken.
    pub fn command(&self, command: command::Kind) {
        lock(&self.rest).commands.push(command);
    }

    pub(super) fn take_commands(&self) -> Vec<command::Kind> {
        std::mem::take(&mut lock(&self.rest).commands)
    }
}

/// How much of the story one listener has.
#[derive(Default)]
pub(crate) struct Told {
    tables: Unsent,
    status: Option<Status>,
    scans: u32,
    blind_spots: usize,
    warnings: usize,
}

impl Told {
    /// The status, blind spots and warnings that are new.
    pub fn notices(&mut self, story: &Story) -> Vec<Kind> {
        let rest = lock(&story.rest);
        let status = rest
            .status
            .iter()
            .filter(|&status| self.status.as_ref() != Some(status))
            .cloned()
            .map(Kind::Status);
        let spots = rest.blind_spots[self.blind_spots..]
            .iter()
            .cloned()
            .map(Kind::BlindSpot);
        let news = status
            .chain(spots)
            .chain(
                rest.warnings[self.warnings..]
                    .iter()
                    .cloned()
                    .map(Kind::Warning),
            )
            .collect();
        self.status.clone_from(&rest.status);
        (self.blind_spots, self.warnings) = (rest.blind_spots.len(), rest.warnings.len());
        news
    }

    /// The latest scan, if it is new. The tables have all that it needs.
    pub fn scan(&mut self, story: &Story) -> Option<Kind> {
        let rest = lock(&story.rest);
        let scan = rest.scan.as_ref().filter(|scan| scan.number > self.scans)?;
        self.scans = scan.number;
        Some(Kind::Scan(scan.clone()))
    }

    /// The rows of the tables that exist now and are new, which is all that the snapshots so far need.
    pub fn tables(&mut self, story: &Story) -> impl Iterator<Item = Kind> {
        self.tables.catch_up(&story.catalog)
    }
}
