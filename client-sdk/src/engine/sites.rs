//! Gives ids to sites, without a lock, and tells the reader of each before any thread can use it.
//!
//! Threads that race may give one site two ids. The reader has ids of its own, and merges them.

use super::sheet::Sheet;
use crate::{
    guest::lock,
    index::Index,
    ledger::{Entry, Event, Labels, Ledger, MAX_FRAMES_AT_ONCE, SITE_BITS},
    own_code,
    platform::modules,
    stack::{MAX_DEPTH, Stack, mix},
};
use heapline_proto::v1::StackRoot;
use std::sync::{
    Mutex,
    atomic::{
        AtomicU32,
        Ordering::{Acquire, Relaxed, Release, SeqCst},
        fence,
    },
};

/// Beyond this many sites, each pool has one more site, for all the rest.
const MAX_SITES: u32 = 2_000_000;
/// Above a site's id in the index is the high half of a hash that was new when it was wanted right after this one.
/// Rare stacks come in the same order each time, so this foretells most of the lookups that would miss the cache.
const FOLLOWER: u64 = !0 << 32;

pub(super) struct Sites {
    index: Index,
    count: AtomicU32,
    modules_journaled: AtomicU32,
    journaling: Mutex<()>,
}

/// The stack of the thread's last new site, of which the next says only what differs.
pub(super) struct LastStack {
    hashes: Vec<u64>,
    /// The hash of the last site that the thread looked up, new or not.
    wanted: u64,
}

impl Default for LastStack {
    fn default() -> Self {
        Self {
            hashes: Vec::with_capacity(MAX_DEPTH),
            wanted: 0,
        }
    }
}

impl LastStack {
    pub fn forget(&mut self) {
        self.hashes.clear();
    }
}

/// The sum of the labels' ids, each times an arbitrary weight. The thread's own two share a multiplication.
#[inline(always)]
pub(super) fn hash_of(labels: Labels) -> u64 {
    let terms = [
        (
            u64::from(labels.thread_name) << 32 | u64::from(labels.tag),
            0xbe54_66cf_34e9_0c6d,
        ),
        (labels.pool.into(), 0x1319_8a2e_0370_7345),
        (labels.zone.into(), 0x3f84_d5b5_b547_0917),
    ];
    terms.iter().fold(0, |sum: u64, &(id, weight)| {
        sum.wrapping_add(id.wrapping_mul(weight))
    })
}

impl Sites {
    pub fn new() -> Self {
        Self {
            index: Index::new(),
            count: AtomicU32::new(0),
            modules_journaled: AtomicU32::new(0),
            journaling: Mutex::new(()),
        }
    }

    /// 0 for want of memory. The thread must not be in its seat, and must enter an epoch only after this.
    #[inline]
    pub fn id_of(
        &self,
        stack: Stack<'_>,
        labels: Labels,
        sheet: &mut Sheet,
        last: &mut LastStack,
    ) -> u32 {
        let hash = stack.hash().wrapping_add(hash_of(labels)) | 1;
        let before = std::mem::replace(&mut last.wanted, hash);
        match self.index.get(hash) {
            Some(value) => {
                self.index.prefetch(value);
                value as u32
            }
            None => self.add(hash, before, stack, labels, sheet, last),
        }
    }

    #[inline(never)]
    fn add(
        &self,
        hash: u64,
        before: u64,
        stack: Stack<'_>,
        labels: Labels,
        sheet: &mut Sheet,
        last: &mut LastStack,
    ) -> u32 {
        let (hash, stack, labels) = if self.count.load(Relaxed) < MAX_SITES {
            (hash, stack, labels)
        } else {
            let rest = Labels {
                pool: labels.pool,
                ..Labels::default()
            };
            (
                mix(hash_of(rest), 1) | 1,
                Stack {
                    root: StackRoot::TableFull,
                    frames: &[],
                },
                rest,
            )
        };
        if let Some(value) = self.index.find(before) {
            let _ = value.try_update(Relaxed, Relaxed, |id| {
                (id != 0 && id & FOLLOWER == 0).then_some(id | hash & FOLLOWER)
            });
        }
        self.journal_modules(sheet.ledger());
        self.define(hash, sheet, |id, sheet| {
            let same = last
                .hashes
                .iter()
                .zip(stack.frames)
                .take_while(|(hash, frame)| **hash == frame.hash)
                .count();
            last.hashes.truncate(same);
            loop {
                let (kept, new) = (last.hashes.len(), &stack.frames[last.hashes.len()..]);
                let frames = &new[..new.len().min(MAX_FRAMES_AT_ONCE)];
                let event = Event::Frames {
                    root: stack.root as u32,
                    kept: kept as u32,
                };
                sheet.log(event, frames.iter().map(|frame| frame.code.0))?;
                last.hashes.extend(frames.iter().map(|frame| frame.hash));
                if frames.len() == new.len() {
                    return sheet.log(Event::Site { id, labels }, [].into_iter());
                }
            }
        })
    }

    /// The site that is like `plain` but for its type. The thread must be in its seat, and stays there.
    ///
    /// The epoch may be earlier than that in which another thread defined the site, so each thread has its own ids.
    pub fn with_type(&self, plain: u32, type_name: u32, sheet: &mut Sheet) -> u32 {
        if type_name == 0 || self.count.load(Relaxed) >= MAX_SITES {
            return plain;
        }
        let hash = mix(
            mix(mix(0xa409_3822_299f_31d0, plain.into()), type_name.into()),
            sheet.seat_number().into(),
        ) | 1;
        self.index
            .get(hash)
            .map(|value| value as u32)
            .or_else(|| {
                let id = self.next_id()?;
                sheet.log(
                    Event::TypedSite {
                        id,
                        plain,
                        type_name,
                    },
                    [].into_iter(),
                )?;
                // At the end of a run the reader waits for no seat, so it may have passed the log already.
                fence(SeqCst);
                (!sheet.ledger().header.cuts.open_epoch().1).then(|| {
                    self.index.insert(hash, id.into());
                    id
                })
            })
            .unwrap_or(plain)
    }

    fn define(
        &self,
        hash: u64,
        sheet: &mut Sheet,
        describe: impl FnOnce(u32, &mut Sheet) -> Option<()>,
    ) -> u32 {
        let defined = self.index.get(hash).map(|value| value as u32).or_else(|| {
            let id = self.next_id().filter(|_| sheet.enter())?;
            let described = describe(id, sheet);
            sheet.leave();
            described.map(|()| self.index.insert(hash, id.into()))?;
            Some(id)
        });
        defined.unwrap_or_else(|| {
            sheet.note_missed();
            0
        })
    }

    fn next_id(&self) -> Option<u32> {
        let next = |count: u32| Some(count + 1).filter(|id| id >> SITE_BITS == 0);
        self.index
            .reserve()
            .then(|| next(self.count.try_update(Relaxed, Relaxed, next).ok()?))?
    }

    /// Describes the modules that stacks have passed through since the last call.
    #[inline(always)]
    pub fn journal_modules(&self, ledger: &Ledger) {
        if self.modules_journaled.load(Acquire) < modules::count() {
            std::hint::cold_path();
            own_code::aside(|| {
                let _turn = lock(&self.journaling);
                for id in self.modules_journaled.load(Relaxed) + 1..=modules::count() {
                    if !ledger.write_journal(&Entry::Module(
                        modules::describe(id),
                        modules::permanent_range(id),
                    )) {
                        break;
                    }
                    self.modules_journaled.store(id, Release);
                }
            });
        }
    }

    pub fn release(&self) {
        self.index.release();
    }
}
