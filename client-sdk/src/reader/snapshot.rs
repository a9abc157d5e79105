//! Makes one epoch's snapshot.

use super::{Position, Reader, heap, waits};
use crate::{
    guest::lock,
    ledger::{Cut, Damage, Kind, Ledger, Listed},
    platform::{Process, resident::resident_and_shared_bytes},
};
use heapline_proto::v1::{Overhead, Snapshot};
use std::sync::atomic::Ordering::Relaxed;

/// The resident set and our own memory are measured at most this often, however many frames a second a program has.
const MEASURE_NS: u64 = 40_000_000;

impl Reader {
    pub(super) fn snapshot(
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
        let levels = self.heap.cut(
            ledger,
            chunks,
            &mut snapshot,
            &self.dictionary,
            &self.timebase,
        )?;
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
}
