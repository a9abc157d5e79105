//! Stashes the reader's snapshots, with the baselines that the stream needs.

use super::{DumpFile, Stash};
use crate::reader::{Reader, ShareCursor};
use heapline_proto::{
    v1::{Snapshot, record::Kind},
    wire,
};
use std::{io, sync::Arc};

const KEPT_BUFFER_BYTES: usize = 1 << 20;

pub(crate) struct Stasher {
    stash: Arc<Stash>,
    shares: Option<ShareCursor>,
    encoded: Vec<u8>,
}

impl Stasher {
    pub fn new(stash: Arc<Stash>) -> Self {
        Self {
            stash,
            shares: None,
            encoded: Vec::new(),
        }
    }

    pub fn push(&mut self, mut snapshot: Snapshot) {
        wire::append_snapshot(&mut snapshot, &mut self.encoded);
        self.stash.push_snapshot(&self.encoded);
        self.encoded.clear();
        self.encoded.shrink_to(KEPT_BUFFER_BYTES);
    }

    /// Stashes what a writer that has lost its place is waiting for: a baseline, or more of one's blocks.
    pub fn serve_writer(&mut self, reader: &Reader) {
        if self.stash.wants_baseline()
            && let Some((baseline, shares)) = reader.baseline()
        {
            self.stash.push_baseline(baseline);
            self.shares = Some(shares);
        }
        if self.stash.wants_share()
            && let Some(mut cursor) = self.shares.take()
        {
            let share = reader.share(&mut cursor);
            self.shares = (!share.last).then_some(cursor);
            self.stash.push_share(share);
        }
    }

    /// Writes the stashed snapshots and the live heap.
    pub fn dump(&self, reader: &Reader, file: &mut DumpFile<'_>) -> io::Result<()> {
        let (snapshots, is_whole_run) = self.stash.snapshots();
        snapshots
            .iter()
            .try_for_each(|snapshot| file.write_encoded(snapshot))?;
        let Some((baseline, mut cursor)) = (!is_whole_run).then(|| reader.baseline()).flatten()
        else {
            return Ok(());
        };
        file.write(Kind::Baseline(baseline))?;
        loop {
            let share = reader.share(&mut cursor);
            let is_last = share.last;
            file.write(Kind::LiveBlocks(share))?;
            if is_last {
                return Ok(());
            }
        }
    }
}
