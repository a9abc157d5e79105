//! Cuts a tree down to its heaviest nodes.

use heapline_proto::v1::Flame;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

/// Marks the heaviest. Of equals the first stay, so in a tree in preorder a node's parent stays with it.
fn heaviest(weights: impl Iterator<Item = u64>, count: usize) -> Vec<bool> {
    let mut ranked = Vec::from_iter(weights.map(Reverse).zip(0usize..));
    let mut kept = vec![false; ranked.len()];
    ranked.sort_unstable();
    (ranked.iter().take(count)).for_each(|&(_, index)| kept[index] = true);
    kept
}

fn keep<T>(column: &mut Vec<T>, kept: &[bool]) {
    let mut kept = kept.iter();
    column.retain(|_| kept.next() == Some(&true));
}

pub(super) fn nodes<T>(nodes: &mut Vec<T>, weight: impl Fn(&T) -> u64, count: usize) {
    let kept = heaviest(nodes.iter().map(weight), count);
    keep(nodes, &kept);
}

/// Returns whether any node was dropped. Such a node's weight is still in its callers'.
pub(super) fn flame(flame: &mut Flame, count: usize) -> bool {
    if flame.width.len() <= count {
        return false;
    }
    let kept = heaviest(flame.width.iter().copied(), count);
    keep(&mut flame.depth, &kept);
    keep(&mut flame.function, &kept);
    keep(&mut flame.width, &kept);
    keep(&mut flame.value, &kept);
    keep(&mut flame.self_value, &kept);
    let (mut all, mut numbers) = (std::mem::take(&mut flame.functions), FxHashMap::default());
    for function in &mut flame.function {
        *function = *numbers.entry(*function).or_insert_with_key(|&old| {
            flame.functions.push(std::mem::take(&mut all[old as usize]));
            flame.functions.len() as u32 - 1
        });
    }
    true
}
