//! One run against another. Ids and addresses differ between runs, so everything is matched by name.

use super::figures::Values;
use super::flame::{self, Paths, shown_functions};
use super::sites::{self, site_row};
use super::{Selection, SiteFigures, page};
use crate::model::{Model, Role};
use crate::run::RunState;
use crate::words::span;
use anyhow::{Context, Result, ensure};
use heapline_proto::v1::{
    Coverage, Diff, DiffFlameQuery, DiffQuery, DiffRow, Flame, FlameQuery, Grouping, Metric, Scope,
};
use rustc_hash::FxHashMap;
use std::collections::hash_map::Entry;
use std::hash::{DefaultHasher, Hash, Hasher};

/// A run, and the part of it that is compared.
pub type Side<'a> = (&'a RunState, &'a Scope);

/// What a row has in the base and in the other run.
#[derive(Default)]
struct Pair {
    values: [i64; 2],
    /// The site with the most, and how much.
    heaviest: [Option<(u32, u64)>; 2],
}

pub fn diff(base: Side, after: Side, query: &DiffQuery) -> Result<Diff> {
    let (metric, grouping) = (query.metric(), query.group());
    let sides = both(base, after, metric)?;
    let mut pairs: FxHashMap<u64, Pair> = FxHashMap::default();
    let mut totals = [Values::default(); 2];
    for (side, figures) in sides.iter().enumerate() {
        let mut keys = Keys::new(&figures.selection.run.model);
        for site in figures.selection.sites() {
            let values = figures.of(site);
            totals[side].add(&values);
            let value = values.get(metric);
            if value != 0 {
                let pair = pairs.entry(keys.of_site(site, grouping)).or_default();
                pair.values[side] = pair.values[side].wrapping_add(value);
                if pair.heaviest[side].is_none_or(|(_, most)| most < value.unsigned_abs()) {
                    pair.heaviest[side] = Some((site, value.unsigned_abs()));
                }
            }
        }
    }
    let mut changed: Vec<(u64, Pair)> = pairs.into_iter().collect();
    for (_, Pair { values, .. }) in &mut changed {
        *values = [0, 1].map(|side| sides[side].scaled(values[side], metric));
    }
    let change = |pair: &Pair| pair.values[1].wrapping_sub(pair.values[0]);
    changed.retain(|(_, pair)| change(pair) != 0);
    let row_count = changed.len() as u64;
    let rank = |(key, pair): &(u64, Pair)| {
        (if query.increases { change(pair).into() } else { i128::from(change(pair)).abs() }, *key)
    };
    page(&mut changed, query.offset, query.limit, |a, b| rank(b).cmp(&rank(a)));

    let row = |(key, pair): &(u64, Pair)| {
        let (side, (site, _)) = [1, 0].into_iter().find_map(|side| Some((side, pair.heaviest[side]?)))?;
        let model = &sides[side].selection.run.model;
        let described = site_row(model, site, query.stacks);
        Some(DiffRow {
            key: format!("{key:016x}"),
            label: sites::site_label(model, grouping, site),
            before: pair.values[0],
            after: pair.values[1],
            change: change(pair),
            site: pair.heaviest[1].map(|(site, _)| site),
            blamed: described.blamed,
            tag: described.tag,
            thread: described.thread,
            type_name: described.type_name,
            zone: described.zone,
            stack: described.stack,
        })
    };
    Ok(Diff {
        coverage: Some(coverage(&sides)),
        before: Some(sides[0].message(&totals[0])),
        after: Some(sides[1].message(&totals[1])),
        row_count,
        rows: changed.iter().filter_map(row).collect(),
    })
}

pub fn diff_flame(base: Side, after: Side, query: &DiffFlameQuery) -> Result<Flame> {
    let metric = query.metric();
    let sides = both(base, after, metric)?;
    // Each distinct name gets a number, and is described by the first run that has it.
    let (mut numbers, mut named) = (FxHashMap::<u64, u32>::default(), Vec::new());
    let (mut path_of_key, mut lists) = (FxHashMap::default(), Vec::new());
    let mut found = Vec::new();
    for (side, figures) in sides.iter().enumerate().rev() {
        let model = &figures.selection.run.model;
        let mut keys = Keys::new(model);
        for (site, value) in figures.weights(metric) {
            let key = keys.of_stack(model.tables.sites[site as usize].stack, query.runtime);
            let path = match path_of_key.entry(key) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(new) => {
                    let start = lists.len();
                    for &function in &keys.functions {
                        lists.push(*numbers.entry(keys.hashes[function as usize]).or_insert_with(|| {
                            named.push((model, function));
                            named.len() as u32 - 1
                        }));
                    }
                    found.push((start..lists.len(), [0i64; 2]));
                    *new.insert(found.len() - 1)
                }
            };
            found[path].1[side] = found[path].1[side].wrapping_add(value);
        }
    }
    let mut paths = Paths::default();
    for (list, [before, after]) in found {
        let values =
            if query.unchanged { [before.wrapping_neg(), after] } else { [after.wrapping_sub(before), 0] };
        values
            .into_iter()
            .filter(|&value| value != 0)
            .for_each(|value| paths.push(&lists[list.clone()], value));
    }
    let DiffFlameQuery { inverted, min_share, .. } = *query;
    let shape = FlameQuery { inverted, min_share, focus: query.focus.clone(), ..FlameQuery::default() };
    let search = after.1.search.to_lowercase();
    let describe = |number: u32| flame::describe(named[number as usize].0, named[number as usize].1, &search);
    Ok(Flame { coverage: Some(coverage(&sides)), ..paths.into_flame(&shape, describe) })
}

fn both<'a>(base: Side<'a>, after: Side<'a>, metric: Metric) -> Result<[SiteFigures<'a>; 2]> {
    let figures = |(run, scope): Side<'a>| {
        ensure!(
            scope.site.is_none() && scope.stack.is_none(),
            "ids mean nothing in another run; filter by function"
        );
        SiteFigures::new(Selection::new(run, scope)?, metric)
    };
    let after = figures(after)?;
    Ok([figures(base).context("in the base")?, after])
}

/// With every reason to doubt the comparison.
fn coverage([base, after]: &[SiteFigures; 2]) -> Coverage {
    let (base, after) = (&base.selection, &after.selection);
    let mut coverage = after.coverage.clone();
    let notes = &mut coverage.notes;
    notes.extend(base.coverage.notes.iter().map(|note| format!("In the base: {note}")));
    for (side, name) in [(base, "The base"), (after, "The compared run")] {
        let Selection { run, .. } = side;
        if !run.live && !run.is_complete() {
            notes.push(format!("{name} is incomplete: its end is missing."));
        }
        if run.model.info.heap_sample_bytes != 0 && side.pool == heapline_proto::HEAP_POOL {
            notes.push(format!("{name} was sampled, so small differences are chance."));
        }
        if lacks_names(side) {
            notes.push(format!("{name} has frames without names, which match only within one build."));
        }
    }
    let [before_ns, after_ns] =
        [base, after].map(|side| side.coverage.to_ns.saturating_sub(side.coverage.from_ns));
    if before_ns.abs_diff(after_ns) > (before_ns.max(after_ns) / 4).max(1_000_000_000) {
        notes.push(format!("The base covers {}, and the compared run {}.", span(before_ns), span(after_ns)));
    }
    coverage
}

/// Whether any site is blamed on an address.
fn lacks_names(side: &Selection) -> bool {
    let Model { tables, code, .. } = &side.run.model;
    let is_application =
        |&location: &u32| code.frames_at(location).iter().any(|frame| frame.role == Role::Application);
    let blamed = |site: u32| tables.locations_of(tables.sites[site as usize].stack).find(is_application);
    side.sites().filter_map(blamed).any(|location| !code.is_named(location))
}

/// Hashes of names, which are the same in every run.
struct Keys<'a> {
    model: &'a Model,
    /// By function; 0 until it is needed.
    hashes: Vec<u64>,
    /// Those of the latest stack, innermost first.
    functions: Vec<u32>,
}

impl<'a> Keys<'a> {
    fn new(model: &'a Model) -> Self {
        Self { model, hashes: vec![0; model.code.functions.len()], functions: Vec::new() }
    }

    fn of_function(&mut self, function: u32) -> u64 {
        let known = &mut self.hashes[function as usize];
        if *known == 0 {
            *known = hash(without_clone_suffix(&self.model.code.function(function).name));
        }
        *known
    }

    fn of_stack(&mut self, stack: u32, runtime: bool) -> u64 {
        let mut functions = std::mem::take(&mut self.functions);
        shown_functions(self.model, stack, runtime, &mut functions);
        let mix = |key: u64, &function| {
            (key.rotate_left(23) ^ self.of_function(function)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        };
        let key = functions.iter().fold(0, mix);
        self.functions = functions;
        key
    }

    fn of_site(&mut self, site: u32, grouping: Grouping) -> u64 {
        let Model { tables, code, .. } = self.model;
        let row = tables.sites[site as usize];
        let (zone, blamed) = (tables.zone_name(row.zone), || code.blamed(tables, row.stack).function);
        match grouping {
            Grouping::Site => hash((
                self.of_stack(row.stack, false),
                [row.tag, row.thread, row.type_name].map(|id| tables.name(id)),
                zone,
            )),
            Grouping::Stack => self.of_stack(row.stack, false),
            Grouping::Function => self.of_function(blamed()),
            Grouping::Crate => hash(code.crate_name(code.function(blamed()).crate_name)),
            Grouping::Tag => hash(tables.name(row.tag)),
            Grouping::Thread => hash(tables.name(row.thread)),
            Grouping::Type => hash(tables.name(row.type_name)),
            Grouping::Zone => hash(zone),
        }
    }
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Optimisers name their copies of a function differently in each build.
fn without_clone_suffix(name: &str) -> &str {
    let marks = [" [clone .", ".llvm.", ".constprop.", ".isra.", ".part.", ".lto_priv."];
    &name[..marks.iter().filter_map(|mark| name.find(mark)).min().unwrap_or(name.len())]
}
