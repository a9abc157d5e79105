//! The live objects of a collected heap, which hxcpp knows by 32-bit ids.

use crate::formats::import::builder::Heap;
use crate::formats::import::input::{Result, bad};
use crate::formats::import::limits;
use heapline_proto::columns::to_deltas;
use heapline_proto::v1::{Blocks, Snapshot};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

#[derive(Clone, Copy)]
struct Object {
    site: u32,
    size: u32,
}

#[derive(Default)]
pub(super) struct Objects {
    heap: Heap,
    live: FxHashMap<u32, Object>,
    /// The ids of those born since the last cut and still live, and of older ones freed since then.
    born: BTreeSet<u32>,
    reclaimed: BTreeSet<u32>,
    /// The old id of the last reallocation. hxcpp also reports it as collected, and the new id may be the same.
    moved_from: Option<u32>,
}

impl Objects {
    pub fn allocate(&mut self, id: u32, site: u32, size: u32, time_ns: u64) -> Result<()> {
        self.moved_from = None;
        self.add(id, Object { site, size }, false, time_ns)
    }

    pub fn collect(&mut self, id: u32) -> Result<()> {
        if self.moved_from.take() != Some(id) {
            self.remove(id)?;
        }
        Ok(())
    }

    /// Ignores an object from before the profiling began.
    pub fn reallocate(&mut self, old: u32, new: u32, size: u32, time_ns: u64) -> Result<()> {
        self.moved_from = Some(old);
        let Some(Object { site, .. }) = self.remove(old)? else {
            return Ok(());
        };
        self.add(new, Object { site, size }, true, time_ns)
    }

    pub fn cut(&mut self) -> Snapshot {
        let mut snapshot = self.heap.cut();
        let (born, reclaimed) = (
            std::mem::take(&mut self.born),
            std::mem::take(&mut self.reclaimed),
        );
        if let Some(pool) = snapshot.pools.first_mut() {
            pool.reclaim_address_delta = to_deltas(reclaimed.into_iter().map(u64::from));
            pool.survivors = Some(Blocks {
                address_delta: to_deltas(born.iter().map(|&id| id.into())),
                size: born.iter().map(|id| self.live[id].size.into()).collect(),
                site: born.iter().map(|id| self.live[id].site).collect(),
            });
        }
        snapshot
    }

    fn add(&mut self, id: u32, object: Object, is_realloc: bool, time_ns: u64) -> Result<()> {
        // Ids are hashes of addresses, so one that comes again means that its old object is gone.
        self.remove(id)?;
        if self.live.len() >= limits::HELD_ITEMS {
            bad!(
                "more than {} objects are live, which is the limit",
                limits::HELD_ITEMS
            );
        }
        self.live.insert(id, object);
        self.born.insert(id);
        self.heap
            .allocate(object.site, object.size.into(), is_realloc, time_ns)
    }

    fn remove(&mut self, id: u32) -> Result<Option<Object>> {
        let Some(object) = self.live.remove(&id) else {
            return Ok(None);
        };
        if !self.born.remove(&id) {
            self.reclaimed.insert(id);
        }
        self.heap.free(object.site, object.size.into(), false)?;
        Ok(Some(object))
    }
}
