//! Pairs the sites of two runs, whose ids, addresses and lines may all differ.

use super::SiteFigures;
use super::site_table::Member;
use crate::model::Model;
use crate::model::program::identity::{Likeness, Namesakes, extend_key, key_of};
use crate::model::program::{SiteId, StackId};
use crate::query::table::Row;
use anyhow::{Context, Result};
use heapline_proto::v1::{Grouping, Scope};
use std::collections::BTreeMap;

pub(super) const BASE: usize = 0;
pub(super) const AFTER: usize = 1;

/// Lends the key of each site's row, which is the same for the same names in any run.
pub(super) fn with_keys<T>(
    model: &Model,
    namesakes: &Namesakes,
    grouping: Grouping,
    ask: impl FnOnce(&mut dyn FnMut(SiteId) -> u64) -> T,
) -> T {
    let Model { tables, code, .. } = model;
    let blame = model.blame();
    let mut of_function = vec![None; code.functions.len()];
    model.with_stack_keys(Likeness::Functions(namesakes.clone()), |stacks| {
        ask(&mut |id| {
            let site = tables.sites[id];
            let (zone, blamed) = (tables.zone_name_id(site.zone), || {
                blame.frame(site.stack).function
            });
            match grouping {
                Grouping::Site => [site.tag, site.thread, site.type_name, zone]
                    .into_iter()
                    .fold(stacks.key(model, site.stack), |key, name| {
                        extend_key(key, tables.name(name))
                    }),
                Grouping::Stack => stacks.key(model, site.stack),
                Grouping::Function => {
                    let function = blamed();
                    *of_function[function as usize]
                        .get_or_insert_with(|| namesakes.function_key(code, function))
                }
                Grouping::Crate => key_of(code.crate_name(code.function(blamed()).crate_name)),
                Grouping::Tag => key_of(tables.name(site.tag)),
                Grouping::Thread => key_of(tables.name(site.thread)),
                Grouping::Type => key_of(tables.name(site.type_name)),
                Grouping::Zone => key_of(tables.name(zone)),
            }
        })
    })
}

/// The keys of the site and the stack that the scope names by their ids in the compared run.
pub(super) fn chosen_keys(models: [&Model; 2], scope: &Scope) -> Result<Vec<(Grouping, u64)>> {
    let sites = &models[AFTER].tables.sites;
    let site = scope
        .site
        .map(|id| (Grouping::Site, sites.get(SiteId(id)).map(|_| SiteId(id))));
    let stack = scope.stack.map(|id| {
        (
            Grouping::Stack,
            sites.ids().find(|&site| sites[site].stack == StackId(id)),
        )
    });
    let key = |(grouping, site): (Grouping, Option<SiteId>)| {
        let site = site.context("the compared run has no such site or stack")?;
        Ok((
            grouping,
            with_keys(
                models[AFTER],
                &Namesakes::in_any_of(models),
                grouping,
                |key| key(site),
            ),
        ))
    };
    site.into_iter().chain(stack).map(key).collect()
}

/// The sites of one row that blame one line.
#[derive(Clone, Copy)]
struct Line<'a> {
    value: i64,
    heaviest: &'a Member,
}

/// A site of the line that did most to change the row. Its largest site may not have changed at all.
pub(super) fn most_changed<'a>(sides: &[SiteFigures; 2], row: &Row<'a, Member>) -> &'a Member {
    let mut functions = BTreeMap::<&str, [BTreeMap<u32, Line>; 2]>::new();
    for member in row.members {
        let model @ Model { tables, code, .. } = &sides[member.run].selection.run.model;
        let frame = model.blame().frame(tables.sites[member.site].stack);
        let lines = &mut functions
            .entry(&code.function(frame.function).name)
            .or_default()[member.run];
        let line = lines.entry(frame.line).or_insert(Line {
            value: 0,
            heaviest: member,
        });
        line.value = line.value.wrapping_add(member.value);
        if member.value.unsigned_abs() > line.heaviest.value.unsigned_abs() {
            line.heaviest = member;
        }
    }
    let value = |line: Option<Line>| i128::from(line.map_or(0, |line| line.value));
    let pairs = functions.into_values().flat_map(pair_lines);
    let most = pairs.max_by_key(|&[before, after]| {
        (value(after) - value(before)) * i128::from(row.value.signum())
    });
    most.and_then(|[before, after]| after.or(before))
        .map_or(&row.members[0], |line| line.heaviest)
}

/// The lines of one function in both runs. An edit moves lines, so those with equal figures are taken to be the
/// same; the rest pair up in order if there are as many of each, and otherwise by number.
fn pair_lines([mut before, mut after]: [BTreeMap<u32, Line<'_>>; 2]) -> Vec<[Option<Line<'_>>; 2]> {
    let mut pairs = Vec::new();
    let mut by_value = BTreeMap::<i64, Vec<u32>>::new();
    before
        .iter()
        .for_each(|(&number, line)| by_value.entry(line.value).or_default().push(number));
    for must_stay in [true, false] {
        after.retain(|number, line| {
            let equal = match must_stay {
                true => before
                    .get(number)
                    .filter(|earlier| earlier.value == line.value)
                    .map(|_| *number),
                false => by_value.get_mut(&line.value).and_then(|numbers| {
                    std::iter::from_fn(|| numbers.pop()).find(|number| before.contains_key(number))
                }),
            };
            pairs.extend(equal.map(|number| [before.remove(&number), Some(*line)]));
            equal.is_none()
        });
    }
    if before.len() == after.len() {
        pairs.extend(
            before
                .into_values()
                .zip(after.into_values())
                .map(|(before, after)| [Some(before), Some(after)]),
        );
    } else {
        pairs.extend(
            after
                .into_iter()
                .map(|(number, line)| [before.remove(&number), Some(line)]),
        );
        pairs.extend(before.into_values().map(|line| [Some(line), None]));
    }
    pairs
}
