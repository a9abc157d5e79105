//! Checks every query against a script's own list of blocks.

use crate::script::{Block, Script, Site};
use heapline_proto::v1::*;
use heapline_server::query;
use heapline_server::run::RunState;
use std::collections::{BTreeMap, BTreeSet};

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

    fn check_sites(&self, metric: Metric) {
        let shown = |sum: i64| match metric {
            Metric::AllocationsPerSecond | Metric::BytesPerSecond => (self.to_ns > self.from_ns)
                .then(|| (sum as f64 * 1e9 / (self.to_ns - self.from_ns) as f64).round() as i64),
            _ => Some(sum),
        };
        let groups = [
            Grouping::Site,
            Grouping::Function,
            Grouping::Crate,
            Grouping::Tag,
            Grouping::Thread,
        ];
        let group = groups[(metric as usize + self.script.blocks.len()) % groups.len()];
        let sums = self.sums(metric, |id| {
            let site = self.script.site(id);
            match group {
                Grouping::Site => id.to_string(),
                Grouping::Function => blamed(site).to_owned(),
                Grouping::Crate => blamed(site).split("::").next().unwrap().to_owned(),
                Grouping::Tag => site.tag.clone(),
                _ => site.thread.clone(),
            }
        });
        let all = SitesQuery {
            metric: metric.into(),
            group: group.into(),
            nonzero: true,
            ..SitesQuery::default()
        };
        let table = query::heap::sites(self.run, self.scope, &all).unwrap();
        let value = |row: &SiteRow| query::heap::figure(&row.figures.unwrap(), metric);
        let rows: BTreeMap<_, _> = table
            .rows
            .iter()
            .map(|row| (row.key.clone(), value(row)))
            .collect();
        assert_eq!(
            rows,
            sums.iter()
                .map(|(key, &sum)| (key.clone(), shown(sum)))
                .collect(),
            "{metric:?} by {group:?}"
        );
        assert_eq!(
            query::heap::figure(&table.total.unwrap(), metric),
            shown(sums.values().sum()),
            "{metric:?}"
        );
        assert!(table.rows.iter().map(value).rev().is_sorted());
        if metric == Metric::Allocations {
            let page = query::heap::sites(
                self.run,
                self.scope,
                &SitesQuery {
                    offset: 1,
                    limit: 2,
                    ..all
                },
            )
            .unwrap();
            assert_eq!(
                page.rows,
                table.rows.into_iter().skip(1).take(2).collect::<Vec<_>>()
            );
            assert_eq!(page.row_count, sums.len() as u64);
        }
    }

    fn check_flame(&self, metric: Metric) {
        for (inverted, runtime) in [(false, false), (true, false), (false, true)] {
            // Width, value and self value by path.
            let mut expected = BTreeMap::from([(Vec::new(), (0, 0, 0))]);
            for (id, value) in self.sums(metric, |id| id) {
                let site = self.script.site(id);
                let mut path = if runtime {
                    site.path.iter().map(String::as_str).collect()
                } else {
                    application(site)
                };
                if inverted {
                    path.reverse();
                }
                for depth in 0..=path.len() {
                    let node = expected.entry(path[..depth].to_vec()).or_default();
                    *node = (
                        node.0 + value.unsigned_abs(),
                        node.1 + value,
                        node.2 + value * i64::from(depth == path.len()),
                    );
                }
            }
            let question = FlameQuery {
                metric: metric.into(),
                inverted,
                runtime,
                min_share: 1e-12,
                focus: Vec::new(),
            };
            let flame = query::heap::flame(self.run, self.scope, &question).unwrap();
            assert_eq!(nodes(&flame), expected, "{question:?}");

            let focus = expected.keys().rfind(|path| path.len() <= 2).unwrap();
            let question = FlameQuery {
                focus: focus.iter().map(|name| name.to_string()).collect(),
                ..question
            };
            let focused = query::heap::flame(self.run, self.scope, &question).unwrap();
            let under = |nodes: BTreeMap<Vec<&str>, (u64, i64, i64)>| {
                nodes
                    .into_iter()
                    .filter(|node| node.0.len() >= focus.len())
                    .map(|(path, node)| (path.join(">"), node))
                    .collect::<Vec<_>>()
            };
            let mut inside = expected.clone();
            inside.retain(|path, _| path.starts_with(focus));
            assert_eq!(under(nodes(&focused)), under(inside));
            assert_eq!(focused.total, flame.value[0]);
        }
    }

    fn check_peak(&self) {
        let (bytes, mut reaches) = self.script.peak(&self.scope.pool, self.to_ns);
        let mut stacks = BTreeSet::new();
        reaches.retain(|reach| {
            self.includes(reach.site) && stacks.insert(&self.script.site(reach.site).path)
        });
        let peak = query::heap::peak(self.run, self.scope).unwrap();
        let moments = peak.moments.iter().map(|moment| PeakReach {
            time_ns: moment.time_ns,
            site: moment.site,
        });
        assert_eq!((peak.bytes as u64, moments.collect()), (bytes, reaches));
        for moment in &peak.moments {
            assert!(
                moment.stack.iter().map(|frame| &frame.function).eq(self
                    .script
                    .site(moment.site)
                    .path
                    .iter()
                    .rev())
            );
        }
    }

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

    fn check_blocks(&self) {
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

    fn check_statistics(&self) {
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
            let is_lost = |cut: &crate::script::Cut| !cut.is_sent && self.during(cut.end_ns);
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

    fn check_timeline(&self, to_ns: u64) {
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
                let inside = |cut: &&crate::script::Cut| {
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
                    let steps =
                        (point.start_ns..=point.end_ns).step_by(crate::script::STEP_NS as usize);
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

fn nodes(flame: &Flame) -> BTreeMap<Vec<&str>, (u64, i64, i64)> {
    let mut path = Vec::new();
    let node = |node: usize| {
        path.truncate(flame.depth[node] as usize);
        path.push(
            flame.functions[flame.function[node] as usize]
                .function
                .as_str(),
        );
        (
            path[1..].to_vec(),
            (flame.width[node], flame.value[node], flame.self_value[node]),
        )
    };
    (0..flame.depth.len()).map(node).collect()
}
