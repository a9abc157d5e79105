//! One run: its model in memory, and its detail in recording files.
//!
//! Invariants: a run's figures change only through its [`RunWriter`], while others may add names, warnings and rules
//! of blame. A reader gets a view that stays as it is. Whatever the writer has accepted is in the index or in
//! `unwritten`, unless the disk failed.

mod blocks;
mod detail;
pub(crate) mod folder;
mod histograms;
mod interest;
mod open;
pub(crate) mod stored;
mod unpacked;
mod writer;

pub(crate) use histograms::Counted;
pub use interest::Interest;
pub use open::{describe_file, folder_has_detail, open_file, open_folder};
pub use writer::{RunWriter, Spacing, Target};

use crate::model::CopyOnWrite;
use crate::model::heap::allocated_by_sites;
use crate::model::program::PoolId;
use crate::model::time::TimeModel;
use crate::model::time::pages::SummaryPage;
use crate::model::{BadRecord, Defined, Model};
use crate::store::{Chunk, Index};
use detail::PastLedgers;
use heapline_proto::v1::record::Kind;
use heapline_proto::v1::{Content, Label};
use heapline_proto::wire::{self, Received};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;
use tokio::sync::watch;

/// Told how much of some long work is done, and how much there is.
pub type Progress<'a> = &'a dyn Fn(u64, u64);

pub struct Run {
    state: Mutex<Arc<RunState>>,
    changed: watch::Sender<()>,
}

impl Run {
    fn new(state: RunState) -> Arc<Self> {
        Arc::new(Self {
            state: Mutex::new(Arc::new(state)),
            changed: watch::Sender::new(()),
        })
    }

    /// The run as it is now. The view holds nobody up, but the parts that change meanwhile are in memory twice.
    pub fn read(&self) -> Arc<RunState> {
        Arc::clone(&self.state.lock())
    }

    /// Like [`Self::read`], but reading the view's detail fails once the interest is withdrawn.
    pub fn read_for(&self, interest: &Interest) -> RunState {
        RunState {
            interest: interest.clone(),
            ..RunState::clone(&self.read())
        }
    }

    /// Wakes after each change.
    pub fn watch(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    pub(crate) fn is_watched(&self) -> bool {
        self.changed.receiver_count() > 0
    }

    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut RunState) -> T) -> T {
        let result = self.update_unseen(change);
        self.changed.send_replace(());
        result
    }

    /// Makes a change that no answer shows.
    fn update_unseen<T>(&self, change: impl FnOnce(&mut RunState) -> T) -> T {
        change(Arc::make_mut(&mut self.state.lock()))
    }
}

#[derive(Clone, Default)]
pub struct RunState {
    pub id: String,
    /// The name of the file that the run was opened from.
    pub file: String,
    /// The program is connected.
    pub live: bool,
    /// The recording stops before its proper end.
    pub cut_short: bool,
    lost_after_ns: Option<u64>,
    pub model: Model,
    pub(crate) time: CopyOnWrite<TimeModel>,
    /// How much of the model's definitions the files have.
    defined: Defined,
    pub(crate) index: CopyOnWrite<Index>,
    /// An encoded `Entry` with the records since the last chunk.
    pub(crate) unwritten: CopyOnWrite<Vec<u8>>,
    pub(crate) pages: CopyOnWrite<HashMap<u64, Chunk>>,
    pub(crate) unwritten_pages: CopyOnWrite<Vec<SummaryPage>>,
    past_ledgers: PastLedgers,
    pub(crate) interest: Interest,
}

impl RunState {
    fn new(model: Model) -> Self {
        Self {
            id: run_id(&model.info.id),
            model,
            ..Self::default()
        }
    }

    /// The run ended in good order, and every site's figures are those of its end.
    pub fn is_complete(&self) -> bool {
        self.model.position.ended && !self.cut_short && !self.model.in_gap()
    }

    /// Only a missing footer tells that such a run was cut short, so its files must get none.
    pub(crate) fn is_cut_after_its_end(&self) -> bool {
        self.cut_short && self.model.position.ended
    }

    /// The time after which a failed disk kept nothing.
    pub fn lost_after_ns(&self) -> Option<u64> {
        self.lost_after_ns
    }

    pub(crate) fn stored_bytes(&self) -> u64 {
        self.index.chunks.iter().map(|chunk| chunk.length).sum()
    }

    /// Checks and applies a record. With `to_write`, one that belongs in the run's detail joins `unwritten`.
    fn accept(
        &mut self,
        Received {
            mut record,
            encoded,
        }: Received,
        to_write: bool,
    ) -> Result<(), BadRecord> {
        let is_detail = self.model.accept(&mut record)?;
        if is_detail && to_write {
            // A batch of one record is encoded exactly as an entry of one is. In a gap, the model has taken
            // parts out of the record.
            match encoded.filter(|_| !self.model.in_gap()) {
                Some(encoded) => self.unwritten.extend_from_slice(encoded),
                None => match &mut record.kind {
                    Some(Kind::Snapshot(snapshot)) => {
                        wire::append_snapshot(snapshot, &mut self.unwritten)
                    }
                    _ => self.unwritten.extend(wire::encode(record.clone())),
                },
            }
        }
        match record.kind {
            Some(Kind::Snapshot(snapshot)) if is_detail => {
                let tables = &self.model.tables;
                self.time.resume_heap(&snapshot, || {
                    allocated_by_sites(&snapshot, PoolId::HEAP, tables)
                });
                self.time.apply(snapshot, &tables.zones);
                self.collect_pages();
            }
            Some(Kind::Baseline(baseline)) if is_detail => self.time.apply_baseline(&baseline),
            Some(Kind::Status(status)) => self.time.set_status(status),
            _ => {}
        }
        Ok(())
    }

    fn collect_pages(&mut self) {
        for page in self.time.take_pages() {
            self.unwritten_pages.push(page);
        }
    }

    pub(crate) fn label(&self, content: Content) -> Label {
        let position = &self.model.position;
        Label {
            content: content.into(),
            time_ns: position.time_ns,
            next_snapshot: position.next_snapshot,
            ..Label::default()
        }
    }

    fn add_chunk(&mut self, chunk: Chunk) {
        if chunk.is(Content::TimePage) {
            self.pages.insert(chunk.label.page_key, chunk.clone());
        }
        self.index.chunks.push(chunk);
    }

    pub(crate) fn set_chunks(&mut self, chunks: Vec<Chunk>) {
        (self.index, self.pages, self.past_ledgers) = Default::default();
        chunks.into_iter().for_each(|chunk| self.add_chunk(chunk));
    }
}

/// A `RunInfo.id` as it appears in routes and as a folder's name.
pub(crate) fn run_id(bytes: &[u8]) -> String {
    crate::words::hex(&bytes[..bytes.len().min(16)])
}
