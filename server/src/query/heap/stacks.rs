//! Figures by stack, summed over one run or several.

use super::figures::is_available;
use super::site_table::{self, Member};
use super::sites::site_row;
use super::{Selection, SiteFigures};
use crate::model::Model;
use crate::model::program::StackId;
use crate::query::stacks::blamed_name;
use crate::query::table::{Page, Row};
use anyhow::Result;
use heapline_proto::v1::{Figures, SiteRow, StatisticsQuery};
use std::hash::{DefaultHasher, Hash, Hasher};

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
    let mut fingerprints: Vec<_> = runs
        .iter()
        .map(|run| Fingerprints::new(&run.selection.run.model))
        .collect();
    let mut members = site_table::members(&runs, metric, |run, site| {
        let stack = runs[run].selection.run.model.tables.sites[site].stack;
        if across_runs {
            fingerprints[run].of_stack(stack)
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

/// The same for the same calls in any run of the same build.
struct Fingerprints<'a> {
    model: &'a Model,
    /// By location; 0 until it is needed.
    locations: Vec<u64>,
}

impl<'a> Fingerprints<'a> {
    fn new(model: &'a Model) -> Self {
        Self {
            model,
            locations: vec![0; model.tables.locations.len()],
        }
    }

    fn of_stack(&mut self, stack: StackId) -> u64 {
        let tables = &self.model.tables;
        let mix = |key: u64, id| {
            (key.rotate_left(23) ^ self.of_location(id)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        };
        tables
            .locations_of(stack)
            .fold(tables.root_of(stack).0.into(), mix)
    }

    fn of_location(&mut self, id: u32) -> u64 {
        let (Model { tables, code, .. }, known) = (self.model, &mut self.locations[id as usize]);
        if *known == 0 {
            let (location, mut hasher) = (tables.locations[id as usize], DefaultHasher::new());
            let module = &tables.modules[location.module as usize];
            match location.module {
                // Without a module, an address means nothing in another process.
                0 => code.frames_at(id).iter().for_each(|frame| {
                    (&code.function(frame.function).name, frame.line).hash(&mut hasher)
                }),
                _ if module.build_id.is_empty() => {
                    (&module.path, location.address).hash(&mut hasher)
                }
                _ => (&module.build_id, location.address).hash(&mut hasher),
            }
            *known = hasher.finish();
        }
        *known
    }
}
