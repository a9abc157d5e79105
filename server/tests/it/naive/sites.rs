//! The tables of sites, the flame graphs and the peak.

use super::{Naive, application, blamed};
use heapline_proto::v1::*;
use heapline_server::query;
use std::collections::{BTreeMap, BTreeSet};

impl Naive<'_> {
    pub(super) fn check_sites(&self, metric: Metric) {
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

    pub(super) fn check_flame(&self, metric: Metric) {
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

    pub(super) fn check_peak(&self) {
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
