//! Makes a valid stream out of what an importer finds.

mod heap;
mod nesting;
mod tables;
mod timeline;

pub(super) use heap::{Heap, ImportedFigures};
pub(super) use tables::{ImportedSite, WHOLE_STACK};
pub(super) use timeline::{ImportedLane, Timeline, ValueKind};

use super::input::{Result, Stop};
use heapline_proto::v1::{
    BlindSpot, BlindSpotKind, End, Figure, Record, RunInfo, Snapshot, Status, record::Kind,
};
use std::collections::BTreeMap;
use tables::Tables;

pub(super) type Sink<'a> = &'a mut dyn FnMut(Record) -> anyhow::Result<()>;

pub(super) struct Builder<'a> {
    sink: Sink<'a>,
    /// Sent before the first snapshot, and open to change until then.
    pub run: RunInfo,
    pub tables: Tables,
    started: bool,
    /// The next snapshot's number, start, frame and frame start.
    next: Snapshot,
    notes: BTreeMap<&'static str, u64>,
    warnings: Vec<String>,
    early_blind_spots: Vec<BlindSpot>,
}

impl<'a> Builder<'a> {
    pub fn new(app: &str, sink: Sink<'a>) -> Self {
        let id = crate::model::program::new_run_id();
        Self {
            sink,
            run: RunInfo {
                id,
                app: app.into(),
                ..RunInfo::default()
            },
            tables: Tables::default(),
            started: false,
            next: Snapshot::default(),
            notes: BTreeMap::new(),
            warnings: Vec::new(),
            early_blind_spots: Vec::new(),
        }
    }

    pub fn lacks(&mut self, figures: &[Figure]) {
        self.run
            .missing
            .extend(figures.iter().map(|&figure| figure as i32));
    }

    /// For formats that hold each stack's totals, and nothing of single blocks.
    pub fn has_only_totals(&mut self) {
        use Figure::{Blocks, Lifetimes, Reallocs, Sizes, Temporaries, ZoneAllocations};
        self.lacks(&[
            Blocks,
            Temporaries,
            Reallocs,
            Sizes,
            Lifetimes,
            ZoneAllocations,
        ]);
    }

    /// Names the run after a command line whose quoting is lost.
    pub fn ran(&mut self, command: &str) {
        self.run.command = command.split_whitespace().map(String::from).collect();
        if let Some(program) = self.run.command.first() {
            self.run.app = crate::model::program::file_name(program).into();
        }
    }

    /// Takes back `lacks`, even after the first snapshot.
    pub fn supplies(&mut self, figure: Figure) -> Result<()> {
        let lacked = self.run.missing.len();
        self.run.missing.retain(|&missing| missing != figure as i32);
        if self.started && self.run.missing.len() < lacked {
            self.send(Kind::Run(self.run.clone()))
        } else {
            Ok(())
        }
    }

    /// Counts one more of `what`, such as "Flow events skipped", for a warning at the end.
    pub fn note(&mut self, what: &'static str) {
        self.note_many(what, 1);
    }

    pub fn note_many(&mut self, what: &'static str, count: u64) {
        if count > 0 {
            *self.notes.entry(what).or_default() += count;
        }
    }

    /// Gives a reason why the heap is partial, in whole sentences. Repeats do no harm.
    pub fn misses(&mut self, kind: BlindSpotKind, reason: impl Into<String>) -> Result<()> {
        let spot = BlindSpot {
            kind: kind.into(),
            reason: reason.into(),
        };
        match self.started {
            true => self.send(Kind::BlindSpot(spot))?,
            // The run's description may not be final yet.
            false if !self.early_blind_spots.contains(&spot) => self.early_blind_spots.push(spot),
            false => {}
        }
        Ok(())
    }

    pub fn warn(&mut self, warning: String) {
        self.warnings.push(warning);
    }

    /// The time of the last cut.
    pub fn now_ns(&self) -> u64 {
        self.next.start_ns
    }

    pub fn sampled_at(&mut self, sampler_hz: u32) -> Result<()> {
        self.send(Kind::Status(Status {
            sampler_hz,
            ..Status::default()
        }))
    }

    /// Sends `snapshot` as the next one. Its `end_ns` and `ends_frame` say where it is cut.
    pub fn snapshot(&mut self, snapshot: Snapshot) -> Result<()> {
        let Snapshot {
            number,
            start_ns,
            frame,
            frame_start_ns,
            ..
        } = self.next;
        let end_ns = snapshot.end_ns.max(start_ns);
        (self.next.number, self.next.start_ns) = (number + 1, end_ns);
        if snapshot.ends_frame {
            (self.next.frame, self.next.frame_start_ns) = (frame + 1, end_ns);
        }
        self.send(Kind::Snapshot(Snapshot {
            number,
            start_ns,
            end_ns,
            frame,
            frame_start_ns,
            ..snapshot
        }))
    }

    /// Says where a cut file stops, ahead of the other warnings.
    pub fn stops_at(&mut self, place: &str) {
        let warning =
            format!("The data stops unfinished at {place}. Everything whole before that is shown.");
        self.warnings.insert(0, warning);
    }

    /// Sends the warnings and, for a whole file, the end.
    pub fn finish(mut self, whole: bool) -> Result<()> {
        self.note_many(
            "Names that are not UTF-8, shown with \u{fffd}",
            self.tables.garbled_names(),
        );
        let notes = std::mem::take(&mut self.notes)
            .into_iter()
            .map(|(what, count)| format!("{what}: {count}."));
        for warning in std::mem::take(&mut self.warnings).into_iter().chain(notes) {
            self.send(Kind::Warning(warning))?;
        }
        if whole {
            self.send(Kind::End(End {}))
        } else {
            Ok(())
        }
    }

    fn send(&mut self, kind: Kind) -> Result<()> {
        let run =
            (!std::mem::replace(&mut self.started, true)).then(|| Kind::Run(self.run.clone()));
        let spots = std::mem::take(&mut self.early_blind_spots)
            .into_iter()
            .map(Kind::BlindSpot);
        let mut kinds = run
            .into_iter()
            .chain(spots)
            .chain(self.tables.take_new())
            .chain([kind]);
        kinds
            .try_for_each(|kind| (self.sink)(kind.into()))
            .map_err(Stop::Refused)
    }
}
