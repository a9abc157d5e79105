//! What a script sends at a cut: a snapshot, or a baseline and its blocks.

use super::{Block, Cut, STEP_NS, Script};
use heapline_proto::columns::to_deltas;
use heapline_proto::v1::record::Kind;
use heapline_proto::v1::*;
use std::collections::BTreeSet;

impl Script {
    pub(super) fn cut(&mut self, ends_frame: bool, is_sent: bool) {
        let previous = self.cuts.last().copied().unwrap_or(Cut {
            is_known: true,
            ..Cut::default()
        });
        let (start_ns, end_ns) = (previous.end_ns, self.now_ns);
        let frames = self.cuts.iter().filter(|cut| cut.ends_frame);
        let (frame, frame_start_ns) = (
            frames.clone().count() as u64,
            frames.map(|cut| cut.end_ns).next_back().unwrap_or(0),
        );
        let pools = self
            .pools()
            .into_iter()
            .filter_map(|(pool, id)| self.pool_change(&pool, id, start_ns, end_ns));
        let snapshot = Snapshot {
            number: self.cuts.len() as u64,
            start_ns,
            end_ns,
            frame,
            frame_start_ns,
            ends_frame,
            pools: pools.collect(),
            sites: Some(self.site_changes(start_ns, end_ns)),
            spread: Some(self.spread(start_ns, end_ns)),
            rss_bytes: 1 << 20,
            ..Snapshot::default()
        };
        let is_known = previous.is_known && is_sent;
        self.cuts.push(Cut {
            start_ns,
            end_ns,
            ends_frame,
            is_sent,
            is_known,
            has_baseline: false,
        });
        if is_sent {
            self.send(Kind::Snapshot(snapshot));
        }
        if let Some(since_ns) = self.owed_since.take().filter(|_| is_sent) {
            self.share(since_ns, 1);
        }
    }

    pub(super) fn baseline(&mut self) {
        let cut = self.cuts.last_mut().expect("a baseline needs a cut");
        (cut.is_known, cut.has_baseline) = (true, true);
        let time_ns = cut.end_ns;
        let pool = |(pool, id): (String, u32)| PoolBaseline {
            totals: Some(self.totals(&pool, id, time_ns)),
            peak_reaches: self.peak(&pool, time_ns).1,
        };
        let pools: BTreeSet<_> = self.sites.iter().map(|site| site.pool.clone()).collect();
        let id = |pool: &String| {
            self.names
                .iter()
                .position(|name| name == pool)
                .map_or(0, |index| index as u32 + 1)
        };
        self.send(Kind::Baseline(Baseline {
            snapshot: self.cuts.len() as u64 - 1,
            time_ns,
            frames: self.cuts.iter().filter(|cut| cut.ends_frame).count() as u64,
            pools: pools
                .iter()
                .map(|name| (name.clone(), id(name)))
                .map(pool)
                .collect(),
            sites: Some(self.site_changes(0, time_ns)),
            histograms: Some(self.histograms(0, time_ns)),
            ..Baseline::default()
        }));
        self.share(time_ns, 0);
        self.owed_since = Some(time_ns);
    }

    fn share(&mut self, baseline_ns: u64, half: u64) {
        let (snapshot, cut_ns) = (
            self.cuts.len() as u64 - 1,
            self.cuts[self.cuts.len() - 1].end_ns,
        );
        for (name, pool) in self.pools() {
            let is_due = |block: &&Block| {
                block.born_ns <= baseline_ns
                    && block.is_live_at(cut_ns)
                    && block.address >> 32 & 1 == half
            };
            let due = by_address(self.blocks_of(&name).filter(is_due));
            let born_us = due.iter().map(|block| block.born_ns / 1000).collect();
            self.send(Kind::LiveBlocks(LiveBlocks {
                snapshot,
                pool,
                blocks: Some(columns(&due)),
                born_us,
                last: false,
            }));
        }
        self.send(Kind::LiveBlocks(LiveBlocks {
            snapshot,
            last: half == 1,
            ..LiveBlocks::default()
        }));
    }

    fn totals(&self, name: &str, pool: u32, time_ns: u64) -> PoolTotals {
        let born = || {
            self.blocks_of(name)
                .filter(|block| block.born_ns <= time_ns)
        };
        PoolTotals {
            pool,
            allocations: born().count() as u64,
            allocated_bytes: born().map(|block| block.size).sum(),
            live_blocks: born().filter(|block| block.is_live_at(time_ns)).count() as u64,
            live_bytes: self.live_bytes(name, time_ns),
            peak_bytes: self.peak(name, time_ns).0,
        }
    }

    fn pool_change(&self, name: &str, id: u32, start_ns: u64, end_ns: u64) -> Option<PoolChange> {
        let during = |time_ns: u64| start_ns < time_ns && time_ns <= end_ns;
        self.blocks_of(name)
            .find(|block| during(block.born_ns) || during(block.freed_ns))?;
        let levels: Vec<u64> = (start_ns..=end_ns)
            .step_by(STEP_NS as usize)
            .map(|time| self.live_bytes(name, time))
            .collect();
        let reclaims = self
            .blocks_of(name)
            .filter(|block| block.is_live_at(start_ns) && during(block.freed_ns));
        let survivors = self
            .blocks_of(name)
            .filter(|block| during(block.born_ns) && block.is_live_at(end_ns));
        let (peak, mut peak_reaches) = self.peak(name, end_ns);
        peak_reaches.retain(|reach| during(reach.time_ns));
        Some(PoolChange {
            totals: Some(self.totals(name, id, end_ns)),
            high_bytes: *levels.iter().max()?,
            low_bytes: *levels.iter().min()?,
            reclaim_address_delta: to_deltas(
                by_address(reclaims).iter().map(|block| block.address),
            ),
            survivors: Some(columns(&by_address(survivors))),
            new_peak: peak > self.peak(name, start_ns).0,
            peak_reaches,
        })
    }
}

fn by_address<'a>(blocks: impl Iterator<Item = &'a Block>) -> Vec<&'a Block> {
    let mut blocks: Vec<_> = blocks.collect();
    blocks.sort_by_key(|block| block.address);
    blocks
}

fn columns(blocks: &[&Block]) -> Blocks {
    Blocks {
        address_delta: to_deltas(blocks.iter().map(|block| block.address)),
        size: blocks.iter().map(|block| block.size).collect(),
        site: blocks.iter().map(|block| block.site).collect(),
    }
}
