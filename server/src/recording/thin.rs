//! Frees disk space by dropping a run's oldest detail.
//!
//! The oldest segments are replaced by one of bounded size, with every definition, a coarse history, a few
//! checkpoints and the coarsest time summaries. The segment after them starts with the whole live heap.

use crate::model::Defined;
use crate::model::heap::bucket_points;
use crate::model::time::pages::PAGES_PER_SUMMARY;
use crate::platform::private;
use crate::run::{RunState, RunWriter, Target, folder};
use crate::store::{Chunk, ChunkWriter, Index, Segment, scan};
use heapline_proto::v1::{Content, Definitions, Entry, Label, PoolPoints};
use prost::Message;
use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;

const KEPT_POINTS: u64 = 2048;
const KEPT_CHECKPOINTS: u64 = 8;
const KEPT_PAGES: usize = 64 * PAGES_PER_SUMMARY;

impl RunState {
    /// Whether thinning would drop anything.
    pub fn has_detail(&self) -> bool {
        self.index
            .chunks
            .iter()
            .any(|chunk| chunk.is(Content::Records))
    }
}

impl RunWriter {
    /// Drops the oldest segment that has detail. Returns whether there was one.
    pub fn thin(&mut self) -> io::Result<bool> {
        let Target::Folder { path, .. } = &self.target else {
            return Ok(false);
        };
        let path = path.clone();
        if self.run.read().has_detail() && droppable(&self.run.read().index).is_none() {
            self.roll();
        }
        let state = self.run.read();
        let Some(count) = droppable(&state.index) else {
            return Ok(false);
        };
        let (old, kept) = state.index.chunks.split_at(count);
        let (old, kept, until) = (old.to_vec(), kept.to_vec(), kept[0].label);
        let definitions = Definitions {
            thinned_until_ns: until.time_ns,
            ..state.model.definitions_since(&Defined::default())
        };
        drop(state);

        let name = folder::thinned(&old[count - 1].segment.path);
        write_thinned(&name, definitions, &old, until)?;
        let chunks = [scan(&Segment::open(&name)?)?.chunks, kept].concat();
        self.run.update(|state| {
            state.model.thinned_until_ns = until.time_ns;
            state.set_chunks(chunks);
        });
        folder::remove_replaced(&path).map(|()| true)
    }
}

/// How many chunks lie before the first segment that follows some records and starts with a restart point.
fn droppable(index: &Index) -> Option<usize> {
    let chunks = &index.chunks;
    let first_detail = chunks.iter().position(|chunk| chunk.is(Content::Records))?;
    (first_detail + 1..chunks.len()).find(|&at| {
        !Arc::ptr_eq(&chunks[at - 1].segment, &chunks[at].segment)
            && (chunks[at].is(Content::Blocks) || chunks[at].is(Content::Histograms))
    })
}

fn write_thinned(
    name: &Path,
    definitions: Definitions,
    old: &[Chunk],
    until: Label,
) -> io::Result<()> {
    let mut temporary = private::temporary_beside(name, folder::UNFINISHED)?;
    let start_unix_ns = definitions.run.as_ref().map_or(0, |run| run.start_unix_ns);
    let mut file = ChunkWriter::new(temporary.as_file_mut(), start_unix_ns)?;
    let mut write =
        |label: Label, entry: Entry| file.write(&label, &entry.encode_to_vec()).map(drop);
    let of = |content| old.iter().filter(move |chunk| chunk.is(content));

    let label = Label {
        content: Content::Definitions.into(),
        ..Label::default()
    };
    write(
        label,
        Entry {
            definitions: Some(definitions),
            ..Entry::default()
        },
    )?;

    // Widths are powers of two, so that what one thinning keeps lines up with the next.
    let width_ns = |count: u64| (until.time_ns / count).next_power_of_two();
    let mut checkpoints: Vec<&Chunk> = of(Content::Checkpoint).collect();
    checkpoints.dedup_by_key(|chunk| chunk.label.time_ns / width_ns(KEPT_CHECKPOINTS));
    for chunk in checkpoints {
        let mut entry = chunk.entry()?;
        if let Some(checkpoint) = &mut entry.checkpoint {
            checkpoint.time.clear();
            checkpoint.trends.clear();
            checkpoint.resident.clear();
            checkpoint.censuses.clear();
        }
        write(chunk.label, entry)?;
    }

    let mut pools = BTreeMap::new();
    for chunk in of(Content::History) {
        for saved in chunk.entry()?.history {
            let points = pools.entry(saved.pool).or_default();
            saved
                .points
                .iter()
                .for_each(|point| bucket_points(points, width_ns(KEPT_POINTS), point));
        }
    }
    let history = pools
        .into_iter()
        .map(|(pool, points)| PoolPoints { pool, points })
        .collect();
    write(
        Label {
            content: Content::History.into(),
            ..until
        },
        Entry {
            history,
            ..Entry::default()
        },
    )?;

    let pages: BTreeMap<_, _> = of(Content::TimePage)
        .filter(|chunk| chunk.label.page_level > 0)
        .map(|chunk| ((chunk.label.page_level, chunk.label.page_key), chunk))
        .collect();
    for chunk in pages.into_values().rev().take(KEPT_PAGES) {
        write(
            Label {
                time_ns: until.time_ns,
                next_snapshot: until.next_snapshot,
                ..chunk.label
            },
            chunk.entry()?,
        )?;
    }
    file.finish()?;
    // The files that this replaces are deleted next.
    temporary.as_file().sync_all()?;
    private::replace(name, temporary)
}
