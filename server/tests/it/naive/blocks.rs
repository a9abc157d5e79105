//! The lists of single blocks, and their statistics.

use super::Naive;
use crate::script::{Block, Cut};
use heapline_proto::v1::*;
use heapline_server::query;
use std::collections::BTreeMap;

impl Naive<'_> {
    /// The end of the block's snapshot, unless a baseline has told its real time.
    fn known_birth(&self, block: &Block) -> u64 {
        let mut later = self
            .script
            .cuts
            .iter()
            .filter(|cut| (block.born_ns..=self.live_ns).contains(&cut.end_ns));
        if later.clone().any(|cut| cut.has_baseline) {
            block.born_ns
        } else {
            later.next().unwrap().end_ns
        }
    }

    pub(super) fn check_blocks(&self) {
        let ask = |question: BlocksQuery| {
            let page = query::heap::blocks(self.run, self.scope, &question).unwrap();
            let address = |row: &BlockRow| u64::from_str_radix(&row.address[2..], 16).unwrap();
            let rows: Vec<_> = page
                .blocks
                .iter()
                .map(|row| (address(row), row.size, row.site, row.born_ns))
                .collect();
            (page.count, page.bytes, rows)
        };
        let mut rows: Vec<_> = self
            .retained()
            .map(|block| {
                (
                    block.address,
                    block.size,
                    block.site,
                    self.known_birth(block),
                )
            })
            .collect();
        let (count, bytes) = (rows.len() as u64, rows.iter().map(|row| row.1).sum());
        rows.sort_by_key(|row| (!row.1, row.0));
        assert_eq!(
            ask(BlocksQuery {
                limit: 1000,
                ..BlocksQuery::default()
            }),
            (count, bytes, rows.clone())
        );
        rows.sort_by_key(|row| (row.3, row.0));
        let second_page = BlocksQuery {
            order: BlockOrder::Oldest.into(),
            offset: 2,
            limit: 2,
            ..BlocksQuery::default()
        };
        assert_eq!(
            ask(second_page),
            (count, bytes, rows.iter().skip(2).take(2).copied().collect())
        );
        if let Some(&row) = rows.first() {
            let at = |offset: u64| BlocksQuery {
                address: format!("{:#x}", row.0 + offset),
                ..BlocksQuery::default()
            };
            assert_eq!(ask(at(row.1 - 1)), (1, row.1, vec![row]));
            assert_eq!(ask(at(row.1)), (0, 0, vec![]));
        }
    }

    pub(super) fn check_statistics(&self) {
        let born = self.blocks().filter(|block| self.during(block.born_ns));
        let freed = self.blocks().filter(|block| self.during(block.freed_ns));
        let values: [Vec<u64>; 4] = [
            born.map(|block| block.size).collect(),
            self.retained().map(|block| block.size).collect(),
            freed.map(|block| block.freed_ns - block.born_ns).collect(),
            self.retained()
                .map(|block| self.live_ns - self.known_birth(block))
                .collect(),
        ];
        let by_stack = self.sums(Metric::Allocations, |id| self.script.site(id).path.clone());
        for gprofng in [false, true] {
            let question = StatisticsQuery {
                gprofng,
                metric: Metric::Allocations.into(),
                limit: 1000,
                with: Vec::new(),
            };
            let answer = query::heap::statistics(&[self.run], self.scope, &question).unwrap();
            let [allocations, live, lifetimes, ages] = [
                answer.allocations,
                answer.live,
                answer.lifetimes,
                answer.ages,
            ]
            .map(Option::unwrap);
            for (histogram, values) in [&allocations, &live, &lifetimes, &ages]
                .into_iter()
                .zip(&values)
            {
                assert_eq!(histogram.count, values.len() as u64);
                assert_eq!(
                    histogram
                        .buckets
                        .iter()
                        .map(|bucket| bucket.count)
                        .sum::<u64>(),
                    histogram.count
                );
                for bucket in &histogram.buckets {
                    let inside = values
                        .iter()
                        .filter(|value| (bucket.from..=bucket.up_to).contains(value));
                    assert_eq!(
                        bucket.count,
                        inside.count() as u64,
                        "{bucket:?} of {values:?}"
                    );
                }
            }
            let extremes = (allocations.smallest, allocations.largest);
            let sizes = || values[0].iter().copied();
            let is_lost = |cut: &Cut| !cut.is_sent && self.during(cut.end_ns);
            if extremes != (None, None)
                || !self.script.lacks_spread && !self.script.cuts.iter().any(is_lost)
            {
                assert_eq!(extremes, (sizes().min(), sizes().max()));
            }
            assert_eq!(
                (live.smallest, live.largest),
                (
                    values[1].iter().copied().min(),
                    values[1].iter().copied().max()
                )
            );
            assert_eq!(
                [allocations.bytes, live.bytes],
                [0, 1].map(|index| Some(values[index].iter().sum()))
            );
            let row = |row: &SiteRow| {
                (
                    row.stack
                        .iter()
                        .rev()
                        .map(|frame| frame.function.clone())
                        .collect(),
                    row.figures.unwrap().allocations(),
                )
            };
            assert_eq!(
                answer
                    .stacks
                    .iter()
                    .map(row)
                    .filter(|row| row.1 != 0)
                    .collect::<BTreeMap<Vec<_>, _>>(),
                by_stack
            );
        }
    }
}
