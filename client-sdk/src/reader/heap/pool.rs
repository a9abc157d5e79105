//! One pool, of which the heap is the first: its blocks, its totals and its peak.

use super::{births::Births, radix, roster::Roster, sites::Sites};
use crate::{
    ledger::{Level, Recorded, Row},
    reader::timebase::Timebase,
};
use heapline_proto::{
    columns::to_deltas,
    v1::{Blocks, PeakReach, PoolChange, PoolTotals},
};
use rustc_hash::FxHashSet;
use std::{ops::Range, sync::atomic::Ordering::Relaxed};

/// Whether one peak's number is later than another's. They wrap.
pub(super) fn is_later(peak: u32, other: u32) -> bool {
    peak.wrapping_sub(other).cast_signed() > 0
}

#[derive(Default)]
pub(super) struct Pool {
    pub totals: PoolTotals,
    pub roster: Roster,
    pub reaches: Vec<PeakReach>,
    reached_by: FxHashSet<u32>,
    /// The number of the last peak that the threads have passed, and what the pool held at it.
    pub peak: u32,
    pub held_bytes: u64,
    /// The snapshot in which `totals.peak_bytes` last rose, counted from 1.
    pub risen_in: u64,
    snapshots: u64,
    /// The epoch's blocks as they are found.
    pub births: Births,
    pub reclaims: Vec<u64>,
    pub open: Open,
}

/// What the pool has done in the epoch that is being read.
#[derive(Default)]
pub(super) struct Open {
    /// The totals at the last cut.
    pub before: PoolTotals,
    pub has_changed: bool,
    has_new_number: bool,
    pub new_peak: Option<NewPeak>,
    /// The furthest that one thread's own net change went beyond both its ends, up and down.
    excursions: (u64, u64),
    rises: Vec<Rise>,
    /// Each row that came back to a peak: the peak's number, when, and the site.
    returns: Vec<(u32, u32, u32)>,
    /// Blocks that give way to any other at their address, since a realloc may have released it.
    pub resized: Vec<(u64, Recorded)>,
    blocks: (Vec<u64>, Blocks),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum NewPeak {
    /// The heap is still rising.
    AtCut,
    /// It was passed in this epoch.
    Passed,
    /// It was passed in an earlier epoch, by a thread that had yet to notice the cut.
    Amended,
}

struct Rise {
    from: u32,
    by: u64,
    site: u32,
    stamp: u64,
}

impl Pool {
    pub fn new(id: u32) -> Self {
        let mut pool = Self {
            totals: PoolTotals {
                pool: id,
                ..PoolTotals::default()
            },
            ..Self::default()
        };
        pool.open_next();
        pool
    }

    pub fn open_next(&mut self) {
        self.snapshots += 1;
        self.open = Open {
            before: self.totals,
            ..Open::default()
        };
    }

    pub fn read_level(&mut self, level: &Level, riser: Option<u32>) {
        let [net, high, low] =
            [&level.net, &level.high, &level.low].map(|word| word.load(Relaxed).cast_signed());
        let (up, down) = &mut self.open.excursions;
        *up = high
            .saturating_sub(net.max(0))
            .max(0)
            .cast_unsigned()
            .max(*up);
        *down = net
            .min(0)
            .saturating_sub(low)
            .max(0)
            .cast_unsigned()
            .max(*down);
        self.open.rises.extend(riser.map(|site| Rise {
            from: level.risen_from.load(Relaxed),
            by: level.risen_by.load(Relaxed),
            site,
            stamp: level.rise_stamp.load(Relaxed),
        }));
    }

    #[inline(always)]
    pub fn read_row(&mut self, site: u32, row: &Row) {
        let peak = row.peak.load(Relaxed);
        if is_later(peak, self.peak) && !row.is_blank() {
            (self.peak, self.held_bytes, self.open.has_new_number) =
                (peak, self.open.before.live_bytes, true);
        }
        if let reach @ 1.. = row.reach.load(Relaxed) {
            self.open.returns.push((peak, reach, site));
        }
    }

    /// Brings the roster up to date, and tells the sites of each block that came or went.
    pub fn apply_blocks(&mut self, time_ns: u64, scratch: &mut Vec<u64>, sites: &mut Sites) {
        let (mut births, mut reclaims) = (
            std::mem::take(&mut self.births),
            std::mem::take(&mut self.reclaims),
        );
        births.sort(scratch);
        births.tidy(&self.open.resized);
        radix::sort_alone(&mut reclaims, scratch);
        // A great many frees are when the reader needs the most memory.
        let mut freed = match reclaims.len() > scratch.len() / 2 {
            true => std::mem::take(scratch),
            false => Vec::with_capacity(reclaims.len()),
        };
        freed.clear();
        self.roster.apply(&reclaims, &births, time_ns, |gone| {
            freed.push(gone.address);
            sites.count_reclaim(gone.block, time_ns.saturating_sub(gone.born_us * 1000));
        });
        births
            .blocks
            .iter()
            .for_each(|&block| sites.count_survivor(block));
        self.open.blocks = (to_deltas(freed), births.into_survivors());
    }

    /// Ends a snapshot, once the sites have added their changes. `None` if nothing happened in it.
    pub fn cut(&mut self, times_ns: Range<u64>, timebase: &Timebase) -> Option<PoolChange> {
        let Open {
            before,
            excursions: (up, down),
            ..
        } = self.open;
        let (live, held) = (
            self.totals.live_bytes,
            self.held_bytes.cast_signed().max(0).cast_unsigned(),
        );
        if !self.open.has_changed {
            return None;
        }
        let time_ns = |stamp: u64| {
            timebase
                .time_ns(stamp)
                .clamp(times_ns.start + 1, times_ns.end)
        };
        let mut reaches = Vec::new();
        if live.max(held) > before.peak_bytes {
            let (new_peak, from) = match live > held {
                true => (NewPeak::AtCut, self.peak),
                false if self.open.has_new_number => (NewPeak::Passed, self.peak.wrapping_sub(1)),
                false => (NewPeak::Amended, self.peak.wrapping_sub(1)),
            };
            (self.totals.peak_bytes, self.open.new_peak, self.risen_in) =
                (live.max(held), Some(new_peak), self.snapshots);
            let rise = self
                .open
                .rises
                .iter()
                .filter(|rise| rise.from == from)
                .max_by_key(|rise| rise.by);
            reaches.push(rise.map_or(
                PeakReach {
                    time_ns: times_ns.end,
                    site: 0,
                },
                |rise| PeakReach {
                    time_ns: time_ns(rise.stamp),
                    site: rise.site,
                },
            ));
            self.reaches.clear();
            self.reached_by.clear();
        }
        let mut is_at_peak = self.open.new_peak.is_some();
        if held == self.totals.peak_bytes {
            let returns = self
                .open
                .returns
                .iter()
                .filter(|(peak, ..)| *peak == self.peak);
            let mut returns: Vec<_> = returns
                .map(|&(_, reach, site)| (timebase.recent_stamp(reach, Row::REACH_TICKS), site))
                .collect();
            returns.sort_unstable();
            is_at_peak |= !returns.is_empty();
            let earliest_ns = reaches.first().map_or(0, |first| first.time_ns);
            reaches.extend(returns.into_iter().map(|(stamp, site)| PeakReach {
                time_ns: time_ns(stamp).max(earliest_ns),
                site,
            }));
        }
        reaches.retain(|reach| self.reached_by.insert(reach.site));
        self.reaches.extend(&reaches);
        let (reclaim_address_delta, survivors) = std::mem::take(&mut self.open.blocks);
        let high_bytes = live
            .max(before.live_bytes)
            .saturating_add(up)
            .min(self.totals.peak_bytes);
        Some(PoolChange {
            totals: Some(self.totals),
            high_bytes: if is_at_peak {
                self.totals.peak_bytes
            } else {
                high_bytes
            },
            low_bytes: live.min(before.live_bytes).saturating_sub(down),
            reclaim_address_delta,
            survivors: Some(survivors),
            new_peak: self.open.new_peak.is_some(),
            peak_reaches: reaches,
        })
    }

    /// The number of the snapshot that is being made, counted from 1 since the pool was first seen.
    pub fn snapshot(&self) -> u64 {
        self.snapshots
    }
}
