//! Opens a recording: its definitions and history, its last restart point, and the records after that.

use super::{Progress, Run, RunState, folder, run_id};
use crate::model::heap::{Histograms, Trends, shares};
use crate::model::program::PoolId;
use crate::model::time::TimeModel;
use crate::parallel::in_order;
use crate::store::{self, Chunk, Index, Segment, damaged};
use heapline_proto::parts;
use heapline_proto::parts::Parts;
use heapline_proto::v1::{Content, Entry, RunInfo};
use std::fs::File;
use std::io;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub fn open_file(file: File, progress: Progress) -> io::Result<Arc<Run>> {
    open(&[Segment::new(PathBuf::new(), file)], progress)
}

/// How a recording's run introduced itself, without reading the rest.
pub fn describe_file(path: &Path) -> Option<RunInfo> {
    let chunks = store::scan(&Segment::open(path).ok()?).ok()?.chunks;
    chunks.first()?.entry().ok()?.definitions?.run
}

/// Whether thinning would drop anything of a run that a server recorded, without opening that.
pub fn folder_has_detail(path: &Path) -> io::Result<bool> {
    for segment in folder::segments(path)? {
        let chunks = store::scan(&Segment::open(&segment)?)?.chunks;
        if chunks.iter().any(|chunk| chunk.is(Content::Records)) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Opens a run that a server recorded.
pub fn open_folder(path: &Path) -> io::Result<Arc<Run>> {
    let segments: io::Result<Vec<_>> = folder::segments(path)?
        .iter()
        .map(|path| Segment::open(path))
        .collect();
    open(&segments?, &|_, _| {})
}

fn open(segments: &[Arc<Segment>], progress: Progress) -> io::Result<Arc<Run>> {
    let (mut index, mut whole) = (Index::default(), false);
    for segment in segments {
        let mut scan = store::scan(segment)?;
        Index::drop_unfinished_restarts(&mut scan.chunks);
        index.chunks.append(&mut scan.chunks);
        whole = scan.whole;
    }
    let mut damage = None;
    let mut state = loop {
        if !index
            .chunks
            .first()
            .is_some_and(|chunk| chunk.is(Content::Definitions))
        {
            return Err(damage
                .unwrap_or_else(|| damaged("the recording ends before anything in it is whole")));
        }
        match read(&index, progress) {
            Ok(state) => break state,
            Err((at, error)) => {
                index.chunks.truncate(at);
                Index::drop_unfinished_restarts(&mut index.chunks);
                damage = Some(error);
            }
        }
    };
    if let Some(damage) = &damage {
        state.model.warn(&format!(
            "Only the start of the run is shown, because {damage}."
        ));
    }
    state.cut_short = !whole || damage.is_some();
    state.defined = state.model.defined();
    state.id = run_id(&state.model.info.id);
    Ok(Run::new(state))
}

/// Fails with the index of the chunk at fault.
fn read(index: &Index, progress: Progress) -> Result<RunState, (usize, io::Error)> {
    let restart = index.restart_within(index.chunks.len()).unwrap_or(0..0);
    let needed = |&(at, chunk): &(usize, &Chunk)| match chunk.label.content() {
        Content::Definitions | Content::History => true,
        Content::Records => at >= restart.end,
        Content::Checkpoint => at >= restart.start,
        Content::TimePage | Content::Reclaimed => false,
        _ => restart.contains(&at),
    };
    let needed: Vec<_> = index.chunks.iter().enumerate().filter(needed).collect();
    let (mut done, total) = (0, needed.iter().map(|(_, chunk)| chunk.length).sum());
    let mut state = RunState::default();
    let unpack = |&(at, chunk): &(usize, &Chunk)| {
        // The replay makes the later history and totals again.
        let is_replayed =
            (chunk.is(Content::History) || chunk.is(Content::Checkpoint)) && at >= restart.end;
        Ok((!is_replayed).then(|| unpack(chunk)))
    };
    let (mut chunks, mut failure) = (needed.iter(), None);
    let take = |entry: Option<io::Result<Entry>>| {
        let Some(&(at, chunk)) = chunks.next() else {
            return ControlFlow::Break(());
        };
        match entry {
            None if chunk.is(Content::History) => state.model.history.mark_saved(),
            None => state.model.watch_reclaims(),
            Some(entry) => {
                let applied = entry.and_then(|entry| {
                    apply(&mut state, entry).map_err(|error| chunk.damage(error))
                });
                failure = applied.err().map(|error| (at, error));
            }
        }
        done += chunk.length;
        progress(done, total);
        if failure.is_some() {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    };
    let _ = in_order(&needed, unpack, take).map_err(|error| (0, error))?;
    failure.map_or(Ok(()), Err)?;
    if let Some(status) = state.model.status.clone() {
        state.time.set_status(status);
    }
    // The replay has made the later pages again.
    let is_current =
        |&(at, chunk): &(usize, &Chunk)| at < restart.end || !chunk.is(Content::TimePage);
    state.set_chunks(
        index
            .chunks
            .iter()
            .enumerate()
            .filter(is_current)
            .map(|(_, chunk)| chunk.clone())
            .collect(),
    );
    Ok(state)
}

fn unpack(chunk: &Chunk) -> io::Result<Entry> {
    if !chunk.is(Content::Records) {
        return chunk.entry();
    }
    let records: io::Result<_> = parts::records(&chunk.bytes()?, Parts::ALL, &|_| true).collect();
    Ok(Entry {
        records: records.map_err(|error| chunk.damage(error))?,
        ..Entry::default()
    })
}

fn apply(state: &mut RunState, entry: Entry) -> anyhow::Result<()> {
    for record in entry.records {
        state.accept(record.into(), false)?;
    }
    let model = &mut state.model;
    if let Some(definitions) = entry.definitions {
        model.define(definitions)?;
    }
    for saved in entry.history {
        saved
            .points
            .into_iter()
            .for_each(|point| model.history.add_saved(PoolId(saved.pool), point));
    }
    if let Some(share) = entry.blocks {
        let blocks = shares::read(&share, &model.tables)?;
        model
            .blocks
            .entry(PoolId(share.pool))
            .or_default()
            .insert(blocks.into_iter());
    }
    if let Some(histograms) = entry.histograms {
        *model.histograms = Histograms::from_stored(&histograms, &model.tables)?;
    }
    if let Some(checkpoint) = entry.checkpoint {
        *state.time = TimeModel::restore(&checkpoint.time)?;
        *model.trends = Trends::from_stored(
            &prost::Message::decode(checkpoint.trends.as_slice())?,
            &model.tables,
        )?;
        model.restore(checkpoint)?;
    }
    Ok(())
}
