//! The sizes and lifetimes counted up to a past cut, read from disk.

use super::RunState;
use super::stored;
use crate::model::heap::{BucketCounts, Histograms};
use crate::model::program::{PoolId, SiteId, Table};
use crate::parallel::in_order;
use crate::store::Chunk;
use heapline_proto::columns::from_deltas;
use heapline_proto::parts::Parts;
use heapline_proto::spread;
use heapline_proto::v1::record::Kind;
use heapline_proto::v1::{Content, SiteHistograms, Snapshot};
use std::io;
use std::ops::{ControlFlow, Range};

/// The search for a range's extremes reads at most this much of a recording.
const MAX_SEARCHED_BYTES: u64 = 16 << 20;
/// SDK 0.1.0 sent histograms at the first cut that came a second after the last ones.
const HISTOGRAM_LAG_NS: u64 = 1_000_000_000;

const HISTOGRAMS: Parts = Parts {
    histograms: true,
    ..Parts::NONE
};

/// Which sites to count.
#[derive(Clone, Copy)]
pub(crate) struct Counted<'a> {
    pub included: &'a Table<SiteId, bool>,
    /// The pool, if they are all of its sites. Every checkpoint has that sum.
    pub whole_pool: Option<PoolId>,
}

impl RunState {
    /// The sizes of all allocations until a cut, and the lifetimes of all frees.
    pub(crate) fn tallies_until(
        &self,
        time_ns: u64,
        sites: Counted,
    ) -> io::Result<[BucketCounts; 2]> {
        let Counted {
            included,
            whole_pool,
        } = sites;
        if let Some(tallies) = self.model.histograms.tallies_until(time_ns, included) {
            return Ok(tallies);
        }
        let (mut tallies, mut first_chunk) = (<[BucketCounts; 2]>::default(), 0);
        if let Some(pool) = whole_pool {
            if let Some(at) = self
                .index
                .checkpoint_within(self.index.count_until(time_ns))
            {
                let pools = stored::read(&self.index.chunks[at])?
                    .checkpoint
                    .unwrap_or_default()
                    .histograms;
                let stored = pools.iter().find(|stored| PoolId(stored.pool) == pool);
                (tallies, first_chunk) = (
                    stored.map(BucketCounts::from_stored).unwrap_or_default(),
                    at,
                );
            }
        } else if let Some((at, chunk)) = self.stored_histograms(time_ns) {
            let (entry, [sizes, lifetimes]) = (stored::read(chunk)?, &mut tallies);
            let stored = entry
                .histograms
                .or(entry.interim_histograms)
                .unwrap_or_default();
            stored.extremes(included.rows(), |smallest, largest| {
                sizes.widen((smallest, largest))
            });
            stored
                .sizes
                .unwrap_or_default()
                .counts(included.rows(), |up_to, count| {
                    sizes.count_sizes(up_to, count)
                });
            stored
                .lifetimes
                .unwrap_or_default()
                .counts(included.rows(), |up_to, count| {
                    lifetimes.count_times(up_to, count)
                });
            first_chunk = at;
        }
        self.add_later(
            first_chunk,
            time_ns,
            |snapshot| may_count(snapshot, included),
            &mut tallies,
            |tallies, counts| BucketCounts::add_counts(tallies, counts, included),
        )?;
        Ok(tallies)
    }

    /// The smallest and largest of the `count` sizes between two cuts, if enough of them can be read. They lie within
    /// `limits`, and reaching both ends the search.
    pub(crate) fn size_extremes(
        &self,
        cuts: Range<u64>,
        included: &Table<SiteId, bool>,
        count: u64,
        limits: (u64, u64),
    ) -> io::Result<Option<(u64, u64)>> {
        let mut chunks = self.record_chunks(self.index.count_until(cuts.start), cuts.end);
        let mut bytes = 0;
        chunks.retain(|chunk| {
            bytes += chunk.map_or(0, |chunk| chunk.length);
            bytes <= MAX_SEARCHED_BYTES
        });
        let search = |&chunk: &_| {
            let mut tallies = <[BucketCounts; 2]>::default();
            for record in self.records_within(chunk, cuts.start..=cuts.end, HISTOGRAMS)? {
                if let Kind::Snapshot(snapshot) = record
                    && snapshot.end_ns > cuts.start
                    && snapshot.spread.is_some()
                    && may_count(&snapshot, included)
                    && let Some(counts) = spread::histograms(&snapshot)
                {
                    BucketCounts::add_counts(&mut tallies, &counts, included);
                }
            }
            let [sizes, _] = tallies;
            Ok(sizes)
        };
        let (mut seen, mut found) = (BucketCounts::default(), None);
        let _ = in_order(&chunks, search, |sizes| {
            seen = std::mem::take(&mut seen).plus(&sizes);
            found = seen
                .extremes()
                .filter(|&extremes| extremes == limits || seen.total() == count);
            found.map_or(ControlFlow::Continue(()), |_| ControlFlow::Break(()))
        })?;
        Ok(found)
    }

    /// For SDK 0.1.0: the last cut with histograms up to this time, and the first from this time on.
    pub(crate) fn histogram_cuts_around(&self, time_ns: u64) -> io::Result<(u64, Option<u64>)> {
        let first = self
            .index
            .count_until(time_ns.saturating_sub(HISTOGRAM_LAG_NS));
        let (mut before, mut after) = (0, None);
        self.read_records(first, HISTOGRAMS, &|_| true, |record| {
            let cut_ns = match record {
                Kind::Snapshot(snapshot) if snapshot.histograms.is_some() => snapshot.end_ns,
                Kind::Baseline(baseline) => baseline.time_ns,
                _ => return ControlFlow::Continue(()),
            };
            if cut_ns <= time_ns {
                before = cut_ns;
            }
            after = (cut_ns >= time_ns).then_some(cut_ns);
            after.map_or(ControlFlow::Continue(()), |_| ControlFlow::Break(()))
        })?;
        Ok((before, after))
    }

    /// The histograms of every site.
    pub(crate) fn histograms_until(&self, time_ns: u64) -> io::Result<SiteHistograms> {
        let (mut histograms, mut first_chunk) = (Histograms::default(), 0);
        if let Some((at, chunk)) = self.stored_histograms(time_ns) {
            let entry = chunk.entry()?;
            let stored = entry
                .histograms
                .or(entry.interim_histograms)
                .unwrap_or_default();
            histograms = Histograms::from_stored(&stored, &self.model.tables)
                .map_err(|error| chunk.damage(error))?;
            first_chunk = at;
        }
        self.add_later(
            first_chunk,
            time_ns,
            |_| true,
            &mut histograms,
            |histograms, counts| histograms.add(counts, 0, 0),
        )?;
        Ok(histograms.to_message())
    }

    /// The last chunk by this time that has every site's, and its place in the index.
    fn stored_histograms(&self, time_ns: u64) -> Option<(usize, &Chunk)> {
        let chunks = self.index.chunks[..self.index.count_until(time_ns)].iter();
        chunks.enumerate().rfind(|(_, chunk)| {
            chunk.is(Content::Histograms) || chunk.is(Content::InterimHistograms)
        })
    }

    fn add_later<T: Default>(
        &self,
        first_chunk: usize,
        time_ns: u64,
        is_wanted: impl Fn(&Snapshot) -> bool,
        sum: &mut T,
        add: impl Fn(&mut T, &SiteHistograms),
    ) -> io::Result<()> {
        self.replay(first_chunk, time_ns, HISTOGRAMS, |record| match record {
            Kind::Snapshot(snapshot) if is_wanted(&snapshot) => spread::histograms(&snapshot)
                .iter()
                .for_each(|counts| add(sum, counts)),
            Kind::Baseline(baseline) => {
                *sum = T::default();
                baseline
                    .histograms
                    .iter()
                    .for_each(|counts| add(sum, counts));
            }
            _ => {}
        })
    }
}

/// Whether the snapshot's histograms are worth unpacking. Under a narrow filter few are.
fn may_count(snapshot: &Snapshot, included: &Table<SiteId, bool>) -> bool {
    let mut sites = snapshot
        .sites
        .iter()
        .flat_map(|sites| from_deltas(&sites.site_delta));
    snapshot.spread.is_none() || sites.any(|site| included.get(SiteId(site)) == Some(&true))
}
