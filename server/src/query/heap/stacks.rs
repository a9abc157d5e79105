//! Figures by stack, summed over one run or several.

use super::figures::is_available;
use super::site_table::{self, Member};
use super::sites::site_row;
use super::{Selection, SiteFigures};
use crate::model::program::identity::{Likeness, StackKeys};
use crate::query::stacks::blamed_name;
use crate::query::table::{Page, Row};
use anyhow::Result;
use heapline_proto::v1::{Figures, SiteRow, StatisticsQuery};

pub(super) struct Stacks {
    pub total: Option<Figures>,
    pub count: u64,
    pub top: Vec<SiteRow>,
}

pub(super) fn by_stack(selections: Vec<Selection>, query: &StatisticsQuery) -> Result<Stacks> {
    let (metric, across_runs) = (query.metric(), selections.len() > 1);
    let has_figures = |selection: &Selection| {
        query.limit > 0 || is_available(&selection.run.model, selection.pool, metric)
    };
    let runs = selections
        .into_iter()
        .filter(has_figures)
        .map(|selection| SiteFigures::new(selection, metric));
    let runs = runs.collect::<Result<Vec<_>>>()?;
    let mut keys: Vec<_> = runs
        .iter()
        .map(|_| StackKeys::new(Likeness::Calls))
        .collect();
    let mut members = site_table::members(&runs, metric, |run, site| {
        let model = &runs[run].selection.run.model;
        let stack = model.tables.sites[site].stack;
        if across_runs {
            keys[run].key(model, stack)
        } else {
            stack.0.into()
        }
    });
    let total = (!runs.is_empty()).then(|| site_table::sum(&runs, &members));
    if query.limit == 0 {
        return Ok(Stacks {
            total,
            count: 0,
            top: Vec::new(),
        });
    }

    let mut rows = site_table::rows(&mut members);
    for row in &mut rows {
        let of_each = (0..runs.len()).map(|run| row.value_in(&runs, run, metric));
        row.value = of_each.fold(0, i64::wrapping_add);
    }
    let (count, first) = (rows.len() as u64, |row: &Row<Member>| {
        (row.members[0].run, row.members[0].site)
    });
    let page = Page {
        offset: 0,
        limit: query.limit,
    };
    page.keep(&mut rows, |a, b| {
        b.value.cmp(&a.value).then_with(|| first(a).cmp(&first(b)))
    });
    let describe = |row: &Row<Member>| {
        let (run, site) = first(row);
        let model = &runs[run].selection.run.model;
        SiteRow {
            key: model.tables.sites[site].stack.0.to_string(),
            label: blamed_name(model, site),
            figures: Some(site_table::sum(&runs, row.members)),
            sites: row.members.len() as u32,
            ..site_row(model, site, true)
        }
    };
    Ok(Stacks {
        total,
        count,
        top: rows.iter().map(describe).collect(),
    })
}
