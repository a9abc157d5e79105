//! The table of sites.

use super::figures::Values;
use super::{Selection, SiteFigures};
use crate::model::Model;
use crate::model::program::{NameId, SiteId};
use crate::query::page;
use crate::query::stacks::{blamed_frame, blamed_name, stack_frames};
use crate::run::RunState;
use anyhow::Result;
use heapline_proto::v1::{Grouping, Scope, SiteRow, SiteTable, SitesQuery};
use rustc_hash::FxHashMap;

struct Group {
    key: u32,
    value: i64,
    sites: u32,
    /// The site with the largest value, and that value.
    heaviest: (SiteId, i64),
    /// Filled in only to sort by it.
    label: String,
}

pub fn sites(run: &RunState, scope: &Scope, query: &SitesQuery) -> Result<SiteTable> {
    let (model, metric, grouping) = (&run.model, query.metric(), query.group());
    let figures = SiteFigures::new(Selection::new(run, scope)?, metric)?;

    let (mut total, mut members, mut groups) = (Values::default(), Vec::new(), Vec::<Group>::new());
    let mut group_of_key = FxHashMap::default();
    for site in figures.selection.sites() {
        let values = figures.of(site);
        if values == Values::default() {
            continue;
        }
        total.add(&values);
        let (key, value) = (key(model, grouping, site), values.get(metric));
        let index = if grouping == Grouping::Site {
            groups.len()
        } else {
            *group_of_key.entry(key).or_insert(groups.len())
        };
        if index == groups.len() {
            groups.push(Group {
                key,
                value: 0,
                sites: 0,
                heaviest: (site, value),
                label: String::new(),
            });
        }
        let group = &mut groups[index];
        group.value = group.value.wrapping_add(value);
        group.sites += 1;
        if value > group.heaviest.1 {
            group.heaviest = (site, value);
        }
        members.push((site, key));
    }

    groups.retain(|group| !query.nonzero || group.value != 0);
    let row_count = groups.len() as u64;
    if query.by_name {
        groups
            .iter_mut()
            .for_each(|group| group.label = label(model, grouping, group).to_lowercase());
    }
    page(&mut groups, query.offset, query.limit, |a, b| {
        let order = if query.by_name {
            a.label.cmp(&b.label)
        } else {
            b.value.cmp(&a.value)
        };
        if query.reversed {
            order.reverse()
        } else {
            order
        }
        .then(a.key.cmp(&b.key))
    });

    let mut sums: FxHashMap<u32, Values> = groups
        .iter()
        .map(|group| (group.key, Values::default()))
        .collect();
    for (site, key) in members {
        sums.get_mut(&key)
            .into_iter()
            .for_each(|sum| sum.add(&figures.of(site)));
    }
    let row = |group: &Group| SiteRow {
        key: key_text(model, grouping, group.key),
        label: label(model, grouping, group),
        figures: Some(figures.message(&sums[&group.key])),
        sites: group.sites,
        ..site_row(model, group.heaviest.0, query.stacks)
    };
    Ok(SiteTable {
        rows: groups.iter().map(row).collect(),
        total: Some(figures.message(&total)),
        row_count,
        coverage: Some(figures.selection.coverage),
    })
}

/// The fields that describe one site.
pub(super) fn site_row(model: &Model, id: SiteId, with_stack: bool) -> SiteRow {
    let (tables, site) = (&model.tables, model.tables.sites[id]);
    SiteRow {
        site: id.0,
        blamed: Some(blamed_frame(model, site.stack)),
        tag: tables.name(site.tag).to_owned(),
        thread: tables.name(site.thread).to_owned(),
        type_name: tables.name(site.type_name).to_owned(),
        zone: tables.zone_name(site.zone).to_owned(),
        stack: if with_stack {
            stack_frames(model, site.stack)
        } else {
            Vec::new()
        },
        ..SiteRow::default()
    }
}

fn key(Model { tables, code, .. }: &Model, grouping: Grouping, id: SiteId) -> u32 {
    let site = &tables.sites[id];
    match grouping {
        Grouping::Site => id.0,
        Grouping::Stack => site.stack.0,
        Grouping::Function => code.blamed(tables, site.stack).function,
        Grouping::Crate => {
            code.function(code.blamed(tables, site.stack).function)
                .crate_name
        }
        Grouping::Tag => site.tag.0,
        Grouping::Thread => site.thread.0,
        Grouping::Type => site.type_name.0,
        Grouping::Zone => tables.zones[site.zone as usize].name,
    }
}

fn key_text(model: &Model, grouping: Grouping, key: u32) -> String {
    match grouping {
        Grouping::Site | Grouping::Stack => key.to_string(),
        Grouping::Function => model.code.function(key).name.to_string(),
        Grouping::Crate => model.code.crate_name(key).to_owned(),
        Grouping::Tag | Grouping::Thread | Grouping::Type | Grouping::Zone => {
            model.tables.name(NameId(key)).to_owned()
        }
    }
}

fn label(model: &Model, grouping: Grouping, group: &Group) -> String {
    site_label(model, grouping, group.heaviest.0)
}

/// The label of the row that a site falls in.
pub(super) fn site_label(model: &Model, grouping: Grouping, site: SiteId) -> String {
    let blank = match grouping {
        Grouping::Site | Grouping::Stack | Grouping::Function => return blamed_name(model, site),
        Grouping::Crate => "[no crate]",
        Grouping::Tag => "[no tag]",
        Grouping::Thread => "[unnamed thread]",
        Grouping::Type => "[no type]",
        Grouping::Zone => "[no zone]",
    };
    Some(key_text(model, grouping, key(model, grouping, site)))
        .filter(|name| !name.is_empty())
        .unwrap_or_else(|| blank.into())
}
