//! The sites of one or more runs as the members of a table, and the figures of its rows.

use super::SiteFigures;
use super::figures::{Values, all_metrics, field, figure};
use crate::model::program::SiteId;
use crate::query::table::{self, Row};
use heapline_proto::v1::{Figures, Metric};
use std::cmp::Reverse;

pub(super) struct Member {
    pub key: u64,
    /// An index into the table's runs.
    pub run: usize,
    pub site: SiteId,
    /// The metric, not yet scaled if it is a rate.
    pub value: i64,
}

/// Every included site that has any figure, under the key of its row.
pub(super) fn members(
    runs: &[SiteFigures],
    metric: Metric,
    mut key: impl FnMut(usize, SiteId) -> u64,
) -> Vec<Member> {
    let mut members = Vec::new();
    for (run, figures) in runs.iter().enumerate() {
        for site in figures.selection.sites() {
            let values = figures.of(site);
            if values != Values::default() {
                members.push(Member {
                    key: key(run, site),
                    run,
                    site,
                    value: values.get(metric),
                });
            }
        }
    }
    members
}

pub(super) fn rows(members: &mut [Member]) -> Vec<Row<'_, Member>> {
    table::rows(members, |member| &member.key, |member| member.value)
}

/// The figures of these members, summed over the runs. A figure that any run lacks is absent.
pub(super) fn sum<'a>(
    runs: &[SiteFigures],
    members: impl IntoIterator<Item = &'a Member>,
) -> Figures {
    let mut sums = vec![Values::default(); runs.len()];
    for member in members {
        sums[member.run].add(&runs[member.run].of(member.site));
    }
    let of_each = runs.iter().zip(&sums).map(|(run, sum)| run.message(sum));
    of_each.reduce(plus).unwrap_or_default()
}

fn plus(mut sum: Figures, more: Figures) -> Figures {
    for metric in all_metrics() {
        let field = field(&mut sum, metric);
        *field = field
            .zip(figure(&more, metric))
            .map(|(sum, more)| sum.wrapping_add(more));
    }
    // Peaks of different runs did not happen together.
    Figures {
        peak_bytes: None,
        ..sum
    }
}

impl Row<'_, Member> {
    pub(super) fn key(&self) -> u64 {
        self.members[0].key
    }

    fn of_run(&self, run: usize) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(move |member| member.run == run)
    }

    /// The metric in one of the runs.
    pub(super) fn value_in(&self, runs: &[SiteFigures], run: usize, metric: Metric) -> i64 {
        let sum = self
            .of_run(run)
            .map(|member| member.value)
            .fold(0, i64::wrapping_add);
        runs[run].scaled(sum, metric)
    }

    /// The member that stands for the row: the first of those whose metric is furthest from zero.
    pub(super) fn heaviest(&self) -> &Member {
        let heaviest = self
            .members
            .iter()
            .min_by_key(|member| Reverse(member.value.unsigned_abs()));
        heaviest.expect("a row has members")
    }
}
