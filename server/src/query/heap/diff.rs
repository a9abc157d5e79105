//! One run against another. Ids and addresses differ between runs, so everything is matched by name.

use super::flame::{self, Paths};
use super::site_table::{self, Member};
use super::sites::{self, site_row};
use super::{Selection, SiteFigures};
use crate::model::Model;
use crate::model::program::{NameId, PoolId, Role, SiteId, SitePaths, Table};
use crate::parallel::join;
use crate::query::table::{Page, Row};
use crate::run::RunState;
use crate::words::span;
use anyhow::{Context, Result, ensure};
use heapline_proto::v1::{
    Coverage, Diff, DiffFlameQuery, DiffQuery, DiffRow, Flame, FlameQuery, Grouping, Metric, Scope,
};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

/// A run, and the part of it that is compared.
pub type Side<'a> = (&'a RunState, &'a Scope);

const BASE: usize = 0;
const AFTER: usize = 1;

pub fn diff(base: Side, after: Side, query: &DiffQuery) -> Result<Diff> {
    let (metric, grouping) = (query.metric(), query.group());
    let sides = both(base, after, metric)?;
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

    // Keys are dear, and only the sites that have some of the metric need one.
    members.retain(|member| member.value != 0);
    let mut keys = sides
        .each_ref()
        .map(|figures| Keys::new(figures, metric, grouping));
    for member in &mut members {
        member.key = keys[member.run].of_site(member.site);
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
        let here = row
            .of_run(AFTER)
            .min_by_key(|member| Reverse(member.value.unsigned_abs()));
        let Member { run, site, .. } = *here.unwrap_or(row.heaviest());
        let model = &sides[run].selection.run.model;
        let (described, [before, after]) = (site_row(model, site, query.stacks), values(row));
        DiffRow {
            key: format!("{:016x}", row.key()),
            label: sites::site_label(model, grouping, site),
            before,
            after,
            change: row.value,
            site: here.map(|member| member.site.0),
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
        row_count,
        rows: rows.iter().map(describe).collect(),
    })
}

pub fn diff_flame(base: Side, after: Side, query: &DiffFlameQuery) -> Result<Flame> {
    let metric = query.metric();
    let sides = both(base, after, metric)?;
    let models = sides.each_ref().map(|figures| &figures.selection.run.model);
    let weights = sides
        .each_ref()
        .map(|figures| figures.weights(metric).collect::<Vec<_>>());
    let known =
        [0, 1].map(|side| models[side].paths(query.runtime, weights[side].iter().map(|row| row.0)));
    let offsets = [0, models[0].code.functions.len() as u32];

    // Each distinct name gets a number, and is described by the compared run if that has it.
    let mut paths = Paths::default();
    paths.numbers = vec![0; models.iter().map(|model| model.code.functions.len()).sum()];
    let (mut numbers, mut named) = (FxHashMap::<u64, u32>::default(), Vec::new());
    let mut found = FxHashMap::with_capacity_and_hasher(weights[0].len(), Default::default());
    for side in [1, 0] {
        for (function, key) in known[side].name_keys() {
            paths.numbers[(offsets[side] + function) as usize] =
                *numbers.entry(key).or_insert_with(|| {
                    named.push((models[side], function));
                    named.len() as u32 - 1
                });
        }
        for &(site, value) in &weights[side] {
            let (.., values) = found
                .entry(known[side].key(site))
                .or_insert((side as u8, site, [0i64; 2]));
            values[side] = values[side].wrapping_add(value);
        }
    }
    for (side, site, [before, after]) in found.into_values() {
        let (functions, offset) = (
            known[usize::from(side)].functions(site),
            offsets[usize::from(side)],
        );
        let values = if query.unchanged {
            [before.wrapping_neg(), after]
        } else {
            [after.wrapping_sub(before), 0]
        };
        values
            .into_iter()
            .filter(|&value| value != 0)
            .for_each(|value| paths.push(functions, offset, value));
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
    let search = after.1.search.to_lowercase();
    let describe =
        |number: u32| flame::describe(named[number as usize].0, named[number as usize].1, &search);
    Ok(Flame {
        coverage: Some(coverage(&sides)),
        ..paths.into_flame(&shape, describe)
    })
}

fn both<'a>(base: Side<'a>, after: Side<'a>, metric: Metric) -> Result<[SiteFigures<'a>; 2]> {
    let figures = |(run, scope): Side<'a>| {
        ensure!(
            scope.site.is_none() && scope.stack.is_none(),
            "ids mean nothing in another run; filter by function"
        );
        SiteFigures::new(Selection::new(run, scope)?, metric)
    };
    let (base, after) = join(|| figures(base), || figures(after));
    let after = after?;
    Ok([base.context("in the base")?, after])
}

/// With every reason to doubt the comparison.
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
        if run.model.info.heap_sample_bytes != 0 && side.pool == PoolId::HEAP {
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

/// Hashes of names, which are the same in every run.
struct Keys<'a> {
    model: &'a Model,
    grouping: Grouping,
    paths: Arc<SitePaths>,
    /// By function and by name; 0 until it is needed.
    functions: Vec<u64>,
    names: Table<NameId, u64>,
}

impl<'a> Keys<'a> {
    /// For the sites whose metric is not zero.
    fn new(figures: &SiteFigures<'a>, metric: Metric, grouping: Grouping) -> Self {
        let model = &figures.selection.run.model;
        let paths = match grouping {
            Grouping::Site | Grouping::Stack => model.paths(
                false,
                figures
                    .selection
                    .sites()
                    .filter(|&site| figures.of(site).get(metric) != 0),
            ),
            _ => Arc::default(),
        };
        let (functions, names) = (
            vec![0; model.code.functions.len()],
            model.tables.names.map(|_, _| 0),
        );
        Self {
            model,
            grouping,
            paths,
            functions,
            names,
        }
    }

    fn of_name(&mut self, name: NameId) -> u64 {
        remembered(&mut self.names[name], || hash(self.model.tables.name(name)))
    }

    fn of_site(&mut self, site: SiteId) -> u64 {
        let Model { tables, code, .. } = self.model;
        let row = tables.sites[site];
        let (zone, blamed) = (tables.zone_name_id(row.zone), || {
            code.blamed(tables, row.stack).function
        });
        match self.grouping {
            Grouping::Site => {
                let mix = |key: u64, name: u64| {
                    (key.rotate_left(23) ^ name).wrapping_mul(0xbf58_476d_1ce4_e5b9)
                };
                let names =
                    [row.tag, row.thread, row.type_name, zone].map(|name| self.of_name(name));
                names.into_iter().fold(self.paths.key(site), mix)
            }
            Grouping::Stack => self.paths.key(site),
            Grouping::Function => {
                let function = blamed();
                remembered(&mut self.functions[function as usize], || {
                    code.function(function).name_key()
                })
            }
            Grouping::Crate => hash(code.crate_name(code.function(blamed()).crate_name)),
            Grouping::Tag => self.of_name(row.tag),
            Grouping::Thread => self.of_name(row.thread),
            Grouping::Type => self.of_name(row.type_name),
            Grouping::Zone => self.of_name(zone),
        }
    }
}

fn remembered(known: &mut u64, work_out: impl FnOnce() -> u64) -> u64 {
    if *known == 0 {
        *known = work_out();
    }
    *known
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
