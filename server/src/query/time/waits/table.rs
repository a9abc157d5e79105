//! The tables of waits and of contended locks.

use super::places::{Place, Places};
use crate::model::program::NameId;
use crate::model::time::waits::{WaitSum, WaitSums};
use crate::query::range::Range;
use crate::query::search::Search;
use crate::run::RunState;
use anyhow::Result;
use heapline_proto::v1::{
    ContendedLock, Scope, WaitFigures, WaitGrouping, WaitKind, WaitKindTime, WaitParty, WaitRow,
    WaitTable, WaitsQuery,
};
use std::cmp::Reverse;
use std::collections::BTreeMap;

const DEFAULT_LIMIT: usize = 50;
const MAX_PARTIES: usize = 5;

/// Waits that are alike in every way.
struct Entry {
    kind: WaitKind,
    object: u64,
    waiter: Place,
    ender: Option<Place>,
    sum: WaitSum,
}

/// Entries that share a row, the heaviest first.
struct Group<'a> {
    entries: Vec<&'a Entry>,
    sum: WaitSum,
}

pub fn waits(run: &RunState, scope: &Scope, query: &WaitsQuery) -> Result<WaitTable> {
    let unheeded = Scope {
        search: String::new(),
        function: None,
        thread: None,
        ..scope.clone()
    };
    let range = Range::unfiltered(run, &unheeded, "waits")?;
    let (sums, thinned) = run.time().wait_sums(range.exact())?;
    let (dropped, mut places) = (sums.dropped, Places::new(run));
    let mut entries = entries(sums, query, &mut places);
    entries.retain(|entry| passes(entry, scope, &places));
    let kinds = group(&entries, |entry| entry.kind, |entry| entry.sum);
    let kinds = Vec::from_iter(kinds.iter().map(|kind| WaitKindTime {
        kind: kind.entries[0].kind.into(),
        wait_ns: kind.sum.wait_ns,
    }));
    entries.retain(|entry| query.kinds.is_empty() || query.kinds.contains(&entry.kind.into()));

    let key = |entry: &Entry| {
        let Entry { kind, waiter, .. } = entry;
        match query.group() {
            WaitGrouping::Stack => (
                *kind,
                Some((waiter.thread.clone(), waiter.call)),
                waiter.lines().collect(),
            ),
            WaitGrouping::Function => (
                *kind,
                None,
                Vec::from_iter(waiter.function().map(|id| (id, 0))),
            ),
            WaitGrouping::Thread => (*kind, Some((waiter.thread.clone(), NameId(0))), Vec::new()),
        }
    };
    let (rows, locks) = (group(&entries, key, |entry| entry.sum), locks(&entries));
    let limit = Some(query.limit as usize).filter(|&limit| limit > 0);
    let page = |groups: &[Group]| {
        let start = groups.len().min(query.offset as usize);
        start..groups.len().min(start + limit.unwrap_or(DEFAULT_LIMIT))
    };
    let writer = Writer {
        places: &places,
        with_stacks: query.stacks,
    };
    Ok(WaitTable {
        wait_ns: (rows.iter()).fold(0, |sum: u64, row| sum.saturating_add(row.sum.wait_ns)),
        row_count: rows.len() as u32,
        lock_count: locks.len() as u32,
        rows: rows[page(&rows)]
            .iter()
            .map(|row| writer.row(row))
            .collect(),
        locks: locks[page(&locks)]
            .iter()
            .map(|lock| writer.lock(lock))
            .collect(),
        kinds,
        dropped,
        thinned,
        coverage: Some(range.coverage(range.exact())),
    })
}

/// The heaviest first.
fn entries(sums: WaitSums, query: &WaitsQuery, places: &mut Places) -> Vec<Entry> {
    let (time, tables) = (places.run.time(), &places.run.model.tables);
    let mut sums = Vec::from_iter(sums.by_cause);
    sums.retain(|((lane, _), _)| query.lane.is_none_or(|only| only == lane.0));
    sums.sort_unstable_by_key(|&(key, sum)| (Reverse(sum.wait_ns), key));
    let entries = sums.into_iter().map(|((lane, cause), sum)| {
        let (kind, object) = (places.blame).awaited(
            (cause.kind, cause.object),
            tables.name(cause.call),
            cause.stack,
        );
        let has_ender = cause.ender_thread != 0 || !cause.ender_stack.is_root();
        Entry {
            kind,
            object,
            waiter: places.of((time.lane_name(lane), Some(lane)), cause.call, cause.stack),
            ender: has_ender.then(|| {
                places.of(
                    time.thread_by_id(cause.ender_thread),
                    NameId(0),
                    cause.ender_stack,
                )
            }),
            sum,
        }
    });
    entries.collect()
}

fn passes(entry: &Entry, scope: &Scope, places: &Places) -> bool {
    let (search, code) = (Search::new(&scope.search), &places.run.model.code);
    let is_function = |wanted: &String| {
        let function = entry.waiter.function();
        function.is_some_and(|id| code.is_called(id, wanted))
    };
    let mut sides = [&entry.waiter].into_iter().chain(&entry.ender);
    let is_thread = |name: &String| {
        (entry.waiter.lane).is_some_and(|lane| places.run.time().is_thread_named(lane, name))
    };
    scope.thread.as_ref().is_none_or(is_thread)
        && scope.function.as_ref().is_none_or(is_function)
        && (search.is_empty() || sides.any(|place| places.is_found(place, &search)))
}

/// The heaviest first.
fn group<'a, Key: Ord>(
    entries: impl IntoIterator<Item = &'a Entry>,
    key: impl Fn(&Entry) -> Key,
    sum: impl Fn(&Entry) -> WaitSum,
) -> Vec<Group<'a>> {
    let mut groups = BTreeMap::new();
    for entry in entries {
        let group = groups.entry(key(entry)).or_insert_with(|| Group {
            entries: Vec::new(),
            sum: WaitSum::default(),
        });
        group.entries.push(entry);
        group.sum.absorb(&sum(entry));
    }
    let mut groups = Vec::from_iter(groups.into_values());
    groups.sort_by_key(|group| Reverse(group.sum.wait_ns));
    groups
}

/// A lock goes by the line that has waited longest for it. One whose address is unknown goes by each waiter's own.
fn locks(entries: &[Entry]) -> Vec<Group<'_>> {
    let of_locks = || entries.iter().filter(|entry| entry.kind == WaitKind::Lock);
    let line_of = |entry: &Entry| entry.waiter.lines().next();
    let mut lines = BTreeMap::new();
    for most in group(
        of_locks(),
        |entry| (entry.object, line_of(entry)),
        |entry| entry.sum,
    ) {
        lines
            .entry(most.entries[0].object)
            .or_insert(line_of(most.entries[0]));
    }
    let key = |entry: &Entry| match entry.object {
        0 => line_of(entry),
        object => lines[&object],
    };
    group(of_locks(), key, |entry| entry.sum)
}

struct Writer<'a> {
    places: &'a Places<'a>,
    with_stacks: bool,
}

impl Writer<'_> {
    fn row(&self, row: &Group) -> WaitRow {
        WaitRow {
            kind: row.entries[0].kind.into(),
            place: Some(
                self.places
                    .describe(&row.entries[0].waiter, self.with_stacks),
            ),
            figures: Some(figures(&row.sum)),
            enders: self.enders(row),
        }
    }

    fn lock(&self, lock: &Group) -> ContendedLock {
        let known = lock
            .entries
            .iter()
            .copied()
            .filter(|entry| entry.object != 0);
        let objects = group(known, |entry| entry.object, |entry| entry.sum);
        ContendedLock {
            address: (objects.first())
                .map_or_else(String::new, |it| format!("{:#x}", it.entries[0].object)),
            locks: objects.len() as u32,
            figures: Some(figures(&lock.sum)),
            waiters: self.parties(lock, |entry| Some(&entry.waiter), |entry| entry.sum),
            enders: self.enders(lock),
        }
    }

    /// Only a wait's last piece knows who ended it, and answers for the others.
    fn enders(&self, of: &Group) -> Vec<WaitParty> {
        let whole = |Entry { sum, .. }: &Entry| WaitSum {
            wait_ns: sum.wait_ns.saturating_add(sum.earlier_ns),
            ..*sum
        };
        self.parties(of, |entry| entry.ender.as_ref(), whole)
    }

    fn parties(
        &self,
        of: &Group,
        side: fn(&Entry) -> Option<&Place>,
        sum: fn(&Entry) -> WaitSum,
    ) -> Vec<WaitParty> {
        let entries = of
            .entries
            .iter()
            .copied()
            .filter(|entry| side(entry).is_some());
        let key = |entry: &Entry| side(entry).map(|place| (place.thread.clone(), place.function()));
        let party = |party: &Group| WaitParty {
            place: side(party.entries[0])
                .map(|place| self.places.describe(place, self.with_stacks)),
            figures: Some(figures(&party.sum)),
        };
        (group(entries, key, sum).iter().take(MAX_PARTIES).map(party)).collect()
    }
}

fn figures(sum: &WaitSum) -> WaitFigures {
    let (longest_ns, Reverse(longest_start_ns), lane) = sum.longest;
    WaitFigures {
        wait_ns: sum.wait_ns,
        count: sum.count,
        longest_ns,
        longest_start_ns,
        longest_lane: lane.0,
    }
}
