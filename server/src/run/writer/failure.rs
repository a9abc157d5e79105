//! A disk that fails, and that may have room again later.
//!
//! Meanwhile the run goes on in memory. A recording in a folder then resumes from a restart point in a new
//! segment, and the time between becomes a gap.

use super::{Output, RunState, RunWriter, Target};
use crate::model::program::PoolId;
use heapline_proto::v1::{Content, Entry, PoolPoints, StoredGap};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Each try writes the whole live heap, so they get rarer.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Retry {
    due: Option<Instant>,
    pause: Duration,
}

impl Retry {
    pub fn is_due(&self) -> bool {
        self.due.is_some_and(|due| due <= Instant::now())
    }

    fn postpone(&mut self) {
        self.pause = (self.pause * 2).clamp(FIRST_PAUSE, MAX_PAUSE);
        self.due = Some(Instant::now() + self.pause);
    }
}

impl RunWriter {
    /// What the disk refused an earlier writer of the run is still to be made up for.
    pub(super) fn begin(&mut self) {
        if self.run.read().lost_after_ns.is_none() {
            return self.attempt(Self::start_segment);
        }
        self.failure = Some(io::Error::other("the disk could not be written"));
        self.retry.postpone();
        self.recover();
    }

    pub(super) fn attempt(&mut self, write: impl FnOnce(&mut Self) -> io::Result<()>) {
        self.unwritten_since = None;
        if self.failure.is_none()
            && let Err(error) = write(self)
        {
            self.report(&error);
            self.failure = Some(error);
            self.retry.postpone();
        }
        if self.failure.is_some() {
            self.output = None;
            self.run.update_unseen(|state| {
                state.unwritten.clear();
                state.unwritten_pages.clear();
                state.model.history.mark_saved();
            });
        }
    }

    /// Tries to go on recording, if that has stopped.
    pub(super) fn recover(&mut self) {
        if self.failure.is_none() || !self.can_recover() || self.run.read().model.in_gap() {
            return;
        }
        let gaps = self.run.update_unseen(|state| {
            let before = state.model.position.gaps.clone();
            mark_what_was_lost(state);
            before
        });
        let resumed = self.start_segment().and_then(|()| self.write_records());
        match resumed
            .and_then(|()| self.write_lost_history())
            .and_then(|()| self.write_restart(true))
        {
            Ok(()) => {
                self.failure = None;
                self.run.update(|state| state.lost_after_ns = None);
                tracing::info!(
                    "{}: recording goes on",
                    self.run.read().model.info.app.escape_debug()
                );
            }
            Err(_) => {
                self.retry.postpone();
                let segment = self.output.take().map(|output| output.segment);
                let last_used = self.run.update_unseen(|state| {
                    state.model.position.gaps = gaps;
                    (state.index.chunks.last()).map(|chunk| Arc::clone(&chunk.segment))
                });
                // Half a restart point would take all the room that has been made.
                segment
                    .filter(|segment| last_used.is_none_or(|used| !Arc::ptr_eq(&used, segment)))
                    .inspect(|segment| drop(std::fs::remove_file(&segment.path)));
            }
        }
    }

    fn can_recover(&self) -> bool {
        matches!(self.target, Target::Folder { .. })
    }

    /// The fine points are gone, so the coarse ones stand in for them.
    fn write_lost_history(&mut self) -> io::Result<()> {
        let write = |state: &RunState, output: &mut Output| {
            let saved = state
                .index
                .chunks
                .iter()
                .rfind(|chunk| chunk.is(Content::History));
            let saved_ns = saved.map_or(0, |chunk| chunk.label.time_ns);
            let history = state.model.position.pools.iter().map(|totals| {
                let points = state.model.history.coarse(PoolId(totals.pool)).iter();
                let points = points
                    .filter(|point| point.start_ns >= saved_ns)
                    .copied()
                    .collect();
                PoolPoints {
                    pool: totals.pool,
                    points,
                }
            });
            let entry = Entry {
                history: history.collect(),
                ..Entry::default()
            };
            output.write_entry(state.label(Content::History), entry)
        };
        self.write(write, |state| state.model.history.mark_saved())
    }

    fn report(&self, error: &io::Error) {
        let outlook = match self.can_recover() {
            true => "and recording goes on once it can",
            false => "but nothing after that time is kept",
        };
        self.run.update(|state| {
            let kept_ns = state.index.chunks.last().map_or(0, |chunk| chunk.label.time_ns);
            let seconds = *state.lost_after_ns.get_or_insert(kept_ns) as f64 / 1e9;
            let warning = format!(
                "Recording stopped at {seconds:.1} s because the disk could not be written: {error}. \
                 The present is still shown, {outlook}."
            );
            tracing::error!("{}: {warning}", state.model.info.app.escape_debug());
            state.model.warn(&warning);
        });
    }
}

fn mark_what_was_lost(state: &mut RunState) {
    // The finest summaries would promise snapshots that are not on disk.
    state.time.checkpoint();
    state.collect_pages();
    state.unwritten_pages.retain(|page| page.level > 0);

    let from_ns = state.lost_after_ns.unwrap_or(0);
    let kept = state
        .index
        .chunks
        .iter()
        .rfind(|chunk| chunk.label.time_ns <= from_ns);
    let position = &mut state.model.position;
    let lost_snapshots = position.next_snapshot - kept.map_or(0, |chunk| chunk.label.next_snapshot);
    if lost_snapshots > 0 {
        position.gaps.retain(|gap| gap.from_ns < from_ns);
        position.gaps.push(StoredGap {
            from_ns,
            to_ns: position.time_ns,
            lost_snapshots,
        });
    }
}
