//! Turns a ledger into snapshots, without stopping a thread.
//!
//! The same code runs on a thread of the SDK and in the `heapline` command. So it uses nothing of the program but the
//! ledger, and trusts nothing there: whatever the words are, it neither panics nor hangs.

mod catalog;
mod cpu;
mod dictionary;
mod epochs;
mod heap;
mod logs;
mod notices;
mod resident;
mod scans;
mod snapshot;
mod story;
mod switch;
#[cfg(test)]
mod tests;
mod timebase;
mod timeline;
mod waits;
mod watch;
mod zones;

pub(crate) use heap::ShareCursor;
pub(crate) use story::{Story, Told};

use crate::{
    guest::lock,
    interpreter::PerfMap,
    ledger::{Cut, Damage, LONG_WAIT_NS, Ledger},
    monotonic,
    platform::Process,
    sampling::Target,
};
use dictionary::Dictionary;
use epochs::Epochs;
use heap::Heap;
use heapline_proto::v1::{Baseline, LiveBlocks, Snapshot, Status, command};
use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};
use timebase::Timebase;
use timeline::Timeline;

/// What a reader knows as of its last snapshot. Unlike a method, this leaves its other fields free.
macro_rules! books {
    ($reader:ident, $ledger:ident) => {
        resident::Books {
            heap: &$reader.heap,
            mappings_pool: $reader.dictionary.mappings_pool($ledger),
            periods: $reader.switch.periods(),
            facts: &$ledger.header.facts,
            story: &$reader.story,
            has_python: $reader.dictionary.runtimes.python.is_some(),
        }
    };
}

/// Where the reader runs.
#[derive(Clone, Copy)]
pub(crate) enum Home {
    /// On a thread of the program, where it may have to give baselines.
    Inside { may_signal: bool },
    /// In another process than this one.
    #[cfg_attr(not(all(tuned, feature = "__launcher")), allow(dead_code))]
    Outside(u32),
}

pub(crate) enum Progress {
    /// Call again after this long, or when the doorbell rings.
    Nap(Duration),
    /// The last snapshot has been made.
    Ended,
}

pub(crate) struct Reader {
    story: Arc<Story>,
    process: Process,
    epochs: Epochs,
    timebase: Timebase,
    dictionary: Dictionary,
    heap: Heap,
    logs: logs::Logs,
    timeline: Timeline,
    cpu: cpu::Cpu,
    waits: waits::Waits,
    switch: switch::Switch,
    watch: Option<watch::Watch>,
    surveyor: resident::Surveyor,
    scanner: scans::Scanner,
    position: Position,
    /// When the sizes were last measured, the resident set, and the ledger.
    measured: Option<(u64, u64, u64)>,
    /// The program's counts as they were last reported.
    waited_ns: u64,
    lost_events: (u64, u64),
    worked_ns: u64,
}

/// Where the next snapshot begins.
#[derive(Default)]
struct Position {
    number: u64,
    time_ns: u64,
    frame: u64,
    frame_start_ns: u64,
    /// The blocks and bytes that the heap had handed out when the frame began.
    allocated_before_frame: [u64; 2],
    /// The last value of each gauge, for baselines.
    gauges: BTreeMap<u32, f64>,
}

impl Reader {
    pub fn new(ledger: &Ledger, home: Home, story: Arc<Story>) -> Self {
        let (process, target) = match home {
            Home::Inside { may_signal } => (Process::This, Target::ThisProcess { may_signal }),
            Home::Outside(id) => (Process::Other(id), Target::Process(id)),
        };
        let (controls, facts) = (&ledger.header.controls, &ledger.header.facts);
        let (switch, sample_bytes) = (
            switch::Switch::new(controls),
            controls.sample_bytes.load(Relaxed),
        );
        lock(&story.catalog).scripts.perf_map = PerfMap::of(process);
        let [start, end] = facts.wait_hooks.each_ref().map(|at| at.load(Relaxed));
        lock(&story.catalog).unseen_code = start..end;
        Self {
            scanner: scans::Scanner::new(process, story.clone()),
            story,
            process,
            epochs: Epochs::default(),
            timebase: Timebase::new(facts),
            dictionary: Dictionary::default(),
            heap: Heap::new(sample_bytes, matches!(process, Process::This)),
            logs: logs::Logs::default(),
            timeline: Timeline::default(),
            cpu: cpu::Cpu::new(target, process, controls),
            waits: waits::Waits::new(process),
            watch: switch
                .first_sample_bytes()
                .map(|sample_bytes| watch::Watch::new(process, sample_bytes, facts)),
            switch,
            surveyor: resident::Surveyor::new(process, facts),
            position: Position::default(),
            measured: None,
            waited_ns: 0,
            lost_events: (0, 0),
            worked_ns: 0,
        }
    }

    /// Makes the snapshots that are due. Once the program `is_dead`, that is all of them.
    pub fn read(
        &mut self,
        ledger: &Ledger,
        is_dead: bool,
        emit: &mut dyn FnMut(Snapshot),
    ) -> Result<Progress, Damage> {
        let began_ns = monotonic::now_ns();
        self.timebase.update();
        self.obey(ledger);
        if !is_dead && !ledger.header.cuts.open_epoch().1 {
            let books = books!(self, ledger);
            let (was_busy, since_ns) = (self.scanner.is_busy(), self.timebase.now_ns());
            self.scanner.advance(ledger, &books, self.position.time_ns);
            let times = since_ns..self.timebase.present_ns().max(since_ns);
            if let Some(asked_ns) = ledger.header.scanning.exit_ns() {
                self.waits.note_exit(self.timebase.since_start(asked_ns));
            } else if was_busy && times.end - times.start >= LONG_WAIT_NS {
                self.waits.note_pause(times);
            }
        }
        let due = self.epochs.due(ledger, is_dead, &self.timebase)?;
        if due.is_last {
            self.timebase.update();
        }
        self.dictionary.read_journal(ledger, &self.story)?;
        self.cpu.harvest(
            ledger.header,
            &self.dictionary.runtimes,
            self.position.frame > 0 || self.epochs.has_frames(),
            due.is_last,
            &self.timebase,
            &self.story,
        );
        self.publish_status(ledger);
        if !due.epochs.is_empty() {
            self.waits.read_seats(ledger);
        }
        let (mut chunks, mut working_since_ns) = (&due.chunks[..], began_ns);
        for epoch in due.epochs.clone() {
            let own;
            (own, chunks) = chunks.split_at(chunks.partition_point(|chunk| chunk.epoch <= epoch));
            let is_last = due.is_last && epoch + 1 == due.epochs.end;
            let cut = if is_last {
                ledger.header.cuts.last()
            } else {
                ledger.header.cuts.note(epoch).unwrap_or_default()
            };
            let mut snapshot = self.snapshot(ledger, epoch, own, cut, is_last)?;
            self.epochs.finish(ledger, epoch, own);
            self.scanner
                .pass(ledger, &books!(self, ledger), epoch, snapshot.end_ns);
            // A program that is ending waits only while it hears from us, so what needs it alive comes first.
            if let Some(watch) = self.watch.take_if(|_| is_last) {
                let recorded = self.heap.recorded(self.dictionary.mappings_pool(ledger));
                watch.finish(recorded, &ledger.header.facts, &self.story);
                ledger.header.pace.beat();
            }
            if epoch + 1 == due.epochs.end && !is_dead {
                self.surveyor
                    .add_to(&mut snapshot, &books!(self, ledger), is_last);
                ledger.header.pace.beat();
            }
            self.worked_ns += monotonic::now_ns() - working_since_ns;
            emit(snapshot);
            if is_last && cut.merged_frames > 0 {
                emit(self.snapshot(ledger, epoch + 1, &[], Cut::default(), true)?);
            }
            working_since_ns = monotonic::now_ns();
        }
        self.report_losses(ledger, due.is_last);
        self.report_missing_names();
        if due.is_last {
            self.scanner.finish(ledger, self.position.time_ns);
            self.publish_status(ledger);
            return Ok(Progress::Ended);
        }
        if !due.epochs.is_empty() {
            self.examine(ledger, false);
        }
        let is_inside = matches!(self.process, Process::This);
        let nap = self.epochs.cut_if_due(ledger, &self.timebase, is_inside);
        self.worked_ns += monotonic::now_ns() - working_since_ns;
        Ok(Progress::Nap(
            nap.min(self.cpu.patience()).min(self.scanner.patience()),
        ))
    }

    /// Cuts at once, and returns the epoch that has all that has happened so far.
    pub fn cut_now(&mut self, ledger: &Ledger) -> u64 {
        self.epochs.cut(ledger, &self.timebase)
    }

    pub fn has_read(&self, epoch: u64) -> bool {
        self.epochs.read() >= epoch
    }

    /// Holds the heap against the kernel's account: without delay if it `is_urgent`, since the run is about to be saved.
    pub fn examine(&mut self, ledger: &Ledger, is_urgent: bool) {
        let recorded = self.heap.recorded(self.dictionary.mappings_pool(ledger));
        if let Some(watch) = &mut self.watch {
            watch.look(recorded, &ledger.header.facts, &self.story, is_urgent);
        }
    }

    /// The bytes that the heap has handed out so far.
    pub fn allocated_bytes(&self) -> u64 {
        self.heap.allocated()[1]
    }

    fn obey(&mut self, ledger: &Ledger) {
        let controls = &ledger.header.controls;
        for command in self.story.take_commands() {
            match command {
                command::Kind::SetZones(on) => controls.set_zones(on),
                command::Kind::Sampler(command) => cpu::obey(controls, command),
                command::Kind::Heap(command) => self.switch.ask(command),
                command::Kind::Scan(_) => self.scanner.ask(),
                command::Kind::NameLocations(_) => {}
            }
        }
        if self
            .switch
            .apply(controls, || self.epochs.cut(ledger, &self.timebase))
        {
            // What the heap has missed by design would look like an allocator that we do not see.
            self.watch = None;
        }
    }

    fn publish_status(&self, ledger: &Ledger) {
        self.story.set_status(Status {
            zones_on: ledger.header.controls.zones_are_on(),
            heap_periods: self.switch.periods().to_vec(),
            can_switch_heap: self.switch.is_possible(),
            can_scan: scans::Scanner::IS_POSSIBLE && self.switch.is_possible(),
            scanning: self.scanner.is_busy(),
            wait_note: waits::note(ledger.header.controls.waits(), self.cpu.has_switches()).into(),
            ..self.cpu.status()
        });
    }

    /// All figures as of the last snapshot, and the way to their blocks. `None` before the first, and outside.
    pub fn baseline(&self) -> Option<(Baseline, ShareCursor)> {
        let Position {
            number,
            time_ns,
            frame,
            ref gauges,
            ..
        } = self.position;
        let mut baseline = Baseline {
            snapshot: number.checked_sub(1)?,
            time_ns,
            frames: frame,
            gauges: gauges.clone(),
            resident: self.surveyor.latest.clone(),
            ..Baseline::default()
        };
        let shares = self.heap.fill_baseline(&mut baseline)?;
        Some((baseline, shares))
    }

    /// The next share of a baseline's blocks, as of the last snapshot.
    pub fn share(&self, cursor: &mut ShareCursor) -> LiveBlocks {
        self.heap
            .share(cursor, self.position.number.saturating_sub(1))
    }
}
