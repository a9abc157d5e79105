//! Folds the ordered events into the open snapshot.

use super::{
    cut::Cutter,
    heap::{AsThreadHeap, Heap, ThreadHeap},
    merge::{Merged, Sink},
    timebase::Timebase,
    timeline::Timeline,
    zones::{ThreadZones, Zone},
};
use crate::{hook::heap::TIMED_EVERY, rings::Event};
use heapline_proto::v1::Mark;

/// A timed allocation that took longer was preempted, or waited for us, which is reported by itself.
const MAX_COST_NS: u64 = 20_000;

/// The thread that a ring's events come from.
#[derive(Default)]
pub(super) struct Thread {
    /// Until a thread introduces itself, the ring's events are left over from an earlier run.
    is_in_run: bool,
    pub id: u32,
    pub name: u32,
    pub heap: ThreadHeap,
    pub zones: ThreadZones,
    text: Vec<u8>,
}

/// Everything that events change.
pub(super) struct Figures {
    pub threads: Vec<Thread>,
    pub heap: Heap,
    pub timeline: Timeline,
    /// What the timed allocations say that all allocations cost.
    pub allocating_ns: u64,
    pub events: u64,
}

pub(super) struct Folder {
    session: u32,
    pub timebase: Timebase,
    pub figures: Figures,
    pub cutter: Cutter,
}

impl Folder {
    pub fn new(session: u32, timebase: Timebase, cutter: Cutter) -> Self {
        let figures = Figures {
            threads: Vec::new(),
            heap: Heap::new(),
            timeline: Timeline::default(),
            allocating_ns: 0,
            events: 0,
        };
        Self {
            session,
            timebase,
            figures,
            cutter,
        }
    }

    /// Takes events until one is neither an allocation nor a free, or a cut may be due. Returns how many.
    #[inline(always)]
    fn fold_plain(&mut self, events: &[Merged]) -> usize {
        let Figures { threads, heap, .. } = &mut self.figures;
        let Some(first) = events
            .first()
            .filter(|first| Event::unpack_common(first.event).is_some())
        else {
            return 0;
        };
        let window = self.timebase.window(first.stamp, self.cutter.open_ns());
        let Some(mut window) = window.filter(|_| !heap.is_crowded()) else {
            return 0;
        };
        let folded = heap.fold_plain(threads, events, &mut window);
        self.cutter.pass_time(window.now_ns);
        self.figures.events += folded as u64;
        folded
    }

    #[cold]
    fn introduce(&mut self, ring: usize, id: u32, name: u32, session: u32) {
        let Figures {
            threads, timeline, ..
        } = &mut self.figures;
        let thread = &mut threads[ring];
        if thread.id != id || !thread.is_in_run {
            thread.hand_over_zones(timeline);
            *thread = Thread {
                id,
                is_in_run: session == self.session,
                ..Thread::default()
            };
        }
        thread.name = name;
    }

    #[inline(never)]
    fn fold_any(&mut self, ring: usize, stamp: u64, event: Event) {
        if let Event::Thread { id, name, session } = event {
            return self.introduce(ring, id, name, session);
        }
        if !self.figures.threads[ring].is_in_run {
            return;
        }
        let time_ns = self.timebase.time_ns(stamp);
        // An event that was published late joins the open snapshot. Only zones keep their own time.
        let heap_ns = self
            .cutter
            .advance(time_ns, &mut self.figures, &self.timebase);
        let Figures {
            threads,
            heap,
            timeline,
            allocating_ns,
            events,
        } = &mut self.figures;
        let thread = &mut threads[ring];
        *events += 1;
        match event {
            Event::Alloc {
                address,
                size,
                site,
            }
            | Event::Commit {
                address,
                size,
                site,
            } => {
                let is_realloc = matches!(event, Event::Commit { .. });
                if is_realloc {
                    heap.commit(ring, &thread.heap, heap_ns);
                }
                heap.allocate(&mut thread.heap, address, size, site, is_realloc, heap_ns);
            }
            Event::Free { address } => heap.free(&mut thread.heap, address, heap_ns),
            Event::Park { address } => heap.park(ring, address),
            Event::ZoneBegin { zone } => thread.zones.begin(zone, time_ns, &thread.heap),
            Event::ZoneEnd => thread.zones.end(time_ns, &thread.heap),
            Event::Restore => heap.restore(ring),
            Event::Cost { ticks } => {
                *allocating_ns +=
                    self.timebase.duration_ns(ticks).min(MAX_COST_NS) * u64::from(TIMED_EVERY)
            }
            Event::Frame => self.cutter.end_frame(&mut self.figures, &self.timebase),
            Event::Counter { name, frame, value } => timeline.count(name, frame, value),
            Event::Gauge { name, frame, value } => timeline.gauge(name, frame, value),
            Event::Text { bytes } => thread.text.extend(bytes),
            Event::Mark { length } => {
                thread.text.truncate(length as usize);
                let text = String::from_utf8(std::mem::take(&mut thread.text)).unwrap_or_default();
                timeline
                    .thread(thread.id)
                    .marks
                    .push(Mark { time_ns, text });
            }
            Event::TrackSpan {
                track,
                zone,
                start_ns,
                end_ns,
            } => {
                let [start_ns, end_ns] = [start_ns, end_ns]
                    .map(|clock_ns| self.timebase.since_start(clock_ns).min(heap_ns));
                timeline.add_span(track, Zone::span(zone, start_ns, end_ns));
            }
            _ => heap.fold_pool_event(&mut thread.heap, event, heap_ns),
        }
    }
}

impl Thread {
    /// Moves the zones that have ended to the thread's lane, and names the lane.
    pub fn hand_over_zones(&mut self, timeline: &mut Timeline) {
        let lane = if self.zones.is_idle() {
            timeline.known_thread(self.id)
        } else {
            Some(timeline.thread(self.id))
        };
        let Some(lane) = lane else { return };
        if self.name != 0 {
            lane.name = self.name;
        }
        if lane.zones.is_empty() {
            lane.zones = std::mem::take(&mut self.zones.ended);
        } else {
            lane.zones.append(&mut self.zones.ended);
        }
    }
}

impl AsThreadHeap for Thread {
    #[inline(always)]
    fn as_thread_heap(&mut self) -> Option<&mut ThreadHeap> {
        self.is_in_run.then_some(&mut self.heap)
    }
}

impl Sink for Folder {
    fn expect_rings(&mut self, count: usize) {
        self.figures.threads.resize_with(count, Thread::default);
    }

    #[inline(never)]
    fn fold(&mut self, mut events: &[Merged]) {
        if events
            .iter()
            .any(|merged| Event::unpack_common(merged.event).is_some())
        {
            self.figures
                .heap
                .prefetch(events.iter().map(|merged| Event::guess_block(merged.event)));
        }
        while let Some((next, rest)) = events[self.fold_plain(events)..].split_first() {
            self.fold_any(next.ring, next.stamp, Event::unpack(next.event));
            events = rest;
        }
    }
}
