//! Figures by stack, summed over one run or several.

use super::figures::{Values, all_metrics, field, is_available};
use super::sites::site_row;
use super::{Selection, SiteFigures, figure};
use crate::model::Model;
use crate::model::program::{SiteId, StackId};
use crate::query::page;
use crate::query::stacks::blamed_name;
use anyhow::Result;
use heapline_proto::v1::{Figures, SiteRow, StatisticsQuery};
use std::hash::{DefaultHasher, Hash, Hasher};

pub(super) struct Stacks {
    pub total: Option<Figures>,
    pub count: u64,
    pub top: Vec<SiteRow>,
}

/// One site of a stack. Only the stacks that are shown get all their figures.
struct Member {
    stack: u64,
    run: u32,
    site: SiteId,
    value: i64,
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
    // Peaks of different runs did not happen together.
    let shown = |figures: Figures| Figures {
        peak_bytes: figures.peak_bytes.filter(|_| !across_runs),
        ..figures
    };

    let (mut total, mut members) = (None, Vec::new());
    for (run, figures) in (0..).zip(&runs) {
        let (model, mut sum) = (&figures.selection.run.model, Values::default());
        let mut fingerprints = Fingerprints::new(model);
        for site in figures.selection.sites() {
            let values = figures.of(site);
            sum.add(&values);
            if query.limit > 0 && values != Values::default() {
                let stack = model.tables.sites[site].stack;
                let stack = if across_runs {
                    fingerprints.of_stack(stack)
                } else {
                    stack.0.into()
                };
                members.push(Member {
                    stack,
                    run,
                    site,
                    value: figures.value(&values, metric),
                });
            }
        }
        add(&mut total, figures.message(&sum));
    }

    // A new site mostly has a new stack, so these are nearly in order already.
    members.sort_by_key(|member| member.stack);
    let value = |members: &[Member]| {
        members
            .iter()
            .map(|member| member.value)
            .fold(0, i64::wrapping_add)
    };
    let mut rows: Vec<_> = members
        .chunk_by(|a, b| a.stack == b.stack)
        .map(|row| (value(row), row))
        .collect();
    let count = rows.len() as u64;
    let first = |row: &[Member]| (row[0].run, row[0].site);
    page(&mut rows, 0, query.limit, |a, b| {
        b.0.cmp(&a.0).then_with(|| first(a.1).cmp(&first(b.1)))
    });

    let describe = |(_, row): (_, &[Member])| {
        let mut sum = None;
        for member in row {
            let figures = &runs[member.run as usize];
            add(&mut sum, figures.message(&figures.of(member.site)));
        }
        let (model, site) = (&runs[row[0].run as usize].selection.run.model, row[0].site);
        SiteRow {
            key: model.tables.sites[site].stack.0.to_string(),
            label: blamed_name(model, site),
            figures: sum.map(shown),
            sites: row.len() as u32,
            ..site_row(model, site, true)
        }
    };
    Ok(Stacks {
        total: total.map(shown),
        count,
        top: rows.into_iter().map(describe).collect(),
    })
}

fn add(sum: &mut Option<Figures>, more: Figures) {
    *sum = Some(sum.map_or(more, |sum| plus(sum, &more)));
}

fn plus(mut sum: Figures, more: &Figures) -> Figures {
    for metric in all_metrics() {
        let field = field(&mut sum, metric);
        *field = field
            .zip(figure(more, metric))
            .map(|(sum, more)| sum.wrapping_add(more));
    }
    sum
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
