//! Tells the run what the reader has missed.

use super::Reader;
use crate::{guest::lock, ledger::Ledger};
use heapline_proto::v1::{BlindSpotKind, Snapshot};
use std::sync::atomic::Ordering::Relaxed;

impl Reader {
    pub(super) fn report_lost_detail(&self, snapshot: &Snapshot, frames: u64, events: u64) {
        if frames > 0 || events > 0 {
            self.story.warn(format!(
                "The profiler's reader stood still until {:.1} s, so {frames} frames have no figures of their own, and {events} \
                 zones, counters and marks are missing. The heap's totals are whole.",
                snapshot.end_ns as f64 / 1e9
            ));
        }
    }

    /// Ends a round of look-ups in the JIT compiler's map.
    pub(super) fn report_missing_names(&self) {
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
    pub(super) fn report_losses(&mut self, ledger: &Ledger, is_last: bool) {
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
}
