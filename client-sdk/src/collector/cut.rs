//! Decides where snapshots end, and stashes them with the baselines that the stream needs.

use super::{fold::Figures, heap::ShareCursor, surroundings::Surroundings, timebase::Timebase};
use crate::stream::Stash;
use heapline_proto::{
    v1::{Baseline, LiveBlocks, Snapshot},
    wire,
};
use std::{ops::Range, sync::Arc};

/// Without a frame, a snapshot ends after this long.
const SNAPSHOT_NS: u64 = 50_000_000;
const HISTOGRAM_NS: u64 = 1_000_000_000;
/// How long a cut waits for the type of a pool's block, which cannot be changed once it is reported.
const TYPE_WAIT_NS: u64 = 5_000_000;

pub(super) struct Cutter {
    stash: Arc<Stash>,
    pub surroundings: Surroundings,
    /// The open snapshot's.
    number: u64,
    start_ns: u64,
    /// The time of the latest event. It never goes back, and lies after the last cut.
    now_ns: u64,
    frame: u64,
    frame_start_ns: u64,
    histograms_ns: u64,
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
            histograms_ns: 0,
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
        self.cut(figures, timebase, false, false);
        // A process that was suspended gets one long snapshot, not thousands of empty ones.
        if time_ns > self.start_ns + SNAPSHOT_NS {
            self.now_ns = time_ns - 1;
            self.cut(figures, timebase, false, false);
        }
    }

    pub fn end_frame(&mut self, figures: &mut Figures, timebase: &Timebase) {
        self.cut(figures, timebase, true, false);
    }

    /// Cuts at once, with the histograms, so that the stash lacks nothing.
    pub fn flush(&mut self, figures: &mut Figures, timebase: &Timebase) {
        self.cut(figures, timebase, false, true);
    }

    fn cut(&mut self, figures: &mut Figures, timebase: &Timebase, ends_frame: bool, flush: bool) {
        let end_ns = self.now_ns;
        let mut snapshot = Snapshot {
            number: self.number,
            start_ns: self.start_ns,
            end_ns,
            frame: self.frame,
            frame_start_ns: self.frame_start_ns,
            ends_frame,
            ..Snapshot::default()
        };
        let wants_baseline = self.stash.wants_baseline();
        let with_histograms =
            flush || wants_baseline || end_ns >= self.histograms_ns + HISTOGRAM_NS;
        figures.heap.cut(&mut snapshot, with_histograms);
        self.surroundings
            .cut(&mut snapshot, figures, timebase, flush);
        self.encoded.clear();
        wire::append_snapshot(&mut snapshot, &mut self.encoded);
        self.stash.push_snapshot(&self.encoded);
        figures.heap.recycle(snapshot);

        (self.number, self.start_ns, self.now_ns) = (self.number + 1, end_ns, end_ns + 1);
        if with_histograms {
            self.histograms_ns = end_ns;
        }
        if with_histograms && !flush && self.shares.is_none() {
            figures.heap.shrink();
            self.encoded.shrink_to(1 << 20);
        }
        if ends_frame {
            (self.frame, self.frame_start_ns) = (self.frame + 1, end_ns);
        }
        if wants_baseline {
            self.stash_baseline(figures);
        }
        self.stash_share(figures);
    }

    /// Only right after a cut with histograms.
    pub fn baseline(&self, figures: &Figures) -> (Baseline, ShareCursor) {
        let mut baseline = Baseline {
            snapshot: self.number - 1,
            time_ns: self.start_ns,
            frames: self.frame,
            ..Baseline::default()
        };
        let shares = figures.heap.fill_baseline(&mut baseline);
        (baseline, shares)
    }

    pub fn share(&self, figures: &Figures, cursor: &mut ShareCursor) -> LiveBlocks {
        figures.heap.share(cursor, self.number - 1)
    }

    /// Only right after a cut with histograms.
    pub fn stash_baseline(&mut self, figures: &Figures) {
        let (baseline, shares) = self.baseline(figures);
        self.stash.push_baseline(baseline);
        self.shares = Some(shares);
    }

    /// Hands out more of a baseline's blocks, if the last share has been sent. Only right after a cut.
    pub fn stash_share(&mut self, figures: &Figures) {
        if self.stash.wants_share()
            && let Some(mut cursor) = self.shares.take()
        {
            let share = self.share(figures, &mut cursor);
            self.shares = (!share.last).then_some(cursor);
            self.stash.push_share(share);
        }
    }
}
