//! The table of sites.

use super::site_table::{self, Member};
use super::{Selection, SiteFigures, filters};
use crate::model::Model;
use crate::model::program::{Blame, NameId, SiteId};
use crate::query::stacks::{blamed_frame, blamed_name, stack_frames};
use crate::query::table::{Page, Row};
use crate::run::RunState;
use anyhow::Result;
use heapline_proto::v1::{Grouping, Scope, SiteRow, SiteTable, SitesQuery};

pub fn sites(run: &RunState, scope: &Scope, query: &SitesQuery) -> Result<SiteTable> {
    let (model, metric, grouping) = (&run.model, query.metric(), query.group());
    let runs = [SiteFigures::new(Selection::new(run, scope)?, metric)?];
    let blame = model.blame();
    let key = |_, site| group_key(model, &blame, grouping, site).into();
    let mut members = site_table::members(&runs, metric, key);
    let mut rows = site_table::rows(&mut members);
    rows.retain(|row| !query.nonzero || row.value != 0);
    let total = site_table::sum(&runs, rows.iter().flat_map(|row| row.members));
    let row_count = rows.len() as u64;

    let label = |row: &Row<Member>| site_label(model, grouping, row.heaviest().site);
    let with_name = |row| (query.by_name.then(|| label(&row).to_lowercase()), row);
    let mut rows: Vec<_> = rows.into_iter().map(with_name).collect();
    let page = Page {
        offset: query.offset,
        limit: query.limit,
    };
    page.keep(&mut rows, |(a_name, a), (b_name, b)| {
        let order = if query.by_name {
            a_name.cmp(b_name)
        } else {
            b.value.cmp(&a.value)
        };
        if query.reversed {
            order.reverse()
        } else {
            order
        }
        .then_with(|| a.key().cmp(&b.key()))
    });
    let describe = |(_, row): &(_, Row<Member>)| SiteRow {
        key: key_text(model, grouping, row.key() as u32),
        label: label(row),
        figures: Some(site_table::sum(&runs, row.members)),
        sites: row.members.len() as u32,
        ..site_row(model, row.heaviest().site, query.stacks)
    };
    Ok(SiteTable {
        rows: rows.iter().map(describe).collect(),
        total: Some(total),
        row_count,
        coverage: Some(runs[0].selection.coverage.clone()),
    })
}

/// The fields that describe one site.
pub(in crate::query) fn site_row(model: &Model, id: SiteId, with_stack: bool) -> SiteRow {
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

pub(in crate::query) fn group_key(
    Model { tables, code, .. }: &Model,
    blame: &Blame,
    grouping: Grouping,
    id: SiteId,
) -> u32 {
    let site = &tables.sites[id];
    match grouping {
        Grouping::Site => id.0,
        Grouping::Stack => site.stack.0,
        Grouping::Function => blame.frame(site.stack).function,
        Grouping::Crate => code.function(blame.frame(site.stack).function).crate_name,
        Grouping::Tag => site.tag.0,
        Grouping::Thread => site.thread.0,
        Grouping::Type => site.type_name.0,
        Grouping::Zone => tables.zones[site.zone as usize].name,
    }
}

fn key_text(model: &Model, grouping: Grouping, key: u32) -> String {
    match grouping {
        Grouping::Site | Grouping::Stack => key.to_string(),
        Grouping::Function => model.code.key(key).into_owned(),
        Grouping::Crate => model.code.crate_name(key).to_owned(),
        Grouping::Tag | Grouping::Thread | Grouping::Type | Grouping::Zone => {
            model.tables.name(NameId(key)).to_owned()
        }
    }
}

/// The label of the row that a site falls in.
pub(in crate::query) fn site_label(model: &Model, grouping: Grouping, site: SiteId) -> String {
    let blank = match grouping {
        Grouping::Site | Grouping::Stack | Grouping::Function => return blamed_name(model, site),
        Grouping::Crate => filters::NO_CRATE,
        Grouping::Tag => filters::NO_TAG,
        Grouping::Thread => filters::NO_THREAD,
        Grouping::Type => filters::NO_TYPE,
        Grouping::Zone => filters::NO_ZONE,
    };
    Some(key_text(
        model,
        grouping,
        group_key(model, &model.blame(), grouping, site),
    ))
    .filter(|name| !name.is_empty())
    .unwrap_or_else(|| blank.into())
}
