//! When and how a recording gets what spares a reader the replay of its records.

use super::{Output, RunState, RunWriter, Target};
use crate::model::heap::shares;
use heapline_proto::v1::{Checkpoint, Content, Entry, Label};
use prost::Message;
use std::io;

/// How far apart the parts of a recording lie. Sizes are of records before compression.
#[derive(Clone, Copy)]
pub struct Spacing {
    pub chunk_bytes: usize,
    pub history_points: usize,
    pub blocks_per_share: usize,
    /// From so many live blocks on, each checkpoint comes with the blocks that were reclaimed since the last.
    pub large_heap_blocks: usize,
    /// With `detail_ratio`, this bounds the replay for a question about sites.
    pub checkpoint_bytes: u64,
    /// Likewise for a question about blocks, and for opening the run.
    pub restart_bytes: u64,
    /// A checkpoint waits until the records since the last take this many times its own room, and a restart
    /// point half as many.
    pub detail_ratio: u64,
}

impl Default for Spacing {
    fn default() -> Self {
        Self {
            chunk_bytes: 1 << 20,
            history_points: 4096,
            blocks_per_share: 1 << 17,
            large_heap_blocks: 1 << 20,
            checkpoint_bytes: 4 << 20,
            restart_bytes: 16 << 20,
            detail_ratio: 4,
        }
    }
}

/// Records written since some point.
#[derive(Clone, Copy, Default)]
pub(super) struct Written {
    pub raw: u64,
    pub stored: u64,
}

impl Written {
    fn pays_for(self, size: u64, least: u64, ratio: u64) -> bool {
        self.raw >= least && (self.stored >= ratio * size || self.raw >= 8 * ratio * size)
    }
}

impl RunWriter {
    pub(super) fn write_due_checkpoint(&mut self) -> io::Result<()> {
        let Spacing {
            checkpoint_bytes,
            restart_bytes,
            detail_ratio,
            history_points,
            ..
        } = self.spacing;
        let state = self.run.read();
        // Rough sizes after compression.
        let checkpoint_size = 8 * state.model.ledger.site_count() as u64;
        let histograms_size = state.model.histograms.rows() as u64;
        let restart_size = checkpoint_size + 4 * state.model.live_blocks() as u64 + histograms_size;
        let wants_histograms = state.model.reclaimed.is_some()
            && (self.since_histograms).pays_for(
                histograms_size,
                2 * checkpoint_bytes,
                detail_ratio,
            );
        let has_history = state.model.history.unsaved_count() >= history_points;
        drop(state);

        let segment_length = self.output.as_ref().map_or(0, |output| output.file.len());
        let is_full = matches!(self.target, Target::Folder { segment_bytes, .. } if segment_length >= segment_bytes);
        if self.since_restart.pays_for(
            restart_size,
            if is_full { 1 } else { restart_bytes },
            detail_ratio / 2,
        ) {
            self.write_restart(is_full)
        } else if self
            .since_checkpoint
            .pays_for(checkpoint_size, checkpoint_bytes, detail_ratio)
        {
            self.write_summaries()?;
            if wants_histograms {
                self.write_interim_histograms()?;
            }
            self.write_reclaimed()?;
            self.write_checkpoint(None)
        } else if has_history {
            self.write_summaries()
        } else {
            Ok(())
        }
    }

    fn write_summaries(&mut self) -> io::Result<()> {
        let write = |state: &RunState, output: &mut Output| {
            for page in state.unwritten_pages.iter() {
                let label = Label {
                    page_key: page.key,
                    page_level: page.level,
                    ..state.label(Content::TimePage)
                };
                output.write_entry(
                    label,
                    Entry {
                        time_page: page.bytes.clone(),
                        ..Entry::default()
                    },
                )?;
            }
            let history = state.model.history.to_save();
            output.write_entry(
                state.label(Content::History),
                Entry {
                    history,
                    ..Entry::default()
                },
            )
        };
        self.write(write, |state| {
            state.unwritten_pages.clear();
            state.model.history.mark_saved();
        })
    }

    fn write_interim_histograms(&mut self) -> io::Result<()> {
        self.since_histograms = Written::default();
        let write = |state: &RunState, output: &mut Output| {
            let interim_histograms = Some(state.model.histograms.to_message());
            output.write_entry(
                state.label(Content::InterimHistograms),
                Entry {
                    interim_histograms,
                    ..Entry::default()
                },
            )
        };
        self.write(write, |_| {})
    }

    fn write_reclaimed(&mut self) -> io::Result<()> {
        let size = self.spacing.blocks_per_share;
        let write = |state: &RunState, output: &mut Output| {
            let Some(reclaimed) = &state.model.reclaimed else {
                return Ok(());
            };
            let (count, mut shares) = reclaimed.to_stored(size);
            let label = Label {
                shares: count as u32,
                ..state.label(Content::Reclaimed)
            };
            shares.try_for_each(|share| {
                output.write_entry(
                    label,
                    Entry {
                        reclaimed: Some(share),
                        ..Entry::default()
                    },
                )
            })
        };
        self.write(write, |_| {})
    }

    pub(super) fn write_restart(&mut self, in_new_segment: bool) -> io::Result<()> {
        let time = self.run.update_unseen(|state| {
            let time = state.time.checkpoint();
            state.collect_pages();
            time
        });
        self.write_summaries()?;
        self.write_reclaimed()?;
        if in_new_segment {
            self.finish_segment()?;
            self.start_segment()?;
        }
        let size = self.spacing.blocks_per_share;
        let write = |state: &RunState, output: &mut Output| {
            for share in state.model.blocks.iter().flat_map(|(&pool, blocks)| {
                shares::write(pool, blocks.leaves().flatten().copied(), size)
            }) {
                output.write_entry(
                    state.label(Content::Blocks),
                    Entry {
                        blocks: Some(share),
                        ..Entry::default()
                    },
                )?;
            }
            let histograms = Some(state.model.histograms.to_message());
            output.write_entry(
                state.label(Content::Histograms),
                Entry {
                    histograms,
                    ..Entry::default()
                },
            )
        };
        // These chunks join the index together with their checkpoint.
        self.output
            .iter_mut()
            .try_for_each(|output| write(&self.run.read(), output))?;
        (self.since_histograms, self.since_restart) = Default::default();
        let state = self.run.read();
        let for_restart = Checkpoint {
            time,
            trends: state.model.trends.to_stored().encode_to_vec(),
            resident: state.model.resident.to_stored(),
            censuses: state.model.censuses.to_stored(),
            ..Checkpoint::default()
        };
        drop(state);
        self.write_checkpoint(Some(for_restart))
    }

    fn write_checkpoint(&mut self, for_restart: Option<Checkpoint>) -> io::Result<()> {
        self.since_checkpoint = Written::default();
        let (is_restart, large) = (for_restart.is_some(), self.spacing.large_heap_blocks);
        let write = |state: &RunState, output: &mut Output| {
            let checkpoint = Some(state.model.checkpoint(for_restart.unwrap_or_default()));
            output.write_entry(
                state.label(Content::Checkpoint),
                Entry {
                    checkpoint,
                    ..Entry::default()
                },
            )
        };
        self.write(write, |RunState { model, .. }| {
            // The lists so far are of use only if they go on to a restart point, however the heap shrinks.
            let goes_on = model.reclaimed.take().is_some() && !is_restart;
            if goes_on || model.live_blocks() >= large {
                model.watch_reclaims();
            }
        })
    }
}
