//! Sums the memory of a process tree, with shared pages once.
//!
//! A process's share of a page changes whenever another maps or drops it, so shares add up only if they are of one
//! moment. The readers of a tree all run in one `heapline` command, and any one of them counts for all.

use super::pace::{REST_FACTOR, Stopwatch};
use crate::{
    guest::lock,
    platform::{Process, resident},
};
use heapline_proto::v1::Census;
use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

const LEAST_INTERVAL: Duration = Duration::from_millis(100);
/// A count is void if the resident sets have moved meanwhile by more than one part in so many.
const STEADINESS: u64 = 20;

/// Each process's id as we see it, and as its run has it. After an `exec` one may be here twice.
static MEMBERS: Mutex<Vec<(u32, u32)>> = Mutex::new(Vec::new());
static LAST: Mutex<Option<Count>> = Mutex::new(None);

struct Count {
    next: Instant,
    census: Option<Census>,
}

/// Keeps a process in the census.
pub(super) struct Member((u32, u32));

impl Member {
    pub fn new(process: u32, own_id: u32) -> Self {
        lock(&MEMBERS).push((process, own_id));
        Self((process, own_id))
    }

    /// `None` unless one is due and has news.
    pub fn take_census(&self) -> Option<Census> {
        let mut last = LAST.try_lock().ok()?;
        if last.as_ref().is_some_and(|last| Instant::now() < last.next) {
            return None;
        }
        let (stopwatch, mut members) = (Stopwatch::start(), lock(&MEMBERS).clone());
        members.sort_unstable();
        members.dedup();
        let (census, before) = (count(&members), last.take().and_then(|last| last.census));
        let news = census.clone().filter(|_| census != before);
        *last = Some(Count {
            next: Instant::now() + LEAST_INTERVAL.max(stopwatch.worked() * REST_FACTOR),
            census: census.or(before),
        });
        news
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        let mut members = lock(&MEMBERS);
        if let Some(index) = members.iter().position(|&member| member == self.0) {
            members.swap_remove(index);
        }
    }
}

fn count(members: &[(u32, u32)]) -> Option<Census> {
    let glance = |&(id, _): &(u32, u32)| {
        resident::resident_and_shared_bytes(Process::Other(id)).map_or(0, |(all, _)| all)
    };
    let (before, mut census) = (
        Vec::from_iter(members.iter().map(glance)),
        Census::default(),
    );
    for &(id, own_id) in members {
        if let Some((resident_bytes, share_bytes)) = resident::share_bytes(Process::Other(id)) {
            census.process_id.push(own_id);
            census.resident_bytes.push(resident_bytes);
            census.share_bytes.push(share_bytes);
        }
    }
    let moved: u64 = members
        .iter()
        .zip(before)
        .map(|(member, before)| glance(member).abs_diff(before))
        .sum();
    let total: u64 = census.share_bytes.iter().sum();
    (total > 0 && moved <= total / STEADINESS).then_some(census)
}
