//! Works out which spans lie inside which, and finds room for those that fit in no tree.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

#[derive(Clone, Copy, Default)]
pub(super) struct ImportedZone {
    pub start: i64,
    pub end: i64,
    pub zone: u32,
    /// Spans nest only within one group. Group 0 is the lane's own; others are asynchronous.
    pub group: u32,
    pub children_ns: u64,
    /// What it allocated, as an index into the timeline's list plus one; 0 for nothing.
    pub allocated: u32,
    pub depth: u32,
    /// 0 for the lane itself, or the number of one of the extra tracks beside it.
    pub track: u32,
}

#[derive(Default)]
pub(super) struct Nested {
    pub extra_tracks: u32,
    /// Spans of group 0 that began inside another and ended after it.
    pub overlapping: u64,
    /// Those of them that were shortened instead, because they ended at most `slack_ns` late.
    pub trimmed: u64,
}

/// Fills in depth, children and track. Of two spans with the same times, the first is the parent.
pub(super) fn nest(spans: &mut [ImportedZone], slack_ns: i64) -> Nested {
    let mut nested = Nested::default();
    spans.sort_by_key(|span| (span.group, span.start, Reverse(span.end)));
    let mut open: Vec<usize> = Vec::new();
    // The trees that need a track, as start, end and number. For now `ImportedZone::track` holds that number.
    let mut trees: Vec<(i64, i64, u32)> = Vec::new();
    for index in 0..spans.len() {
        let mut span = spans[index];
        let is_over = |outer: &ImportedZone| outer.group != span.group || outer.end <= span.start;
        while open.pop_if(|outer| is_over(&spans[*outer])).is_some() {}
        let parent = open.last().map(|&parent| &mut spans[parent]);
        let fits = parent
            .as_ref()
            .is_none_or(|parent| span.end - parent.end <= slack_ns);
        match parent {
            Some(parent) if fits => {
                nested.trimmed += u64::from(span.end > parent.end);
                span.end = span.end.min(parent.end);
                parent.children_ns += (span.end - span.start) as u64;
                (span.depth, span.track) = (parent.depth + 1, parent.track);
            }
            None if span.group == 0 => {}
            _ => {
                nested.overlapping += u64::from(span.group == 0);
                span.track = trees.len() as u32 + 1;
                trees.push((span.start, span.end, span.track));
            }
        }
        if fits {
            open.push(index);
        }
        spans[index] = span;
    }
    let tracks = pack(trees);
    for span in spans {
        span.track = tracks[span.track as usize];
        nested.extra_tracks = nested.extra_tracks.max(span.track);
    }
    nested
}

/// Gives each tree, by its number, the lowest track that is free when it starts.
fn pack(mut trees: Vec<(i64, i64, u32)>) -> Vec<u32> {
    let mut tracks = vec![0; trees.len() + 1];
    let mut busy: BinaryHeap<Reverse<(i64, u32)>> = BinaryHeap::new();
    let mut free = BinaryHeap::new();
    trees.sort_unstable();
    for (start, end, tree) in trees {
        while let Some(&Reverse((_, track))) =
            busy.peek().filter(|Reverse((until, _))| *until <= start)
        {
            busy.pop();
            free.push(Reverse(track));
        }
        let track = free
            .pop()
            .map_or(busy.len() as u32 + 1, |Reverse(track)| track);
        busy.push(Reverse((end, track)));
        tracks[tree as usize] = track;
    }
    tracks
}
