//! Decides where snapshots end, and stashes them with the baselines that the stream needs.

use super::{
    fold::Figures,
    heap::{AtCut, ShareCursor},
    surroundings::Surroundings,
    timebase::Timebase,
};
use crate::stream::Stash;
use heapline_proto::{
    v1::{Baseline, LiveBlocks, Snapshot},
    wire,
};
use std::{collections::BTreeMap, ops::Range, sync::Arc};

/// Without a frame, a snapshot ends after this long.
const SNAPSHOT_NS: u64 = 50_000_000;
/// How often spare room is given back.
const SHRINK_NS: u64 = 1_000_000_000;
/// How long a cut waits for the type of a pool's block, which cannot be changed once it is reported.
const TYPE_WAIT_NS: u64 = 5_000_000;

pub(super) struct Cutter {
    stash: Arc<Stash>,
    pub surroundings: Surroundings,
    /// The open snapshot's number.
    number: u64,
    start_ns: u64,
    /// The time of the latest event. It never goes back, and lies after the last cut.
    now_ns: u64,
    frame: u64,
    frame_start_ns: u64,
    /// The blocks and bytes that the heap had handed out when the frame began, and at the last cut.
    allocated_before_frame: [u64; 2],
    allocated: [u64; 2],
    /// The last value of each gauge, for baselines.
    gauges: BTreeMap<u32, f64>,
    shrunk_ns: u64,
    shares: Option<ShareCursor>,
    encoded: Vec<u8>,
}

impl Cutter {
    pub fn new(stash: Arc<Stash>, surroundings: Surroundings) -> Self {
        Self {
            stash,
            surroundings,
            number: 0,
            start_ns: 0,
            now_ns: 1,
            frame: 0,
            frame_start_ns: 0,
            allocated_before_frame: [0; 2],
            allocated: [0; 2],
            gauges: BTreeMap::new(),
            shrunk_ns: 0,
            shares: None,
            encoded: Vec::new(),
        }
    }

    /// Moves on to `time_ns`, making the cuts that are due before it. Returns the time that it is now.
    #[inline(always)]
    pub fn advance(&mut self, time_ns: u64, figures: &mut Figures, timebase: &Timebase) -> u64 {
        if time_ns > self.start_ns + SNAPSHOT_NS || figures.heap.is_crowded() {
            self.cut_by_clock(time_ns, figures, timebase);
        }
        self.pass_time(time_ns);
        self.now_ns
    }

    /// From now until the clock calls for a cut.
    #[inline(always)]
    pub fn open_ns(&self) -> Range<u64> {
        self.now_ns..self.start_ns + SNAPSHOT_NS
    }

    /// Moves on to `time_ns` without a cut.
    #[inline(always)]
    pub fn pass_time(&mut self, time_ns: u64) {
        self.now_ns = self.now_ns.max(time_ns);
    }

    #[cold]
    fn cut_by_clock(&mut self, time_ns: u64, figures: &mut Figures, timebase: &Timebase) {
        let due_ns = self.start_ns + SNAPSHOT_NS;
        let is_recent =
            |since_ns: u64| time_ns < since_ns + TYPE_WAIT_NS && time_ns < due_ns + TYPE_WAIT_NS;
        if !figures.heap.is_crowded()
            && figures
                .threads
                .iter()
                .any(|thread| thread.heap.awaits_type_since().is_some_and(is_recent))
        {
            return;
        }
        self.now_ns = self.now_ns.max(due_ns.min(time_ns));
        self.cut(figures, timebase, false);
        // A process that was suspended gets one long snapshot, not thousands of empty ones.
        if time_ns > self.start_ns + SNAPSHOT_NS {
            self.now_ns = time_ns - 1;
            self.cut(figures, timebase, false);
        }
    }

    pub fn end_frame(&mut self, figures: &mut Figures, timebase: &Timebase) {
        self.cut(figures, timebase, true);
    }

    /// Cuts at once, so that the stash lacks nothing.
    pub fn flush<'a>(&mut self, figures: &'a mut Figures, timebase: &Timebase) -> AtCut<'a> {
        let heap = self.stash_snapshot(figures, timebase, false, true);
        self.serve_writer(&heap);
        heap
    }

    fn cut(&mut self, figures: &mut Figures, timebase: &Timebase, ends_frame: bool) {
        let mut heap = self.stash_snapshot(figures, timebase, ends_frame, false);
        if self.shares.is_none() && self.start_ns >= self.shrunk_ns + SHRINK_NS {
            self.shrunk_ns = self.start_ns;
            heap.shrink();
            self.encoded.shrink_to(1 << 20);
        }
        self.serve_writer(&heap);
    }

    /// Stashes the open snapshot, and opens the next.
    fn stash_snapshot<'a>(
        &mut self,
        figures: &'a mut Figures,
        timebase: &Timebase,
        ends_frame: bool,
        is_flush: bool,
    ) -> AtCut<'a> {
        let end_ns = self.now_ns;
        let earlier = |at: usize| self.allocated[at].wrapping_sub(self.allocated_before_frame[at]);
        let mut snapshot = Snapshot {
            number: self.number,
            start_ns: self.start_ns,
            end_ns,
            frame: self.frame,
            frame_start_ns: self.frame_start_ns,
            ends_frame,
            earlier_frame_allocations: earlier(0),
            earlier_frame_allocated_bytes: earlier(1),
            ..Snapshot::default()
        };
        self.surroundings
            .cut(&mut snapshot, figures, timebase, is_flush);
        let gauges = snapshot.counters.iter().filter(|counter| counter.gauge);
        self.gauges
            .extend(gauges.map(|gauge| (gauge.name, gauge.value)));
        let mut heap = figures.heap.cut(&mut snapshot);

        (self.number, self.start_ns, self.now_ns) = (self.number + 1, end_ns, end_ns + 1);
        self.allocated = heap.allocated();
        if ends_frame {
            (self.frame, self.frame_start_ns) = (self.frame + 1, end_ns);
            self.allocated_before_frame = self.allocated;
        }
        self.encoded.clear();
        wire::append_snapshot(&mut snapshot, &mut self.encoded);
        self.stash.push_snapshot(&self.encoded);
        heap.recycle(snapshot);
        heap
    }

    pub fn baseline(&self, heap: &AtCut<'_>) -> (Baseline, ShareCursor) {
        let mut baseline = Baseline {
            snapshot: self.number - 1,
            time_ns: self.start_ns,
            frames: self.frame,
            gauges: self.gauges.clone(),
            ..Baseline::default()
        };
        let shares = heap.fill_baseline(&mut baseline);
        (baseline, shares)
    }

    pub fn share(&self, heap: &AtCut<'_>, cursor: &mut ShareCursor) -> LiveBlocks {
        heap.share(cursor, self.number - 1)
    }

    /// Stashes what a writer that has lost its place is waiting for: a baseline, or more of one's blocks.
    pub fn serve_writer(&mut self, heap: &AtCut<'_>) {
        if self.stash.wants_baseline() {
            let (baseline, shares) = self.baseline(heap);
            self.stash.push_baseline(baseline);
            self.shares = Some(shares);
        }
        if self.stash.wants_share()
            && let Some(mut cursor) = self.shares.take()
        {
            let share = self.share(heap, &mut cursor);
            self.shares = (!share.last).then_some(cursor);
            self.stash.push_share(share);
        }
    }
}
