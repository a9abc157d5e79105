//! The background thread that orders events, keeps the live heap and cuts snapshots.
//!
//! The program's threads may be waiting for it while they hold the loader's or an allocator's lock, so
//! nothing here may call the loader or the C library's allocator.

mod cut;
mod fold;
mod heap;
mod merge;
mod surroundings;
#[cfg(test)]
mod tests;
mod timebase;
mod timeline;
mod zones;

pub(crate) use merge::Merge;
pub(crate) use timebase::Reading;

use crate::{
    blind_spots::Recorded,
    cpu_profiler::CpuProfiler,
    monotonic,
    rings::Rings,
    stream::{DumpFile, Stash},
};
use cut::Cutter;
use fold::Folder;
use heap::AtCut;
use heapline_proto::v1::record::Kind;
use std::{io, sync::Arc, time::Duration};
use surroundings::Surroundings;
use timebase::Timebase;

/// How long the collector sleeps while events are coming, and once they have stopped.
const BUSY_NAP: Duration = Duration::from_millis(4);
const IDLE_NAP: Duration = Duration::from_millis(12);

pub(crate) struct Collector<'a> {
    rings: &'static Rings,
    merge: &'a mut Merge,
    stash: Arc<Stash>,
    folder: Folder,
    nap: Duration,
}

impl<'a> Collector<'a> {
    pub fn new(
        rings: &'static Rings,
        merge: &'a mut Merge,
        session: u32,
        start: Reading,
        stash: Arc<Stash>,
        cpu_profiler: Arc<CpuProfiler>,
    ) -> Self {
        let cutter = Cutter::new(stash.clone(), Surroundings::new(rings, cpu_profiler));
        Self {
            rings,
            merge,
            stash,
            folder: Folder::new(session, Timebase::new(start), cutter),
            nap: Duration::from_millis(1),
        }
    }

    /// Says how far apart the heap's samples are; 0 if every block is recorded. Only before the first event.
    pub fn expect_heap_samples(&mut self, sample_bytes: u64) {
        self.folder.figures.heap.expect_samples(sample_bytes);
    }

    pub fn recorded(&self) -> Recorded {
        self.folder.figures.heap.recorded()
    }

    /// Sleeps until there is likely to be work, or until [`Rings::wake_collector`].
    pub fn nap(&self) {
        self.rings.wait_for_events(self.nap);
    }

    /// Folds all that has been published.
    pub fn collect(&mut self) {
        let began_ns = monotonic::now_ns();
        self.merge.mark_due();
        let events = self.fold_due(began_ns, Reading::now());
        self.nap = if events == 0 { IDLE_NAP } else { BUSY_NAP };
        self.folder.cutter.surroundings.collector_ns += monotonic::now_ns() - began_ns;
    }

    /// `began_ns` is from before the events were marked as due, and `now` from after.
    fn fold_due(&mut self, began_ns: u64, now: Reading) -> u64 {
        self.folder.timebase.update(now);
        let events = self.merge.drain(&mut self.folder);
        let Folder {
            timebase,
            figures,
            cutter,
            ..
        } = &mut self.folder;
        cutter
            .surroundings
            .harvest(&mut figures.timeline, timebase, false);
        cutter.advance(timebase.since_start(began_ns), figures, timebase);
        events
    }

    /// Ends the open snapshot, so that the stash has all that has been collected.
    pub fn flush(&mut self) -> Flushed<'_> {
        let Folder {
            timebase,
            figures,
            cutter,
            ..
        } = &mut self.folder;
        Flushed {
            heap: cutter.flush(figures, timebase),
            cutter,
            stash: &self.stash,
            rings: self.rings,
        }
    }
}

/// A collector that has stashed all that it knows. It collects nothing more until this is dropped.
pub(crate) struct Flushed<'a> {
    heap: AtCut<'a>,
    cutter: &'a mut Cutter,
    stash: &'a Stash,
    rings: &'static Rings,
}

impl Flushed<'_> {
    /// After the last flush, the writer may still reconnect and need a baseline.
    pub fn serve_writer(&mut self) {
        self.cutter.serve_writer(&self.heap);
    }

    /// Sleeps until the writer may need more, or until [`Rings::wake_collector`].
    pub fn nap(&self) {
        self.rings.wait_for_events(BUSY_NAP);
    }

    /// Writes the stashed snapshots and the live heap.
    pub fn dump(&self, file: &mut DumpFile) -> io::Result<()> {
        let (snapshots, is_whole_run) = self.stash.snapshots();
        for snapshot in snapshots {
            file.write_encoded(&snapshot)?;
        }
        if is_whole_run {
            return Ok(());
        }
        let (baseline, mut cursor) = self.cutter.baseline(&self.heap);
        file.write(Kind::Baseline(baseline))?;
        loop {
            let share = self.cutter.share(&self.heap, &mut cursor);
            let is_last = share.last;
            file.write(Kind::LiveBlocks(share))?;
            if is_last {
                return Ok(());
            }
        }
    }
}
