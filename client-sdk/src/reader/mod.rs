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
mod resident;
mod scans;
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
    ledger::{Cut, Damage, Kind, LONG_WAIT_NS, Ledger, Listed},
    monotonic,
    platform::{Process, resident::resident_and_shared_bytes},
    sampling::Target,
};
use dictionary::Dictionary;
use epochs::Epochs;
use heap::Heap;
use heapline_proto::v1::{
    Baseline, BlindSpotKind, LiveBlocks, Overhead, Snapshot, Status, command,
};
use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};
use timebase::Timebase;
use timeline::Timeline;

/// The resident set and our own memory are measured at most this often, however many frames a second a program has.
const MEASURE_NS: u64 = 40_000_000;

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
            &ledger.header.controls,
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

    fn snapshot(
        &mut self,
        ledger: &Ledger,
        epoch: u64,
        chunks: &[Listed],
        cut: Cut,
        is_last: bool,
    ) -> Result<Snapshot, Damage> {
        let Position {
            number,
            time_ns: start_ns,
            frame,
            frame_start_ns,
            allocated_before_frame,
            ..
        } = self.position;
        let cut_ns = if cut.stamp == 0 {
            self.timebase.now_ns()
        } else {
            self.timebase.time_ns(cut.stamp)
        };
        let earlier =
            |at: usize| self.heap.allocated()[at].wrapping_sub(allocated_before_frame[at]);
        let mut snapshot = Snapshot {
            number,
            start_ns,
            end_ns: cut_ns.max(start_ns + 1),
            frame,
            frame_start_ns,
            ends_frame: cut.ends_frame && cut.merged_frames == 0,
            frame_thread: match cut.ends_frame {
                true => ledger.header.facts.frame_thread.load(Relaxed),
                false => 0,
            },
            earlier_frame_allocations: earlier(0),
            earlier_frame_allocated_bytes: earlier(1),
            ..Snapshot::default()
        };
        let of_kind = |kind: Kind| chunks.iter().filter(move |chunk| chunk.kind == kind);
        let mut catalog = lock(&self.story.catalog);
        let calls = self.logs.read(
            of_kind(Kind::Log),
            &snapshot,
            &mut self.dictionary,
            &mut catalog,
            &mut self.timeline,
            &self.timebase,
        )?;
        self.heap.learn_sites(&catalog)?;
        let levels = self
            .heap
            .cut(chunks, &mut snapshot, &self.dictionary, &self.timebase)?;
        self.cpu.hand_over(
            if is_last { u64::MAX } else { snapshot.end_ns },
            &mut self.timeline,
        );
        let names = waits::Translation {
            dictionary: &self.dictionary,
            catalog: &mut catalog,
            timebase: &self.timebase,
        };
        let followed = self.cpu.followed.clone();
        (self.waits).cut(
            calls,
            (&mut snapshot, is_last),
            followed,
            names,
            &mut self.timeline,
        );
        self.logs.cut(&levels, snapshot.end_ns, &mut self.timeline);
        let end_ns = snapshot.end_ns;
        self.timeline.cut(&mut snapshot, |thread| {
            self.cpu.name_of(thread, end_ns, &mut catalog)
        });
        drop(catalog);

        let sum = |figure: fn(&heap::ThreadLevel) -> u64| {
            levels.iter().map(figure).fold(0, u64::saturating_add)
        };
        self.measure(
            ledger,
            &mut snapshot,
            sum(|level| level.cost_ticks),
            is_last,
        );
        self.report_lost_detail(
            &snapshot,
            cut.merged_frames,
            sum(|level| level.dropped_events),
        );
        if self.switch.pass(epoch, end_ns) {
            self.publish_status(ledger);
        }
        let position = &mut self.position;
        position.gauges.extend(
            snapshot
                .counters
                .iter()
                .filter(|counter| counter.gauge)
                .map(|gauge| (gauge.name, gauge.value)),
        );
        (position.number, position.time_ns) = (number + 1, end_ns);
        if cut.ends_frame || cut.merged_frames > 0 {
            position.frame =
                frame.saturating_add(cut.merged_frames.saturating_add(cut.ends_frame.into()));
            (position.frame_start_ns, position.allocated_before_frame) =
                (end_ns, self.heap.allocated());
        }
        Ok(snapshot)
    }

    fn measure(
        &mut self,
        ledger: &Ledger,
        snapshot: &mut Snapshot,
        cost_ticks: u64,
        is_last: bool,
    ) {
        let now_ns = self.timebase.now_ns();
        if self
            .measured
            .is_none_or(|(since_ns, ..)| now_ns >= since_ns + MEASURE_NS)
            || is_last
        {
            // The private memory of an inside reader's ledger is part of our heap.
            let shared_bytes = if matches!(self.process, Process::This) {
                0
            } else {
                ledger.touched_bytes()
            };
            self.measured = Some((
                now_ns,
                resident_and_shared_bytes(self.process).map_or(0, |(all, _)| all),
                shared_bytes,
            ));
        }
        let (_, rss_bytes, shared_bytes) = self.measured.unwrap_or_default();
        let waited_ns = ledger.header.pace.waited_ns.load(Relaxed);
        snapshot.rss_bytes = rss_bytes;
        snapshot.overhead = Some(Overhead {
            memory_bytes: ledger
                .header
                .facts
                .own_heap_bytes
                .load(Relaxed)
                .saturating_add(shared_bytes),
            waited_ns: waited_ns.saturating_sub(std::mem::replace(&mut self.waited_ns, waited_ns)),
            collector_ns: std::mem::take(&mut self.worked_ns),
            paused_ns: self.waits.paused_ns(snapshot),
            recording_ns: self.timebase.duration_ns(cost_ticks),
        });
    }

    fn report_lost_detail(&self, snapshot: &Snapshot, frames: u64, events: u64) {
        if frames > 0 || events > 0 {
            self.story.warn(format!(
                "The profiler's reader stood still until {:.1} s, so {frames} frames have no figures of their own, and {events} \
                 zones, counters and marks are missing. The heap's totals are whole.",
                snapshot.end_ns as f64 / 1e9
            ));
        }
    }

    /// Ends a round of look-ups in the JIT compiler's map.
    fn report_missing_names(&self) {
        let map = &mut lock(&self.story.catalog).scripts.perf_map;
        if let Some(trouble) = map.take_trouble() {
            self.story.warn(trouble);
        } else if self.dictionary.runtimes.has_v8 && map.is_missed() {
            self.story.warn(
                "JavaScript functions have no names, because the program writes no perf map. Start Node with \
                 --perf-basic-prof --interpreted-frames-native-stack, or put those in NODE_OPTIONS."
                    .into(),
            );
        }
        map.outdate();
    }

    /// Tells of the first loss at once, and of all of them at the end.
    fn report_losses(&mut self, ledger: &Ledger, is_last: bool) {
        let facts = &ledger.header.facts;
        let (missed, abandoned) = (
            facts.missed_events.load(Relaxed),
            facts.abandoned_events.load(Relaxed),
        );
        let is_news = |count: u64, told: &mut u64| {
            count > *told && (is_last || *told == 0) && std::mem::replace(told, count) < count
        };
        if is_news(missed, &mut self.lost_events.0) {
            let reason = format!(
                "At least {missed} allocations or frees were not recorded, because the profiler could get no memory for them."
            );
            self.story.note(BlindSpotKind::LostEvents, reason);
        }
        if is_news(abandoned, &mut self.lost_events.1) {
            let reason = format!(
                "Up to {abandoned} allocations or frees were not recorded, because a signal handler jumped away while the profiler was recording them."
            );
            self.story.note(BlindSpotKind::LostEvents, reason);
        }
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
