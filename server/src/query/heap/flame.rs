//! Call trees, merged by function and built only as deep as they are wide enough to see.

use super::{Selection, SiteFigures};
use crate::query::search::Search;
use crate::query::stacks::describe_function;

use crate::model::program::SiteId;
use crate::run::RunState;
use anyhow::Result;
use heapline_proto::v1::{Flame, FlameFunction, FlameQuery, Scope};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::ops::Range;

const DEFAULT_MIN_SHARE: f64 = 0.001;
const MAX_NODES: usize = 200_000;

/// Stands in place of a function for a path that has no more.
const ENDED: u32 = u32::MAX;

pub fn flame(run: &RunState, scope: &Scope, query: &FlameQuery) -> Result<Flame> {
    let model = &run.model;
    let figures = SiteFigures::new(Selection::new(run, scope)?, query.metric())?;
    let weights: Vec<(SiteId, i64)> = figures.weights(query.metric()).collect();
    let known = model.paths(query.runtime, weights.iter().map(|weight| weight.0));
    let mut paths = Paths::default();
    weights
        .iter()
        .for_each(|&(site, value)| paths.push(known.functions(site), value));
    let search = Search::new(&scope.search);
    let flame = paths.into_flame(query, |id| describe_function(model, id, &search));
    Ok(Flame {
        coverage: Some(figures.selection.coverage),
        ..flame
    })
}

/// Weighted call paths.
#[derive(Default)]
pub struct Paths<'a> {
    paths: Vec<Path<'a>>,
}

struct Path<'a> {
    functions: &'a [u32],
    /// The function at the depth that is being merged.
    next: u32,
    value: i64,
}

struct Node {
    function: u32,
    depth: u32,
    width: u64,
    paths: Range<usize>,
}

impl<'a> Paths<'a> {
    /// Takes the functions innermost first.
    pub fn push(&mut self, functions: &'a [u32], value: i64) {
        self.paths.push(Path {
            functions,
            next: ENDED,
            value,
        });
    }

    /// Heeds the query's direction, focus and least share.
    pub fn into_flame(
        mut self,
        query: &FlameQuery,
        describe: impl Fn(u32) -> FlameFunction,
    ) -> Flame {
        let all = FlameFunction {
            function: "all".into(),
            short_name: "all".into(),
            ..FlameFunction::default()
        };
        let mut flame = Flame {
            functions: vec![all],
            total: sum(&self.paths),
            ..Flame::default()
        };
        for (depth, name) in (0..).zip(&query.focus) {
            let mut is_focus = FxHashMap::from_iter([(ENDED, false)]);
            self.look_at(0..self.paths.len(), depth, query.inverted);
            self.paths.retain(|path| {
                *is_focus.entry(path.next).or_insert_with(|| {
                    let FlameFunction { function, key, .. } = describe(path.next);
                    function == *name || key == *name
                })
            });
        }
        let root = Node {
            function: ENDED,
            depth: 0,
            width: width(&self.paths),
            paths: 0..self.paths.len(),
        };
        let min_share = if query.min_share > 0.0 {
            query.min_share
        } else {
            DEFAULT_MIN_SHARE
        };
        let min_width = (root.width as f64 * min_share).ceil() as u64;

        let mut numbers = FxHashMap::from_iter([(ENDED, 0)]);
        let mut waiting = vec![root];
        while let Some(node) = waiting.pop().filter(|_| flame.depth.len() < MAX_NODES) {
            self.look_at(node.paths.clone(), node.depth, query.inverted);
            let paths = &mut self.paths[node.paths.clone()];
            paths.sort_unstable_by_key(|path| path.next);
            let (mut start, mut own, first_child) = (node.paths.start, 0, waiting.len());
            for group in paths.chunk_by(|a, b| a.next == b.next) {
                let (function, width) = (group[0].next, width(group));
                if function == ENDED {
                    own = sum(group);
                } else if width >= min_width {
                    waiting.push(Node {
                        function,
                        depth: node.depth + 1,
                        width,
                        paths: start..start + group.len(),
                    });
                }
                start += group.len();
            }
            waiting[first_child..]
                .sort_unstable_by_key(|child| (child.width, Reverse(child.function)));

            flame
                .function
                .push(*numbers.entry(node.function).or_insert_with(|| {
                    flame.functions.push(describe(node.function));
                    flame.functions.len() as u32 - 1
                }));
            flame.depth.push(node.depth);
            flame.width.push(node.width);
            flame.value.push(sum(paths));
            flame.self_value.push(own);
        }
        flame
    }

    fn look_at(&mut self, paths: Range<usize>, depth: u32, inverted: bool) {
        for path in &mut self.paths[paths] {
            let Some(inwards) = path.functions.len().checked_sub(depth as usize + 1) else {
                path.next = ENDED;
                continue;
            };
            path.next = path.functions[if inverted { depth as usize } else { inwards }];
        }
    }
}

fn sum(paths: &[Path]) -> i64 {
    paths
        .iter()
        .fold(0, |sum, path| sum.wrapping_add(path.value))
}

fn width(paths: &[Path]) -> u64 {
    paths
        .iter()
        .fold(0, |sum, path| sum.saturating_add(path.value.unsigned_abs()))
}
