//! The heap's curve.

use super::Naive;
use crate::script::{Cut, STEP_NS};
use heapline_proto::v1::*;
use heapline_server::query;

impl Naive<'_> {
    pub(super) fn check_timeline(&self, to_ns: u64) {
        let from_ns = self.scope.from_ns.unwrap_or(0).min(to_ns);
        let scope = Scope {
            from_ns: self.scope.from_ns,
            to_ns: self.scope.to_ns,
            ..Scope::default()
        };
        let has_gaps = self.script.cuts.iter().any(|cut| !cut.is_sent);
        for points in [3, 1000] {
            let timeline =
                query::heap::timeline(self.run, &scope, &TimelineQuery { points }).unwrap();
            assert!(timeline.points.len() <= points as usize);
            let overlapping = self
                .script
                .cuts
                .iter()
                .filter(|cut| cut.is_sent && cut.end_ns > from_ns && cut.start_ns < to_ns);
            let snapshots: u64 = timeline.points.iter().map(|point| point.snapshots).sum();
            assert_eq!(snapshots, overlapping.count() as u64);
            for point in &timeline.points {
                let inside = |cut: &&Cut| {
                    cut.is_sent && point.start_ns < cut.end_ns && cut.end_ns <= point.end_ns
                };
                let cuts = || self.script.cuts.iter().filter(inside);
                let born = self.script.blocks_of("").filter(|block| {
                    cuts().any(|cut| (cut.start_ns..cut.end_ns).contains(&block.born_ns))
                });
                assert_eq!(
                    point.allocated_bytes,
                    born.map(|block| block.size).sum::<u64>()
                );
                assert_eq!(
                    point.frames,
                    cuts().filter(|cut| cut.ends_frame).count() as u64
                );
                if !has_gaps {
                    let steps = (point.start_ns..=point.end_ns).step_by(STEP_NS as usize);
                    let levels: Vec<u64> =
                        steps.map(|time| self.script.live_bytes("", time)).collect();
                    let extremes = [levels.iter().min(), levels.iter().max(), levels.last()]
                        .map(|level| *level.unwrap());
                    assert_eq!(
                        [point.low_bytes, point.high_bytes, point.live_bytes],
                        extremes
                    );
                }
            }
        }
    }
}
