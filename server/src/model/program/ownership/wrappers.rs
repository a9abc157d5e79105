//! Finds the functions that only get memory for others, where their names do not say so.
//!
//! Such a function stands next to the allocator on many stacks, and has many callers there.

use super::Standing;
use crate::model::Model;
use crate::model::program::StackId;
use crate::model::program::roles::Duty;

const MOST_STACKS: usize = 4096;
/// Wrappers are looked for only among so many of the user's innermost frames.
const DEPTH: usize = 8;

/// The user's innermost functions on one stack.
type Chain = Vec<u32>;

/// Rounded down to three binary digits, so that the answer is not worked out anew for each new site.
pub(super) fn sites_to_examine(sites: usize) -> usize {
    let dropped = sites.max(1).ilog2().saturating_sub(2);
    if sites < 64 {
        sites
    } else {
        sites >> dropped << dropped
    }
}

pub(super) fn mark(model: &Model, sites: usize, standings: &mut [Standing]) {
    let Model { tables, code, .. } = model;
    let sample = tables.sites.rows()[1..sites]
        .iter()
        .step_by(sites.div_ceil(MOST_STACKS));
    let mut stacks: Vec<StackId> = sample.map(|site| site.stack).collect();
    stacks.sort_unstable();
    stacks.dedup();
    let mut chains: Vec<Chain> = Vec::new();
    for stack in stacks {
        let frames = code.frames_of(tables, stack).map(|frame| frame.function);
        let frames = frames.filter(|&id| standings[id as usize] != Standing::Runtime);
        let chain: Chain = frames.take(DEPTH).collect();
        // A stripped program exports its wrappers, but not the functions that those call.
        let is_between = |&id: &u32| !code.function(id).is_named() || is_wrapper(model, id);
        let leading = chain.iter().take_while(|id| is_between(id)).count();
        let last_named = chain[..leading]
            .iter()
            .rposition(|&id| is_wrapper(model, id));
        for &id in &chain[..last_named.unwrap_or(0)] {
            if standings[id as usize] == Standing::Own {
                standings[id as usize] = Standing::Wrapper;
            }
        }
        chains.push(chain);
    }
    let is_passed = |id: &u32| standings[*id as usize] == Standing::Wrapper;
    for chain in &mut chains {
        chain.drain(..chain.iter().take_while(|id| is_passed(id)).count());
    }
    let (stacks, mut found) = (chains.len(), Vec::new());
    chains.sort_unstable();
    for group in chains.chunk_by(|a, b| a.first() == b.first()) {
        examine(model, (group, 0), stacks, &mut found);
    }
    for id in found {
        if standings[id as usize] == Standing::Own {
            standings[id as usize] = Standing::Wrapper;
        }
    }
}

fn is_wrapper(model: &Model, id: u32) -> bool {
    model.code.function(id).duty == Duty::Allocates
}

/// Takes chains that are alike up to `depth`, and says whether their function there is a wrapper.
fn examine(
    model: &Model,
    (chains, depth): (&[Chain], usize),
    stacks: usize,
    found: &mut Vec<u32>,
) -> bool {
    let Some(&id) = chains[0].get(depth) else {
        return false;
    };
    let function = model.code.function(id);
    // Rust's wrappers are in its standard library, and a script's in its interpreter.
    if function.is_rust || function.language.is_some() || function.module == 0 {
        return false;
    }
    let by_caller = chains.chunk_by(|a, b| a.get(depth + 1) == b.get(depth + 1));
    let by_caller: Vec<&[Chain]> = by_caller
        .filter(|group| group[0].len() > depth + 1)
        .collect();
    let (callers, share) = (by_caller.len(), chains.len() as f64 / stacks as f64);
    let mut examine_caller = |group| examine(model, (group, depth + 1), stacks, found);
    let is_wrapper = match (function.is_named(), callers) {
        // An address tells nothing, so little is lost by passing it.
        (false, 1) => examine_caller(by_caller[0]),
        (false, 2..) => share >= 0.25 || callers >= 6,
        (true, 1) => share >= 0.9 && examine_caller(by_caller[0]),
        (true, 5..) => share >= 0.5 || callers >= 10,
        _ => false,
    };
    if is_wrapper && callers > 1 {
        by_caller
            .into_iter()
            .for_each(|group| _ = examine_caller(group));
    }
    found.extend(is_wrapper.then_some(id));
    is_wrapper
}
