//! A reader that does no more than `stream.proto` says.

use super::model::Figures;
use heapline_proto::{
    columns::{cell, from_deltas},
    v1::{Batch, Blocks, PoolTotals, SiteChanges, SiteHistograms, Snapshot, record::Kind},
};
use prost::Message;

#[derive(Default)]
pub struct Reader {
    pub figures: Figures,
    pub totals: PoolTotals,
    /// Start and duration.
    pub zones: Vec<(u64, u64)>,
    pub end_ns: u64,
    next_snapshot: u64,
    pub has_gap: bool,
    pub awaits_blocks: bool,
    pub has_lost_snapshots: bool,
}

impl Reader {
    pub fn read(&mut self, batch: &[u8]) {
        for record in Batch::decode(batch).unwrap().records {
            match record.kind.unwrap() {
                Kind::Snapshot(snapshot) => self.snapshot(snapshot),
                Kind::Baseline(baseline) => {
                    self.has_lost_snapshots |= self.next_snapshot <= baseline.snapshot;
                    (self.next_snapshot, self.has_gap, self.awaits_blocks) =
                        (baseline.snapshot + 1, false, true);
                    self.figures = Figures {
                        frames: baseline.frames,
                        ..Figures::default()
                    };
                    self.totals = baseline.pools[0].totals.unwrap();
                    self.change_sites(&baseline.sites.unwrap(), true);
                    self.count(&baseline.histograms.unwrap());
                    self.figures.peak.reached_by = baseline.pools[0]
                        .peak_reaches
                        .iter()
                        .map(|reach| reach.site)
                        .collect();
                }
                Kind::LiveBlocks(share) => {
                    assert!(
                        self.awaits_blocks
                            && !self.has_gap
                            && share.snapshot + 1 == self.next_snapshot
                    );
                    self.add_blocks(&share.blocks.unwrap());
                    self.awaits_blocks = !share.last;
                }
                other => panic!("{other:?}"),
            }
        }
    }

    fn snapshot(&mut self, snapshot: Snapshot) {
        assert!(
            snapshot.number >= self.next_snapshot
                && snapshot.start_ns >= self.end_ns
                && snapshot.end_ns >= snapshot.start_ns
        );
        self.has_gap |= snapshot.number > self.next_snapshot;
        self.has_lost_snapshots |= self.has_gap;
        (self.next_snapshot, self.end_ns) = (snapshot.number + 1, snapshot.end_ns);
        self.figures.frames = snapshot.frame + u64::from(snapshot.ends_frame);
        for zones in snapshot.lanes.iter().filter_map(|lane| lane.zones.as_ref()) {
            self.zones.extend(
                from_deltas(&zones.start_ns_delta)
                    .map(|start| start as u64)
                    .zip(zones.duration_ns.clone()),
            );
        }
        if self.has_gap {
            return;
        }
        if let Some(heap) = snapshot.pools.first() {
            let before = std::mem::replace(&mut self.totals, heap.totals.unwrap()).live_bytes;
            assert!(
                heap.low_bytes <= before.min(self.totals.live_bytes)
                    && heap.high_bytes >= before.max(self.totals.live_bytes)
            );
            for address in from_deltas(&heap.reclaim_address_delta) {
                assert!(self.figures.blocks.remove(&address).is_some() || self.awaits_blocks);
            }
            self.add_blocks(heap.survivors.as_ref().unwrap());
            self.change_sites(snapshot.sites.as_ref().unwrap(), heap.new_peak);
            if heap.new_peak {
                assert_eq!(heap.high_bytes, self.totals.peak_bytes);
                self.figures.peak.reached_by.clear();
            }
            self.figures
                .peak
                .reached_by
                .extend(heap.peak_reaches.iter().map(|reach| reach.site));
        }
        if let Some(histograms) = heapline_proto::spread::histograms(&snapshot) {
            self.count(&histograms);
        }
        assert_eq!(
            self.figures.held_now().values().sum::<i64>(),
            self.totals.live_bytes as i64
        );
        assert_eq!(
            self.figures.peak.held.values().sum::<i64>(),
            self.totals.peak_bytes as i64
        );
    }

    fn add_blocks(&mut self, blocks: &Blocks) {
        for (row, address) in from_deltas(&blocks.address_delta).enumerate() {
            assert_eq!(
                self.figures
                    .blocks
                    .insert(address, (blocks.size[row], blocks.site[row])),
                None
            );
        }
    }

    fn change_sites(&mut self, changes: &SiteChanges, is_new_peak: bool) {
        for (row, site) in from_deltas(&changes.site_delta).enumerate() {
            let figures = self.figures.sites.entry(site).or_default();
            figures.allocations += cell(&changes.allocations, row);
            figures.allocated_bytes += cell(&changes.allocated_bytes, row);
            figures.live_blocks += cell(&changes.live_blocks_change, row);
            figures.live_bytes += cell(&changes.live_bytes_change, row);
            figures.temporaries += cell(&changes.temporaries, row);
            figures.reallocs += cell(&changes.reallocs, row);
        }
        if is_new_peak {
            let mut held = self.figures.held_now();
            for (row, site) in from_deltas(&changes.site_delta).enumerate() {
                *held.entry(site).or_default() += cell(&changes.peak_excess_bytes, row);
            }
            held.retain(|_, bytes| *bytes != 0);
            (self.figures.peak.bytes, self.figures.peak.held) = (self.totals.peak_bytes, held);
        }
    }

    fn count(&mut self, histograms: &SiteHistograms) {
        let sites = &mut self.figures.sites;
        let (sizes, lifetimes) = (
            histograms.sizes.as_ref().unwrap(),
            histograms.lifetimes.as_ref().unwrap(),
        );
        for (row, site) in from_deltas(&sizes.site_delta).enumerate() {
            *sites
                .get_mut(&site)
                .unwrap()
                .sizes
                .entry(sizes.up_to[row])
                .or_default() += sizes.count[row];
        }
        for (row, site) in from_deltas(&lifetimes.site_delta).enumerate() {
            sites.get_mut(&site).unwrap().lifetimes_counted += lifetimes.count[row];
        }
        for (row, site) in from_deltas(&histograms.site_delta).enumerate() {
            let figures = sites.get_mut(&site).unwrap();
            // A site's first allocations are all that its buckets hold so far.
            let rows = from_deltas(&sizes.site_delta).zip(&sizes.count);
            let added: u64 = rows.filter(|row| row.0 == site).map(|row| row.1).sum();
            let (smallest, largest) = if added == figures.allocations {
                (u64::MAX, 0)
            } else {
                figures.smallest_and_largest
            };
            figures.smallest_and_largest = (
                smallest.min(histograms.smallest[row]),
                largest.max(histograms.largest[row]),
            );
        }
    }
}
