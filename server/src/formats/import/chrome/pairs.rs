//! Matches begin and end events, which may come in any order.

use crate::formats::import::builder::{Builder, ImportedLane, Timeline};
use crate::formats::import::input::{Result, bad};
use crate::formats::import::limits;

/// How far down the open spans an asynchronous end looks for its own name.
const NAME_SEARCH_DEPTH: usize = 32;

/// A begin or an end.
pub(super) struct Edge {
    pub lane: ImportedLane,
    /// 0 on a thread, or the number of an asynchronous operation.
    pub group: u32,
    pub time: i64,
    pub zone: u32,
    pub begins: bool,
}

#[derive(Default)]
pub(super) struct Pairs(Vec<Edge>);

impl Pairs {
    pub fn add(&mut self, edge: Edge, timeline: &mut Timeline) -> Result<()> {
        if self.0.len() >= 2 * limits::HELD_ITEMS {
            bad!(
                "there are more than {} zones, which is the limit",
                limits::HELD_ITEMS
            );
        }
        timeline.cover(edge.time)?;
        self.0.push(edge);
        Ok(())
    }

    /// Zones that never end are closed at `end_of_trace`.
    pub fn finish(
        mut self,
        end_of_trace: i64,
        timeline: &mut Timeline,
        builder: &mut Builder,
    ) -> Result<()> {
        // Stable, because the file's order decides between events of the same time.
        self.0
            .sort_by_key(|edge| (edge.lane, edge.group, edge.time));
        for edges in self
            .0
            .chunk_by(|a, b| (a.lane, a.group) == (b.lane, b.group))
        {
            let mut open: Vec<&Edge> = Vec::new();
            let mut close = |begin: &Edge, end| {
                timeline.zone(begin.lane, begin.group, begin.zone, begin.time, end)
            };
            for edge in edges {
                if edge.begins {
                    open.push(edge);
                } else if open.is_empty() {
                    builder.note(match edge.group {
                        0 => "End events skipped that have no beginning",
                        _ => "Asynchronous end events skipped that have no beginning",
                    });
                } else {
                    let depth = if edge.group == 0 {
                        1
                    } else {
                        NAME_SEARCH_DEPTH
                    };
                    let above = open
                        .iter()
                        .rev()
                        .take(depth)
                        .position(|begin| begin.zone == edge.zone)
                        .unwrap_or(0);
                    close(open.remove(open.len() - 1 - above), edge.time)?;
                }
            }
            builder.note_many(
                "Zones that never end, closed at the end of the trace",
                open.len() as u64,
            );
            open.into_iter()
                .rev()
                .try_for_each(|begin| close(begin, end_of_trace))?;
        }
        Ok(())
    }
}
