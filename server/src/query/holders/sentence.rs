//! A chain of holders in words.

use super::tree::{Node, Tree};
use crate::words::{bytes, count, counted};
use heapline_proto::v1::{Grouping, RootKind};

/// Of a longer chain, only the first link and the last ones are named.
const MAX_LINKS: usize = 4;

/// `41,000 blocks from decode_png`.
pub(super) fn phrase(tree: &Tree, node: &Node) -> String {
    let blocks = match node.shown().blocks {
        _ if node.parent().is_none() => return tree.label(node),
        0 => "no blocks".into(),
        1 => "a block".into(),
        blocks => format!("{} blocks", count(blocks)),
    };
    let relation = match tree.grouping {
        Grouping::Site | Grouping::Stack | Grouping::Function | Grouping::Crate => "from",
        Grouping::Tag => "tagged",
        Grouping::Thread => "from thread",
        Grouping::Type => "of type",
        Grouping::Zone => "from zone",
    };
    format!("{blocks} {relation} {}", tree.label(node))
}

/// The root that retains this node, or where roots only share it, the blocks that do.
pub(super) fn holder_of(tree: &Tree, id: usize) -> String {
    let chain = Vec::from_iter(std::iter::successors(Some(id), |&id| {
        tree.nodes[id].parent()
    }));
    match chain[..] {
        [own, _] if tree.nodes[own].shared => "several roots".into(),
        [.., first, _] if tree.nodes[first].shared => phrase(tree, &tree.nodes[chain[1]]),
        _ => tree.roots[tree.nodes[id].root()].label.clone(),
    }
}

/// From the root down to this node, and its bytes.
pub(super) fn to(tree: &Tree, id: usize) -> String {
    let up = std::iter::successors(Some(&tree.nodes[id]), |node| {
        node.parent().map(|parent| &tree.nodes[parent])
    });
    let mut chain = Vec::from_iter(up);
    chain.reverse();
    let (root, links) = (&tree.roots[chain[0].root()], &chain[1..]);
    let Some((first, last)) = links.first().zip(links.last()) else {
        return root.label.clone();
    };
    let mut text = match root.kind {
        RootKind::Lost => "nothing points to ".into(),
        RootKind::LostCycle => "a lost cycle runs through ".into(),
        _ if first.shared => format!("{}, like other roots, reaches ", root.label),
        _ => format!("{} holds ", root.label),
    };
    text += &phrase(tree, first);
    let skipped = links.len().saturating_sub(MAX_LINKS);
    for (at, pair) in links[skipped..].windows(2).enumerate() {
        let holder = if at == 0 { first } else { &pair[0] };
        let verb = match holder.shown().blocks {
            1 => "holds",
            _ => "hold",
        };
        let way = match at == 0 && skipped > 0 {
            true => format!(", through {},", counted(skipped as i64, "more holder")),
            false => String::new(),
        };
        text += &format!(", which {verb}{way} {}", phrase(tree, pair[1]));
    }
    format!("{text}, {}", bytes(last.shown().bytes))
}
