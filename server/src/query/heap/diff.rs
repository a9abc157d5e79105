//! One run against another. Ids and addresses differ between runs, so everything is matched by name.

use super::flame::Paths;
use super::matching::{self, AFTER, BASE};
use super::site_table::{self, Member};
use super::sites::{self, site_row};
use super::{Selection, SiteFigures};
use crate::model::Model;
use crate::model::program::identity::{Namesakes, join_keys};
use crate::model::program::{Role, SiteId};
use crate::parallel::join;
use crate::query::search::Search;
use crate::query::stacks::describe_function;
use crate::query::table::{Page, Row};
use crate::run::RunState;
use crate::words::span;
use anyhow::{Context, Result};
use heapline_proto::v1::{
    Coverage, Diff, DiffFlameQuery, DiffQuery, DiffRow, Flame, FlameQuery, Metric, Scope,
};
use rustc_hash::FxHashMap;

/// A run, and the part of it that is compared.
pub type Side<'a> = (&'a RunState, &'a Scope);

pub fn diff(base: Side, after: Side, query: &DiffQuery) -> Result<Diff> {
    let (metric, grouping) = (query.metric(), query.group());
    let (scopes, models) = (
        [base.1, after.1].map(without_ids),
        [&base.0.model, &after.0.model],
    );
    let sides = both([base.0, after.0], &scopes, after.1, metric)?;
    let mut members = site_table::members(&sides, metric, |_, _| 0);
    let total = |side: usize| {
        sides[side].total(
            members
                .iter()
                .filter(|member| member.run == side)
                .map(|member| member.site),
        )
    };
    let [before, after] = [BASE, AFTER].map(total);

    let sites = members.len() as u64;

    // Keys are dear, and only the sites that have some of the metric need one.
    members.retain(|member| member.value != 0);
    let namesakes = Namesakes::in_any_of(models);
    for side in members.chunk_by_mut(|a, b| a.run == b.run) {
        matching::with_keys(models[side[0].run], &namesakes, grouping, |key| {
            side.iter_mut()
                .for_each(|member| member.key = key(member.site))
        });
    }
    let mut rows = site_table::rows(&mut members);
    let values = |row: &Row<Member>| [BASE, AFTER].map(|side| row.value_in(&sides, side, metric));
    rows.retain_mut(|row| {
        let [before, after] = values(row);
        row.value = after.wrapping_sub(before);
        row.value != 0
    });
    let row_count = rows.len() as u64;
    let rank = |row: &Row<Member>| {
        if query.increases {
            row.value.into()
        } else {
            i128::from(row.value).abs()
        }
    };
    let page = Page {
        offset: query.offset,
        limit: query.limit,
    };
    page.keep(&mut rows, |a, b| {
        rank(b).cmp(&rank(a)).then_with(|| b.key().cmp(&a.key()))
    });

    let describe = |row: &Row<Member>| {
        let Member { run, site, .. } = *matching::most_changed(&sides, row);
        let model = &sides[run].selection.run.model;
        let (described, [before, after]) = (site_row(model, site, query.stacks), values(row));
        DiffRow {
            key: format!("{:016x}", row.key()),
            label: sites::site_label(model, grouping, site),
            before,
            after,
            change: row.value,
            site: (run == AFTER).then_some(site.0),
            blamed: described.blamed,
            tag: described.tag,
            thread: described.thread,
            type_name: described.type_name,
            zone: described.zone,
            stack: described.stack,
        }
    };
    Ok(Diff {
        coverage: Some(coverage(&sides)),
        before: Some(before),
        after: Some(after),
        sites,
        row_count,
        rows: rows.iter().map(describe).collect(),
    })
}

pub fn diff_flame(base: Side, after: Side, query: &DiffFlameQuery) -> Result<Flame> {
    let metric = query.metric();
    let scopes = [base.1, after.1].map(without_ids);
    let sides = both([base.0, after.0], &scopes, after.1, metric)?;
    let models = [&base.0.model, &after.0.model];
    let namesakes = Namesakes::in_any_of(models);

    // Each distinct function gets a number, and is described by the compared run if that has it.
    let (mut numbers, mut named) = (FxHashMap::<u64, u32>::default(), Vec::new());
    let weights = sides
        .each_ref()
        .map(|figures| Vec::from_iter(figures.weights(metric)));
    let known = [BASE, AFTER]
        .map(|side| models[side].paths(query.runtime, weights[side].iter().map(|weight| weight.0)));
    let mut number_of = models.map(|model| vec![None; model.code.functions.len()]);
    let mut number = |side: usize, function: u32| {
        *number_of[side][function as usize].get_or_insert_with(|| {
            *numbers
                .entry(namesakes.function_key(&models[side].code, function))
                .or_insert_with(|| {
                    named.push((models[side], function));
                    named.len() as u32 - 1
                })
        })
    };
    let mut sums = FxHashMap::with_capacity_and_hasher(weights[AFTER].len(), Default::default());
    for side in [AFTER, BASE] {
        for &(site, value) in &weights[side] {
            let path = known[side].functions(site);
            let key = match namesakes.is_empty() {
                true => known[side].key(site),
                false => path.iter().fold(0, |key, &function| {
                    join_keys(key, u64::from(number(side, function)) + 1)
                }),
            };
            let (.., sum) = sums.entry(key).or_insert((side, path, [0i64; 2]));
            sum[side] = sum[side].wrapping_add(value);
        }
    }
    let (mut functions, mut stacks) = (Vec::new(), Vec::new());
    for (side, path, [before, after]) in sums.into_values() {
        let values = if query.unchanged {
            [before.wrapping_neg(), after]
        } else {
            [after.wrapping_sub(before), 0]
        };
        if values != [0, 0] {
            stacks.push((functions.len()..functions.len() + path.len(), values));
            functions.extend(path.iter().map(|&function| number(side, function)));
        }
    }
    let mut paths = Paths::default();
    for (path, values) in stacks {
        values
            .into_iter()
            .filter(|&value| value != 0)
            .for_each(|value| paths.push(&functions[path.clone()], value));
    }
    let DiffFlameQuery {
        inverted,
        min_share,
        ..
    } = *query;
    let shape = FlameQuery {
        inverted,
        min_share,
        focus: query.focus.clone(),
        ..FlameQuery::default()
    };
    let search = Search::new(&after.1.search);
    let describe = |number: u32| {
        describe_function(named[number as usize].0, named[number as usize].1, &search)
    };
    Ok(Flame {
        coverage: Some(coverage(&sides)),
        ..paths.into_flame(&shape, describe)
    })
}

/// The ids of sites and stacks mean nothing in another run.
fn without_ids(scope: &Scope) -> Scope {
    Scope {
        site: None,
        stack: None,
        ..scope.clone()
    }
}

/// The site or stack that `chosen` names in the compared run stands for all that have its names, in both runs.
fn both<'a>(
    runs: [&'a RunState; 2],
    scopes: &'a [Scope; 2],
    chosen: &Scope,
    metric: Metric,
) -> Result<[SiteFigures<'a>; 2]> {
    let models = runs.map(|run| &run.model);
    let wanted = matching::chosen_keys(models, chosen)?;
    let figures = |side: usize| {
        let mut selection = Selection::new(runs[side], &scopes[side])?;
        for &(grouping, wanted) in &wanted {
            let sites: Vec<SiteId> = selection.sites().collect();
            matching::with_keys(
                models[side],
                &Namesakes::in_any_of(models),
                grouping,
                |key| {
                    sites
                        .into_iter()
                        .for_each(|site| selection.included[site] = key(site) == wanted);
                },
            );
        }
        SiteFigures::new(selection, metric)
    };
    let (base, after) = join(|| figures(BASE), || figures(AFTER));
    let after = after?;
    Ok([base.context("in the base")?, after])
}

/// The compared run's coverage, with every reason to doubt the comparison.
fn coverage([base, after]: &[SiteFigures; 2]) -> Coverage {
    let (base, after) = (&base.selection, &after.selection);
    let mut coverage = after.coverage.clone();
    coverage.partial |= base.coverage.partial;
    let notes = &mut coverage.notes;
    notes.extend(
        base.coverage
            .notes
            .iter()
            .map(|note| format!("In the base: {note}")),
    );
    for (side, name) in [(base, "The base"), (after, "The compared run")] {
        let Selection { run, .. } = side;
        if !run.live && !run.is_complete() {
            notes.push(format!("{name} is incomplete: its end is missing."));
        }
        if side.coverage.estimated {
            notes.push(format!(
                "{name} was sampled, so small differences are chance."
            ));
        }
        if side.coverage.partial {
            let spots = run.model.blind_spots().into_iter();
            notes.extend(spots.map(|spot| format!("{name} has a partial heap. {}", spot.reason)));
        }
        if lacks_names(side) {
            notes.push(format!(
                "{name} has frames without names, which match only within one build."
            ));
        }
    }
    let [before_ns, after_ns] =
        [base, after].map(|side| side.coverage.to_ns.saturating_sub(side.coverage.from_ns));
    if before_ns.abs_diff(after_ns) > (before_ns.max(after_ns) / 4).max(1_000_000_000) {
        notes.push(format!(
            "The base covers {}, and the compared run {}.",
            span(before_ns),
            span(after_ns)
        ));
    }
    coverage
}

/// Whether any site is blamed on an address.
fn lacks_names(side: &Selection) -> bool {
    let Model { tables, code, .. } = &side.run.model;
    let is_nameless = |location: u32| {
        !code.is_named(location) && code.frames_at(location)[0].role == Role::Application
    };
    if !(1..tables.locations.len() as u32).any(is_nameless) {
        return false;
    }
    let is_application = |&location: &u32| {
        code.frames_at(location)
            .iter()
            .any(|frame| frame.role == Role::Application)
    };
    let blamed = |site: SiteId| {
        tables
            .locations_of(tables.sites[site].stack)
            .find(is_application)
    };
    side.sites()
        .filter_map(blamed)
        .any(|location| !code.is_named(location))
}
