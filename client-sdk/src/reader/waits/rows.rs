//! The waits of one snapshot, of which there are only so many however much the program waits.

use crate::reader::timeline::Timeline;
use heapline_proto::{
    columns::{sparse, to_deltas},
    v1::{WaitKind, Waits},
};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

/// A snapshot has so many single waits, and as many sums, and one more of each for every so much of its length.
const LEAST_ROWS: u64 = 64;
const NS_A_ROW: u64 = 250_000;

/// All that tells waits apart but their times.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub(in crate::reader) struct Cause {
    pub thread: u32,
    pub kind: WaitKind,
    pub call: u32,
    pub stack: u32,
    pub object: u64,
    pub ender_thread: u32,
    pub ender_stack: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(in crate::reader) struct Row {
    pub cause: Cause,
    pub start_ns: u64,
    pub duration_ns: u64,
    pub working_ns: u64,
    /// 0 for a single wait.
    pub summed: f64,
    pub earlier_ns: u64,
    pub unfinished: bool,
}

impl Row {
    fn waited_ns(&self) -> u64 {
        self.duration_ns - self.working_ns
    }
}

/// The longest stay as they are. Others are summed by cause, and the slightest sums by thread and kind.
pub(super) fn bound(rows: Vec<Row>, length_ns: u64) -> Vec<Row> {
    let room = (LEAST_ROWS + length_ns / NS_A_ROW) as usize;
    let excess = |rows: &mut Vec<Row>| {
        rows.sort_by_key(|row| Reverse(row.waited_ns()));
        rows.split_off(rows.len().min(room))
    };
    // A thread has at most two of these in a second.
    let (pieces, rows): (Vec<_>, Vec<_>) = rows
        .into_iter()
        .partition(|row| row.unfinished || row.earlier_ns > 0);
    let (mut singles, mut short): (Vec<_>, Vec<_>) =
        rows.into_iter().partition(|row| row.summed == 0.0);
    short.extend(excess(&mut singles));
    let mut sums = sum(short, |cause| cause);
    let rest = sum(excess(&mut sums), |Cause { thread, kind, .. }| Cause {
        thread,
        kind,
        ..Cause::default()
    });
    let mut rows = [pieces, singles, sums, rest].concat();
    rows.sort_by_key(|row| (row.cause.thread, row.start_ns, row.cause));
    rows
}

fn sum(rows: Vec<Row>, key: fn(Cause) -> Cause) -> Vec<Row> {
    let mut sums = FxHashMap::<Cause, Row>::default();
    for row in rows {
        let cause = key(row.cause);
        let sum = sums.entry(cause).or_insert(Row {
            cause,
            ..Row::default()
        });
        sum.start_ns = sum.start_ns.max(row.start_ns);
        sum.duration_ns = sum.duration_ns.saturating_add(row.waited_ns());
        sum.summed += if row.summed == 0.0 { 1.0 } else { row.summed };
    }
    sums.into_values().collect()
}

/// `rows` are by thread.
pub(super) fn hand_over(rows: &[Row], timeline: &mut Timeline) {
    for rows in rows.chunk_by(|one, next| one.cause.thread == next.cause.thread) {
        let (all, causes) = (|| rows.iter(), || rows.iter().map(|row| row.cause));
        timeline.thread(rows[0].cause.thread).waits = Some(Waits {
            kind: sparse(causes().map(|cause| i32::from(cause.kind))),
            call: sparse(causes().map(|cause| cause.call)),
            stack: sparse(causes().map(|cause| cause.stack)),
            start_ns_delta: to_deltas(all().map(|row| row.start_ns as i64)),
            duration_ns: all().map(|row| row.duration_ns).collect(),
            working_ns: sparse(all().map(|row| row.working_ns)),
            object: sparse(causes().map(|cause| cause.object)),
            ender_thread: sparse(causes().map(|cause| u64::from(cause.ender_thread))),
            ender_stack: sparse(causes().map(|cause| cause.ender_stack)),
            summed: sparse(all().map(|row| row.summed.round() as u64)),
            earlier_ns: sparse(all().map(|row| row.earlier_ns)),
            unfinished: sparse(all().map(|row| row.unfinished)),
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_number_of_waits_takes_few_rows_and_keeps_each_threads_time_and_count() {
        let mut random = fastrand::Rng::with_seed(7);
        let wait = |_| Row {
            cause: Cause {
                thread: random.u32(1..=4),
                kind: WaitKind::Lock,
                stack: random.u32(4..5000),
                ..Cause::default()
            },
            duration_ns: random.u64(1_000_000..9_000_000),
            working_ns: random.u64(..1000),
            ..Row::default()
        };
        let rows = Vec::from_iter((0..20_000).map(wait));
        let bounded = bound(rows.clone(), 10 * NS_A_ROW);
        assert_eq!(bounded.len(), 2 * 74 + 4);
        for thread in 1..=4 {
            let totals = |rows: &[Row]| {
                let own = rows.iter().filter(|row| row.cause.thread == thread);
                own.fold((0, 0.0), |(time, count), row| {
                    (
                        time + row.duration_ns - row.working_ns,
                        count + row.summed.max(1.0),
                    )
                })
            };
            assert_eq!(totals(&bounded), totals(&rows));
        }
        let longest = rows.iter().max_by_key(|row| row.waited_ns());
        assert!(bounded.contains(longest.unwrap()));
    }
}
