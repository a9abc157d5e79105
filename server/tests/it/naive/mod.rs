//! Checks every query against a script's own list of blocks.

mod blocks;
mod sites;
mod timeline;

use crate::script::{Block, Script, Site};
use heapline_proto::v1::*;
use heapline_server::query;
use heapline_server::run::RunState;
use std::collections::BTreeMap;

struct Naive<'a> {
    script: &'a Script,
    run: &'a RunState,
    scope: &'a Scope,
    from_ns: u64,
    to_ns: u64,
    live_ns: u64,
    peak_ns: u64,
}

/// The run must have been given all of the script's records.
pub fn check(script: &Script, run: &RunState, scope: &Scope) {
    let end_ns = run.model.position.time_ns;
    let snap = |time_ns: u64| {
        let known = script
            .cuts
            .iter()
            .rfind(|cut| cut.is_known && cut.end_ns <= time_ns)
            .map_or(0, |cut| cut.end_ns);
        if known >= run.model.thinned_until_ns || known == run.model.ledger.time_ns {
            return known;
        }
        // Any earlier cut will do, so long as the answer names it.
        let kept = run.ledger_at(time_ns).unwrap().time_ns;
        assert!(kept <= known);
        kept
    };
    let snap_on = |time_ns: u64| {
        let time_ns = time_ns.min(end_ns);
        let mut known = script
            .cuts
            .iter()
            .filter(|cut| cut.is_known && cut.end_ns <= end_ns);
        let next = known
            .find(|cut| cut.end_ns >= time_ns && time_ns > 0)
            .map_or_else(|| snap(time_ns), |cut| cut.end_ns);
        if time_ns > run.model.thinned_until_ns || time_ns == 0 {
            return next;
        }
        // Any later cut will do.
        let kept = query::range::cut_after(run, time_ns)
            .unwrap()
            .totals
            .time_ns;
        assert!(
            kept >= next
                && script
                    .cuts
                    .iter()
                    .any(|cut| cut.is_known && cut.end_ns == kept)
        );
        kept
    };
    let asked_ns = scope.to_ns.unwrap_or(end_ns).min(end_ns);
    let (from_ns, to_ns) = (
        snap(scope.from_ns.unwrap_or(0).min(asked_ns)),
        snap_on(asked_ns),
    );
    let peak_ns = script
        .peak(&scope.pool, to_ns)
        .1
        .first()
        .map_or(0, |reach| reach.time_ns);
    let naive = Naive {
        script,
        run,
        scope,
        from_ns,
        to_ns,
        live_ns: scope.live_at_ns.map_or(to_ns, snap_on),
        peak_ns,
    };

    let coverage = query::heap::Selection::new(run, scope).unwrap().coverage;
    assert_eq!((coverage.from_ns, coverage.to_ns), (from_ns, to_ns));
    let skipped_a_cut = script.cuts.iter().any(|cut| {
        to_ns < cut.end_ns && cut.end_ns <= asked_ns || asked_ns <= cut.end_ns && cut.end_ns < to_ns
    });
    assert!(
        !skipped_a_cut || !coverage.notes.is_empty(),
        "an answer for another time must say so"
    );

    let has_detail =
        |time_ns| time_ns >= run.model.thinned_until_ns || time_ns == run.model.ledger.time_ns;
    let blocks_due = script
        .cuts
        .iter()
        .any(|cut| cut.end_ns == naive.live_ns && cut.has_baseline);
    let has_blocks = has_detail(naive.live_ns) && !blocks_due;
    let by_blocks = [
        Metric::RetainedBlocks,
        Metric::RetainedBytes,
        Metric::ChurnedBlocks,
        Metric::ChurnedBytes,
    ];
    for metric in query::heap::all_metrics()
        .filter(|metric| !matches!(metric, Metric::UnreachableBytes | Metric::UnreachableBlocks))
        .filter(|metric| has_blocks || !by_blocks.contains(metric))
    {
        naive.check_sites(metric);
    }
    naive.check_flame(Metric::GrowthBytes);
    naive.check_flame(Metric::PeakBytes);
    naive.check_peak();
    naive.check_timeline(asked_ns);
    if has_blocks {
        naive.check_blocks();
        if has_detail(to_ns) && (from_ns == 0 || has_detail(from_ns)) {
            naive.check_statistics();
        }
    } else {
        let page = query::heap::blocks(run, scope, &BlocksQuery::default());
        let is_whole = |page: &BlockPage| page.count == naive.retained().count() as u64;
        let says_so = |page: &BlockPage| {
            page.coverage
                .iter()
                .any(|coverage| !coverage.notes.is_empty())
        };
        assert!(page.is_err() || page.is_ok_and(|page| is_whole(&page) || says_so(&page)));
    }
}

fn application(site: &Site) -> Vec<&str> {
    site.path
        .iter()
        .map(String::as_str)
        .filter(|name| !name.starts_with("alloc::") && !name.starts_with("std::"))
        .collect()
}

fn blamed(site: &Site) -> &str {
    application(site).pop().unwrap()
}

impl Naive<'_> {
    fn includes(&self, id: u32) -> bool {
        let (scope, site) = (self.scope, self.script.site(id));
        let mut names = site.path.iter().chain([&site.tag, &site.thread]);
        site.pool == scope.pool
            && names.any(|name| name.contains(&scope.search.to_lowercase()))
            && scope.tag.as_ref().is_none_or(|tag| *tag == site.tag)
            && scope
                .function
                .as_ref()
                .is_none_or(|function| function == blamed(site))
    }

    fn blocks(&self) -> impl Iterator<Item = &Block> {
        self.script
            .blocks
            .iter()
            .filter(|block| self.includes(block.site))
    }

    fn during(&self, time_ns: u64) -> bool {
        self.from_ns < time_ns && time_ns <= self.to_ns
    }

    fn retained(&self) -> impl Iterator<Item = &Block> {
        self.blocks()
            .filter(|block| self.during(block.born_ns) && block.is_live_at(self.live_ns))
    }

    /// A rate is left as a count.
    fn value(&self, block: &Block, metric: Metric) -> i64 {
        use Metric::*;
        let live = |time_ns| i64::from(block.is_live_at(time_ns));
        let (born, freed) = (
            i64::from(self.during(block.born_ns)),
            i64::from(self.during(block.freed_ns)),
        );
        let count = match metric {
            LiveBytes | LiveBlocks => live(self.to_ns),
            Allocations | AllocatedBytes | AllocationsPerSecond | BytesPerSecond => born,
            PeakBytes => live(self.peak_ns),
            Frees | FreedBytes => freed,
            GrowthBlocks | GrowthBytes => live(self.to_ns) - live(self.from_ns),
            RetainedBlocks | RetainedBytes => born * live(self.live_ns),
            ChurnedBlocks | ChurnedBytes => born * (1 - live(self.live_ns)),
            Temporaries => freed * i64::from(block.is_temporary),
            Reallocs => born * i64::from(block.is_realloc),
            UnreachableBytes | UnreachableBlocks => unreachable!("a script has no scan"),
        };
        if query::heap::metric_name(metric).contains("bytes") {
            count * block.size as i64
        } else {
            count
        }
    }

    fn sums<K: Ord>(&self, metric: Metric, key: impl Fn(u32) -> K) -> BTreeMap<K, i64> {
        let mut sums = BTreeMap::new();
        self.blocks().for_each(|block| {
            *sums.entry(key(block.site)).or_default() += self.value(block, metric)
        });
        sums.retain(|_, sum| *sum != 0);
        sums
    }
}
