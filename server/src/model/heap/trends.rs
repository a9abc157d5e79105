//! How the largest sites, the heap and the resident set have moved over the whole run, in bounded room.

use super::Ledger;
use super::site_rows;
use super::steps::{Steps, Trend};
use crate::model::check::{self, BadRecord};
use crate::model::program::{PoolId, SiteId, Table, Tables};
use heapline_proto::v1::{Position, Snapshot, StoredTrends};

/// A site that leaks soon holds enough to be among these.
const FOLLOWED_SITES: usize = 4096;
/// A program is still when its sites, and its resident set, have gained less than this in so long.
const STILL_NS: u64 = 20_000_000_000;
const STILL_BYTES: u64 = 512;
const STILL_RESIDENT_BYTES: u64 = 1 << 20;

#[derive(Clone, Default)]
pub struct Trends {
    pub steps: Steps,
    pub sites: Vec<Followed>,
    /// The resident set less the SDK's own memory, and the heap. Absent until the first is known.
    pub process: Option<[Trend; 2]>,
    /// How many frames have ended, and how many of the heap's blocks have been freed.
    pub work: Option<[Trend; 2]>,
    /// One more than a site's index in `sites`, or 0.
    slots: Table<SiteId, u16>,
    /// What a site must hold to be followed.
    bar: u64,
}

#[derive(Clone)]
pub struct Followed {
    pub site: SiteId,
    pub trend: Trend,
    /// Its live bytes, fading slowly when they fall, so that a sawtooth is not forgotten between teeth.
    weight: u64,
}

impl Trends {
    /// Takes a snapshot that has been applied to the ledger and the position.
    pub(crate) fn add(&mut self, snapshot: &Snapshot, ledger: &Ledger, position: &Position) {
        self.steps.begin(snapshot.start_ns);
        let live = |site: SiteId| ledger.site(site).live_bytes.max(0).cast_unsigned();
        if let Some(changes) = &snapshot.sites {
            for (site, &change) in site_rows(&changes.site_delta).zip(&changes.live_bytes_change) {
                self.note(site, || live(site), change);
            }
        }
        let heap = super::position::totals(position, PoolId::HEAP);
        let process = [
            position.rss_bytes.saturating_sub(position.sdk_memory_bytes),
            heap.live_bytes,
        ];
        // The counts of work only rise, so each step's low is where it began.
        let work = [
            position.frames,
            heap.allocations.saturating_sub(heap.live_blocks),
        ];
        self.work.get_or_insert_with(|| work.map(Trend::new));
        if position.rss_bytes != 0 {
            let trends = self.process.get_or_insert_with(|| process.map(Trend::new));
            trends
                .iter_mut()
                .zip(process)
                .for_each(|(trend, level)| trend.note(level));
        }

        if !self.steps.is_due(snapshot.end_ns) {
            return;
        }
        let merges = match self.is_still(snapshot.end_ns) {
            true => self.steps.prolong(snapshot.end_ns),
            false => self.steps.advance(snapshot.end_ns),
        };
        for (trends, levels) in [(&mut self.process, process), (&mut self.work, work)] {
            trends
                .iter_mut()
                .flatten()
                .zip(levels)
                .for_each(|(trend, level)| trend.advance(level, &merges));
        }
        for Followed {
            site,
            trend,
            weight,
        } in &mut self.sites
        {
            trend.advance(live(*site), &merges);
            *weight = live(*site).max(*weight - weight.div_ceil(256));
        }
        self.keep_heaviest();
    }

    /// Whether nothing has grown for a while. Such time needs no steps, and must not blur what came before it.
    fn is_still(&self, now_ns: u64) -> bool {
        let starts = self.steps.starts();
        let old = starts.partition_point(|&start| now_ns.saturating_sub(start) >= STILL_NS);
        let gain = |trend: &Trend| {
            let since = trend.low_before((starts.len() - old).max(1));
            trend.low_before(0).saturating_sub(since)
        };
        let of_sites = || self.sites.iter().map(|followed| gain(&followed.trend));
        old > 0
            && starts.len() > 1
            && of_sites().fold(0, u64::saturating_add) < STILL_BYTES
            && self
                .process
                .iter()
                .all(|[resident, _]| gain(resident) < STILL_RESIDENT_BYTES)
    }

    /// Takes in what changed during a gap. Before the first snapshot there is nothing to compare with.
    pub(crate) fn jump(&mut self, before: &Ledger, after: &Ledger) {
        if self.steps.starts().is_empty() {
            return;
        }
        for site in after.sites() {
            let [before, after] = [before, after].map(|ledger| ledger.site(site).live_bytes.max(0));
            self.note(site, || after.cast_unsigned(), after - before);
        }
    }

    /// The level is read only if it matters, since that misses the cache.
    fn note(&mut self, site: SiteId, level: impl Fn() -> u64, change: i64) {
        match self.slots.get(site) {
            Some(&slot) if slot != 0 => self.sites[usize::from(slot) - 1].trend.note(level()),
            _ if self.sites.len() < 2 * FOLLOWED_SITES && change != 0 && level() > self.bar => {
                let mut trend = Trend::new(level().saturating_sub_signed(change));
                trend.note(level());
                self.follow(Followed {
                    site,
                    trend,
                    weight: 0,
                });
            }
            _ => {}
        }
    }

    fn follow(&mut self, followed: Followed) {
        let site = followed.site;
        self.sites.push(followed);
        *self.slots.reach(site, 0) = self.sites.len() as u16;
    }

    fn keep_heaviest(&mut self) {
        if self.sites.len() < FOLLOWED_SITES {
            return;
        }
        let rank = |followed: &Followed| (std::cmp::Reverse(followed.weight), followed.site);
        self.bar = self
            .sites
            .select_nth_unstable_by_key(FOLLOWED_SITES - 1, rank)
            .1
            .weight;
        self.sites
            .drain(FOLLOWED_SITES..)
            .for_each(|dropped| self.slots[dropped.site] = 0);
        (1..)
            .zip(&self.sites)
            .for_each(|(slot, followed)| self.slots[followed.site] = slot);
    }

    pub(crate) fn to_stored(&self) -> StoredTrends {
        StoredTrends {
            site: self.sites.iter().map(|followed| followed.site.0).collect(),
            weight: self.sites.iter().map(|followed| followed.weight).collect(),
            trends: self
                .sites
                .iter()
                .map(|followed| followed.trend.to_stored())
                .collect(),
            process: self
                .process
                .iter()
                .flatten()
                .map(Trend::to_stored)
                .collect(),
            work: self.work.iter().flatten().map(Trend::to_stored).collect(),
            bar: self.bar,
            ..self.steps.to_stored()
        }
    }

    pub(crate) fn from_stored(stored: &StoredTrends, tables: &Tables) -> Result<Self, BadRecord> {
        let bad = || BadRecord::Limit("steps or sites in the stored trends", 2 * FOLLOWED_SITES);
        let steps = Steps::from_stored(stored)
            .filter(|_| stored.site.len() <= 2 * FOLLOWED_SITES)
            .ok_or_else(bad)?;
        let mut trends = Self {
            steps,
            bar: stored.bar,
            ..Self::default()
        };
        for ((&site, &weight), trend) in stored.site.iter().zip(&stored.weight).zip(&stored.trends)
        {
            check::defined("site", site, tables.sites.len())?;
            let trend = Trend::from_stored(trend, &trends.steps).ok_or_else(bad)?;
            trends.follow(Followed {
                site: SiteId(site),
                trend,
                weight,
            });
        }
        for (pair, stored) in [
            (&mut trends.process, &stored.process),
            (&mut trends.work, &stored.work),
        ] {
            if let [first, second] = stored.as_slice() {
                let restore = |trend| Trend::from_stored(trend, &trends.steps).ok_or_else(bad);
                *pair = Some([restore(first)?, restore(second)?]);
            }
        }
        Ok(trends)
    }
}

/// The trends of a past stretch, made anew from its snapshots.
pub struct ReplayedTrends {
    pub trends: Trends,
    ledger: Ledger,
    position: Position,
}

impl From<&Ledger> for ReplayedTrends {
    fn from(start: &Ledger) -> Self {
        Self {
            trends: Trends::default(),
            ledger: start.clone(),
            position: Position {
                next_snapshot: start.next_snapshot,
                time_ns: start.time_ns,
                frames: start.frames,
                pools: start.pools.values().map(|pool| pool.totals).collect(),
                ..Position::default()
            },
        }
    }
}

impl ReplayedTrends {
    /// Takes only the next snapshot, so the trends end at a gap.
    pub fn add(&mut self, snapshot: &Snapshot, tables: &Tables) {
        if snapshot.number == self.ledger.next_snapshot {
            super::position::advance(&mut self.position, snapshot, true, tables);
            self.ledger.apply(snapshot, tables);
            self.trends.add(snapshot, &self.ledger, &self.position);
        }
    }
}
